"""The shards of one split as one run of rows, whichever format they are stored in."""

import contextlib
from collections.abc import Iterator
from concurrent.futures import ThreadPoolExecutor
from functools import lru_cache
from typing import Any

import numpy as np

from raypipe.errors import RaypipeError, describe
from raypipe.formats import lengths
from raypipe.formats.mds import MdsReader
from raypipe.formats.parquet import ParquetReader
from raypipe.hashing import fingerprint
from raypipe.manifest.records import Shard, StoredFile, Version
from raypipe.manifest.store import Store
from raypipe.rows import Ints, Ragged, Rows, offsets_of, spans

_SAMPLED_SHARDS = 64


class Shards:
    """Threads may share it, and it can be pickled."""

    def __init__(self, store: Store, version: Version, split: str) -> None:
        recipe = version.recipe
        self.store = store
        self.shards = [shard for _, shard in version.splits[split]]
        self.starts = offsets_of([shard.rows for shard in self.shards])
        self.dtype = recipe.tokenizer.dtype
        self._compressed = "mds" in recipe.formats and recipe.mds.compression is not None
        # Plain MDS is the cheapest to read a few rows from, and compressed MDS the dearest.
        self._use_mds = "mds" in recipe.formats and not (self._compressed and "parquet" in recipe.formats)
        self._keep_readers()

    def _keep_readers(self) -> None:
        self._reader = lru_cache(4 if self._use_mds and self._compressed else 32)(self._open)

    def __getstate__(self) -> dict[str, Any]:
        return {key: value for key, value in vars(self).items() if key != "_reader"}

    def __setstate__(self, state: dict[str, Any]) -> None:
        vars(self).update(state)
        self._keep_readers()

    def __len__(self) -> int:
        return int(self.starts[-1])

    @property
    def fingerprint(self) -> str:
        return fingerprint([self.file(shard).digest for shard in self.shards])

    def file(self, shard: Shard) -> StoredFile:
        """In the format that is read."""
        file = shard.mds if self._use_mds else shard.parquet
        if file is None:
            raise RaypipeError(f"The version record of {self.store.root} is damaged: a shard has no file.")
        return file

    def _open(self, index: int) -> MdsReader | ParquetReader:
        shard = self.shards[index]
        file = self.file(shard)
        if self._use_mds:
            return MdsReader(self.store.root / file.path, shard.rows, self.dtype, self._compressed)
        return ParquetReader(self.store.root / file.path, file.bytes)

    @contextlib.contextmanager
    def _naming(self, index: int) -> Iterator[None]:
        try:
            yield
        except RaypipeError:
            raise
        except Exception as error:
            file = self.store.root / self.file(self.shards[index]).path
            raise RaypipeError(f"{file} is damaged: {describe(error)}") from error

    def read(self, start: int, stop: int) -> Rows:
        parts = [Rows(Ragged.from_lists([], self.dtype), Ragged.from_lists([], np.int32))]
        for index, low, high in spans(self.starts, start, stop):
            with self._naming(index):
                parts.append(self._reader(index).read(low, high))
        return Rows.concat(parts)

    def read_shard(self, index: int) -> Rows:
        return self.read(int(self.starts[index]), int(self.starts[index + 1]))

    def sampled_lengths(self) -> Ints:
        """Those of evenly spaced shards, so that a look at a dataset of any size is quick."""
        return self.lengths(step=-(-len(self.shards) // _SAMPLED_SHARDS))

    def lengths(self, step: int = 1) -> Ints:
        with ThreadPoolExecutor(16) as pool:
            files = pool.map(self.store.get, (shard.lengths for shard in self.shards[::step]))
            return lengths.decode(b"".join(files)).astype(np.int64)
