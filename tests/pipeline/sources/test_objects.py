"""Tables, frames and records from Python as sources."""

import datetime
import gc

import duckdb
import numpy as np
import pandas as pd
import polars as pl
import pyarrow as pa
import pyarrow.dataset
import pytest

import raypipe
from raypipe import ConfigError, RaypipeError
from raypipe.pipeline import passes
from raypipe.pipeline.publishing.publish import OvertakenError
from tests.support import GPT2, SMOL, gpt2_documents, pieces, write_jsonl

WHOLE = {"packing": {"strategy": "none"}}
KINDS = {
    "table": pa.Table.from_pylist,
    "batch": pa.RecordBatch.from_pylist,
    "reader": lambda records: pa.Table.from_pylist(records).to_reader(7),
    "arrow dataset": lambda records: pyarrow.dataset.dataset(pa.Table.from_pylist(records)),
    "duckdb": lambda records: duckdb.from_arrow(pa.Table.from_pylist(records)),
    "pandas": pd.DataFrame,
    "pandas with an index": lambda records: pd.DataFrame(records).set_index("id"),
    "polars": pl.DataFrame,
    "lazy polars": pl.LazyFrame,
    "list": list,
    "frames": lambda records: [pd.DataFrame(records[:9]), pl.DataFrame(records[9:])],
    "generator": lambda records: (record for record in records),
    "function": lambda records: lambda: iter(records),
}


def records_of(texts):
    return [{"id": f"d{n}", "text": text, "score": n % 3} for n, text in enumerate(texts)]


@pytest.mark.parametrize("kind", KINDS)
def test_each_kind_gives_its_documents_in_order(build, texts, tmp_path, kind):
    def run():
        source = {"dataset": KINDS[kind](records_of(texts)), "id_field": "id"}
        return build(sources={"web": source}, steps=[{"where": "score > 0"}], keep_columns="score", **WHOLE)

    data, kept = run(), [n for n in range(len(texts)) if n % 3]
    assert pieces(data["train"]) == gpt2_documents(texts[n] for n in kept)
    assert [row["score"] for row in data["train"]] == [n % 3 for n in kept]
    assert data.removed()["id"].to_pylist() == [f"d{n}" for n in range(0, len(texts), 3)]
    assert run().stats.run["status"] == "up_to_date"
    assert not list(tmp_path.glob("out/.raypipe/staging/*"))


@pytest.mark.parametrize("kind", ["table", "pandas", "polars", "list", "generator", "function"])
def test_an_object_stands_wherever_a_path_may(build, tmp_path, kind):
    def make():
        return KINDS[kind](records_of(["one", "two"]))

    ways = [{"inputs": make()}, {"sources": {"a": make()}}, {"sources": {"a": {"path": make()}}}]
    for number, way in enumerate(ways):
        data = build(**way, output=tmp_path / str(number), **WHOLE)
        assert pieces(data["train"]) == gpt2_documents(["one", "two"])


def test_conversations_equal_those_of_a_file(build, tmp_path):
    chats = [
        [{"role": "user", "content": f"Is {n} odd?"}, {"role": "assistant", "content": "No"}] for n in "24"
    ]
    records, file = (
        [{"messages": chat} for chat in chats],
        write_jsonl(tmp_path / "a.jsonl", chats, "messages"),
    )
    rows = []
    for number, source in enumerate([file, records, pd.DataFrame(records), pl.DataFrame(records)]):
        data = build(source, tmp_path / str(number), tokenizer=SMOL, preset="trl", **WHOLE)
        rows.append([(row["input_ids"].tolist(), row["labels"].tolist()) for row in data["train"]])
    assert len(rows[0]) == 2 and rows[1:] == rows[:1] * 3


def test_chunks_and_unused_columns_do_not_make_a_table_new(build):
    table = pa.table({"text": [f"number {n}" for n in range(2500)]})
    build(table)
    again = pa.Table.from_batches(table.append_column("other", pa.array(range(2500))).to_batches(333))
    assert build(again).stats.run["status"] == "up_to_date"
    changed = build(table.slice(1))
    assert (changed.version, changed.stats.documents) == (2, 2499)


@pytest.mark.parametrize("make", [list, lambda records: pd.DataFrame(records, dtype=object)])
def test_wrong_values_are_bad_records(build, make):
    values = ["fine", 7, None, "lone \ud800", b"bytes", float("nan"), pd.NA, np.str_("numpy"), b"\xff"]
    records = [{"text": value, "unused": object()} for value in values]
    with pytest.raises(RaypipeError, match=r'default, line 2: the field "text" holds a number'):
        build(make(records))
    data = build(make(records), on_bad_record="skip", **WHOLE)
    assert pieces(data["train"]) == gpt2_documents(["fine", "bytes", "numpy"])
    assert [each["record"] for each in data.stats.bad_record_list] == [2, 4, 9]
    assert data.stats.dropped_documents["null"] == 3


