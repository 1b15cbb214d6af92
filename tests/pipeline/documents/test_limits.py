"""Past a stated limit the refusal is clear, and comes within a cap on memory and processor time."""

import gzip
import json
import sys

import pyarrow as pa
import pyarrow.parquet as pq
import pytest
import yaml

import raypipe
from raypipe.config import load_config, parse_overrides
from tests.library import write_mds
from tests.support import GPT2, REPOSITORY, gpt2_documents, jsonl, pieces, run, write, zstd

TEXTS = ["one", "a word " * 200, "two"]
FILES = {
    "a.jsonl": jsonl(TEXTS),
    "a.jsonl.gz": gzip.compress(jsonl(TEXTS)),
    "pieces.jsonl.gz": gzip.compress(jsonl(TEXTS), 0),
    "a.json": json.dumps([{"text": text} for text in TEXTS]).encode(),
    "a.txt": "\n".join(TEXTS).encode(),
    "a.parquet": None,
}


@pytest.mark.parametrize("name", FILES)
@pytest.mark.parametrize("block", [100, 4 << 20])
def test_a_record_past_its_limit(read, tmp_path, monkeypatch, name, block):
    for module in ("lines", "json_items"):
        monkeypatch.setattr(f"raypipe.pipeline.readers.{module}.BATCH_BYTES", block)
    path = write(tmp_path / name, FILES[name] or b"")
    if not FILES[name]:
        pq.write_table(pa.table({"text": TEXTS}), path)
    with pytest.raises(raypipe.RaypipeError, match=r"(line|row|item) 2\b.*max_record_bytes, 1,000 bytes"):
        read(path, unit_bytes=1000, max_record_bytes=1000)
    data = read(path, "skip", unit_bytes=1000, max_record_bytes=1000)
    assert pieces(data["train"]) == gpt2_documents(["one", "two"])
    assert [bad["record"] for bad in data.stats["bad_record_list"]] == [2]


def test_a_file_that_is_one_document_and_a_csv_row(read, tmp_path):
    for number, text in enumerate(TEXTS):
        write(tmp_path / f"in/{number}.txt", text.encode())
    stats = read(tmp_path / "in", "skip", sample_by="document", max_record_bytes=1000).stats
    assert (stats["documents"], stats["bad_record_list"][0]["file"]) == (2, str(tmp_path / "in/1.txt"))
    path = write(tmp_path / "a.csv", b'text\none\n"never closed\n' + b"more\n" * 500)
    with pytest.raises(raypipe.RaypipeError, match=r"a\.csv, line 3: .*max_record_bytes.* never closed"):
        read(path, "skip", max_record_bytes=1000, job={"output": tmp_path / "other"})


@pytest.mark.parametrize("first", [b"1", b"NaN"])
def test_nesting_within_the_limit_is_read(read, tmp_path, first):
    line = b'{"a": %b, "b": %b1%b, "text": "one"}' % (first, b'[{"c":' * 250, b"}]" * 250)
    assert pieces(read(write(tmp_path / "a.jsonl", line))["train"]) == gpt2_documents(["one"])


def test_a_config_may_list_very_many_files_and_use_aliases(tmp_path):
    paths = [f"s3://raw/{number:06}.jsonl" for number in range(100_000)]
    text = (
        f"output: out\nsources:\n  a: &a {{path: {json.dumps(paths)}}}\n  b: {{<<: *a, text_field: body}}\n"
    )
    assert load_config(write(tmp_path / "job.yaml", text.encode())).sources["b"].path == tuple(paths)


def laughs(opening, separator, closing):
    lines = [f"a{n + 1}: &a{n + 1} {opening}{separator.join([f'*a{n}'] * 9)}{closing}" for n in range(20)]
    return "\n".join(["a0: &a0 {x: y}", *lines])


YAML = {
    "large": (lambda: "a: b\n#" + "c" * 16_000_000, "larger than 16 MB"),
    "deep": (lambda: "a: " + "[" * 1_000_000, "nested more than 50 deep"),
    "deep by aliases": (
        lambda: "\n".join(["a0: &a0 []", *(f"a{n + 1}: &a{n + 1} [*a{n}]" for n in range(99))]),
        "nested",
    ),
    "circular": (lambda: "a: &a {b: *a}", "nested"),
    "aliases": (lambda: laughs("[", ", ", "]"), "more than 500,000 values"),
    "merges": (lambda: laughs("{<<: [", ", ", "]}"), "more than 500,000 values"),
}


