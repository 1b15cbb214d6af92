"""Collect a unit's documents by split, then pack and write them a shard at a time."""

from collections.abc import Mapping

import numpy as np
import pyarrow as pa
import xxhash
from numpy.typing import NDArray

from raypipe.config import PackingConfig, ParquetConfig
from raypipe.formats import lengths, mds, parquet
from raypipe.manifest.layout import STATE
from raypipe.manifest.records import MdsFile, Recipe, Shard
from raypipe.manifest.store import Store
from raypipe.packing import pack
from raypipe.pipeline.tasks import Task
from raypipe.rows import Ragged, Rows
from raypipe.timing import Stopwatch

# Bounds a worker's memory, and keeps a shard near the 64 MiB that MDS readers expect.
SHARD_TOKENS = 32_000_000
SHARD_DOCUMENTS = 1_000_000  # with very short documents, the memory goes to rows, not tokens


def assign_splits(texts: pa.LargeStringArray, shares: Mapping[str, float]) -> NDArray[np.intp]:
    """The index of each text's split. It depends on the text alone, so copies never straddle splits."""
    if len(shares) == 1:
        return np.zeros(len(texts), np.intp)
    utf8 = Ragged.from_bytes_array(texts)
    hashes = np.fromiter((xxhash.xxh3_64_intdigest(text.data) for text in utf8), np.uint64, len(utf8))
    return np.searchsorted(np.cumsum(list(shares.values()))[:-1], hashes / 2.0**64, side="right")


class ShardWriter:
    def __init__(self, store: Store, recipe: Recipe, task: Task, watch: Stopwatch) -> None:
        self._store, self._recipe, self._watch = store, recipe, watch
        self._source, self._tag = task.source, task.tag
        self._packing = PackingConfig.checked(recipe.packing)
        self._held: dict[str, list[Ragged]] = {split: [] for split in recipe.splits}
        self._shards: list[Shard] = []

    def add(self, documents: Ragged, split_of: NDArray[np.intp]) -> None:
        for index, held in enumerate(self._held.values()):
            if len(chosen := np.flatnonzero(split_of == index)):
                held.append(documents if len(chosen) == len(documents) else documents.take(chosen))
        tokens = {split: sum(len(part.values) for part in held) for split, held in self._held.items()}
        count = sum(len(part) for held in self._held.values() for part in held)
        if sum(tokens.values()) >= SHARD_TOKENS or count >= SHARD_DOCUMENTS:
            self._write(max(tokens, key=tokens.__getitem__))

    def finish(self) -> tuple[Shard, ...]:
        for split, held in self._held.items():
            if held:
                self._write(split)
        return tuple(self._shards)

    def _write(self, split: str) -> None:
        with self._watch("pack"):
            documents = Ragged.concat(self._held[split])
            self._held[split].clear()
            packed = pack(documents, self._packing, self._recipe.seed)
            del documents
        with self._watch("write"):
            self._shards.append(self._store_rows(split, packed.rows, packed.documents))

    def _store_rows(self, split: str, rows: Rows, documents: int) -> Shard:
        store, recipe = self._store, self._recipe
        stem = f"{split}/{self._source}/{self._tag}-{len(self._shards):03}-"
        parquet_file = mds_file = None
        if "parquet" in recipe.formats:
            settings = ParquetConfig.checked(recipe.formats["parquet"])
            parquet_file = store.put(f"parquet/{stem}", ".parquet", parquet.encode(rows, settings))
        if "mds" in recipe.formats:
            data, details = mds.encode(rows, recipe.mds)
            file = store.put(f"mds/{stem}", mds.extension(recipe.mds), data)
            mds_file = MdsFile(file.path, file.bytes, file.digest, details)
        lengths_file = store.put(f"{STATE}/lengths/", ".u32", lengths.encode(rows))
        tokens = int(rows.seq_lengths.values.sum(dtype=np.int64))
        return Shard(split, len(rows), tokens, documents, lengths_file, parquet_file, mds_file)
