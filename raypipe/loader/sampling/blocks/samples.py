"""From draws to rows of shards, and back."""

from collections.abc import Iterator, Sequence

import numpy as np

from raypipe.loader.sampling.blocks.layout import ShardSet
from raypipe.loader.sampling.blocks.order import PASS, RANK, SET, STREAM, EpochOrder
from raypipe.loader.sampling.blocks.shard_sets import SetOrder
from raypipe.loader.sampling.blocks.sources import SourceRows
from raypipe.loader.sampling.order import POSITION, ROW, SHARD
from raypipe.loader.shards.recent import Recent
from raypipe.rows import Ints, groups_of

# A sample has the columns SHARD, ROW and POSITION, and then those of its draw.
DRAW = POSITION + 1


class Samples:
    def __init__(self, sources: Sequence[Sequence[SourceRows]]) -> None:
        self._sources = sources
        self._orders = Recent[SetOrder](16 + 4 * sum(map(len, sources)))

    def _order(self, key: tuple[int, int, int], source: int, shard_set: ShardSet) -> SetOrder:
        return self._orders.get(key, lambda: SetOrder(shard_set, self._sources[key[0]][source]))

    def at(self, order: EpochOrder, positions: Ints) -> Ints:
        """The positions must be in order."""
        result = np.empty((len(positions), DRAW + 4), np.int64)
        result[:, POSITION], result[:, DRAW:] = positions, (draws := order.draws(positions))
        for stream, own in groups_of(draws[:, STREAM]):
            for number, in_pass in groups_of(draws[own, PASS]):
                sets, in_pass = order.passes[stream].sets(number), own[in_pass]
                for at, chosen in groups_of(draws[in_pass, SET]):
                    chosen = in_pass[chosen]
                    chosen = chosen[np.argsort(draws[chosen, RANK])]
                    places = self._order((stream, number, at), *sets[at]).places(draws[chosen, RANK])
                    result[chosen, SHARD], result[chosen, ROW] = self._sources[stream][sets[at][0]].locate(
                        places
                    )
        return result

    def positions(self, order: EpochOrder, stream: int, shard: int, row: int, now: int) -> Iterator[int]:
        """Where a row stands in an epoch. An endless one is searched for a whole pass beyond `now`."""
        index, source = next(each for each in enumerate(self._sources[stream]) if shard in each[1].numbers)
        place = source.starts[np.flatnonzero(source.numbers == shard)] + row
        for number in order.passes_of(stream, now):
            for at, (own, shard_set) in enumerate(order.passes[stream].sets(number)):
                rank = (
                    int(self._order((stream, number, at), own, shard_set).ranks(place)[0])
                    if own == index
                    else -1
                )
                if rank >= 0 and (position := order.position(stream, number, at, rank)) is not None:
                    yield position
