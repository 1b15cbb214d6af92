"""Decide which units the next version holds, which of them are already built, and why the rest are not."""

from collections import defaultdict
from collections.abc import Collection, Iterator, Mapping, Sequence
from dataclasses import dataclass

from raypipe.config import Config
from raypipe.errors import RaypipeError
from raypipe.manifest import layout
from raypipe.manifest.inventory import Inventory
from raypipe.manifest.records import Part, Recipe, Unit, Version
from raypipe.manifest.store import Store
from raypipe.pipeline.inflating import piece_tasks, stored_cuts
from raypipe.pipeline.inputs import InputFile, Listing
from raypipe.pipeline.tasks import Task, cut, make_task
from raypipe.prefetch import prefetched

FileKey = tuple[str, str]  # source and name


@dataclass(frozen=True)
class Plan:
    previous: Version | None
    inventory: Inventory
    steps: list[Unit | Task]  # in row order
    reasons: dict[FileKey, str]  # why a file is built, unless it is new
    deleted: list[str]  # inputs of the previous version that are gone
    ignored_files: dict[str, str]
    inflated: list[tuple[Task, Sequence[Part]]]  # by an earlier run, and their pieces

    @property
    def tasks(self) -> list[Task]:
        return [step for step in self.steps if isinstance(step, Task)]


