"""Our own parsers on arbitrary and on damaged input: the right result, or an error of ours."""

import contextlib
import csv
import gzip
import io
import json
import random
import re
import shutil

import pytest
from hypothesis import given
from hypothesis import strategies as st

import raypipe
from raypipe.config import ReadConfig, load_config
from raypipe.pipeline import readers
from raypipe.pipeline.readers import json_items, lines
from raypipe.pipeline.readers.base import ReadRequest, UnreadableError
from tests.library import token_shards, write_mds
from tests.support import REPOSITORY, jsonl, snapshot, write
from tests.town import TOKENIZER, texts_of

TRICKY = st.text('ab"\\[]{},\n\r é\u2028', max_size=8)
VALUES = st.recursive(
    st.none() | st.integers() | TRICKY,
    lambda inner: st.lists(inner, max_size=3) | st.dictionaries(TRICKY, inner, max_size=3),
    max_leaves=6,
)
RECORDS = st.lists(st.fixed_dictionaries({"other": VALUES, "text": TRICKY}), max_size=5)


def texts_read(data, format, block, start=0, stop=None):
    def reject(_, cause):
        raise UnreadableError(cause)

    request = ReadRequest(
        None, len(data), format, None, start, stop, "web", ReadConfig(), reject, content=data
    )
    with pytest.MonkeyPatch.context() as patch:
        for module in (json_items, lines):
            patch.setattr(module, "BATCH_BYTES", block)
        return [text for batch in readers.read(request) for text in batch.texts.to_pylist()]


@given(RECORDS, st.sampled_from([None, 0, 2]), st.booleans(), st.integers(1, 40))
def test_an_array_in_blocks_of_any_size(records, indent, escape, block):
    data = json.dumps(records, indent=indent, ensure_ascii=escape).encode()
    assert texts_read(data, "json", block) == [record["text"] for record in records]


@given(RECORDS, st.integers(1, 40), st.data())
def test_lines_in_any_two_ranges(records, block, data):
    content = "\r\n".join(json.dumps(record, ensure_ascii=False) for record in records).encode("utf-8-sig")
    cut = data.draw(st.integers(1, len(content)))
    found = texts_read(content, "jsonl", block, 0, cut) + texts_read(
        content, "jsonl", block, cut, len(content)
    )
    assert found == [record["text"] for record in records]


@given(st.lists(st.none() | st.text('a"\\ \né😀'), max_size=4), st.booleans(), st.integers(1, 20))
def test_a_long_text_decoded_in_parts_of_any_size(texts, escape, size):
    data = "\n".join(json.dumps({"a": " ", "text": text}, ensure_ascii=escape) for text in texts).encode()
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr("raypipe.pipeline.readers.jsonl._LONG_LINE_BYTES", size)
        assert texts_read(data, "jsonl", 1000) == texts
        for bad in (b'"a \\ud800 b"', b'"a \xff b"', b"12345", b'["a b"]'):
            with pytest.raises(UnreadableError):
                texts_read(b'{"other": "field", "text": %b}' % bad, "jsonl", 1000)


@given(st.lists(TRICKY))
def test_csv_gives_back_what_the_library_wrote(texts):
    out = io.StringIO()
    csv.writer(out).writerows([("id", "text"), *enumerate(texts)])
    assert texts_read(out.getvalue().encode(), "csv", 10) == texts


def mutants(data, count):
    """Seeded damage of many kinds."""
    chance = random.Random(len(data))
    values = [
        b"-1",
        b"0",
        b"1",
        b"99999999999999999999",
        b"4294967295",
        b"null",
        b"[]",
        b"{}",
        b'""',
        b'"../x"',
        b"1.5",
    ]
    spans = [match.span() for match in re.finditer(rb'"[^"]*"|[0-9.]+|\[[^][]*\]|\{[^{}]*\}', data)] or [
        (0, 1)
    ]
    for _ in range(count):
        at, (start, stop) = chance.randrange(len(data)), chance.choice(spans)
        yield chance.choice(
            [
                data[:at],
                data[:at] + chance.randbytes(1) + data[at + 1 :],
                data[:at] + bytes([chance.choice(b'"[]{},\\\n\xff')]) + data[at:],
                data[:at] + data[at + chance.randrange(1, 9) :],
                *[data[:start] + chance.choice(values) + data[stop:]] * 4,
            ]
        )


def test_a_damaged_array_is_read_as_the_library_reads_it_or_refused():
    data = json.dumps([{"id": [n, {"a": "]"}], "text": f'"{n}\\'} for n in range(4)]).encode()
    refused = 0
    for mutant in mutants(data, 3000):
        try:
            found = texts_read(mutant, "json", 16)
        except UnreadableError:
            refused += 1
            continue
        # Only the text need be UTF-8, and a comma too many loses nothing.
        text = re.sub(r"^\[,|(?<=,),|,(?=\]$)|(?<=, ),", "", mutant.decode(errors="replace"))
        assert found == [record["text"] for record in json.loads(text or "[]")], mutant
    assert 1000 < refused < 3000