def test_kept_values_of_other_libraries(build):
    record = {"text": "a", "n": np.int64(3), "x": np.float32(0.5), "day": datetime.date(2020, 1, 2)}
    row = build([record], keep_columns=["n", "x", "day"], **WHOLE)["train"][0]
    assert (row["n"], row["x"], row["day"]) == (3, 0.5, "2020-01-02")


def test_a_generator_that_is_used_up_leaves_the_dataset_alone(build):
    records = iter(records_of(["one", "two"]))
    data = build(records)
    with pytest.raises(ConfigError, match=r"has no records\. It can be read only once"):
        build(records)
    assert raypipe.open(data.url).version == 1


def test_a_generator_runs_with_the_cycle_collector_on(build):
    """Otherwise its garbage would stay in memory until its last record."""
    data = build(({"text": str(gc.isenabled())} for _ in range(1)), **WHOLE)
    assert pieces(data["train"]) == gpt2_documents(["True"])


def test_a_generator_that_fails_publishes_nothing(build, tmp_path):
    def failing():
        yield {"text": "one"}
        raise OSError("the database went away")

    with pytest.raises(RaypipeError, match="failed with OSError: the database went away") as caught:
        build(failing())
    assert isinstance(caught.value.__cause__, OSError) and not (tmp_path / "out").exists()


def test_a_build_that_plans_again_keeps_what_a_generator_gave(build, monkeypatch):
    check, setbacks = passes.check_publishing, [OvertakenError()]

    def overtaken_once(store):
        if setbacks:
            raise setbacks.pop()
        check(store)

    monkeypatch.setattr(passes, "check_publishing", overtaken_once)
    assert build(iter(records_of(["one", "two"]))).stats.documents == 2 and not setbacks


def test_a_plan_does_not_use_up_a_generator(tmp_path):
    records = records_of(["one", "two"])
    with pytest.raises(ConfigError, match="a plan would use up"):
        raypipe.plan(once := iter(records), tmp_path / "out", tokenizer=GPT2)
    assert list(once) == records
    assert raypipe.plan(lambda: iter(records), tmp_path / "out", tokenizer=GPT2).units_to_build == 1
    assert not (tmp_path / "out").exists()


def test_a_kept_batch_of_conversations_admits_later_texts_and_takedowns(build):
    chat = [{"role": "user", "content": "Hello"}, {"role": "assistant", "content": "Hi"}]
    settings = {"tokenizer": SMOL, "on_deleted_input": "keep", "dedup": "exact", **WHOLE}
    first = build(sources={"a": {"dataset": [{"messages": chat}], "kind": "messages"}}, **settings)
    later = build(sources={"b": records_of(["one", "two"])}, **settings)
    assert later.stats.documents == 3 and later.stats.sources.keys() == {"a", "b"}
    assert later["train"][0]["labels"].tolist() == first["train"][0]["labels"].tolist()
    assert later["train"][1]["labels"][1:].tolist() == later["train"][1]["input_ids"][1:].tolist()
    last = build(sources={"c": records_of(["three"])}, exclude=pd.Series(["dataset a:1"]), **settings)
    assert last.stats.documents == 3 and last.removed()["id"].to_pylist() == ["dataset a:1"]


def test_files_that_replace_an_object_warn_of_doubles(build, tmp_path):
    build(records_of(["one"]))
    data = build(write_jsonl(tmp_path / "a.jsonl", ["one"]), on_deleted_input="keep")
    assert any("now doubled" in note for note in data.stats.notes)


def test_arguments_in_the_wrong_place_say_where_they_go(build):
    with pytest.raises(ConfigError, match=r"sources\.NAME\.id_field"):
        build(records_of(["one"]), id_field="id")
    with pytest.raises(ConfigError, match="inputs cannot be a dict"):
        build({"text": ["one"]})
    with pytest.raises(ConfigError, match='with split="train"'):
        raypipe.inspect(build(records_of(["one"]))["train"], row=0)


def test_a_frame_as_an_evaluation_set(build):
    question = "which of these five planets is the largest one"
    against = pd.DataFrame({"text": [question]})
    data = build(records_of([f"Quiz: {question}?", "clean"]), decontaminate={"against": against})
    assert data.removed("contaminated")["record"].to_pylist() == [1]


@pytest.mark.parametrize(
    ("source", "message"),
    [
        (pd.DataFrame({"body": ["a"]}), r'no field "text" \(found: body\)'),
        ([{"body": "a"}], r'no field "text" \(found: body\)'),
        (pd.DataFrame([["a", "b"]], columns=["text", "text"]), 'two columns are named "text"'),
        (pl.DataFrame({"text": []}), "has no records"),
        (pd.Series(["a"], name="text"), "a Series is one column"),
        ([{"messages": []}], r"set sources\.web\.kind to auto"),
        (iter(["a.jsonl"]), "record 1 is 'a.jsonl', not a dict"),
        ([{"text": object()}], "record 1 cannot be written as JSON"),
        ({"dataset": [{"text": "a"}], "split": "test"}, "split does not apply to a list"),
    ],
)
def test_what_cannot_be_read_says_why(build, source, message):
    with pytest.raises(RaypipeError, match=message):
        build(sources={"web": source})
