"""Dedup over the life of a dataset."""

import os

import pytest

import raypipe
from raypipe.pipeline.documents.reading import UnitReader
from tests.curation import page, removals, shard_names, write_records
from tests.pipeline.dedup.test_rules import sliding
from tests.support import gpt2_documents, pieces

pytestmark = pytest.mark.usefixtures("partitions")


@pytest.fixture
def files_read(monkeypatch):
    names, original = [], UnitReader.__init__

    def noting(self, job, task, *others):
        names.extend(part.file.rpartition("/")[2] for part in task.parts)
        original(self, job, task, *others)

    monkeypatch.setattr(UnitReader, "__init__", noting)
    return names


@pytest.fixture
def web(tmp_path):
    """A file that is a unit of its own."""

    def put(name, texts, source="web"):
        filler = {f"{name}-{n}": page(f"{name}{n}", 400) for n in range(2)}
        return write_records(tmp_path / f"in/{source}/{name}.jsonl", texts | filler)

    return put


@pytest.fixture
def run(dedup):
    return lambda *setting, **job: dedup(*setting, unit_bytes=10_000, **job)


def test_new_files_are_checked_against_stored_signatures(run, web, files_read, tmp_path):
    a, b, c, d = sliding(4)
    web("m", {"a": a})
    web("n", {"b": b})
    first = run()
    files_read.clear()
    web("o", {"b2": b, "c": c, "d": d, "a2": a})
    second = run()
    assert files_read == ["o.jsonl"] and second.stats["units_built"] == 1
    assert removals(second) == {"b": "a", "b2": "a", "d": "c", "a2": "a"}
    assert shard_names(second)[:2] == shard_names(first)
    fresh = run(output=tmp_path / "fresh")
    assert shard_names(fresh) == shard_names(second) and fresh.removed() == second.removed()


def test_a_published_copy_outranks_a_new_one_unless_its_source_is_preferred(run, web):
    web("m", {"old": page(1)})
    run()
    web("a", {"new": page(1)})
    assert removals(run()) == {"new": "old"}
    web("z", {"best": page(1)}, "wiki")
    assert removals(run({"mode": "near", "prefer": "wiki"})) == {"new": "best", "old": "best"}


def test_a_duplicate_takes_the_place_of_a_copy_that_is_dropped_or_excluded(run, web, files_read):
    files = [web(name, {name: f"{page(1)} {name}"}) for name in "abcd"]
    assert removals(run()) == dict.fromkeys("bcd", "a")
    files_read.clear()
    files[0].unlink()
    assert removals(run(on_deleted_input="drop")) == dict.fromkeys("cd", "b")
    data = run(exclude=["b"])
    assert (removals(data), removals(data, "excluded")) == ({"d": "c"}, {"b": None})
    assert gpt2_documents([f"{page(1)} c"])[0] in pieces(data["train"]) and not files_read
    assert removals(run()) == dict.fromkeys("cd", "b") and files_read == ["b.jsonl"]


def test_another_threshold_reads_no_text_and_packs_only_what_changed(run, web, files_read):
    for name, text in zip("abc", [*sliding(2), page(1)], strict=True):
        web(name, {name: text})
    assert removals(run()) == {"b": "a"}
    files_read.clear()
    data = run({"mode": "near", "threshold": 0.95})
    assert (removals(data), data.version, data.stats["units_built"], files_read) == ({}, 2, 1, [])


def test_a_rerun_has_nothing_to_do(run, web, request):
    web("a", {"a": page(1), "b": page(1)})
    run()
    request.getfixturevalue("no_tasks")
    assert run().stats["run"]["status"] == "up_to_date"


@pytest.mark.parametrize("folder", ["signatures", "removed", "ids", "pool", "origins"])
@pytest.mark.parametrize("harm", ["delete", "overwrite"])
def test_a_build_recovers_from_damage_to_what_dedup_reads(run, web, cli, tmp_path, folder, harm):
    web("a", {"a": page(1), "b": page(1) + " x"})
    run()
    for file in (tmp_path / "out/.raypipe" / folder).iterdir():
        file.unlink() if harm == "delete" else file.write_bytes(bytes(file.stat().st_size))
    web("c", {"c": page(1) + " y"})
    web("0", {"0": page("a0", 400)}, "wiki")
    data = run({"mode": "near", "prefer": "wiki"})
    if harm == "overwrite" and cli("verify", data.url)[0]:
        data = run({"mode": "near", "prefer": "wiki"})
    assert removals(data) == {"b": "a", "c": "a", "a-0": "0"}
    assert cli("verify", data.url)[0] == 0


def test_gc_keeps_what_the_next_build_needs_and_an_export_lists_removals(run, web, cli, files_read, tmp_path):
    web("a", {"a": page(1), "b": page(1)})
    run()
    web("b", {"c": page(1)})
    data = run({"mode": "near", "threshold": 0.9})
    assert cli("gc", data.url, "--keep", 1, "--yes")[0] == cli("export", data.url, tmp_path / "copy")[0] == 0
    assert len(list((tmp_path / "out/.raypipe/duplicates").iterdir())) == 2
    assert raypipe.open(tmp_path / "copy").removed() == data.removed()
    files_read.clear()
    web("c", {"d": page(1) + " x"})
    assert removals(run({"mode": "near", "threshold": 0.9})) == dict.fromkeys("bcd", "a")
    assert files_read == ["c.jsonl"]


@pytest.mark.parametrize("change", ["touch", "step"])
def test_a_published_copy_stays_when_its_file_is_built_again(run, tmp_path, change):
    files = {}
    for name in "zma":
        files[name] = write_records(
            tmp_path / f"in/web/{name}.jsonl", {name: page(1), f"{name}2": page(name)}
        )
        run()
    for file in (files["z"], files["a"]) if change == "touch" else ():
        os.utime(file, (1, 1))
    steps = [{"where": "true"}] * (change == "step")
    assert removals(run(steps=steps)) == {"m": "z", "a": "z"}
    assert removals(run(steps=steps, rebuild=True)) == {"m": "a", "z": "a"}