@pytest.mark.parametrize("name", ["a.jsonl.gz", "a.csv", "a.txt", "shard.00000.mds", "index.json"])
def test_damaged_input_builds_or_is_named(read, tmp_path, name):
    folder, texts = tmp_path / "in", texts_of("a")
    if is_mds := not name.startswith("a."):
        write_mds(folder, [[[text.encode()] for text in texts]], {"text": "str"})
    else:
        write(
            folder / name,
            gzip.compress(jsonl(texts), mtime=0) if "gz" in name else "\n".join(["text", *texts]).encode(),
        )
    for number, mutant in enumerate(mutants((folder / name).read_bytes(), 100)):
        write(folder / name, mutant)
        job = {
            "output": tmp_path / str(number),
            "tokenizer": {"name": TOKENIZER, "eos": "</s>"},
            "formats": "mds",
        }
        try:
            assert (
                read(folder, job=job, format="mds" if is_mds else None).stats["documents"] <= len(texts) + 2
            )
        except raypipe.RaypipeError as error:
            assert str(folder) in str(error) or "No document is left" in str(error)


@pytest.mark.parametrize("name", ["shard.00000.mds", "index.json"])
def test_damaged_mds_gives_batches_or_an_error_of_ours(tmp_path, name):
    write_mds(tmp_path, token_shards(range(10, 16), 3), hashed=False)
    for mutant in mutants((tmp_path / name).read_bytes(), 300):
        write(tmp_path / name, mutant)
        with contextlib.suppress(raypipe.RaypipeError):
            assert sum(len(batch["input_ids"]) for batch in raypipe.dataloader(tmp_path, batch_size=2)) <= 6


@pytest.mark.parametrize(
    "name", ["format-1/compressed", "format-2/chat", "format-2/megatron", "format-2/sampled"]
)
def test_a_damaged_version_opens_or_gives_an_error_of_ours(tmp_path, cli, name):
    folder = shutil.copytree(REPOSITORY / "tests/stored" / name, tmp_path / "out")
    path = folder / ".raypipe/versions/1.json"
    for mutant in mutants(path.read_bytes(), 500):
        path.write_bytes(mutant)
        try:
            data = raypipe.open(folder)
            assert data.stats["rows"] == sum(len(split) for split in data.values())
            for split in filter(len, data.values()):
                assert len(split.lengths) == len(split) and split[-1]["length"] > 0
        except raypipe.RaypipeError:
            continue
        assert "unexpected" not in cli("inspect", folder, "--row", 0)[2], mutant


def test_damaged_yaml_loads_or_gives_a_config_error(tmp_path):
    for job in ("mix", "cepe"):
        for mutant in mutants((REPOSITORY / f"jobs/{job}.yaml").read_bytes(), 300):
            with contextlib.suppress(raypipe.ConfigError):
                assert load_config(write(tmp_path / "job.yaml", mutant)).sources


ESCAPES = [
    "../secret.mds",
    "a/../../secret.mds",
    "..\\secret.mds",
    "{outside}",
    "file://{outside}",
    "a::file://{outside}",
    "~/x",
    "",
]


@pytest.mark.parametrize("escape", ESCAPES)
def test_a_path_in_an_index_cannot_lead_outside(read, tmp_path, escape):
    folder = write_mds(tmp_path / "data/in", [[[b"one"]]], {"text": "str"})
    outside = (folder / "shard.00000.mds").rename(tmp_path / "data/secret.mds")
    index = json.loads((folder / "index.json").read_text())
    index["shards"][0]["raw_data"]["basename"] = escape.format(outside=outside)
    write(folder / "index.json", json.dumps(index).encode())
    before = snapshot(tmp_path / "data")
    with pytest.raises(raypipe.RaypipeError):
        read(folder, format="mds")
    for place in ({"local": folder}, {"remote": folder, "local": tmp_path / "cache/mine"}):
        with pytest.raises(raypipe.RaypipeError):
            next(
                iter(raypipe.dataloader(streams=[place], tokenizer="openai-community/gpt2", download_retry=0))
            )
    assert snapshot(tmp_path / "data") == before
    assert {path.name for path in tmp_path.glob("cache/*")} <= {"mine"}


@pytest.mark.parametrize("escape", ESCAPES)
def test_a_path_in_a_version_cannot_lead_outside(tmp_path, escape):
    folder = shutil.copytree(REPOSITORY / "tests/stored/format-2/megatron", tmp_path / "out")
    path = folder / ".raypipe/versions/1.json"
    text = path.read_text()
    for match in re.finditer(r'(?<="path":)"[^"]*"', text):
        path.write_text(text[: match.start()] + json.dumps(escape.format(outside="/x")) + text[match.end() :])
        with pytest.raises(raypipe.RaypipeError, match="is damaged"):
            raypipe.open(folder)


@pytest.mark.parametrize("key", ["source", "split"])
def test_a_name_in_a_version_cannot_lead_outside(tmp_path, cli, key):
    folder = shutil.copytree(REPOSITORY / "tests/stored/format-1/compressed", tmp_path / "out")
    path = folder / ".raypipe/versions/1.json"
    path.write_text(re.sub(rf'"{key}":"\w+"', f'"{key}":"../../../x"', path.read_text()))
    status, _, error = cli("export", folder, tmp_path / "a/b/c")
    assert (status, "is damaged" in error, (tmp_path / "a").exists()) == (1, True, False)
