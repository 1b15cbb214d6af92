"""Ids, and the splits that follow from `split_by` and `into`."""

import json

import pyarrow as pa
import pyarrow.parquet as pq
import pytest

import raypipe
from tests.curation import is_balanced, page, removals, shard_names, write_records
from tests.support import gpt2_documents, pieces, write, write_jsonl

HALVES = {"train": 0.5, "validation": 0.5}


def lines(records):
    return "".join(json.dumps(record) + "\n" for record in records).encode()


def test_an_id_is_a_string_or_an_integer_kept_as_text(read, tmp_path):
    ids = ["007", 7, 2**70, 8.0, "é\n"]
    file = write(
        tmp_path / "a.jsonl",
        lines({"meta": {"key": each}, "text": ""} for each in ids)
        + lines([{"meta": {"key": 1}, "text": "a"}]),
    )
    assert list(removals(read(file, id_field="meta.key"), "empty")) == ["007", "7", str(2**70), "8", "é\n"]


@pytest.mark.parametrize("name", ["a.parquet", "a.csv"])
def test_tables_give_ids(read, tmp_path, name):
    pq.write_table(pa.table({"n": [5, 6], "text": ["", "b"]}), tmp_path / "a.parquet")
    write(tmp_path / "a.csv", b"\xef\xbb\xbfN,text\r\n5,\r\n6,b\r\n")
    assert removals(read(tmp_path / name, id_field="n"), "empty") == {"5": None}


@pytest.mark.parametrize(
    ("record", "cause"),
    [
        ({}, "has no id"),
        ({"id": None}, "has no id"),
        ({"id": ""}, "has no id"),
        ({"id": 1.5}, "holds a number"),
        ({"id": True}, "holds true or false"),
        ({"id": [1]}, "holds an array"),
        ({"id": "\ud800"}, "lone surrogate"),
    ],
)
def test_a_record_without_an_id_is_bad(read, tmp_path, record, cause):
    file = write(tmp_path / "a.jsonl", lines([{"id": "a", "text": "one"}, {**record, "text": "two"}]))
    with pytest.raises(raypipe.RaypipeError, match=f"a.jsonl, line 2: .*{cause}"):
        read(file, id_field="id")
    data = read(file, "skip", id_field="id")
    assert (data.stats["bad_records"], data.stats["documents"]) == (1, 1) and is_balanced(data.stats)


def test_an_unknown_id_field_fails_before_any_work(read, tmp_path, no_tasks):
    file = write_records(tmp_path / "a.jsonl", {"a": "one"})
    with pytest.raises(raypipe.ConfigError, match=r'sources\.web\.id_field: .*"key" \(found: id, text\)'):
        read(file, id_field="key")
    assert not (tmp_path / "out").exists()


def validation_numbers(data, texts):
    number_of = {tuple(ids): at for at, ids in enumerate(gpt2_documents(texts))}
    return sorted(number_of[tuple(piece)] for piece in pieces(data["validation"]))


@pytest.mark.parametrize("source", [{"id_field": "id"}, {}], ids=["id field", "file and record"])
def test_split_by_id_holds_when_the_text_is_cleaned_and_the_source_moves(read, tmp_path, source):
    found = []
    for name, edge, unit_bytes in (("raw", "  \n", 1000), ("clean", "", 3000), ("whole", " ", 10**6)):
        texts = [f"{edge}{page(number, 5)}{edge}" for number in range(200)]
        write_records(tmp_path / name / "a.jsonl", dict(enumerate(texts)))
        job = {"splits": HALVES, "split_by": "id", "output": tmp_path / f"out-{name}"}
        found.append(
            validation_numbers(read(tmp_path / name, unit_bytes=unit_bytes, job=job, **source), texts)
        )
    assert found[0] == found[1] == found[2] and 70 < len(found[0]) < 130


@pytest.mark.parametrize("splits", [{"train": 1}, HALVES, {"train": 1, "validation": 0}])
def test_into_puts_a_whole_source_in_a_split(build, tmp_path, splits):
    web, held = ([page((name, n).__repr__(), 5) for n in range(40)] for name in ("web", "held"))
    sources = {
        "web": write_jsonl(tmp_path / "web.jsonl", web),
        "held": {"path": write_jsonl(tmp_path / "held.jsonl", held), "into": "validation"},
    }
    data = build(sources=sources, splits=splits, packing={"strategy": "none"})
    assert pieces(data["validation"])[:40] == gpt2_documents(held)
    assert (len(data["validation"]) > 40) == (splits is HALVES) and data.stats["documents"] == 80
    repacked = build(data, tmp_path / "repacked", seq_len=512)
    assert sorted(pieces(repacked["validation"])) == sorted(pieces(data["validation"]))


