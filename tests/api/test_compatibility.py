"""Today's functions, classes, flags and config keys, against those that releases had."""

import shutil
import sys

import griffe

from tests.support import REPOSITORY, run

RELEASES = sorted((REPOSITORY / "tests/stored").glob("interface-*"))


def record(checkout, folder):
    result = run(
        sys.executable, REPOSITORY / "scripts/record_interface.py", folder, env={"PYTHONPATH": str(checkout)}
    )
    assert result.returncode == 0, result.stderr
    return folder


def breaks(release, now):
    old, new = (
        griffe.load("raypipe", search_paths=[folder], try_relative_path=False) for folder in (release, now)
    )
    found = [f"{each.obj.path}: {each.kind.value}" for each in griffe.find_breaking_changes(old, new)]
    before, after = (set((folder / "facts.txt").read_text().splitlines()) for folder in (release, now))
    found += (f"no longer: {fact}" for fact in before - after if " is required in " not in fact)
    found += (fact for fact in after - before if f"{fact.partition(' is required in ')[2]} exists" in before)
    return sorted(found)


def test_nothing_that_was_released_has_changed(tmp_path):
    now = record(REPOSITORY, tmp_path)
    assert RELEASES and [each for release in RELEASES for each in breaks(release, now)] == []


def test_each_kind_of_break_is_found(tmp_path):
    shutil.copytree(REPOSITORY / "raypipe", package := tmp_path / "checkout/raypipe")
    edits = [
        ("__init__.py", '    "lengths",\n', ""),
        ("api/reading.py", "url: Path, version", "folder: Path, version"),
        ("dataset/split.py", "def to_hf", "def to_datasets"),
        ("cli/arguments.py", '"--seq-len"', '"--length"'),
        ("cli/arguments.py", '"--address",', '"--address", required=True,'),
        ("config/packing.py", '"drop", "error"]', '"drop"]'),
        ("config/loader.py", "= 9176", "= 1"),
        ("config/schema.py", "    engine: Literal", "    backend: Literal"),
    ]
    for file, old, new in edits:
        text = (package / file).read_text()
        assert old in text
        (package / file).write_text(text.replace(old, new))
    found = breaks(RELEASES[0], record(package.parent, tmp_path / "now"))
    assert {
        "raypipe.lengths: Public object was removed",
        "raypipe.open: Parameter was removed",
        "raypipe.Split.to_hf: Public object was removed",
        "no longer: raypipe build --seq-len takes 1",
        "raypipe submit --address is required in raypipe submit",
        "no longer: job.packing.overflow accepts 'error'",
        "no longer: loader.shuffle_seed defaults to 9176",
        "no longer: job.tokenizer.engine accepts 'auto'",
    } <= set(found)
