"""Decide which units the next version holds, which are published already, and why the rest are not."""

from collections import defaultdict
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass
from functools import cached_property
from itertools import groupby
from typing import Any

from msgspec import structs

from raypipe.config import Config
from raypipe.display import plural
from raypipe.errors import ConfigError, RaypipeError
from raypipe.manifest.recipe import Recipe
from raypipe.manifest.records import Fate, Unit
from raypipe.manifest.version import Version
from raypipe.pipeline.planning.carry_over import CarryOver
from raypipe.pipeline.planning.corrections import correction
from raypipe.pipeline.planning.input_changes import FileKey, files_of
from raypipe.pipeline.planning.reuse import Reuse, with_finished
from raypipe.pipeline.planning.units import first_tasks
from raypipe.pipeline.sources.inputs import InputFile, Listing, ignored_in
from raypipe.pipeline.tasks import (
    ChunkList,
    DecompressTask,
    DocumentsTask,
    ExcludeTask,
    InputTask,
    WorkerTask,
)


@dataclass(frozen=True)
class BuildPlan:
    previous: Version | None
    recipe: Recipe  # with the sources that have left the config and whose rows are kept
    reuse: Reuse
    units: list[Unit | WorkerTask]  # in row order: a published unit, or the task that comes first for it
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

    @property
    def exclusions(self) -> list[ExcludeTask]:
        return [task for task in self.units if isinstance(task, ExcludeTask)]

    def with_chunks(self, chunks: Mapping[str, ChunkList]) -> list[Any]:
        """The units, with the tasks for its chunks in place of each large file whose key is in `chunks`."""
        units: list[Unit | WorkerTask] = []
        for each in self.units:
            if isinstance(each, DecompressTask) and each.key in chunks:
                units += each.followers(self.recipe, chunks[each.key])
            else:
                units.append(each)
        return units

    @cached_property
    def outlook(self) -> list[Unit | WorkerTask]:
        """The units, with what earlier runs have finished in place of its tasks."""
        units = self.with_chunks(self.reuse.chunk_lists(self.large_files))
        return with_finished(
            units, self.reuse.units([t for t in units if isinstance(t, DocumentsTask | ExcludeTask)])
        )

    @property
    def tasks(self) -> list[WorkerTask]:
        """Those that have yet to run."""
        return [task for task in self.outlook if isinstance(task, WorkerTask)]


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
        self._outdated = reuse.exclusions.outdated_published()

    def plan(self) -> BuildPlan:
        previous, listings = self._reuse.previous, self._listings.values()
        carried = CarryOver(self._reuse, self._config, self._listings, self._files)
        self._reasons = carried.reasons
        covered = files_of(carried.units)
        units = self._in_order(
            [self._if_current(self._if_sound(unit)) for unit in carried.units],
            [key for key in self._files if key not in covered],
        )
        self._check_exclusions_follow(carried.fates)
        if not units:
            raise RaypipeError(
                f"Every input of {self._reuse.store.root} is gone, so nothing was published. "
                "Check the paths of the sources."
            )
        sources = dict(sorted((carried.source_settings | self._recipe.sources).items()))
        plan = BuildPlan(
            previous=previous,
            recipe=self._with_sources(sources),
            reuse=self._reuse,
            units=units,
            reasons=self._reasons,
            superseded={key: fate for key, fate in carried.fates.items() if key not in covered},
            deleted=[name for (_, name), fate in carried.fates.items() if fate == "deleted"],
            checked=self._checked,
            notes=[*(note for each in listings for note in each.notes), *carried.notes],
            ignored_files=ignored_in(listings),
        )
        plan.checked.intersection_update(task.key for task in plan.tasks)
        plan.notes.extend(self._correction_notes(carried.units, plan.outlook))
        return plan

    def _in_order(self, kept: list[Unit | WorkerTask], wanted: list[FileKey]) -> list[Unit | WorkerTask]:
        """With the tasks for the wanted files. They come last, unless the order decides among duplicates.

        Then a published file keeps its place, and so its copies stay, even if it has to be built again.
        """
        if not (previous := self._reuse.previous) or not self._recipe.dedup or self._reuse.is_rebuild:
            return [*kept, *self._tasks_for(wanted)]
        places = {key: place for place, key in enumerate(files_of(previous.tokenized))}
        is_wanted = set(wanted).__contains__
        runs = (
            list(run) for (_, again), run in groupby(places, lambda key: (key[0], is_wanted(key))) if again
        )
        units = [*kept, *(task for run in runs for task in self._tasks_for(run))]
        units.sort(key=lambda unit: places[unit.source, unit.parts[0].file])
        return [*units, *self._tasks_for([key for key in wanted if key not in places])]

    def _check_exclusions_follow(self, fates: Mapping[FileKey, Fate]) -> None:
        """A document that is excluded as FILE:RECORD must not come back with a new name for its file."""
        renamed = {name for (_, name), fate in fates.items() if fate == "renamed"}
        for name in sorted(
            renamed.intersection(self._reuse.exclusions.files) - {key[1] for key in self._files}
        ):
            raise ConfigError(
                f"exclude lists records of {name}, which is now read under another name, so they would come "
                "back. Put the new name in those ids."
            )

    def _with_sources(self, sources: dict[str, dict[str, Any]]) -> Recipe:
        """One that has left the config and whose rows are kept keeps the split that it went into."""
        recipe, previous = self._recipe, self._reuse.previous
        left = {
            own["into"]: 0.0 for own in sources.values() if own.get("into", "") not in ("", *recipe.splits)
        }
        packings = previous.recipe.split_packing if previous else {}
        return structs.replace(
            recipe,
            sources=sources,
            splits=dict(sorted((recipe.splits | left).items())),
            split_packing=recipe.split_packing | {name: packings[name] for name in left if name in packings},
        )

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

    @cached_property
    def _unpublished(self) -> list[Unit]:
        return list(self._reuse.unpublished_units())

    def _finished_bundles(self, wanted: set[FileKey]) -> Iterator[InputTask]:
        """Unpublished units of whole files that still hold, without any file twice."""
        for unit in self._unpublished:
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

    def _if_current(self, unit: Unit | InputTask) -> Unit | WorkerTask:
        """The same, or else the task that brings it in line with the exclusion list."""
        if not isinstance(unit, Unit) or unit.key not in self._outdated:
            return unit
        self._reasons.update(dict.fromkeys(files_of([unit]), "the exclusion list has changed"))
        named = self._outdated[unit.key]
        if named is not None and self._reuse.exclusions.pool_serves(unit, named):
            return ExcludeTask(unit.key, unit.source, unit.parts, unit, named)
        if not self._has_inputs(unit):
            gone = next(name for source, name in files_of([unit]) if (source, name) not in self._files)
            raise RaypipeError(
                f"exclude has changed for documents that were built together with {gone}, and their shards "
                "cannot be written again without that file. Restore it, undo the change to exclude, or set "
                "on_deleted_input to drop."
            )
        return self._task_for(unit)

    def _correction_notes(
        self, published: Sequence[Unit], units: Sequence[Unit | WorkerTask]
    ) -> Iterator[str]:
        """`units` are what the plan has made of them."""
        planned = {unit.key: unit for unit in units}
        files: dict[tuple[str, str, bool], set[FileKey]] = defaultdict(set)
        for old, new in ((unit, planned.get(unit.key)) for unit in published):
            if (isinstance(new, InputTask) or new is old) and (reason := correction(old, self._recipe)):
                files[old.source, reason, new is old].update(files_of([old]))
        for (source, reason, is_kept), own in files.items():
            outcome = "cannot be checked, since input is gone" if is_kept else "are built again and compared"
            yield f"{reason}. In the source {source}, the rows of {plural(len(own), 'file')} {outcome}."
