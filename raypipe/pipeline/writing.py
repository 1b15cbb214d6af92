"""Collect a unit's documents by split, then pack and write them a shard at a time."""

from collections.abc import Mapping

import numpy as np
import xxhash
from numpy.typing import NDArray

from raypipe.manifest.records import Counts, Recipe, Shard
from raypipe.manifest.store import Store
from raypipe.packing import cut
from raypipe.pipeline.publishing.shard_files import ShardFiles, in_portions
from raypipe.pipeline.tasks import Task
from raypipe.rows import Ragged, Rows
from raypipe.timing import Stopwatch

# Bounds a worker's memory, and keeps a shard near the 64 MiB that MDS readers expect.
SHARD_TOKENS = 32_000_000
SHARD_DOCUMENTS = 1_000_000  # with very short documents, the memory goes to rows, not tokens


def shard_tokens(recipe: Recipe) -> int:
    """Labels and ids of 64 bits take more room."""
    return SHARD_TOKENS // 4 if recipe.columns.labels or recipe.columns.dtype == "int64" else SHARD_TOKENS


def assign_splits(contents: Ragged, shares: Mapping[str, float]) -> NDArray[np.intp]:
    """The index of each one's split. It depends on the content alone, so copies never straddle splits."""
    if len(shares) == 1:
        return np.zeros(len(contents), np.intp)
    hashes = np.fromiter((xxhash.xxh3_64_intdigest(each.data) for each in contents), np.uint64, len(contents))
    return np.searchsorted(np.cumsum(list(shares.values()))[:-1], hashes / 2.0**64, side="right")


class ShardWriter:
    def __init__(self, store: Store, recipe: Recipe, task: Task, counts: Counts, watch: Stopwatch) -> None:
        self._recipe, self._counts, self._watch = recipe, counts, watch
        self._files = ShardFiles(store, recipe, task.source, task.tag)
        self._held: dict[str, list[Rows]] = {split: [] for split in recipe.splits}
        self.null_columns = list(recipe.columns.kept)  # those without a value so far

    def add(self, documents: Mapping[str, Rows]) -> None:
        for split, own in documents.items():
            self._held[split] += [own] if len(own) else []
            self.null_columns = [name for name in self.null_columns if own.kept[name].null_count == len(own)]
        tokens = {split: sum(len(p.input_ids.values) for p in held) for split, held in self._held.items()}
        count = sum(len(part) for held in self._held.values() for part in held)
        if sum(tokens.values()) >= shard_tokens(self._recipe) or count >= SHARD_DOCUMENTS:
            self._write(max(tokens, key=tokens.__getitem__))

    def finish(self) -> tuple[Shard, ...]:
        for split, held in self._held.items():
            if held:
                self._write(split)
        return tuple(self._files.shards)

    def _write(self, split: str) -> None:
        recipe, counts = self._recipe, self._counts
        with self._watch("pack"):
            documents = Rows.concat(self._held[split])
            self._held[split] = []
            rows, leftovers = cut(documents.input_ids.offsets, recipe.packings[split], recipe.seed)
        counts.repeated_tokens += leftovers.repeated_tokens
        counts.tail_tokens += leftovers.tail_tokens
        counts.tail_documents += leftovers.tail_documents
        if recipe.quotas and len(rows):
            with self._watch("write"):
                self._files.write_pool(split, documents, rows)
            return
        for portion in self._watch.each("pack", in_portions(rows, documents, shard_tokens(recipe))):
            with self._watch("write"):
                self._files.write(split, *portion)
