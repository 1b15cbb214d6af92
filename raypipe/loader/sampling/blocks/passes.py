"""A stream's endless order: what is left of its current pass, and then one whole pass after another.

A pass draws on its sets of shards in proportion to their rows, so all its sources are used up together.
"""

from collections.abc import Sequence

import numpy as np
from msgspec.structs import replace

from raypipe.loader.sampling.blocks.intervals import Intervals
from raypipe.loader.sampling.blocks.layout import ShardSet, SourceLayout, stored_seed
from raypipe.rows import Ints, groups_of, offsets_of
from raypipe.shares import dealt


def whole_set(source: SourceLayout, seed: int) -> ShardSet:
    return ShardSet(source.size, source.block, seed, [(0, source.size, 0)], source.rows)


class Passes:
    """A draw is the number of rows that the stream has given before, since the layout's start."""

    def __init__(self, sources: Sequence[SourceLayout]) -> None:
        self._sources = sources
        self._first = [(at, each) for at, source in enumerate(sources) for each in source.sets]
        self.left, self.rows = sum(self._sizes(0)), sum(self._sizes(1))

    def _sizes(self, number: int) -> list[int]:
        return [source.rows for source in self._sources] if number else [each.left for _, each in self._first]

    def sets(self, number: int) -> list[tuple[int, ShardSet]]:
        """Those of a pass, each with the index of its source."""
        if not number:
            return self._first
        return [
            (at, whole_set(each, stored_seed(each.seed, number))) for at, each in enumerate(self._sources)
        ]

    def start(self, number: int) -> int:
        return self.left + (number - 1) * self.rows if number else 0

    def pass_of(self, draws: "Ints | int") -> Ints:
        return np.where(draws < self.left, 0, (draws - self.left) // max(1, self.rows) + 1)

    def before(self, number: int, draw: int) -> list[int]:
        """How many rows each set of a pass has given by some draw."""
        sizes = self._sizes(number)
        return dealt(min(max(0, draw - self.start(number)), sum(sizes)), sizes)

    def locate(self, low: int, high: int, draws: Ints) -> tuple[Ints, Ints, Ints]:
        """The pass, the set and the rank in it, for some of the draws from `low` to `high`.

        Within that range a set's rows come together, so that blocks stay whole.
        """
        passes = self.pass_of(draws)
        sets, ranks = np.empty_like(draws), np.empty_like(draws)
        for number, chosen in groups_of(passes):
            firsts, lasts = (np.array(self.before(number, draw), np.int64) for draw in (low, high))
            starts, own = offsets_of(lasts - firsts), draws[chosen] - max(low, self.start(number))
            sets[chosen] = at = np.searchsorted(starts, own, "right") - 1
            ranks[chosen] = firsts[at] + own - starts[at]
        return passes, sets, ranks

    def progress(self, number: int, draw: int, sets: Ints, ranks: Ints) -> list[SourceLayout]:
        """The sources in a pass, once all before a draw and some more of that pass have been taken."""
        own: list[list[ShardSet]] = [[] for _ in self._sources]
        for at, ((source, each), count) in enumerate(
            zip(self.sets(number), self.before(number, draw), strict=True)
        ):
            more = ranks[sets == at]
            taken = Intervals.of(np.append(0, more), np.append(count, more + 1))
            own[source].append(replace(each, taken=taken.encode()))
        return [
            replace(source, sets=each, seed=stored_seed(source.seed, number, "later"))
            for source, each in zip(self._sources, own, strict=True)
        ]
