"""A dataset's whole life: inputs, settings, damage and commands in any order, beside a plain model.

RAYPIPE_LIFE_MINUTES=60 explores for that long with fresh seeds, and prints the steps of any failure.
"""

import contextlib
import io
import json
import os
import shutil
import tempfile
import time
from collections import Counter
from dataclasses import replace
from pathlib import Path

import pytest
from hypothesis import settings
from hypothesis import strategies as st
from hypothesis.stateful import (
    RuleBasedStateMachine,
    initialize,
    invariant,
    precondition,
    rule,
    run_state_machine_as_test,
)

import raypipe
from raypipe.cli import main
from tests import life_model as model
from tests.faults import Killed, inject
from tests.support import pieces
from tests.town import TOKENIZER

QUOTA = 2
PICK = st.integers(0, 30)
SIZES = st.sampled_from([2, 3, 4, 12])  # a few small files share a unit, and the largest takes two
FOLDERS, NAMES = st.sampled_from("xy"), st.sampled_from("abc")
THEN = st.sampled_from([None, None, "build", "build", "rebuild"])
SEEN = Counter()


def command(*arguments):
    with contextlib.redirect_stdout(io.StringIO()) as out, contextlib.redirect_stderr(io.StringIO()) as err:
        status = main([*map(str, arguments), "--json"])
    assert "unexpected" not in err.getvalue()
    return status, json.loads(out.getvalue() or "null"), err.getvalue()


def pick(items, at):
    return items[at % len(items)]


def by_source(data):
    """Through the loader's streams, so that each source must be known by its name."""
    names = [name for name, own in data.stats["sources"].items() if own["rows"]]
    loaders = {name: raypipe.dataloader(data, streams={name: {}}, batch_size=500) for name in names}
    return {
        name: Counter(tuple(row) for batch in loader for row in batch["input_ids"].tolist())
        for name, loader in loaders.items()
    }


