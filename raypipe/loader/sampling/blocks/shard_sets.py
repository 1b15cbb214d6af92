"""The order of the rows that are left in a set of shards."""

import numpy as np
from msgspec.structs import replace

from raypipe.hashing import permutation, shuffled, unshuffled
from raypipe.loader.sampling.blocks.intervals import Intervals
from raypipe.loader.sampling.blocks.layout import ShardSet
from raypipe.loader.sampling.blocks.sources import SourceRows
from raypipe.rows import Ints

_MAX_TABLED_BLOCKS = 4096  # a whole shuffle of so few is quicker than a part of one
_NONE = Intervals.of([], [])


class SetOrder:
    """The shuffled line has holes: rows that are done, shards that are gone, and the gaps between shards."""

    def __init__(self, shard_set: ShardSet, source: SourceRows) -> None:
        self._set, self._block, self._blocks = (
            shard_set,
            shard_set.block,
            -(-shard_set.size // shard_set.block),
        )
        self._starts, self._stops, self._shifts = np.array(shard_set.runs, np.int64).reshape(-1, 3).T
        self._table = (
            permutation(self._blocks, shard_set.seed) if self._blocks <= _MAX_TABLED_BLOCKS else None
        )
        self._holes = Intervals.decode(shard_set.done) if shard_set.done else _NONE
        if shard_set.runs != [(0, self._blocks * self._block, 0)] or source.rows < source.starts[-1]:
            self._holes |= self._absent(source)
        self._offset = int(self._holes.count_outside(shard_set.first)) if shard_set.first else 0

    def _absent(self, source: SourceRows) -> Intervals:
        ends = source.starts[:-1] + source.sizes
        has_gap = ends < source.starts[1:]
        gaps, sizes = self._in_set(ends[has_gap]), (source.starts[1:] - ends)[has_gap]
        gone = Intervals.of(self._starts, self._stops).complement(self._blocks * self._block)
        starts, stops = (gone | Intervals.of(gaps, gaps + sizes * (gaps >= 0))).cut(self._block)
        moved = self._moved(starts, inverse=True)
        return Intervals.of(moved, moved + stops - starts)

    @property
    def left(self) -> int:
        return self._blocks * self._block - self._holes.size

    def places(self, ranks: Ints) -> Ints:
        """Where in the source's line the rows are that stand at some ranks in the order."""
        own = self._moved(self._holes.nth_outside((ranks + self._offset) % self.left), inverse=False)
        return own + self._shifts[np.searchsorted(self._starts, own, "right") - 1]

    def ranks(self, places: Ints) -> Ints:
        """The inverse of `places`, with -1 for a row that is not among those left."""
        own = self._in_set(places)
        moved = self._moved(own.clip(0), inverse=True)
        ranks = (self._holes.count_outside(moved) - self._offset) % self.left
        return np.where((own < 0) | self._holes.contains(moved), -1, ranks)

    def settled(self) -> ShardSet:
        """With the rows that were taken counted as done."""
        taken, left = Intervals.decode(self._set.taken), self.left
        starts, stops = (
            np.append(each + self._offset, each + self._offset - left) for each in (taken.starts, taken.stops)
        )
        taken = Intervals.of(starts.clip(0, left), stops.clip(0, left))
        seen = Intervals.of(
            self._holes.nth_outside(taken.starts), self._holes.nth_outside(taken.stops - 1) + 1
        )
        done = (seen | Intervals.decode(self._set.done)).encode()
        return replace(self._set, left=self._set.left - taken.size, done=done, taken="")

    def _in_set(self, places: Ints) -> Ints:
        """From the source's line to this set's, or to -1."""
        order = np.argsort(self._starts + self._shifts)
        run = order[np.searchsorted((self._starts + self._shifts)[order], places, "right") - 1]
        own = places - self._shifts[run]
        return np.where((own >= self._starts[run]) & (own < self._stops[run]), own, -1)

    def _moved(self, places: Ints, inverse: bool) -> Ints:
        """From the shuffled line to the set's own, or back."""
        blocks = places // self._block
        if (table := self._table) is not None:
            return (np.argsort(table) if inverse else table)[blocks] * self._block + places % self._block
        is_new = np.diff(blocks, prepend=-1) != 0  # neighbours mostly share a block
        count = int(is_new.sum())
        found = (unshuffled if inverse else shuffled)(
            blocks[is_new], np.full(count, self._blocks), np.full(count, self._set.seed, np.uint64)
        )
        return found[np.cumsum(is_new) - 1] * self._block + places % self._block
