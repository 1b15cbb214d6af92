"""Which stream each position of a phase draws on.

A phase is cut into windows of steps. A window takes a range of each stream's order, in the phase's shares,
lays the ranges end to end and cuts them into lanes of about a block. Each slot of the global batch reads a
few lanes in turn, a row at a time. A rank has fixed slots, so it fetches whole lanes and nothing else.
"""

from bisect import bisect_right
from dataclasses import dataclass
from itertools import accumulate

import numpy as np

from raypipe.hashing import seed_of
from raypipe.loader.sampling.blocks.layout import Layout, Phase
from raypipe.rows import Ints, offsets_of, positions_within
from raypipe.shares import dealt

ENDLESS = 2**60  # the rows of an open-ended phase

_FIRST_LANES = (32, 64, 128, 256, 512)  # in an epoch's first windows, since few make for a quick start
_MAX_STREAMS_A_SLOT = 4  # up to so many streams, even a rank with one slot has a lane for each
_GOLDEN = 0x9E3779B97F4A7C15


def _spread(size: int) -> Ints:
    """An order of range(size) in which any run is an even sample of the whole."""
    return np.argsort(np.argsort(np.arange(size, dtype=np.uint64) * np.uint64(_GOLDEN)))


@dataclass(frozen=True)
class Window:
    start: int  # in the phase
    rows: int
    lanes_a_slot: int
    slots: int
    rotation: int
    before: list[int]  # the rows that each stream gave in the phase's earlier windows
    after: list[int]

    def _lanes(self) -> tuple[Ints, Ints]:
        """For each position in the first round: the rows in its lane, and where in the ranges they start.

        The lanes of a step are spread over all the ranges, and so are those of a slot, and of a rank.
        """
        count, turns = self.lanes_a_slot, _spread(self.lanes_a_slot)[:, None]
        shifts = np.arange(count)[:, None] * max(1, self.slots // count) + self.rotation
        lanes = ((_spread(self.slots) + shifts) % self.slots * count + turns).ravel()
        sizes = self.rows // len(lanes) + (np.arange(len(lanes)) < self.rows % len(lanes))
        return sizes, offsets_of(sizes[np.argsort(lanes)])[lanes]

    def draws(self, positions: Ints) -> tuple[Ints, Ints]:
        """For positions in the window: the stream, and the index in the range that it gives."""
        _, starts = self._lanes()
        rounds, lanes = np.divmod(positions, len(starts))
        places, bounds = starts[lanes] + rounds, self._bounds
        streams = np.searchsorted(bounds, places, "right") - 1
        return streams, places - bounds[streams]

    def positions(self, stream: int) -> Ints:
        """The inverse of `draws`, for all of a stream's range."""
        (sizes, starts), (low, high) = self._lanes(), self._bounds[stream : stream + 2]
        lanes = np.argsort(starts, kind="stable")
        firsts, lasts = ((bound - starts[lanes]).clip(0, sizes[lanes]) for bound in (low, high))
        rounds = np.repeat(firsts, lasts - firsts) + positions_within(lasts - firsts)
        return rounds * len(lanes) + np.repeat(lanes, lasts - firsts)

    @property
    def _bounds(self) -> Ints:
        return offsets_of([high - low for low, high in zip(self.before, self.after, strict=True)])


class Mix:
    def __init__(self, phase: Phase, layout: Layout, seed: int, is_first: bool) -> None:
        self.rows = ENDLESS if phase.rows is None else phase.rows
        self.global_batch, self.shares, self._seed = phase.global_batch, phase.shares, seed
        streams = min(_MAX_STREAMS_A_SLOT, sum(map(bool, phase.shares)))
        stages = [*(count for count in _FIRST_LANES if is_first and count < layout.lanes), layout.lanes]
        self._lanes = [max(streams, -(-least // phase.global_batch)) for least in stages]
        self._sizes = [count * phase.global_batch * layout.lane_rows for count in self._lanes]
        self._starts = list(accumulate(self._sizes[:-1], initial=0))

    @property
    def steps(self) -> int:
        return -(-self.rows // self.global_batch)

    def window(self, position: int) -> Window:
        """The one that holds a position in the phase."""
        stage = bisect_right(self._starts, position) - 1
        later, within = divmod(position - self._starts[stage], self._sizes[stage])
        start = position - within
        stop = min(self.rows, start + self._sizes[stage])
        rotation = (seed_of(self._seed) + (stage + later) * _GOLDEN) % 2**64 * self.global_batch >> 64
        drawn = (dealt(count, self.shares) for count in (start, stop))
        return Window(start, stop - start, self._lanes[stage], self.global_batch, rotation, *drawn)
