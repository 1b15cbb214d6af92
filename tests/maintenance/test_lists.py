"""`raypipe verify` on the lists of ids and of removed documents."""

import json
from pathlib import Path

import msgspec
import pytest

from raypipe.formats import removals
from raypipe.manifest.store import Store
from raypipe.storage import Location
from tests.support import write_jsonl


@pytest.fixture
def rebuild(read, tmp_path):
    file = write_jsonl(tmp_path / "a.jsonl", ["kept", "", "", None])
    return lambda: read(file, id_field="id")


def causes(cli, data):
    status, out, _ = cli("verify", data.url, "--json")
    problems = json.loads(out)["problems"]
    assert status == bool(problems)
    return [problem["cause"].rpartition(".jsonl, ")[2] for problem in problems]


@pytest.mark.parametrize("kind", ["ids", "removed"])
@pytest.mark.parametrize("cause", ["it is missing", "its content has changed since it was written"])
def test_a_damaged_list_is_found_and_then_repaired(rebuild, cli, kind, cause):
    (file,) = Path((data := rebuild()).url).glob(f".raypipe/{kind}/*")
    if cause == "it is missing":
        file.unlink()
    else:
        file.write_bytes(file.read_bytes()[::-1])
    assert causes(cli, data) == [cause]
    assert causes(cli, rebuild()) == []


@pytest.mark.parametrize(
    ("kind", "rows", "expected"),
    [
        ("removed", [0, 2], ["the list has 1 removed as empty, and the count is 2"]),
        ("removed", [0, 0, 2], ["a record is listed as removed more than once"]),
        ("ids", [0, 1, 2], ["the list has 3 ids for 4 records", "a removed record has no id"]),
    ],
)
def test_a_list_that_disagrees_with_the_counts(rebuild, cli, kind, rows, expected):
    record = Path((data := rebuild()).url, ".raypipe/versions/1.json")
    version = json.loads(record.read_text())
    table = removals.decode(Path(data.url, version["units"][0][kind][0]["path"]).read_bytes())
    file = Store(Location.of(data.url)).put(
        f".raypipe/{kind}/", ".parquet", removals.encode(table.take(rows))
    )
    version["units"][0][kind] = [msgspec.to_builtins(file)]
    record.write_text(json.dumps(version))
    assert causes(cli, data) == expected


@pytest.mark.parametrize("dedup", ["none", "exact"])
@pytest.mark.parametrize("quota", [None, 5])
@pytest.mark.parametrize(
    "packing", [{"strategy": "concat"}, {"strategy": "window", "stride": 8}, {"overflow": "drop"}], ids=str
)
def test_every_way_to_leave_a_document_out_is_listed(read, cli, tmp_path, dedup, quota, packing):
    texts = [f"Text {n % 50}" + " word" * (n % 10 * 3) if n % 7 else "" for n in range(80)]
    job = {"packing": {"seq_len": 16, "min_tokens": 4, **packing}, "dedup": dedup}
    job["splits"] = {"train": {"share": 1.0, "rows": quota}}
    file = write_jsonl(tmp_path / "a.jsonl", texts)
    for exclude in ([], ["8", "9", "14"]):
        data = read(file, unit_bytes=2000, id_field="id", job=job | {"exclude": exclude})
        assert causes(cli, data) == []
        assert len(set(data.removed()["id"].to_pylist())) == len(texts) - data.stats["documents"]
