"""Runs that fail or die part of the way, and inputs that change under them."""

import itertools
import shutil

import datasets
import pytest

import raypipe
from raypipe.pipeline import runner
from tests.faults import Killed, die_after, inject
from tests.support import snapshot
from tests.town import documents, held


@pytest.mark.parametrize("mode", ["disk full", "killed"])
@pytest.mark.parametrize("earlier", ["", "abc"], ids=["first build", "next version"])
def test_a_fault_at_any_write_then_a_rerun_gives_the_same_bytes(town, tmp_path, mode, earlier):
    start = tmp_path / "start"
    start.mkdir()
    if earlier:
        town.put(*earlier)
        town.build(start)
    town.put(*"bcde")
    town.put("a", content="changed")
    with pytest.MonkeyPatch.context() as patch:
        writes = inject(patch, -1, None)
        units = town.build(shutil.copytree(start, tmp_path / "unbroken")).stats["units_built"]
    assert len(writes) > 4 * units >= 8

    for at in range(len(writes)):
        output = shutil.copytree(start, tmp_path / f"broken-{at}")
        with pytest.MonkeyPatch.context() as patch:
            made = inject(patch, at, mode)
            try:
                town.build(output)
                assert "/runs/" in writes[at] or "/locks/" in writes[at]
            except raypipe.RaypipeError as error:
                assert f"Cannot write {output}/" in str(error) and "No space left" in str(error)
            except Killed:
                pass
        if any("/versions/" in path for path in made):
            assert held(raypipe.open(output)) == documents("changed", *"bcde")
        elif earlier:
            assert held(raypipe.open(output)) == documents(*earlier)
        else:
            with pytest.raises(raypipe.ConfigError, match="No raypipe dataset"):
                raypipe.open(output)
        assert town.build(output).stats["units_built"] == units - sum("/units/" in path for path in made)
        assert snapshot(output) == snapshot(tmp_path / "unbroken"), writes[at]


def test_stock_readers_get_nothing_unpublished(town):
    town.put(*"abcd")
    die_after(town, 1)
    assert town.shards() and not list(town.output.rglob("index.json"))
    with pytest.raises(FileNotFoundError, match="raypipe-has-published-no-version-yet"):
        datasets.load_dataset(str(town.output))
    rows = town.build().stats["rows"]
    town.put(*"efgh")
    die_after(town, 1)
    assert len(datasets.load_dataset(str(town.output), split="train")) == rows


def test_a_file_that_comes_before_the_rerun_wastes_no_finished_unit(town):
    town.put(*"bcdefg")
    die_after(town, 2)
    town.put("a")  # an unbroken run would now bundle a with b, c with d and so on
    data = town.build()
    assert (data.stats["units_reused"], data.stats["units_built"]) == (2, 2)
    assert held(data) == documents(*"abcdefg")


def test_a_finished_unit_whose_input_changed_before_the_rerun_is_not_used(town):
    town.put(*"bcdefg")
    die_after(town, 2)
    town.put("a")
    town.put("c", content="other")
    (town.inputs / "d.jsonl").unlink()
    assert held(town.build()) == documents(*"abefg", "other")


@pytest.mark.parametrize("change", ["rewritten", "deleted"])
def test_an_input_that_changes_between_its_units_is_never_mixed(town, monkeypatch, change):
    town.put(*"abcdefxyz")
    for name, parts in (("big", "abcdef"), ("next", "xyz")):  # a file of several units
        files = [town.inputs / f"{part}.jsonl" for part in parts]
        (town.inputs.parent / name).write_bytes(b"".join(file.read_bytes() for file in files))
    shutil.rmtree(town.inputs)
    town.put("small")
    big = (town.inputs.parent / "big").rename(town.inputs / "big.jsonl")
    honest, calls = runner.run_task, itertools.count()

    def run_task(*arguments):
        if next(calls) == 1:
            (town.inputs.parent / "next").replace(big) if change == "rewritten" else big.unlink()
        return honest(*arguments)

    monkeypatch.setattr(runner, "run_task", run_task)
    data = town.build()
    assert (data.version, held(data)) == (1, documents("small", *"xyz" * (change == "rewritten")))


def test_an_input_that_keeps_changing_is_named(town, monkeypatch):
    town.put("a")
    honest, calls = runner.run_task, itertools.count(1)

    def run_task(*arguments):
        with open(town.inputs / "a.jsonl", "a") as file:
            file.write("\n" * next(calls))
        return honest(*arguments)

    monkeypatch.setattr(runner, "run_task", run_task)
    with pytest.raises(raypipe.RaypipeError, match=r"a\.jsonl was changed .* under 3 plans in a row"):
        town.build()
    assert [run["status"] for run in town.runs()] == ["failed"]


def test_each_run_leaves_a_record(town):
    town.put(*"abc")
    die_after(town, 1)
    stats = town.build().stats
    town.build()
    town.shards()[0].unlink()
    town.build()
    (town.inputs / "a.jsonl").unlink()
    with pytest.raises(raypipe.RaypipeError) as error:
        town.build()
    runs = town.runs()
    assert [run["status"] for run in runs] == ["interrupted", "published", "up_to_date", "repaired", "failed"]
    assert runs[1] == stats["run"]
    assert (runs[1]["version"], runs[1]["units_built"], runs[1]["units_reused"]) == (1, 1, 1)
    assert runs[1]["stages"].keys() >= {"tokenizer", "list", "plan", "publish"}
    assert runs[4]["error"] == str(error.value)


def test_a_card_of_someone_elses_beside_an_unfinished_build_is_left_alone(town):
    town.put(*"abcd")
    die_after(town, 1)
    (town.output / "README.md").write_text("mine")
    with pytest.raises(raypipe.ConfigError, match=r"did not write, such as README\.md"):
        town.build()
    assert (town.output / "README.md").read_text() == "mine"
