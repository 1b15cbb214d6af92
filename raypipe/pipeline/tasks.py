"""The task type of each pass, and its cache key. A task is a small description, never text or tokens.

The keys name stored records, so they must stay as they are in later releases.
"""

import os
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Self

from msgspec.structs import replace

from raypipe.display import plural
from raypipe.hashing import fingerprint
from raypipe.manifest import layout
from raypipe.manifest.inventory import Inventory
from raypipe.manifest.records import Part, Recipe, Unit, Version
from raypipe.pipeline.sources.inputs import InputFile

Inputs = Sequence[tuple[Part, InputFile]]
ChunkList = tuple[Part, ...]  # the ranges of records into which a large file was decompressed


@dataclass(frozen=True, slots=True)
class Task:
    key: str  # tasks with equal keys give equal results


@dataclass(frozen=True, slots=True)
class WorkerTask(Task):
    """Goes to an executor. Any other task runs on the driver."""

    source: str
    parts: tuple[Part, ...]

    @property
    def bytes(self) -> int:
        """Of input, as it is stored."""
        return sum(part.bytes for part in self.parts)

    @property
    def work_bytes(self) -> int:
        """About how much the task has to go through."""
        raise NotImplementedError

    @property
    def place(self) -> str:
        """Such as "a.jsonl and 3 more files"."""
        others = len(self.parts) - 1
        return self.parts[0].file + (f" and {plural(others, 'more file')}" if others else "")


@dataclass(frozen=True, slots=True)
class InputTask(WorkerTask):
    files: tuple[InputFile, ...]  # one for each part

    @classmethod
    def of(cls, recipe: Recipe, source: str, inputs: Inputs) -> Self:
        parts, files = zip(*inputs, strict=True)
        return cls(input_key(recipe, source, parts), source, parts, files)

    @property
    def work_bytes(self) -> int:
        return sum(part.bytes * file.expansion for part, file in zip(self.parts, self.files, strict=True))


def input_key(recipe: Recipe, source: str, parts: Sequence[Part]) -> str:
    own_recipe = replace(recipe, sources={source: recipe.sources[source]})
    if recipe.quotas:  # a pool serves any quotas and formats
        own_recipe = replace(own_recipe, quotas={}, formats={})
    return fingerprint([own_recipe, parts])


@dataclass(frozen=True, slots=True)
class DocumentsTask(InputTask):
    """Reads and tokenizes the input of one unit."""

    @property
    def tag(self) -> str:
        """Tells this unit's shards from those of another that has the same text."""
        return fingerprint(
            [(os.fsencode(file.label), part.start) for file, part in zip(self.files, self.parts, strict=True)]
        )[:12]


@dataclass(frozen=True, slots=True)
class DecompressTask(InputTask):
    """Divides one file that can be read only from its top into chunks."""

    def followers(self, recipe: Recipe, chunks: ChunkList) -> list[DocumentsTask]:
        return [DocumentsTask.of(recipe, self.source, [(chunk, self.files[0])]) for chunk in chunks]


def chunk_path(recipe: Recipe, source: str, part: Part) -> str:
    key = [recipe.sources[source], part.file, part.fingerprint, part.start, part.stop]
    return layout.chunk(fingerprint([*key, recipe.rebuilds] if recipe.rebuilds else key))


@dataclass(frozen=True, slots=True)
class SelectTask(Task):
    """Decides which rows of the whole pool are written."""

    pool: tuple[Unit, ...]

    @classmethod
    def of(cls, recipe: Recipe, pool: Sequence[Unit]) -> Self:
        units = [fingerprint([unit.key, unit.content]) for unit in pool]
        return cls(fingerprint([recipe.quotas, recipe.seed, units]), tuple(pool))

    def followers(self, recipe: Recipe, selected: Sequence[tuple[int, ...]]) -> list["PackTask"]:
        return [PackTask.of(recipe, unit, rows) for unit, rows in zip(self.pool, selected, strict=True)]


@dataclass(frozen=True, slots=True)
class PackTask(WorkerTask):
    """Writes the selected rows of one unit in the pool."""

    unit: Unit
    selected: tuple[int, ...]  # the number of rows to take from each of its shards

    @classmethod
    def of(cls, recipe: Recipe, unit: Unit, selected: tuple[int, ...]) -> Self:
        key = fingerprint([unit.key, unit.content, recipe.formats, selected])
        return cls(key, unit.source, unit.parts, unit, selected)

    @property
    def work_bytes(self) -> int:
        shards = zip(self.unit.shards, self.selected, strict=True)
        return sum(shard.pool.bytes for shard, rows in shards if shard.pool and rows)

    @property
    def tag(self) -> str:
        paths = (shard.pool.path for shard in self.unit.shards if shard.pool)
        return next((match["tag"] for match in map(layout.POOL_FILE.fullmatch, paths) if match), "")


@dataclass(frozen=True, slots=True)
class PublishTask(Task):
    """Makes a version the newest. Its key is the version's number."""

    version: Version  # the same object as `previous` if nothing has changed
    previous: Version | None
    has_built: bool  # whether this run has written any unit


@dataclass(frozen=True)
class Published:
    version: Version
    inventory: Inventory  # what its folder held then
