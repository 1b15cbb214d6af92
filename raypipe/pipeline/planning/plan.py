"""Decide which units the next version holds, which of them are already built, and why the rest are not."""

from collections import defaultdict
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass

from msgspec.structs import replace

from raypipe.config import Config
from raypipe.display import plural
from raypipe.errors import DamageError, MissingFileError, RaypipeError
from raypipe.manifest import layout
from raypipe.manifest.inventory import Inventory
from raypipe.manifest.records import Fate, Part, Recipe, StoredFile, Unit, Version
from raypipe.pipeline.planning.carry_over import CarryOver
from raypipe.pipeline.planning.corrections import correction
from raypipe.pipeline.decompress import piece_tasks, stored_cuts
from raypipe.pipeline.planning.input_changes import FileKey, files_of
from raypipe.pipeline.sources.inputs import InputFile, Listing
from raypipe.pipeline.selection.quotas import plan_draws
from raypipe.pipeline.planning.reuse import Reuse
from raypipe.pipeline.tasks import Task, cut, make_task
from raypipe.prefetch import prefetched


@dataclass(frozen=True)
class BuildPlan:
    previous: Version | None
    recipe: Recipe  # with the sources that have left the config and whose rows are kept
    reuse: Reuse
    steps: list[Unit | Task]  # in row order
    reasons: dict[FileKey, str]  # why a file is built, unless it is new
    superseded: dict[FileKey, Fate]  # inputs of the previous version whose rows go
    deleted: list[str]  # inputs of the previous version that are gone
    checked: set[str]  # the keys of published units that are built only to see whether they are right
    restored: set[str]  # files that are marked as damaged and are whole again
    notes: list[str]
    ignored_files: dict[str, str]
    decompressed: list[tuple[Task, Sequence[Part]]]  # by an earlier run, and their pieces

    @property
    def inventory(self) -> Inventory:
        return self.reuse.inventory

    @property
    def tasks(self) -> list[Task]:
        return [step for step in self.steps if isinstance(step, Task)]

    def draws(self, pool: Sequence[Unit]) -> list[Unit | Task]:
        """With quotas, the steps that follow once the pool is built."""
        published = self.previous.units if self.previous else ()
        sound = {unit.key: unit for unit in published if not self.reuse.damage(unit)}
        draws = plan_draws(self.reuse.store, self.recipe, pool)
        return self.reuse.with_finished([sound.get(draw.key, draw) for draw in draws])


