"""Folders that are tables with a log, and kept columns that lie outside a record's own fields."""

import json
import sys

import pandas as pd
import pyarrow as pa
import pyarrow.dataset as ds
import pyarrow.parquet as pq
import pytest
from deltalake import DeltaTable, write_deltalake

import raypipe
from tests.support import gpt2_documents, pieces, write, write_jsonl

ROWS = pa.table({"text": ["keep me", "delete me", "und mich"], "lang": ["en", "en", "d e/ü%"]})
UUID = "6f1c0b52-3d0e-4a43-9d7e-0c5f6f1f6a10"


def has(data, texts):
    return sorted(pieces(data["train"])) == sorted(gpt2_documents(texts))


def live(folder):
    return DeltaTable(folder).to_pyarrow_dataset().to_table()["text"].to_pylist()


def parquet(path, **columns):
    path.parent.mkdir(parents=True, exist_ok=True)
    pq.write_table(pa.table(columns), path)
    return path


@pytest.fixture
def table(tmp_path):
    write_deltalake(folder := tmp_path / "lake/table", ROWS, partition_by="lang")
    DeltaTable(folder).delete("text = 'delete me'")
    return folder


@pytest.mark.parametrize(
    ("path", "count"),
    [("table", 2), ("", 2), ("table/**/*.parquet", 2), ("*/*/*.parquet", 2), ("table/lang=en", 1)],
)
def test_a_delta_table_gives_its_live_rows(read, table, path, count):
    assert has(read(table.parent / path), ["keep me", "und mich"][:count])


@pytest.mark.parametrize("policy", ["fail", "keep"])
def test_builds_follow_a_delta_table(read, table, policy):
    changes = [
        lambda: None,
        lambda: write_deltalake(table, pa.table({"text": ["more"], "lang": ["en"]}), mode="append"),
        lambda: DeltaTable(table).optimize.compact(),
        lambda: DeltaTable(table).create_checkpoint(),
        lambda: DeltaTable(table).update({"text": "'changed'"}, predicate="text = 'more'"),
        lambda: DeltaTable(table).delete("lang = 'en'"),
    ]
    for change in changes:
        change()
        DeltaTable(table).vacuum(0, dry_run=False, enforce_retention_duration=False)
        assert has(read(table, job={"on_deleted_input": policy}), live(table))


def test_a_delta_table_on_s3_with_its_partitions(read, table, bucket):
    DeltaTable(table).create_checkpoint()
    write_deltalake(table, pa.table({"text": ["more"], "lang": pa.array([None], pa.string())}), mode="append")
    for file in (file for file in table.rglob("*") if file.is_file()):
        bucket.put(f"table/{file.relative_to(table)}", file.read_bytes())
    data = read(f"{bucket.url}/table", storage_options=bucket.options, job={"keep_columns": ["lang"]})
    expected = DeltaTable(table).to_pyarrow_dataset().to_table().to_pydict()
    assert {tuple(row["input_ids"].tolist()): row["lang"] for row in data["train"]} == dict(
        zip(map(tuple, gpt2_documents(expected["text"])), expected["lang"], strict=True)
    )


@pytest.mark.parametrize("path", ["in", "in/english", "in/*/*.parquet"])
def test_a_link_to_a_partition_does_not_lead_past_the_log(read, table, tmp_path, path):
    (tmp_path / "in").mkdir()
    (tmp_path / "in/english").symlink_to(table / "lang=en")
    assert has(read(tmp_path / path), ["keep me"])


@pytest.mark.parametrize("how", ["to a link", "from a link", "moved"])
def test_a_table_that_replaced_its_files_and_has_another_path(read, table, tmp_path, how):
    other, job = tmp_path / "other", {"on_deleted_input": "keep"}
    how == "moved" or other.symlink_to(table)
    first, second = (other, table) if how == "from a link" else (table, other)
    read(first, job=job)
    write_deltalake(table, ROWS, mode="overwrite")
    DeltaTable(table).vacuum(0, dry_run=False, enforce_retention_duration=False)
    if how == "moved":
        table.rename(other)
        assert "now doubled" in read(second, job=job).stats["notes"][0]
        job = {"on_deleted_input": "drop"}
    assert has(read(second, job=job), ROWS["text"].to_pylist())


