"""A whole build. Everything that can be checked without Ray is checked before it starts."""

import contextlib
import tempfile
from collections.abc import Iterable, Iterator, Sequence
from typing import Any

from raypipe.config import Config
from raypipe.dataset import Dataset
from raypipe.errors import InputChangedError, RaypipeError, StorageError
from raypipe.manifest import layout
from raypipe.manifest.inventory import Inventory
from raypipe.manifest.records import Unit, Version
from raypipe.pipeline.executors.ray_cluster import Connection, check_address
from raypipe.pipeline.executors.ray_data import execute
from raypipe.pipeline.decompress import discard, piece_tasks
from raypipe.pipeline.publishing.output import check_output
from raypipe.pipeline.planning.plan import BuildPlan
from raypipe.pipeline.planning.prepare import Setup
from raypipe.display.progress import Progress
from raypipe.pipeline.publishing.publish import LostFileError, OvertakenError, publish
from raypipe.pipeline.runs import Run
from raypipe.pipeline.tasks import Task
from raypipe.pipeline.unit import Job
from raypipe.pipeline.publishing.views import write_stand_in, write_views
from raypipe.stats import version_notes

_MAX_SETBACKS = 3


def run_build(config: Config, rebuild: bool, show_progress: bool) -> Dataset:
    check_address(config.ray)
    with Progress(show_progress) as progress, tempfile.TemporaryDirectory(prefix="raypipe-") as scratch:
        return _Build(config, rebuild, progress, scratch).run()


class _Build:
    def __init__(self, config: Config, rebuild: bool, progress: Progress, scratch: str) -> None:
        self._rebuild, self._progress, self._scratch = rebuild, progress, scratch
        self._run = Run()
        progress.stage("Loading the tokenizer")
        with self._run.stages("tokenizer"):
            self._setup = Setup(config)
        self._store = self._setup.job.store
        self._ray = Connection(config.ray, self._run.stages)
        self._output_is_ours = False

    def run(self) -> Dataset:
        try:
            with self._ray:
                plan, version, inventory = self._until_published()
        except BaseException as error:
            if self._output_is_ours:
                self._keep(self._run.failure(error))
            raise
        built = self._run.built
        if plan.previous:  # a check that gives the published rows has built nothing new
            published = {
                unit.key: unit.content for unit in plan.previous.tokenized if unit.key in plan.checked
            }
            built = built - {
                unit.key for unit in version.tokenized if published.get(unit.key) == unit.content
            }
        keys = zip(version.units, version.tokenized, strict=True)
        count = sum(not built.isdisjoint([unit.key, origin.key]) for unit, origin in keys)
        counts = {"units_built": count, "units_reused": len(version.units) - count}
        counts["units_checked"] = len(plan.checked)
        status = "published" if version is not plan.previous else "repaired" if count else "up_to_date"
        if status == "up_to_date":
            self._progress.say(f"Version {version.number} is up to date")
        record = self._run.record(status, version=version.number, **counts)
        self._keep(record)
        figures = {
            **counts,
            "ignored_files": plan.ignored_files,
            "notes": version_notes(version) + plan.notes,
            "superseded_shards": inventory.superseded_shards(version),
            "seconds": record["seconds"],
            "run": record,
        }
        return Dataset(self._store, version, figures)

    def _keep(self, record: dict[str, Any]) -> None:
        try:
            self._run.store(self._store.root, record)
        except StorageError as error:  # it must hide neither a success nor the cause of a failure
            self._progress.say(f"The record of this run was not stored. {error}")

    def _until_published(self) -> tuple[BuildPlan, Version, Inventory]:
        setbacks = 0
        while True:
            try:
                return self._round()
            except OvertakenError:
                self._progress.say("Another run published first. Planning again.")
            except (InputChangedError, LostFileError) as error:
                changed = isinstance(error, InputChangedError)
                if (setbacks := setbacks + 1) < _MAX_SETBACKS:
                    self._progress.say(f"{error if changed else 'A finished shard is gone.'} Planning again.")
                elif changed:
                    raise RaypipeError(
                        f"{error} Inputs changed under {setbacks} plans in a row. Leave out files that are "
                        "still being written, and check that every node sees the same ones."
                    ) from None
                else:
                    raise

    def _round(self) -> tuple[BuildPlan, Version, Inventory]:
        stages = self._run.stages
        self._progress.stage("Listing inputs")
        with stages("plan"):
            previous = check_output(self._store, self._setup.job.recipe, self._rebuild)
        self._output_is_ours |= previous is not None
        job, plan = self._setup.plan(previous, self._rebuild, self._scratch, stages)
        for note in plan.notes:
            self._progress.say(f"Note: {note}")
        self._clear_marks(plan, plan.restored)
        units, pool = self._tokenized(job, plan), []
        if job.recipe.quotas:
            self._progress.stage("Drawing")
            with stages("plan"):
                steps, pool = plan.draws(units), units
            units = self._build(job, plan, steps)
        self._output_is_ours = True
        self._progress.stage("Finishing")
        with stages("publish"):
            version, inventory = publish(job, plan, units, pool, bool(self._run.built), self._progress.say)
            write_views(self._store, version, inventory, self._progress.say, recheck=self._rebuild)
        return plan, version, inventory

    def _tokenized(self, job: Job, plan: BuildPlan) -> list[Unit]:
        steps: list[Unit | Task] = []
        decompressed = list(plan.decompressed)
        for step, unit in zip(plan.steps, self._build(job, plan, plan.steps), strict=True):
            if isinstance(step, Task) and step.is_uncut:
                decompressed.append((step, unit.parts))
                self._run.built.remove(step.key)
                steps += piece_tasks(job.recipe, step, unit.parts)
            else:
                steps.append(unit)
        units = self._build(job, plan, plan.reuse.with_finished(steps))
        for task, parts in decompressed:
            discard(self._store, job.recipe, task, parts)
        return units

    def _build(self, job: Job, plan: BuildPlan, steps: Sequence[Unit | Task]) -> list[Unit]:
        # Files to inflate go first, since more work waits for them.
        tasks = sorted((step for step in steps if isinstance(step, Task)), key=lambda task: not task.is_uncut)
        built = self._execute(job, plan, tasks) if tasks else {}
        return [step if isinstance(step, Unit) else built[step.key] for step in steps]

    def _execute(self, job: Job, plan: BuildPlan, tasks: Sequence[Task]) -> dict[str, Unit]:
        root = self._store.root
        # First of all writes: it marks the folder as ours, and finds out early if we may not write.
        self._run.store(root, self._run.record("running"))
        self._output_is_ours = True
        if not plan.previous:
            write_stand_in(self._store, job.recipe)
        with _staged(tasks):
            built = execute(job, tasks, self._ray, self._progress, self._run)
        self._run.built.update(built)
        self._clear_marks(plan, (file.path for unit in built.values() for file in unit.files))
        return built

    def _clear_marks(self, plan: BuildPlan, whole: Iterable[str]) -> None:
        for mark in set(map(layout.damage, whole)) & plan.inventory.files.keys():
            (self._store.root / mark).remove()


@contextlib.contextmanager
def _staged(tasks: Sequence[Task]) -> Iterator[None]:
    """Puts the files that only the driver has where workers can read them, for the time being."""
    with contextlib.ExitStack() as stack:
        copies = {
            file.location: file.staged_from for task in tasks for file in task.files if file.staged_from
        }
        for location, path in copies.items():
            stack.callback(location.remove)
            location.upload(path)
        yield
