"""`data.removed()`."""

import json

import pyarrow as pa
import pyarrow.parquet as pq
import pytest

import raypipe
from tests.support import REPOSITORY, write, write_jsonl

COLUMNS = ["id", "source", "file", "record", "reason", "detail", "match"]
TEXTS = ["one two three", None, "", "one", "word " * 20, "four five six"]
LIMITS = {"strategy": "none", "seq_len": 10, "min_tokens": 3, "overflow": "drop"}
REASONS = {2: "null", 3: "empty", 4: "short", 5: "overflow"}


@pytest.fixture
def data(build, tmp_path):
    sources = {
        "named": {"path": write_jsonl(tmp_path / "named.jsonl", TEXTS), "id_field": "id"},
        "plain": write_jsonl(tmp_path / "plain.jsonl", TEXTS),
    }
    return build(sources=sources, packing=LIMITS, exclude=["5"])


def rows(table, *columns):
    return [tuple(row.values()) for row in table.select(columns).to_pylist()]


def test_each_removal_has_its_id_place_and_reason(data, tmp_path):
    named, plain = str(tmp_path / "named.jsonl"), str(tmp_path / "plain.jsonl")
    assert data.removed().column_names == COLUMNS
    assert rows(data.removed(), *COLUMNS[:5]) == [
        *((str(n - 1), "named", named, n, reason) for n, reason in (REASONS | {6: "excluded"}).items()),
        *((f"{plain}:{n}", "plain", plain, n, reason) for n, reason in REASONS.items()),
    ]


def test_filters_read_only_the_units_that_they_need(data, tmp_path):
    assert rows(data.removed(reason="short"), "source", "record") == [("named", 4), ("plain", 4)]
    assert data.removed(reason="duplicate").schema == data.removed().schema
    version = json.loads((tmp_path / "out/.raypipe/versions/1.json").read_text())
    (tmp_path / "out" / version["units"][1]["removed"][0]["path"]).unlink()
    assert rows(data.removed(reason="excluded"), "id") == [("5",)]
    assert len(data.removed(source="named")) == 5
    with pytest.raises(raypipe.RaypipeError, match="removed/"):
        data.removed()


def test_an_unknown_filter_lists_the_known(data):
    with pytest.raises(raypipe.ConfigError, match=r'no reason "shrot"\. It has: .*short'):
        data.removed(reason="shrot")
    with pytest.raises(raypipe.ConfigError, match=r'no source "web"\. It has: named, plain\.'):
        data.removed(source="web")


@pytest.mark.parametrize("name", ["a.jsonl", "a.parquet"])
@pytest.mark.parametrize("id_field", [None, "id"])
def test_records_are_numbered_in_the_whole_file(read, tmp_path, name, id_field):
    texts = [f"text number {n}" if n % 7 else "" for n in range(300)]
    if name == "a.jsonl":
        write_jsonl(tmp_path / name, texts)
    else:
        pq.write_table(pa.table({"id": range(300), "text": texts}), tmp_path / name, row_group_size=50)
    data = read(tmp_path / name, unit_bytes=2000, id_field=id_field)
    assert data.stats["units_built"] > 2
    assert rows(data.removed(), "id", "record") == [
        (str(n) if id_field else f"{tmp_path / name}:{n + 1}", n + 1) for n in range(0, 300, 7)
    ]


def test_small_files_of_one_unit_keep_their_own_numbers(read, tmp_path):
    write_jsonl(tmp_path / "in/a.jsonl", ["kept", ""])
    write(tmp_path / "in/b.jsonl", b'\n{"text": "kept"}\n{"text": null}\n')
    data = read(tmp_path / "in")
    assert data.stats["units_built"] == 1
    assert rows(data.removed(), "id") == [(f"{tmp_path}/in/a.jsonl:2",), (f"{tmp_path}/in/b.jsonl:3",)]


def test_an_export_has_the_same_list(data, cli, tmp_path):
    assert cli("export", data.url, tmp_path / "copy")[0] == 0
    assert raypipe.open(tmp_path / "copy").removed() == data.removed()


def test_counts_without_lists_bring_a_warning():
    data = raypipe.open(REPOSITORY / "tests/stored/format-2/sampled")
    count = sum(data.stats["dropped_documents"].values())
    with pytest.warns(UserWarning, match=f"lacks {count} removed documents"):
        assert len(data.removed()) == 0
