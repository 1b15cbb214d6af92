"""A large file that can be read only from its top becomes many units."""

import gzip
import io
import json
import shutil

import pyarrow as pa
import pyarrow.csv
import pytest

import raypipe
from raypipe.pipeline.readers.base import ReadRequest
from tests.faults import Killed, die_after, inject
from tests.support import gpt2_documents, jsonl, pieces, snapshot, write, zstd
from tests.town import documents, held, texts_of

NAMES = "abcdefgh"
CONTENT = jsonl(text for name in NAMES for text in texts_of(name))

FORMS = {
    "a.jsonl.gz": (lambda texts: gzip.compress(jsonl(texts)), {}),
    "a.txt.zst": (lambda texts: zstd("\r\n".join(texts).encode("utf-8-sig")), {}),
    "a.json": (lambda texts: json.dumps([{"text": text} for text in texts], indent=1).encode(), {}),
    "a.json.gz": (lambda texts: gzip.compress(json.dumps([{"text": text} for text in texts]).encode()), {}),
    "a.jsonl": (lambda texts: jsonl(texts).decode().encode("utf-16"), {"encoding": "utf-16"}),
}


@pytest.fixture
def stream(town):
    return write(town.inputs / "a.jsonl.gz", gzip.compress(CONTENT, 0))


@pytest.fixture
def opened(monkeypatch):
    """A list that grows when an input is opened."""
    honest, calls = ReadRequest.open, []
    monkeypatch.setattr(ReadRequest, "open", lambda self: calls.append(self.location) or honest(self))
    return calls


@pytest.mark.parametrize("name", FORMS)
def test_it_is_read_once_and_gives_many_units(read, tmp_path, texts, opened, name):
    texts = [" ".join(text.split()) for text in texts if text.strip()]
    path = write(tmp_path / name, FORMS[name][0](texts))
    data = read(path, unit_bytes=9000, **FORMS[name][1])
    assert pieces(data["train"]) == gpt2_documents(texts)
    assert data.stats["units_built"] >= 8 > 2 >= len(opened)
    assert data.stats["input_bytes"] == path.stat().st_size
    assert not list(tmp_path.glob("out/.raypipe/staging/*"))
    assert read(path, unit_bytes=9000, **FORMS[name][1]).stats["units_built"] == 0


def test_on_ray_and_s3(build_on_ray, bucket, texts):
    bucket.put("a.jsonl.gz", gzip.compress(jsonl(texts)))
    settings = {"packing": {"strategy": "none"}, "unit_bytes": 40_000, "storage_options": bucket.options}
    data = build_on_ray(f"{bucket.url}/a.jsonl.gz", f"{bucket.url}/out", **settings)
    assert pieces(data["train"]) == gpt2_documents(texts)
    assert data.stats["units_built"] == data.stats["run"]["units_built"] > 2
    assert not [path for path in bucket.snapshot("out") if "staging" in path]


def test_csv_and_arrow_on_ray_and_s3(build_on_ray, bucket, texts):
    table, as_csv, as_arrow = pa.table({"text": texts}), io.BytesIO(), io.BytesIO()
    pyarrow.csv.write_csv(table, as_csv)
    with pa.ipc.new_stream(as_arrow, table.schema) as writer:
        writer.write_table(table, 20)
    bucket.put("in/a.arrow", as_arrow.getvalue())
    bucket.put("in/b.csv", as_csv.getvalue())
    settings = {"packing": {"strategy": "none"}, "unit_bytes": 50_000, "storage_options": bucket.options}
    data = build_on_ray(f"{bucket.url}/in", f"{bucket.url}/out", **settings)
    assert pieces(data["train"]) == gpt2_documents(texts) * 2
    assert data.stats["units_built"] >= 6


def test_after_a_kill_it_is_not_read_again(town, stream, opened, cli):
    die_after(town, 3)
    plan = json.loads(cli("plan", *town.arguments, "--json")[1])
    assert (plan["units_reused"], plan["units_to_build"]) == (2, 2)
    opened.clear()
    data = town.build()
    assert (data.stats["units_reused"], opened) == (2, [])
    assert held(data) == documents(*NAMES)


def test_a_kill_at_any_write_then_a_rerun_gives_the_same_bytes(town, stream, tmp_path):
    with pytest.MonkeyPatch.context() as patch:
        writes = inject(patch, -1, None)
        town.build()
    assert sum(path.endswith(".piece") for path in writes) == 2 * 4
    for at in range(len(writes)):
        with pytest.MonkeyPatch.context() as patch, pytest.raises(Killed):
            inject(patch, at, "killed")
            town.build(tmp_path / str(at))
        town.build(tmp_path / str(at))
        assert snapshot(tmp_path / str(at)) == snapshot(town.output), writes[at]


def test_lost_or_damaged_pieces_and_shards_come_from_the_input(town, stream, tmp_path):
    town.build(tmp_path / "unbroken")
    die_after(town, 1)
    first, second, third, _ = town.output.glob(".raypipe/staging/*.piece")
    first.unlink()
    second.write_bytes(second.read_bytes()[:-9] + bytes(9))
    third.write_bytes(third.read_bytes()[:-9])
    town.build()
    shutil.rmtree(town.output / "parquet")
    assert town.build(unit_bytes=2000).version == 1
    assert snapshot(town.output) == snapshot(tmp_path / "unbroken")


def test_pieces_of_a_file_that_changed_are_not_used_and_gc_takes_them(town, stream, cli, monkeypatch):
    die_after(town, 2)
    stream.write_bytes(gzip.compress(jsonl(text for name in "stuvwxyz" for text in texts_of(name)), 0))
    assert held(town.build()) == documents(*"stuvwxyz")
    monkeypatch.setattr("raypipe.maintenance.gc.ABANDONED_SECONDS", -1)
    assert cli("gc", town.output, "--yes")[0] == 0
    assert not list(town.output.glob(".raypipe/staging/*"))


def test_bad_records_have_their_lines_in_the_whole_file(town, stream):
    stream.write_bytes(gzip.compress(CONTENT + b"\noops\n" + CONTENT, 0))
    with pytest.raises(raypipe.RaypipeError, match=r"a\.jsonl\.gz, line 58: not a JSON"):
        town.build()
    assert town.build(on_bad_record="skip").stats["bad_record_list"][0]["record"] == 58


def test_a_cut_off_archive_fails_every_time(town, stream):
    stream.write_bytes(stream.read_bytes()[:-100])
    for _ in range(2):
        with pytest.raises(raypipe.RaypipeError, match=r"a\.jsonl\.gz: the file is cut off"):
            town.build(on_bad_record="skip")


def test_many_files_of_one_size_are_left_whole(town):
    for number in range(70):
        write(town.inputs / f"{number}.jsonl.gz", gzip.compress(CONTENT, 0))
    assert town.build().stats["units_built"] == 70


def test_a_run_that_fails_in_a_later_pass_does_not_decompress_again(build, texts, tmp_path):
    path = write(tmp_path / "a.jsonl.gz", gzip.compress(jsonl(texts)))
    with pytest.raises(raypipe.RaypipeError, match="kept for the next run"):
        build(path, unit_bytes=20_000, splits={"train": {"rows": 10**6}})
    data = build(path, unit_bytes=20_000, splits={"train": {"rows": 5}})
    assert (
        data.stats["units_built"] > 2
        and not {"inflate", "tokenize"} & data.stats["run"]["unit_stages"].keys()
    )
    assert not list(tmp_path.glob("out/.raypipe/staging/*"))