class Planner:
    """Makes one plan.

    `previous` must have been read before the inputs were listed. Otherwise a file that an overlapping
    run has just published would look deleted.
    """

    def __init__(
        self,
        store: Store,
        config: Config,
        recipe: Recipe,
        previous: Version | None,
        listings: Mapping[str, Listing],
        datasets: Collection[str],
    ) -> None:
        """`datasets` names the sources that are raypipe datasets, whose shards come and go."""
        self._datasets = datasets
        self._store, self._config, self._recipe, self._previous = store, config, recipe, previous
        self._files = {(source, file.name): file for source, each in listings.items() for file in each.files}
        self._ignored = {file: why for each in listings.values() for file, why in each.ignored.items()}
        self._inventory = Inventory.of(store.root)
        self._reasons: dict[FileKey, str] = {}
        self._inflated: list[tuple[Task, Sequence[Part]]] = []

    def plan(self, rebuild: bool) -> Plan:
        known = _keys(self._previous.units) if self._previous else {}
        if rebuild:
            self._reasons = dict.fromkeys(known, "--rebuild")
        kept = list(self._still_valid(self._previous)) if self._previous and not rebuild else []
        covered = _keys(kept)
        steps: list[Unit | Task] = [
            *kept,
            *self._in_pieces(self._tasks_for([key for key in self._files if key not in covered])),
        ]
        if not steps:
            raise RaypipeError(f"Every input of {self._store.root} is gone, so nothing was published.")
        return Plan(
            self._previous,
            self._inventory,
            self._settled(steps),
            self._reasons,
            [
                name
                for source, name in known
                if (source, name) not in self._files and source not in self._datasets
            ],
            self._ignored,
            self._inflated,
        )

    def _still_valid(self, previous: Version) -> Iterator[Unit]:
        """The published units whose inputs are as they were. The other files of the rest are built again."""
        for unit in previous.tokenized:
            policy = "drop" if unit.source in self._datasets else self._config.on_deleted_input
            gone, changed = self._gone_and_changed(unit)
            if gone and policy == "fail":
                raise RaypipeError(
                    f"{gone[0]} is in version {previous.number} but no longer in the source {unit.source}. "
                    "Set on_deleted_input to keep or drop its rows."
                )
            if gone and changed and policy == "keep":
                raise RaypipeError(
                    f"{changed[0]} has changed, and it shares rows with {gone[0]}, which is gone and so "
                    "cannot be kept. Restore that file, or set on_deleted_input to drop."
                )
            if not changed and (not gone or policy == "keep"):
                yield unit
            else:
                self._explain(unit, f"shared a unit with a {'changed' if changed else 'deleted'} file")
                self._reasons.update(((unit.source, name), "changed") for name in changed)

    def _gone_and_changed(self, unit: Unit) -> tuple[list[str], list[str]]:
        now = [(part, self._files.get((unit.source, part.file))) for part in unit.parts]
        return (
            [part.file for part, file in now if not file],
            [part.file for part, file in now if file and file.stamp != part.stamp],
        )

    def _explain(self, unit: Unit, reason: str) -> None:
        self._reasons.update(dict.fromkeys(_keys([unit]), reason))

    def _tasks_for(self, wanted: Sequence[FileKey]) -> list[Task]:
        """As an unbroken run would cut these files, unless that would waste finished work."""
        tasks = self._cut(wanted)
        done = list(self._finished_bundles(set(wanted))) if tasks else []
        if {task.key for task in done} <= {task.key for task in tasks}:
            return tasks
        # Files came or went since a run was interrupted, and that shifts every later bundle.
        covered, order = _keys(done), {key: index for index, key in enumerate(wanted)}
        tasks = done + self._cut([key for key in wanted if key not in covered])
        return sorted(tasks, key=lambda task: order[task.source, task.parts[0].file])

    def _in_pieces(self, tasks: Sequence[Task]) -> Iterator[Task]:
        for task in tasks:
            is_listed = task.is_uncut and layout.cuts(task.key) in self._inventory.files
            if is_listed and (parts := stored_cuts(self._store, task)):
                self._inflated.append((task, parts))
                yield from piece_tasks(self._recipe, task, parts)
            else:
                yield task

    def _cut(self, wanted: Sequence[FileKey]) -> list[Task]:
        by_source: dict[str, list[InputFile]] = defaultdict(list)
        for key in wanted:
            by_source[key[0]].append(self._files[key])
        return [
            make_task(self._recipe, source, pieces)
            for source, files in sorted(by_source.items())
            for pieces in cut(files, self._config.reading(source), self._config.unit_bytes)
        ]

    def _finished_bundles(self, wanted: set[FileKey]) -> Iterator[Task]:
        """Unpublished units of whole files that still hold, without any file twice."""
        recent = layout.unit_keys(sorted(self._inventory.since_newest_version()))
        published = (
            {unit.key for unit in self._previous.units + self._previous.pool} if self._previous else set()
        )
        keys = [key for key in recent if key not in published]
        for unit in filter(None, prefetched(self._store.committed, keys, threads=16, depth=64)):
            files = _keys([unit]).keys()
            if unit.parts[0].stop is not None or not files <= wanted or self._gone_and_changed(unit)[1]:
                continue
            if (task := self._task_for(unit)).key == unit.key:  # and so the recipe is the same
                wanted -= files
                yield task

    def _task_for(self, unit: Unit) -> Task:
        pieces = [(part, self._files[unit.source, part.file]) for part in unit.parts]
        return make_task(self._recipe, unit.source, pieces)

    def _settled(self, steps: Sequence[Unit | Task]) -> list[Unit | Task]:
        steps = [self._if_sound(step) if isinstance(step, Unit) else step for step in steps]
        return with_finished(self._store, self._inventory, steps, self._config.on_bad_record == "skip")

    def _if_sound(self, unit: Unit) -> Unit | Task:
        """A published unit, or else the task that makes it again."""
        if self._gone_and_changed(unit)[0]:
            return self._without_input(unit)
        if not (flaw := _flaw(unit, self._inventory, self._config.on_bad_record == "skip")):
            return unit
        self._explain(unit, flaw)
        return self._task_for(unit)

    def _without_input(self, unit: Unit) -> Unit:
        if fault := self._inventory.fault(unit.files):
            path, state = fault
            raise RaypipeError(
                f"{self._store.root / path} is {state}, and its input is gone too. "
                "Restore either, or set on_deleted_input to drop."
            )
        return unit


def _flaw(unit: Unit, inventory: Inventory, skips_bad: bool) -> str | None:
    if fault := inventory.fault(unit.files):
        return f"a shard is {fault[1]}"
    if unit.imbalance():
        return "its record is damaged"
    if unit.bad_records and not skips_bad:
        return "bad records were skipped"
    return None


def with_finished(
    store: Store, inventory: Inventory, steps: Sequence[Unit | Task], skips_bad: bool
) -> list[Unit | Task]:
    """Each task is replaced by its unit, if that was committed and is sound."""
    keys = [step.key for step in steps if isinstance(step, Task) and layout.unit(step.key) in inventory.files]
    units = zip(keys, prefetched(store.committed, keys, threads=16, depth=64), strict=True)
    sound = {key: unit for key, unit in units if unit and not _flaw(unit, inventory, skips_bad)}
    return [sound.get(step.key, step) if isinstance(step, Task) else step for step in steps]


def _keys(steps: Sequence[Unit | Task]) -> dict[FileKey, None]:
    """The files of some units, as an ordered set."""
    return {(step.source, part.file): None for step in steps for part in step.parts}
