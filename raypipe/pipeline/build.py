"""A whole build. Everything that can be checked without Ray is checked before it starts."""

import contextlib
import tempfile
from collections.abc import Iterator, Sequence
from typing import Any

from raypipe.config import Config
from raypipe.dataset import Dataset
from raypipe.errors import InputChangedError, RaypipeError, StorageError
from raypipe.manifest import layout
from raypipe.manifest.inventory import Inventory
from raypipe.manifest.records import Unit, Version
from raypipe.pipeline.cluster import check_address
from raypipe.pipeline.execute import execute
from raypipe.pipeline.output import check_output
from raypipe.pipeline.plan import Plan
from raypipe.pipeline.prepare import make_job, make_plan
from raypipe.pipeline.progress import Progress
from raypipe.pipeline.publish import LostFileError, OvertakenError, publish
from raypipe.pipeline.runs import Run
from raypipe.pipeline.tasks import Task
from raypipe.pipeline.views import write_stand_in, write_views

_MOST_SETBACKS = 3


def run_build(config: Config, rebuild: bool, show_progress: bool) -> Dataset:
    check_address(config.ray)
    with Progress(show_progress) as progress, tempfile.TemporaryDirectory(prefix="raypipe-") as scratch:
        return _Build(config, rebuild, progress, scratch).run()


class _Build:
    def __init__(self, config: Config, rebuild: bool, progress: Progress, scratch: str) -> None:
        self._config, self._rebuild, self._progress, self._scratch = config, rebuild, progress, scratch
        self._run = Run()
        progress.stage("Loading the tokenizer")
        with self._run.stages("tokenizer"):
            self._job = make_job(config)
        self._store = self._job.store
        self._output_is_ours = False

    def run(self) -> Dataset:
        try:
            plan, version, inventory = self._until_published()
        except BaseException as error:
            if self._output_is_ours:
                self._keep(self._run.failure(error))
            raise
        built = sum(unit.key in self._run.built for unit in version.units)
        counts = {"units_built": built, "units_reused": len(version.units) - built}
        status = "published" if version is not plan.previous else "repaired" if built else "up_to_date"
        if status == "up_to_date":
            self._progress.say(f"Version {version.number} is up to date")
        record = self._run.record(status, version=version.number, **counts)
        self._keep(record)
        figures = {
            **counts,
            "ignored_files": plan.ignored_files,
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

    def _until_published(self) -> tuple[Plan, Version, Inventory]:
        setbacks = 0
        while True:
            try:
                return self._round()
            except OvertakenError:
                self._progress.say("Another run published first. Planning again.")
            except (InputChangedError, LostFileError) as error:
                changed = isinstance(error, InputChangedError)
                if (setbacks := setbacks + 1) < _MOST_SETBACKS:
                    self._progress.say(f"{error if changed else 'A finished shard is gone.'} Planning again.")
                elif changed:
                    raise RaypipeError(
                        f"{error} Inputs changed under {setbacks} plans in a row. Leave out files that are "
                        "still being written, and check that every node sees the same ones."
                    ) from None
                else:
                    raise

    def _round(self) -> tuple[Plan, Version, Inventory]:
        job, stages = self._job, self._run.stages
        self._progress.stage("Listing inputs")
        with stages("plan"):
            previous = check_output(self._store, job.recipe, self._rebuild)
        self._output_is_ours |= previous is not None
        plan = make_plan(job, self._config, previous, self._rebuild, self._scratch, stages)
        built = self._build(plan) if plan.tasks else {}
        self._output_is_ours = True
        self._progress.stage("Finishing")
        with stages("publish"):
            units = [step if isinstance(step, Unit) else built[step.key] for step in plan.steps]
            version, inventory = publish(job, plan, units, self._progress.say)
            write_views(self._store, version, inventory)
        return plan, version, inventory

    def _build(self, plan: Plan) -> dict[str, Unit]:
        root = self._store.root
        # First of all writes: it marks the folder as ours, and finds out early if we may not write.
        self._run.store(root, self._run.record("running"))
        self._output_is_ours = True
        if not plan.previous:
            write_stand_in(self._store, self._job.recipe)
        with _staged(plan.tasks):
            built = execute(self._job, plan.tasks, self._config.ray, self._progress, self._run)
        self._run.built.update(built)
        rewritten = {layout.damage(file.path) for unit in built.values() for file in unit.files}
        for mark in rewritten & plan.inventory.files.keys():
            (root / mark).remove()
        return built


@contextlib.contextmanager
def _staged(tasks: Sequence[Task]) -> Iterator[None]:
    """Puts the files that only the driver has where workers can read them, for the time being."""
    with contextlib.ExitStack() as stack:
        for file in {file for task in tasks for file in task.files}:
            if file.staged_from:
                stack.callback(file.location.remove)
                file.location.upload(file.staged_from)
        yield