def test_a_held_out_source_can_come_and_go_without_a_rebuild(build, tmp_path):
    web = {"web": write_jsonl(tmp_path / "web.jsonl", ["one", "two"])}
    held = {"held": {"path": write_jsonl(tmp_path / "held.jsonl", ["three"]), "into": "test"}}
    first, second = build(sources=web), build(sources=web | held)
    assert second.stats["units_built"] == 1 and shard_names(second)[:1] == shard_names(first)
    assert pieces(build(sources=web, on_deleted_input="keep")["test"]) == gpt2_documents(["three"])
    assert list(build(sources=web, on_deleted_input="drop")) == ["train"]


@pytest.mark.parametrize(
    ("settings", "message"),
    [
        ({"splits": {"train": 1, "test": 0}}, "splits.test: a share must be greater than 0"),
        ({"dedup": "fuzzy"}, "dedup.mode: Input should be 'none', 'exact' or 'near'"),
        ({"dedup": True}, "dedup: expected none, exact or near"),
        ({"dedup": {"mode": "near", "threshold": 80}}, "dedup.threshold"),
        ({"dedup": {"mode": "near", "prefer": ["wiki"]}}, '"wiki" is none of the sources: default'),
        ({"split_by": "url"}, "split_by"),
        ({"decontaminate": "a.jsonl"}, "decontaminate: list the evaluation sets under against"),
        ({"splits": HALVES, "sources": {"b": {"path": "b", "into": "valdation"}}}, 'mean "validation"'),
    ],
)
def test_wrong_settings_are_named(build, corpus, no_tasks, settings, message):
    with pytest.raises(raypipe.ConfigError, match=message):
        build(corpus, **settings)


@pytest.mark.parametrize("settings", [{"dedup": "exact"}, {"exclude": ["a"]}, {"steps": ["gopher_quality"]}])
def test_a_tokenized_source_cannot_be_curated(read, build, tmp_path, settings):
    data = read(write_jsonl(tmp_path / "a.jsonl", ["one"]))
    with pytest.raises(raypipe.ConfigError, match=f"{next(iter(settings))} needs the text"):
        build(data, tmp_path / "again", **settings)


def test_a_held_out_source_is_not_decontaminated_against_itself(build, tmp_path):
    held = write_records(tmp_path / "held.jsonl", {"item": page(1)})
    web = write_records(tmp_path / "web.jsonl", {"leak": f"{page(2)} {page(1)}", "clean": page(3)})
    sources = {"web": {"path": web, "id_field": "id"}, "held": {"path": held, "into": "test"}}
    data = build(sources=sources, decontaminate={"against": held})
    assert list(removals(data, "contaminated")) == ["leak"]
    assert pieces(data["test"]) == gpt2_documents([page(1)])


@pytest.mark.parametrize("weight", [None, 0, 5])
def test_weights_count_only_among_the_sources_that_reach_a_split(build, tmp_path, weight):
    files = {
        name: write_jsonl(tmp_path / f"{name}.jsonl", [f"{name} {n}" for n in range(9)]) for name in "abh"
    }
    sources = {
        name: {"path": files[name], "weight": own} for name, own in zip("abh", (1, 2, weight), strict=True)
    }
    sources["h"]["into"] = "test"
    splits = {"train": {"rows": 6}, "test": {"share": 0, "rows": 4}}
    mix = build(sources=sources, splits=splits, packing={"strategy": "none"}).stats["mix"]
    rows = {split: {name: own["rows"] for name, own in each.items()} for split, each in mix.items()}
    assert rows == {"train": {"a": 2, "b": 4}, "test": {"h": 4}}


def test_a_kept_source_that_has_left_the_config_is_said_to_lack_new_steps(build, tmp_path):
    sources = {name: write_jsonl(tmp_path / f"{name}.jsonl", [name]) for name in "ab"}
    steps = [{"where": "true", "name": "old"}, {"where": "text <> 'a'", "name": "new"}]
    build(sources=sources, steps=steps[:1])
    notes = build(sources={"b": sources["b"]}, steps=steps, on_deleted_input="keep").stats["notes"]
    assert any(note.startswith("the source a has left") and note.endswith("steps: new.") for note in notes)
