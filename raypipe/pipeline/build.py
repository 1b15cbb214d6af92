"""A whole build: plan, run the passes, and plan again if the inputs or the output changed meanwhile."""

import tempfile
from typing import Any

from raypipe.config import Config
from raypipe.dataset import Dataset
from raypipe.display.progress import Progress
from raypipe.errors import InputChangedError, RaypipeError, StorageError
from raypipe.pipeline.executors import Executors
from raypipe.pipeline.passes import run_passes
from raypipe.pipeline.planning.exclusions import unmatched_note
from raypipe.pipeline.planning.plan import BuildPlan
from raypipe.pipeline.planning.prepare import Setup
from raypipe.pipeline.publishing.output import check_output
from raypipe.pipeline.publishing.publish import LostFileError, OvertakenError
from raypipe.pipeline.publishing.views import write_views
from raypipe.pipeline.runner import Runner
from raypipe.pipeline.runs import Run
from raypipe.pipeline.tasks import Published
from raypipe.stats import version_notes

_MAX_SETBACKS = 3


def run_build(config: Config, rebuild: bool, show_progress: bool) -> Dataset:
    with Progress(show_progress) as progress, tempfile.TemporaryDirectory(prefix="raypipe-") as scratch:
        return _Build(config, rebuild, progress, scratch).run()


class _Build:
    def __init__(self, config: Config, rebuild: bool, progress: Progress, scratch: str) -> None:
        self._rebuild, self._progress, self._scratch = rebuild, progress, scratch
        self._run = Run()
        self._executors = Executors(config, progress, self._run.stages)
        progress.stage("Loading the tokenizer")
        with self._run.stages("tokenizer"):
            self._setup = Setup(config)
        self._store = self._setup.job.store

    def run(self) -> Dataset:
        try:
            with self._executors:
                plan, published = self._until_published()
        except BaseException as error:
            if self._run.owns_output:
                self._keep(self._run.failure(error))
            raise
        version, built = published.version, self._run.built
        if plan.previous:  # a check that gives the published rows has built nothing new
            earlier = {unit.key: unit.content for unit in plan.previous.tokenized if unit.key in plan.checked}
            built = built - {unit.key for unit in version.tokenized if earlier.get(unit.key) == unit.content}
        keys = zip(version.units, version.tokenized, strict=True)
        count = sum(not built.isdisjoint([unit.key, tokenized.key]) for unit, tokenized in keys)
        counts = {"units_built": count, "units_reused": len(version.units) - count}
        counts["units_checked"] = len(plan.checked)
        status = "published" if version is not plan.previous else "repaired" if count else "up_to_date"
        if status == "up_to_date":
            self._progress.say(f"Version {version.number} is up to date")
        record = self._run.record(status, version=version.number, **counts)
        self._keep(record)
        stats = {
            **counts,
            "ignored_files": plan.ignored_files,
            "notes": version_notes(version) + plan.notes,
            "superseded_shards": published.inventory.superseded_shards(version),
            "executor": self._run.executor,
            "seconds": record["seconds"],
            "run": record,
        }
        return Dataset(self._store, version, stats)

    def _keep(self, record: dict[str, Any]) -> None:
        try:
            self._run.store(self._store.root, record)
        except StorageError as error:  # it must hide neither a success nor the cause of a failure
            self._progress.say(f"The record of this run was not stored. {error}")

    def _until_published(self) -> tuple[BuildPlan, Published]:
        setbacks = 0
        while True:
            try:
                return self._plan_and_run()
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

    def _plan_and_run(self) -> tuple[BuildPlan, Published]:
        run, progress = self._run, self._progress
        progress.stage("Listing inputs")
        with run.stages("plan"):
            previous = check_output(self._store, self._setup.job.recipe, self._rebuild)
        run.owns_output |= previous is not None
        job, plan = self._setup.plan(previous, self._rebuild, self._scratch, run.stages)
        for note in plan.notes:
            progress.say(f"Note: {note}")
        run.owns_output |= not plan.tasks  # an earlier run has finished them all
        published = run_passes(Runner(job, plan.reuse, self._executors, run, progress), plan)
        progress.stage("Finishing")
        with run.stages("publish"):
            write_views(
                self._store, published.version, published.inventory, progress.say, recheck=self._rebuild
            )
        if job.exclude and published.version is not previous:
            plan.notes.extend(unmatched_note(job, published.version))
        return plan, published
