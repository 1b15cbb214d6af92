"""A whole build: plan, run the passes, and plan again if the inputs or the output changed meanwhile."""

import contextlib
import gc
from collections.abc import Iterator
from typing import Any, NamedTuple

from raypipe.config import Config
from raypipe.dataset import Dataset
from raypipe.display.progress import Progress
from raypipe.errors import InputChangedError, MissingFileError, RaypipeError, StorageError
from raypipe.manifest.version import Version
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
from raypipe.pipeline.sources.inputs import ignored_in
from raypipe.pipeline.sources.staging import Staging
from raypipe.stats import version_notes

_MAX_SETBACKS = 3


def run_build(config: Config, rebuild: bool, show_progress: bool) -> Dataset:
    with Progress(show_progress) as progress:
        return _Build(config, rebuild, progress).run()


class _Outcome(NamedTuple):
    version: Version
    status: str
    built: int  # units, as are those that were checked
    checked: int
    ignored_files: dict[str, str]
    notes: list[str]
    superseded_shards: int


class _Build:
    def __init__(self, config: Config, rebuild: bool, progress: Progress) -> None:
        self._rebuild, self._progress = rebuild, progress
        self._run = Run()
        self._executors = Executors(config, progress, self._run.stages)
        progress.stage("Loading the tokenizer")
        with self._run.stages("tokenizer"):
            self._setup = Setup(config)
        self._store = self._setup.job.store

    def run(self) -> Dataset:
        try:
            with Staging(self._store.root, self._executors.require_ray) as staging, self._executors:
                outcome = self._until_published(staging)
        except BaseException as error:
            if self._run.owns_output:
                self._keep(self._run.failure(error))
            raise
        version = outcome.version
        if outcome.status == "up_to_date":
            self._progress.say(f"Version {version.number} is up to date")
        counts = {
            "units_built": outcome.built,
            "units_reused": version.unit_count - outcome.built,
            "units_checked": outcome.checked,
        }
        record = self._run.record(outcome.status, version=version.number, **counts)
        self._keep(record)
        stats = {
            **counts,
            "ignored_files": outcome.ignored_files,
            "notes": version_notes(version) + outcome.notes,
            "superseded_shards": outcome.superseded_shards,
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

    def _until_published(self, staging: Staging) -> _Outcome:
        setbacks = 0
        while True:
            try:
                return self._plan_and_run(staging)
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

    def _plan_and_run(self, staging: Staging) -> _Outcome:
        run, progress, setup = self._run, self._progress, self._setup
        progress.stage("Listing inputs")
        with run.stages("plan"):
            previous = check_output(self._store, setup.job.recipe, self._rebuild)
        run.owns_output |= previous is not None
        pause = contextlib.nullcontext() if setup.has_objects else _without_cycle_collection()
        with self._unless_collected(previous), pause:
            with run.stages("list"):
                listings = setup.listings(previous, staging)
            with run.stages("plan"):
                last_check = setup.last_check(listings)
                if previous and not self._rebuild and (superseded := last_check.holds(previous)) is not None:
                    ignored = ignored_in(listings.values())
                    notes = self._said(setup.notes(previous.recipe, listings))
                    return _Outcome(previous, "up_to_date", 0, 0, ignored, notes, superseded)
                job, plan = setup.plan(previous, listings, self._rebuild)
        self._said(plan.notes)
        run.owns_output |= not plan.tasks  # an earlier run has finished them all
        published = run_passes(Runner(job, plan.reuse, self._executors, run, progress), plan)
        version, inventory = published.version, published.inventory
        progress.stage("Finishing")
        with run.stages("publish"):
            views = write_views(self._store, version, inventory, progress.say, recheck=self._rebuild)
            old_shards = inventory.superseded_shards(version)
            last_check.store(version, inventory, views, old_shards)
        if job.exclude and version is not previous:
            plan.notes.extend(unmatched_note(job, version))
        built = _units_built(plan, version, run.built)
        status = "published" if version is not previous else "repaired" if built else "up_to_date"
        return _Outcome(
            version, status, built, len(plan.checked), plan.ignored_files, plan.notes, len(old_shards)
        )

    def _said(self, notes: list[str]) -> list[str]:
        for note in notes:
            self._progress.say(f"Note: {note}")
        return notes

    @contextlib.contextmanager
    def _unless_collected(self, previous: Version | None) -> Iterator[None]:
        """Its manifests are read late. By then another run may have published, and gc may have taken them."""
        try:
            yield
        except MissingFileError:
            if previous and previous.number not in self._store.version_numbers():
                raise OvertakenError from None
            raise


@contextlib.contextmanager
def _without_cycle_collection() -> Iterator[None]:
    """Python would search the records of millions of files again and again, for a third of the time."""
    with contextlib.ExitStack() as stack:
        if gc.isenabled():
            stack.callback(gc.enable)
            gc.disable()
        yield


def _units_built(plan: BuildPlan, version: Version, built: set[str]) -> int:
    if plan.previous:  # a check that gives the published rows has built nothing new
        earlier = {unit.key: unit.content for unit in plan.previous.tokenized if unit.key in plan.checked}
        checked = (unit for unit in version.tokenized if unit.key in earlier)
        built = built - {unit.key for unit in checked if earlier[unit.key] == unit.content}
    keys = zip(version.units, version.tokenized, strict=True)
    return sum(not built.isdisjoint([unit.key, tokenized.key]) for unit, tokenized in keys)