def test_files_given_by_name_are_read_with_a_note(read, table):
    data = read(sorted(table.glob("lang=en/*")))
    assert has(data, ["keep me", "keep me", "delete me"]) and "without its log" in data.stats["notes"][0]


def commit(table, *actions):
    write(table / f"_delta_log/{2:020}.json", "\n".join(map(json.dumps, actions)).encode())


def test_rows_that_are_only_marked_as_deleted_are_refused(read, table):
    add = next(
        json.loads(line)["add"] for line in (table / f"_delta_log/{1:020}.json").open() if '"add"' in line
    )
    vector = {"storageType": "u", "pathOrInlineDv": "ab^-aqEH.-t@S}K{vb[*k^", "offset": 1}
    features = {f"{side}Features": ["deletionVectors"] for side in ("reader", "writer")}
    commit(
        table,
        {"protocol": {"minReaderVersion": 3, "minWriterVersion": 7, **features}},
        {"remove": {"path": add["path"], "dataChange": True}},
        {"add": add | {"deletionVector": vector | {"sizeInBytes": 34, "cardinality": 1}}},
    )
    with pytest.raises(
        raypipe.ConfigError, match="Delta table that has rows that are only marked as deleted"
    ):
        read(table)


def test_a_delta_table_that_cannot_be_read_whole_is_refused(read, table, monkeypatch):
    next(table.glob("lang=d*/*")).unlink()
    with pytest.raises(raypipe.RaypipeError, match=r"is missing from .* a Delta table"):
        read(table)
    write(table / f"_delta_log/{2:020}.json", b"{oops")
    with pytest.raises(raypipe.ConfigError, match="Delta table whose log cannot be read"):
        read(table)
    monkeypatch.setitem(sys.modules, "deltalake", None)
    with pytest.raises(raypipe.ConfigError, match="To read it, install deltalake"):
        read(table)


@pytest.mark.parametrize("path", ["", "*/*.json"])
def test_a_spark_stream_gives_the_files_that_it_committed(read, tmp_path, path):
    names = {text: f"day=1/part-0000{at}-{UUID}-c000.json" for at, text in enumerate(["a", "b", "c", "lost"])}
    for text, name in names.items():
        write_jsonl(tmp_path / "sink" / name, [text])
    for batch, texts in {"8": "a", "9.compact": "ab", "10": "c"}.items():
        lines = [json.dumps({"path": f"hdfs://node/sink/{names[text]}", "action": "add"}) for text in texts]
        write(tmp_path / f"sink/_spark_metadata/{batch}", "\n".join(["v1", *lines]).encode())
    data = read(tmp_path / "sink" / path)
    assert has(data, "abc") and list(data.stats["ignored_files"]) == [str(tmp_path / "sink" / names["lost"])]


@pytest.mark.parametrize("path", ["", "t", "t/**/*.parquet", "t/data"])
@pytest.mark.parametrize(
    ("kind", "marker", "data"),
    [
        ("an Iceberg table", f"metadata/00001-{UUID}.metadata.json", f"data/00000-0-{UUID}.parquet"),
        ("a Hudi table", ".hoodie/hoodie.properties", f"data/{UUID}-0_0-21-34_20260101120000000.parquet"),
    ],
)
def test_other_tables_are_refused_by_name(read, tmp_path, path, kind, marker, data):
    write(tmp_path / "lake/t" / marker, b"{}")
    file = parquet(tmp_path / "lake/t" / data, text=["a"])
    with pytest.raises(raypipe.ConfigError, match=f"lake/t is {kind}"):
        read(tmp_path / "lake" / path)
    assert has(read(file), "a")


