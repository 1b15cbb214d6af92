"""Decide which units the next version holds, which are published already, and why the rest are not."""

from collections import defaultdict
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import Any

from msgspec import structs

from raypipe.config import Config
from raypipe.display import plural
from raypipe.errors import RaypipeError
from raypipe.manifest.records import Fate, Recipe, Unit, Version
from raypipe.pipeline.planning.carry_over import CarryOver
from raypipe.pipeline.planning.corrections import correction
from raypipe.pipeline.planning.input_changes import FileKey, files_of
from raypipe.pipeline.planning.reuse import Reuse, with_finished
from raypipe.pipeline.planning.units import first_tasks
from raypipe.pipeline.sources.inputs import InputFile, Listing
from raypipe.pipeline.tasks import ChunkList, DecompressTask, DocumentsTask, InputTask


@dataclass(frozen=True)
class BuildPlan:
    previous: Version | None
    recipe: Recipe  # with the sources that have left the config and whose rows are kept
    reuse: Reuse
    units: list[Unit | InputTask]  # in row order: a published unit, or the task that comes first for it
    reasons: dict[FileKey, str]  # why a file is built, unless it is new
    superseded: dict[FileKey, Fate]  # inputs of the previous version whose rows go
    deleted: list[str]  # inputs of the previous version that are gone
    checked: set[str]  # the keys of published units that are built only to see whether they are right
    notes: list[str]
    ignored_files: dict[str, str]

    @property
    def large_files(self) -> list[DecompressTask]:
        return [task for task in self.units if isinstance(task, DecompressTask)]

    @property
    def ready_tasks(self) -> list[DocumentsTask]:
        """Those that wait for no decompression."""
        return [task for task in self.outlook if isinstance(task, DocumentsTask)]

    def with_chunks(self, chunks: Mapping[str, ChunkList]) -> list[Any]:
        """The units, with the tasks for its chunks in place of each large file whose key is in `chunks`."""
        units: list[Unit | InputTask] = []
        for each in self.units:
            if isinstance(each, DecompressTask) and each.key in chunks:
                units += each.followers(self.recipe, chunks[each.key])
            else:
                units.append(each)
        return units

    @cached_property
    def outlook(self) -> list[Unit | InputTask]:
        """The units, with what earlier runs have finished in place of its tasks."""
        units = self.with_chunks(self.reuse.chunk_lists(self.large_files))
        return with_finished(units, self.reuse.units([t for t in units if isinstance(t, DocumentsTask)]))

    @property
    def tasks(self) -> list[InputTask]:
        """Those that have yet to run."""
        return [task for task in self.outlook if isinstance(task, InputTask)]


