"""Decide which units the next version holds, and which of them are already built."""

from collections import defaultdict
from collections.abc import Iterator, Mapping
from dataclasses import dataclass

from raypipe.config import Config
from raypipe.errors import ConfigError, RaypipeError
from raypipe.manifest.records import Recipe, Unit, Version
from raypipe.manifest.store import STATE, Store
from raypipe.pipeline.inputs import InputFile, Listing
from raypipe.pipeline.recipe import changes
from raypipe.pipeline.tasks import Task, cut, make_task
from raypipe.prefetch import prefetched
from raypipe.storage import files_below

_HARMLESS = (".DS_Store", ".gitkeep", "lost+found")

Files = Mapping[tuple[str, str], InputFile]  # by source and name


@dataclass(frozen=True)
class Plan:
    previous: Version | None
    steps: list[Unit | Task]  # in row order

    @property
    def tasks(self) -> list[Task]:
        return [step for step in self.steps if isinstance(step, Task)]


def check_output(store: Store, recipe: Recipe, rebuild: bool) -> Version | None:
    """The newest version, once it is clear that this job may write to the output."""
    if (info := store.root.info()) and info["type"] != "directory":
        raise ConfigError(f"The output {store.root} is a file. Name a folder.")
    names = [name for name in store.root.children() if name not in _HARMLESS]
    if names and STATE not in names:
        raise ConfigError(
            f"The output {store.root} holds files that raypipe did not write, such as {names[0]}. "
            "Choose a new or empty folder."
        )
    previous = store.newest()
    if previous and not rebuild and (changed := changes(previous.recipe, recipe)):
        raise ConfigError(
            f"{store.root} was built with other settings: {'; '.join(changed)}. "
            "Choose another output, or pass --rebuild to publish a new version with these."
        )
    return previous


def make_plan(
    store: Store, config: Config, recipe: Recipe, listings: Mapping[str, Listing], rebuild: bool
) -> Plan:
    previous = check_output(store, recipe, rebuild)
    files = {(source, file.name): file for source, listing in listings.items() for file in listing.files}
    steps: list[Unit | Task] = [] if rebuild or not previous else list(_still_valid(previous, files, config))

    covered = {(step.source, part.file) for step in steps for part in step.parts}
    new: dict[str, list[InputFile]] = defaultdict(list)
    for (source, name), file in files.items():
        if (source, name) not in covered:
            new[source].append(file)
    for source in sorted(new):
        units = cut(new[source], config.sources[source].reading, config.unit_bytes)
        steps += (make_task(recipe, source, pieces) for pieces in units)

    committed, sizes = store.committed_keys(), stored_sizes(store)

    def settle(step: Unit | Task) -> Unit | Task:
        unit = (
            step if isinstance(step, Unit) else store.committed(step.key) if step.key in committed else None
        )
        if (
            unit
            and not missing_file(unit, sizes)
            and not (unit.bad_records and config.on_bad_record == "fail")
        ):
            return unit
        if isinstance(step, Task):
            return step
        if any((step.source, part.file) not in files for part in step.parts):
            if lost := missing_file(step, sizes):
                raise RaypipeError(
                    f"{store.root / lost} is missing, and its input is gone too. Pass --rebuild."
                )
            return step
        return make_task(recipe, step.source, [(part, files[step.source, part.file]) for part in step.parts])

    return Plan(previous, list(prefetched(settle, steps, threads=16, depth=64)))


def _still_valid(previous: Version, files: Files, config: Config) -> Iterator[Unit]:
    """The published units whose inputs are as they were. The other files of the rest are built again."""
    for unit in previous.units:
        gone = [part.file for part in unit.parts if (unit.source, part.file) not in files]
        changed = [
            part.file
            for part in unit.parts
            if (file := files.get((unit.source, part.file))) and file.stamp != part.stamp
        ]
        if gone and config.on_deleted_input == "fail":
            raise RaypipeError(
                f"{gone[0]} is in version {previous.number} but no longer in the source {unit.source}. "
                "Set on_deleted_input to keep or drop its rows."
            )
        if gone and changed and config.on_deleted_input == "keep":
            raise RaypipeError(
                f"{changed[0]} has changed, and it shares rows with {gone[0]}, which is gone and so cannot "
                "be kept. Restore that file, or set on_deleted_input to drop."
            )
        if not changed and (not gone or config.on_deleted_input == "keep"):
            yield unit


def stored_sizes(store: Store) -> dict[str, int]:
    """The size of every shard and lengths file in the output, by path from its root."""
    return {
        path.removeprefix(f"{store.root.path}/"): info["size"]
        for folder in ("parquet", "mds", f"{STATE}/lengths")
        for path, info in files_below(store.root / folder).items()
    }


def missing_file(unit: Unit, sizes: Mapping[str, int]) -> str | None:
    """One of the unit's files that is absent or has the wrong size."""
    files = (file for shard in unit.shards for file in shard.files)
    return next((file.path for file in files if sizes.get(file.path) != file.bytes), None)