class Life(RuleBasedStateMachine):
    def __init__(self):
        super().__init__()
        self.root = Path(tempfile.mkdtemp()).resolve()
        self.output, self.inputs = self.root / "out", model.Inputs(self.root)
        self.sources = {"a": model.Source("x"), "b": model.Source("y")}
        self.versions, self.pinned = {}, set()  # the model's entries for each version that must open
        self.seed, self.built_seed, self.built_keys = 0, 0, {}
        self.backups, self.marked = {}, set()  # of the files that were damaged

    def teardown(self):
        shutil.rmtree(self.root)

    @initialize(
        policy=st.sampled_from(["keep", "keep", "drop", "fail"]), sampled=st.sampled_from([0, 0, 0, 1])
    )
    def start(self, policy, sampled):
        self.policy, self.sampled = policy, sampled
        for folder, size in zip("xxxyy", (3, 4, 4, 12, 2), strict=True):
            self.inputs.add(folder, size)
        self.build(False)

    # The inputs

    @rule(folder=FOLDERS, size=SIZES, then=THEN)
    def add(self, folder, size, then):
        self.inputs.add(folder, size)
        self.maybe_build(then)

    @precondition(lambda self: self.inputs.files)
    @rule(
        at=PICK,
        size=SIZES,
        how=st.sampled_from(["edit", "unseen", "delete", "delete", "rename", "move", "link"]),
        then=THEN,
    )
    def change_file(self, at, size, how, then):
        inputs, file = self.inputs, pick(self.inputs.files, at)
        path = inputs.path(file)
        if how == "edit":
            inputs.edit(file, size)
        elif how == "unseen":
            inputs.edit_unseen(file)
        elif how == "link":
            (self.root / file.folder / inputs.new_name()).symlink_to(path)
        elif how == "delete":
            inputs.unlink_links(file)
            path.unlink()
            inputs.files.remove(file)
            inputs.deleted.append(file)
        else:
            inputs.unlink_links(file)
            file.name, file.folder = (
                inputs.new_name(),
                "xy".strip(file.folder) if how == "move" else file.folder,
            )
            path.rename(inputs.path(file))
        self.maybe_build(then)

    @precondition(lambda self: self.inputs.deleted)
    @rule()
    def restore_input(self):
        self.inputs.files.append(file := self.inputs.deleted.pop())
        self.inputs.write(file)

    @rule(folder=FOLDERS, name=st.sampled_from(["current", "latest"]))
    def link_folder(self, folder, name):
        link = self.root / folder / name
        link.unlink() if link.is_symlink() else link.symlink_to("day")

    # The job

    @rule(
        name=NAMES,
        other=NAMES,
        folder=FOLDERS,
        how=st.sampled_from(["toggle", "rename", "field", "path"]),
        then=THEN,
    )
    def change_source(self, name, other, folder, how, then):
        sources = self.sources
        if name not in sources:
            sources[name] = model.Source(folder, "title" if how == "field" else "text")
        elif how == "toggle" and len(sources) > 1:
            del sources[name]
        elif how == "rename" and other not in sources:
            sources[other] = sources.pop(name)
        elif how == "field":
            sources[name] = replace(sources[name], key=model.FIELDS[sources[name].key == "text"])
        elif how == "path":
            sources[name] = replace(sources[name], spelling="" if sources[name].spelling else "-link")
        self.maybe_build(then)

    @rule(setting=st.sampled_from(["keep", "keep", "drop", "fail", "seed"]))
    def change_setting(self, setting):
        if setting == "seed":
            self.seed = 1 - self.seed
        else:
            self.policy = setting

    def job(self, rebuild):
        job = {
            "output": str(self.output),
            "sources": {
                name: {"path": f"{self.root / source.folder}{source.spelling}", "text_field": source.key}
                for name, source in self.sources.items()
            },
            "tokenizer": {"name": str(TOKENIZER), "eos": "</s>"},
            "packing": {"strategy": "none"},
            "splits": {"train": {"rows": QUOTA if self.sampled else None}},
            "unit_bytes": 1000,
            "seed": self.seed,
            "on_deleted_input": self.policy,
        }
        (self.root / "job.yaml").write_text(json.dumps(job))
        return "--config", self.root / "job.yaml", *["--rebuild"] * rebuild

    # The stored files

    @property
    def newest(self):
        return max(self.versions, default=0)

    def units(self, number):
        return json.loads((self.output / f".raypipe/versions/{number}.json").read_text())["units"]

    def shard_files(self, units):
        shards = (shard for unit in units for shard in unit["shards"])
        return [self.output / shard[format]["path"] for shard in shards for format in ("parquet", "mds")]

    def damaged(self, number):
        return {
            path
            for path in self.backups.keys() & self.shard_files(self.units(number))
            if not path.exists() or path.read_bytes() != self.backups[path]
        }

    @rule(at=PICK, flip=st.booleans(), verifies=st.booleans(), then=THEN)
    def damage(self, at, flip, verifies, then):
        if (path := pick(self.shard_files(self.units(self.newest)), at)) not in self.damaged(self.newest):
            data = self.backups[path] = path.read_bytes()
            self.marked.discard(path)
            # Readers take the MDS, so they go on working while a flipped byte is unnoticed.
            path.write_bytes(b"?" + data[1:]) if flip and path.suffix == ".parquet" else path.unlink()
        if verifies:
            self.verify()
        self.maybe_build(then)

    @precondition(lambda self: self.backups)
    @rule()
    def restore_shards(self):
        for path, data in self.backups.items():
            path.write_bytes(data)

    # The commands

    def may_refuse(self, forecast, rebuild):
        """Whether there is a reason to, and whether nothing else is right."""
        keys = {name: source.key for name, source in self.sources.items()}
        has_other_settings = self.seed != self.built_seed or keys | self.built_keys != self.built_keys | keys
        gone = forecast.deleted + forecast.lookalikes
        must = (
            (has_other_settings and not rebuild)
            or (gone and self.policy == "fail")
            or (forecast.lookalikes and self.policy == "keep")
            or not forecast.entries
        )
        is_empty = {source.folder for source in self.sources.values()} - {f.folder for f in self.inputs.files}
        trouble = forecast.replaced or has_other_settings or (self.versions and self.damaged(self.newest))
        return must or is_empty or (gone and self.policy == "keep" and trouble), must

    def maybe_build(self, then):
        """Hypothesis leaves out some rules in each run, so every change may bring its own build."""
        if then:
            self.build(then == "rebuild")

    @rule(rebuild=st.booleans())
    def build(self, rebuild):
        before = self.newest
        forecast = model.forecast(self.versions.get(before, {}), self.sources, self.inputs.files, self.policy)
        may, must = self.may_refuse(forecast, rebuild)
        was_damaged = before and self.damaged(before)
        planned, plan, _ = command("plan", *self.job(rebuild))
        status, stats, message = command("build", *self.job(rebuild))
        SEEN["refusals" if status else "rebuilds" if rebuild else "builds"] += 1
        # No plan can know of an edit that kept a file's size and time, but a repair comes upon it.
        may_find_edit = was_damaged and any(file.contents[1:] for file in self.inputs.files)
        if may_find_edit and "mix its old rows" in message:
            return
        assert planned == status, message
        assert may if status else not must, message
        if status:
            return
        assert plan["version"] >= before + rebuild
        assert stats["version"] in (plan["version"], before + 1 if may_find_edit else None)
        # Which rows are sampled is known only once all input is tokenized.
        assert stats["units_built"] == plan["units_to_build"] or (self.sampled and plan["input_bytes"])
        if stats["version"] > before:
            superseded = stats["superseded_documents"]
            dropped = forecast.deleted * (self.policy == "drop")
            left = model.size(dropped + forecast.lookalikes + forecast.replaced)
            counted = sum(superseded.values())
            assert self.sampled or counted == left or (may_find_edit and counted > left)
            assert self.sampled or superseded.get("deleted", 0) >= model.size(dropped)
        unrepaired = self.published(stats["version"], forecast, rebuild)
        assert not any(path in self.marked or not path.exists() for path in unrepaired)

    def published(self, number, forecast, rebuild):
        """Updates the model, and gives the version's files that are still damaged."""
        entries, is_all_read = forecast.entries, rebuild and not (forecast.deleted and self.policy == "keep")
        for file in {entry.file for entry in entries.values()} if is_all_read else ():
            del file.contents[:-1]
        if is_all_read:
            entries = {
                place: replace(entry, contents=entry.contents[-1:]) for place, entry in entries.items()
            }
            assert not self.damaged(number)
        self.versions[number], self.built_seed = entries, self.seed
        self.built_keys = {place[0]: entry.key for place, entry in entries.items()}
        self.built_keys |= {name: source.key for name, source in self.sources.items()}
        return self.damaged(number)

    @rule(at=st.integers(0, 25), rebuild=st.booleans())
    def killed_build(self, at, rebuild):
        forecast = model.forecast(self.versions[self.newest], self.sources, self.inputs.files, self.policy)
        with pytest.MonkeyPatch.context() as patch, contextlib.suppress(Killed):
            patch.setattr("raypipe.manifest.store.Store.publish", lambda *_: kill())
            inject(patch, at, "killed")
            if not command("build", *self.job(rebuild))[0]:
                self.published(self.newest, forecast, rebuild)
        shutil.rmtree(self.output / ".raypipe/locks", ignore_errors=True)  # as if they had expired

    @rule()
    def verify(self):
        damaged = self.damaged(self.newest)
        status, result, _ = command("verify", self.output)
        assert {Path(problem["file"]) for problem in result["problems"]} == damaged and status == bool(
            damaged
        )
        self.marked |= damaged
        units = [unit for unit in self.units(self.newest) if damaged & set(self.shard_files([unit]))]
        is_lost = not all(os.path.exists(part["file"]) for unit in units for part in unit["parts"])
        assert not damaged or ("next build repairs" in result["remedy"]) == bool(self.sampled or not is_lost)

    @rule(keep=st.integers(1, 2), pin=st.booleans())
    def gc(self, keep, pin):
        if pin and len(self.pinned) < 2:
            assert command("pin", self.output)[0] == 0
            self.pinned.add(self.newest)
        assert command("gc", self.output, "--keep", keep, "--yes")[0] == 0
        kept = {*sorted(self.versions)[-keep:], *self.pinned}
        self.versions = {number: self.versions[number] for number in kept}

    @precondition(lambda self: self.versions and not self.damaged(self.newest))
    @rule(policy=st.sampled_from(["keep", "fail", "drop"]))
    def repack(self, policy):
        data = raypipe.open(self.output)
        job = {"seq_len": 32, "unit_bytes": 3000, "on_deleted_input": policy, "progress": False}
        packed = raypipe.build(self.output, self.root / "packed", **job)
        assert Counter(map(tuple, pieces(packed["train"]))) == Counter(map(tuple, pieces(data["train"])))
        assert packed.stats["mix"]["train"].keys() == data.stats["mix"]["train"].keys()

    @invariant()
    def every_kept_version_holds_the_models_documents(self):
        SEEN["steps"] += 1
        assert raypipe.open(self.output).version == self.newest
        for number, entries in self.versions.items():
            if any(path.suffix == ".mds" for path in self.damaged(number)):
                continue
            data = raypipe.open(self.output, number)
            found = by_source(data)
            for name in {place[0] for place in entries} | found.keys():
                own = found.get(name, Counter())
                expected = model.expected(entries, name, own)
                assert own <= expected if self.sampled else own == expected
                assert data.stats["sources"][name]["records"] == expected.total()
            assert not self.sampled or len(data["train"]) == QUOTA


def kill():
    raise Killed


def test_any_sequence_of_operations():
    quick = settings(max_examples=15, stateful_step_count=20)
    run_state_machine_as_test(Life, settings=quick)
    assert min(SEEN[kind] for kind in ("builds", "rebuilds", "refusals")) > 0
    deadline = time.monotonic() + 60 * float(os.environ.get("RAYPIPE_LIFE_MINUTES", 0))
    while time.monotonic() < deadline:
        run_state_machine_as_test(Life, settings=settings(quick, derandomize=False, stateful_step_count=60))
        print(dict(SEEN), flush=True)