class Planner:
    """Makes one plan.

    The previous version must have been read before the inputs were listed. Otherwise a file that an
    overlapping run has just published would look deleted.
    """

    def __init__(self, reuse: Reuse, config: Config, listings: Mapping[str, Listing]) -> None:
        self._reuse, self._recipe, self._config, self._listings = reuse, reuse.recipe, config, listings
        self._files = {(source, file.name): file for source, each in listings.items() for file in each.files}
        self._reasons: dict[FileKey, str] = {}
        self._checked: set[str] = set()

    def plan(self) -> BuildPlan:
        previous, listings = self._reuse.previous, self._listings.values()
        carried = CarryOver(self._reuse, self._config, self._listings, self._files)
        self._reasons = carried.reasons
        covered = files_of(carried.units)
        units = [
            *map(self._if_sound, carried.units),
            *self._tasks_for([key for key in self._files if key not in covered]),
        ]
        if not units:
            raise RaypipeError(f"Every input of {self._reuse.store.root} is gone, so nothing was published.")
        sources = dict(sorted((carried.source_settings | self._recipe.sources).items()))
        plan = BuildPlan(
            previous=previous,
            recipe=structs.replace(self._recipe, sources=sources),
            reuse=self._reuse,
            units=units,
            reasons=self._reasons,
            superseded={key: fate for key, fate in carried.fates.items() if key not in covered},
            deleted=[name for (_, name), fate in carried.fates.items() if fate == "deleted"],
            checked=self._checked,
            notes=[*(note for each in listings for note in each.notes), *carried.notes],
            ignored_files={file: why for each in listings for file, why in each.ignored.items()},
        )
        plan.checked.intersection_update(task.key for task in plan.tasks)
        plan.notes.extend(self._correction_notes(carried.units, plan.outlook))
        return plan

    def _tasks_for(self, wanted: Sequence[FileKey]) -> Sequence[InputTask]:
        """As an unbroken run would divide these files, unless that would waste finished work."""
        tasks = self._divide(wanted)
        done = list(self._finished_bundles(set(wanted))) if tasks else []
        if {task.key for task in done} <= {task.key for task in tasks}:
            return tasks
        # Files came or went since a run was interrupted, and that shifts every later bundle.
        covered, order = files_of(done), {key: index for index, key in enumerate(wanted)}
        tasks = done + self._divide([key for key in wanted if key not in covered])
        return sorted(tasks, key=lambda task: order[task.source, task.parts[0].file])

    def _divide(self, wanted: Sequence[FileKey]) -> list[InputTask]:
        by_source: dict[str, list[InputFile]] = defaultdict(list)
        for key in wanted:
            by_source[key[0]].append(self._files[key])
        return [
            task
            for source, files in sorted(by_source.items())
            for task in first_tasks(self._recipe, self._config, source, files)
        ]

    def _finished_bundles(self, wanted: set[FileKey]) -> Iterator[InputTask]:
        """Unpublished units of whole files that still hold, without any file twice."""
        for unit in self._reuse.unpublished_units():
            files = files_of([unit]).keys()
            if unit.parts[0].stop is not None or not files <= wanted or not self._has_inputs(unit):
                continue
            if (task := self._task_for(unit)).key == unit.key:  # and so the recipe is the same
                wanted -= files
                yield task

    def _task_for(self, unit: Unit) -> DocumentsTask:
        inputs = [(part, self._files[unit.source, part.file]) for part in unit.parts]
        return DocumentsTask.of(self._recipe, unit.source, inputs)

    def _has_inputs(self, unit: Unit) -> bool:
        """Whether they are all as they were."""
        files = ((part, self._files.get((unit.source, part.file))) for part in unit.parts)
        return all(file and file.fingerprint == part.fingerprint for part, file in files)

    def _if_sound(self, unit: Unit) -> Unit | InputTask:
        """A published unit, or else the task that makes it again."""
        if not self._has_inputs(unit):
            if loss := self._reuse.loss(unit):
                gone = next(name for source, name in files_of([unit]) if (source, name) not in self._files)
                raise RaypipeError(
                    f"{self._reuse.store.root / loss[0]} is {loss[1]}, and its input {gone} is gone too. "
                    "Restore either from a backup, or set on_deleted_input to drop."
                )
            return unit
        if not (flaw := self._reuse.flaw(unit)):
            return unit
        if flaw == correction(unit, self._recipe):
            self._checked.add(unit.key)
        self._reasons.update(dict.fromkeys(files_of([unit]), flaw))
        return self._task_for(unit)

    def _correction_notes(
        self, published: Sequence[Unit], units: Sequence[Unit | InputTask]
    ) -> Iterator[str]:
        """`units` begin with what has become of the published ones."""
        files: dict[tuple[str, str, bool], set[FileKey]] = defaultdict(set)
        for old, new in zip(published, units, strict=False):
            if (isinstance(new, InputTask) or new is old) and (reason := correction(old, self._recipe)):
                files[old.source, reason, new is old].update(files_of([old]))
        for (source, reason, is_kept), own in files.items():
            outcome = "cannot be checked, since input is gone" if is_kept else "are built again and compared"
            yield f"{reason}. In the source {source}, the rows of {plural(len(own), 'file')} {outcome}."
