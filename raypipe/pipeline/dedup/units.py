"""The units that one partition is home to, and the numbers of their documents.

A document's number is its unit's rank times 2**32, plus its place in the unit by origin. The lower outranks.
"""

from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from typing import Any, TypeVar

import numpy as np
import pyarrow as pa
from numpy.typing import NDArray

from raypipe.formats import signatures
from raypipe.manifest.records import Duplicates, StoredFile, Unit
from raypipe.manifest.side_files import pool_origins
from raypipe.manifest.store import Store
from raypipe.pipeline.dedup.columns import is_first
from raypipe.prefetch import prefetched
from raypipe.rows import Ints

Result = TypeVar("Result")

_BITS = 32
_THREADS = 4


@dataclass(frozen=True)
class RankedUnit:
    rank: int
    key: str  # of its result
    unit: Unit
    before: int  # the records of its file in earlier units
    settled: Duplicates | None  # a stored result that still holds

    def numbers(self, places: Ints) -> Ints:
        return places + (self.rank << _BITS)

    def places(self, documents: Ints) -> Ints:
        return documents - (self.rank << _BITS)

    def origins(self, store: Store) -> Ints:
        """As the pool has them: shard by shard."""
        return np.concatenate([np.empty(0, np.int64), *(pool_origins(store, s) for s in self.unit.shards)])


@dataclass(frozen=True)
class Home:
    number: int
    units: Sequence[RankedUnit]  # a run of ranks
    first_ranks: Ints  # of every partition
    is_settled: NDArray[np.bool_]  # by rank, for every unit

    def partition_of(self, documents: Ints) -> Ints:
        return np.searchsorted(self.first_ranks, documents >> _BITS, side="right") - 1

    def is_open(self, documents: Ints) -> NDArray[np.bool_]:
        """Whether no stored result says what becomes of them."""
        return ~self.is_settled[documents >> _BITS]

    def by_unit(self, documents: Ints, function: Callable[[RankedUnit, Ints], Result]) -> Iterator[Result]:
        """Calls it with each unit that has some of the sorted documents, and with their places."""
        groups = np.split(documents, np.flatnonzero(is_first(documents >> _BITS))[1:])

        def call(own: Ints) -> Result:
            return function(self.units[(own[0] >> _BITS) - self.units[0].rank], own & (2**_BITS - 1))

        return each(call, [own for own in groups if len(own)])


def each(function: Callable[[Any], Result], items: Sequence[Any]) -> Iterator[Result]:
    """In order, and a few at a time, since each waits for storage."""
    return prefetched(function, items, _THREADS, _THREADS)


def rows_of_unit(ranked: RankedUnit, documents: Ints) -> slice:
    """Its rows among sorted documents."""
    return slice(*np.searchsorted(documents, [ranked.rank << _BITS, (ranked.rank + 1) << _BITS]))


def read_signatures(store: Store, files: Sequence[StoredFile | None]) -> pa.Table:
    return pa.concat_tables(signatures.decode(store.get(file)) for file in files if file)