class Planner:
    """Makes one plan.

    `previous` must have been read before the inputs were listed. Otherwise a file that an overlapping
    run has just published would look deleted.
    """

    def __init__(
        self, reuse: Reuse, config: Config, previous: Version | None, listings: Mapping[str, Listing]
    ) -> None:
        self._store, self._inventory, self._recipe = reuse.store, reuse.inventory, reuse.recipe
        self._reuse, self._config, self._previous, self._listings = reuse, config, previous, listings
        self._files = {(source, file.name): file for source, each in listings.items() for file in each.files}
        self._reasons: dict[FileKey, str] = {}
        self._decompressed: list[tuple[Task, Sequence[Part]]] = []
        self._checked: set[str] = set()
        self._restored: set[str] = set()

    def plan(self) -> BuildPlan:
        carried = CarryOver(self._reuse, self._config, self._previous, self._listings, self._files)
        self._reasons = carried.reasons
        covered = files_of(carried.units)
        steps = [
            *map(self._if_sound, carried.units),
            *self._in_pieces(self._tasks_for([key for key in self._files if key not in covered])),
        ]
        if not steps:
            raise RaypipeError(f"Every input of {self._store.root} is gone, so nothing was published.")
        steps = self._reuse.with_finished(steps)
        sources = dict(sorted((carried.source_settings | self._recipe.sources).items()))
        listings = self._listings.values()
        return BuildPlan(
            previous=self._previous,
            recipe=replace(self._recipe, sources=sources),
            reuse=self._reuse,
            steps=steps,
            reasons=self._reasons,
            superseded={key: fate for key, fate in carried.fates.items() if key not in covered},
            deleted=[name for (_, name), fate in carried.fates.items() if fate == "deleted"],
            checked=self._checked & {step.key for step in steps if isinstance(step, Task)},
            restored=self._restored,
            notes=[
                *(note for each in listings for note in each.notes),
                *carried.notes,
                *self._correction_notes(carried.units, steps),
            ],
            ignored_files={file: why for each in listings for file, why in each.ignored.items()},
            decompressed=self._decompressed,
        )

    def _tasks_for(self, wanted: Sequence[FileKey]) -> list[Task]:
        """As an unbroken run would cut these files, unless that would waste finished work."""
        tasks = self._cut(wanted)
        done = list(self._finished_bundles(set(wanted))) if tasks else []
        if {task.key for task in done} <= {task.key for task in tasks}:
            return tasks
        # Files came or went since a run was interrupted, and that shifts every later bundle.
        covered, order = files_of(done), {key: index for index, key in enumerate(wanted)}
        tasks = done + self._cut([key for key in wanted if key not in covered])
        return sorted(tasks, key=lambda task: order[task.source, task.parts[0].file])

    def _in_pieces(self, tasks: Sequence[Task]) -> Iterator[Task]:
        for task in tasks:
            is_listed = task.is_uncut and layout.cuts(task.key) in self._inventory.files
            if is_listed and (parts := stored_cuts(self._store, task)):
                self._decompressed.append((task, parts))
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
            files = files_of([unit]).keys()
            if unit.parts[0].stop is not None or not files <= wanted or not self._has_inputs(unit):
                continue
            if (task := self._task_for(unit)).key == unit.key:  # and so the recipe is the same
                wanted -= files
                yield task

    def _task_for(self, unit: Unit) -> Task:
        pieces = [(part, self._files[unit.source, part.file]) for part in unit.parts]
        return make_task(self._recipe, unit.source, pieces)

    def _has_inputs(self, unit: Unit) -> bool:
        """Whether they are all as they were."""
        files = (self._files.get((unit.source, part.file)) for part in unit.parts)
        return all(file and file.fingerprint == part.fingerprint for file, part in zip(files, unit.parts, strict=True))

    def _if_sound(self, unit: Unit) -> Unit | Task:
        """A published unit, or else the task that makes it again."""
        if not self._has_inputs(unit):
            self._check_whole(unit)
            return unit
        if not (flaw := self._reuse.flaw(unit)):
            return unit
        if flaw == correction(unit, self._recipe):
            self._checked.add(unit.key)
        self._reasons.update(dict.fromkeys(files_of([unit]), flaw))
        return self._task_for(unit)

    def _check_whole(self, unit: Unit) -> None:
        """For a unit that cannot be built again."""
        for file in unit.files:
            if (fault := self._inventory.fault([file])) and not self._is_restored(file):
                gone = next(name for source, name in files_of([unit]) if (source, name) not in self._files)
                raise RaypipeError(
                    f"{self._store.root / file.path} is {fault[1]}, and its input {gone} is gone too. "
                    "Restore either from a backup, or set on_deleted_input to drop."
                )

    def _is_restored(self, file: StoredFile) -> bool:
        try:
            self._store.get(file)
        except (DamageError, MissingFileError):
            return False
        self._restored.add(file.path)
        return True

    def _correction_notes(self, published: Sequence[Unit], steps: Sequence[Unit | Task]) -> Iterator[str]:
        """`steps` begin with what has become of the published units."""
        files: dict[tuple[str, str, bool], set[FileKey]] = defaultdict(set)
        for unit, step in zip(published, steps, strict=False):
            if (isinstance(step, Task) or step is unit) and (reason := correction(unit, self._recipe)):
                files[unit.source, reason, step is unit].update(files_of([unit]))
        for (source, reason, is_kept), own in files.items():
            outcome = "cannot be checked, since input is gone" if is_kept else "are built again and compared"
            yield f"{reason}. In the source {source}, the rows of {plural(len(own), 'file')} {outcome}."