def test_a_folder_named_metadata_makes_no_table(read, tmp_path):
    parquet(tmp_path / "in/data/a.parquet", text=["a"])
    write_jsonl(tmp_path / "in/metadata/b.jsonl", ["b"])
    assert has(read(tmp_path / "in"), "ab")


def kept(data, *names):
    return [[row[name] for name in names] for row in data["train"]]


def test_hive_partitions_are_fields(read, tmp_path):
    columns = {"lang": ["a/b c", "en", None], "year": [2024, 2025, 2026], "ok": [True, False, True]}
    rows = pa.table({"text": list("abc"), **columns})
    ds.write_dataset(
        rows, tmp_path / "in", format="parquet", partitioning=list(columns), partitioning_flavor="hive"
    )
    data = read(tmp_path / "in", job={"keep_columns": {"lang": None, "year": "int", "ok": "bool"}})
    assert sorted(kept(data, *columns), key=lambda row: row[1]) == list(
        map(list, zip(*columns.values(), strict=True))
    )


@pytest.mark.parametrize("name", ["a.csv", "a.jsonl"])
def test_kept_numbers_as_pandas_writes_them(read, tmp_path, name):
    frame = pd.DataFrame(
        {"text": list("abc"), "n": [1, None, -3], "p": [0.5, 2, None], "ok": [True, False, True]}
    )
    path = tmp_path / name
    frame.to_csv(path, index=False) if name == "a.csv" else frame.to_json(path, orient="records", lines=True)
    data = read(path, job={"keep_columns": {"n": "int", "p": "float", "ok": "bool"}})
    assert kept(data, "n", "p", "ok") == [[1, 0.5, True], [None, 2, False], [-3, None, True]]


@pytest.mark.parametrize("cell", ["1.5", '"1,000"', "n/a", "9007199254740993.0", "1" * 20])
def test_a_cell_that_is_not_surely_an_integer_is_a_bad_record(read, tmp_path, cell):
    with pytest.raises(raypipe.RaypipeError, match=r"line 2: .* does not fit its column of int"):
        read(write(tmp_path / "a.csv", f"text,n\na,{cell}".encode()), job={"keep_columns": {"n": "int"}})


META = json.dumps({"url": "u", "in": {"n": 3}})


@pytest.mark.parametrize(
    "save",
    [
        lambda folder: write(folder / "a.jsonl", json.dumps({"text": "a", "meta": META}).encode()),
        lambda folder: parquet(folder / "a.parquet", text=["a"], meta=[META]),
        lambda folder: write(
            folder / "a.csv", f'text,meta\na,"{META.replace(chr(34), 2 * chr(34))}"'.encode()
        ),
        lambda folder: parquet(
            folder / "a.parquet",
            text=["a"],
            meta=pa.array([[("url", "u"), ("in", '{"n": 3}')]], pa.map_(pa.string(), pa.string())),
        ),
    ],
    ids=["jsonl", "parquet", "csv", "map"],
)
def test_a_field_inside_a_json_string_or_a_map(read, tmp_path, save):
    data = read(save(tmp_path), job={"keep_columns": ["meta.url", "meta.in.n"]})
    assert kept(data, "meta.url", "meta.in.n") == [["u", 3]] and data.stats["notes"] == []


def test_a_string_that_only_looks_like_json_is_a_bad_record(read, tmp_path):
    path = parquet(tmp_path / "a.parquet", text=["a"], meta=[str({"url": "u"})])
    with pytest.raises(
        raypipe.RaypipeError, match=r'row 1: "meta\.url" lies in a string that is not valid JSON'
    ):
        read(path, job={"keep_columns": ["meta.url"]})


def test_a_field_that_no_record_of_a_source_has_gets_a_warning(town, cli, tmp_path):
    town.put(*"abc")
    other = parquet(tmp_path / "a.parquet", text=["the town"], lang=["en"])
    more = (f"sources.other={other}", "keep_columns=[lang]", "packing.strategy=none")
    out = cli("build", *town.arguments, "--set", *more)[1]
    assert 'no record of the source web has a value for "lang"' in out and "source other" not in out