@pytest.mark.parametrize("name", YAML)
def test_yaml_past_a_limit(tmp_path, name):
    make, message = YAML[name]
    with pytest.raises(raypipe.ConfigError, match=f"job.yaml.*too much for a config: .*{message}"):
        load_config(write(tmp_path / "job.yaml", make().encode()))
    with pytest.raises(raypipe.ConfigError, match=f"loader: too much for a setting: .*{message}"):
        parse_overrides([f"loader={make()}"])


def archive(head, filler, megabytes, tail=b""):
    return zstd(head) + zstd(filler * (1_000_000 // len(filler))) * megabytes + zstd(tail)


def mds_bomb(folder):
    write_mds(folder / "in", [[[b"one"]]], {"text": "str"}, "zstd")
    (shard,) = folder.glob("in/*.zstd")
    shard.write_bytes(shard.read_bytes() + archive(b"", b"\0", 50_000))
    return {"path": str(folder / "in"), "format": "mds"}


def file(name, *content, **settings):
    return lambda folder: {"path": str(write(folder / name, archive(*content))), **settings}


HOSTILE = {
    "an endless line": (file("a.jsonl.zst", b'{"text": "', b"a", 50_000), "max_record_bytes"),
    "an endless item": (file("a.json.zst", b'[{"text": "', b"a", 50_000), "max_record_bytes"),
    "an endless text": (file("a.txt.zst", b"", b"a\n", 50_000, sample_by="document"), "max_record_bytes"),
    "an endless cell": (file("a.csv.zst", b"text\n", b"a", 50_000), "max_record_bytes"),
    "endless cells": (file("a.csv.zst", b"text\n", b",", 250), "5,000,000"),
    "nesting": (file("a.jsonl.zst", b'{"a": ', b"[", 4), "nested too deeply"),
    "values": (file("a.jsonl.zst", b'{"a": [NaN', b",{}", 200, b'], "text": "a"}'), "5,000,000 values"),
    "64 MB without a space": (file("a.txt.zst", b"", b"x", 64), "max_stretch_bytes"),
    "an MDS shard": (mds_bomb, "damaged or not mds"),
}
CAPPED = """
import resource, sys, threading, time, os, psutil
resource.setrlimit(resource.RLIMIT_CPU, (90, 90))

def watch():  # Libraries reserve far more addresses than they use, so RLIMIT_AS does not serve.
    while psutil.Process().memory_info().rss < 1.5e9:
        time.sleep(0.01)
    os._exit(99)

threading.Thread(target=watch, daemon=True).start()
from raypipe.cli import main
sys.exit(main(["build", "--json", "--config", sys.argv[1], "--set", "executor=in_process"]))
"""


def capped(folder, source, **job):
    job = {"output": str(folder / "out"), "tokenizer": GPT2, "sources": {"web": source}, **job}
    return run(
        sys.executable, "-c", CAPPED, write(folder / "job.yaml", yaml.dump(job).encode()), cwd=REPOSITORY
    )


@pytest.mark.full
@pytest.mark.parametrize("name", HOSTILE)
def test_hostile_input_is_refused_under_the_caps(tmp_path, name):
    make, message = HOSTILE[name]
    result = capped(tmp_path, make(tmp_path))
    assert (result.returncode, message in result.stderr) == (1, True), result.stderr


@pytest.mark.full
@pytest.mark.parametrize(("filler", "megabytes"), [(b"word ", 64), (b"x", 20)])
def test_a_giant_line_is_built_under_the_caps(tmp_path, filler, megabytes):
    result = capped(tmp_path, file("a.jsonl.zst", b'{"text": "', filler, megabytes, b'"}')(tmp_path))
    assert result.returncode == 0, result.stderr
    # GPT-2 has tokens for "word", " word", " " and eight x's.
    expected = megabytes * 10**6 // 5 + 1 if filler == b"word " else megabytes * 10**6 // 8
    assert json.loads(result.stdout)["text_tokens"] == expected


@pytest.mark.full
def test_more_than_2_gib_of_text_in_one_stream_with_a_tiny_first_row(tmp_path):
    row = jsonl([("=" * 64 + "\n") * 15_000])
    path = write(tmp_path / "a.jsonl.zst", zstd(jsonl(["a"])) + zstd(row) * 2300)
    result = capped(tmp_path, {"path": str(path)}, formats="mds")
    assert result.returncode == 0, result.stderr
    stats = json.loads(result.stdout)
    assert (stats["text_bytes"], stats["text_tokens"]) == (1 + 2300 * 65 * 15_000, 1 + 2300 * 2 * 15_000)
