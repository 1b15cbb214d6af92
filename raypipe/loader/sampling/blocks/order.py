"""Which draw of which stream stands at a position of an epoch. It needs the layout alone, and no data."""

from bisect import bisect_left, bisect_right
from collections.abc import Iterator
from itertools import accumulate

import numpy as np

from raypipe.hashing import seed_of
from raypipe.loader.sampling.blocks.layout import Layout, Phase
from raypipe.loader.sampling.blocks.mixing import ENDLESS, Mix, Window
from raypipe.loader.sampling.blocks.passes import Passes
from raypipe.rows import Ints, groups_of
from raypipe.shares import dealt

# The columns of an array of draws. RANK is in the order of a set of shards.
STREAM, PASS, SET, RANK = range(4)


def totals(phases: list[Phase], streams: int) -> list[int]:
    """The rows that each stream gives, outside an open-ended phase."""
    each = [dealt(phase.rows or 0, phase.shares) for phase in phases]
    return [sum(counts[stream] for counts in each) for stream in range(streams)]


class EpochOrder:
    """An epoch that was over when the layout started is empty. The one that it started in is its rest."""

    def __init__(self, layout: Layout, epoch: int) -> None:
        start, count, later = layout.start, len(layout.streams), epoch - layout.start.epoch
        self.epoch, self.passes = epoch, [Passes(sources) for sources in layout.streams]
        phases = [] if later < 0 else layout.later if later else layout.first
        self.mixes = [
            Mix(phase, layout, seed_of(layout.seed, epoch, at), not any(each.rows for each in phases[:at]))
            for at, phase in enumerate(phases)
        ]
        # Where each phase starts, and where the last ends.
        self.positions = list(
            accumulate((mix.rows for mix in self.mixes), initial=start.position * (not later))
        )
        self.steps = list(accumulate((mix.steps for mix in self.mixes), initial=start.step * (not later)))
        earlier = zip(totals(layout.first, count), totals(layout.later, count), strict=True)
        opening = np.array(
            [first + (later - 1) * each if later > 0 else 0 for first, each in earlier], np.int64
        )
        self.draws_before = [opening + totals(phases[:at], count) for at in range(len(phases) + 1)]

    @property
    def size(self) -> int:
        return self.positions[-1]

    @property
    def is_endless(self) -> bool:
        return self.size >= ENDLESS

    def phase_of(self, position: int) -> int:
        return bisect_right(self.positions, position) - 1

    def step_at(self, position: int) -> int:
        """The first that starts there or later."""
        if not 0 <= (phase := self.phase_of(position)) < len(self.mixes):
            return self.steps[max(0, phase)]
        return self.steps[phase] + -(-(position - self.positions[phase]) // self.mixes[phase].global_batch)

    def position_of(self, step: int) -> int:
        if (phase := bisect_right(self.steps, step) - 1) == len(self.mixes):
            return self.size
        return self.positions[phase] + (step - self.steps[phase]) * self.mixes[phase].global_batch

    def window(self, position: int) -> tuple[int, Ints, Window]:
        """The one that holds a position, with its own position and each stream's draws before its phase."""
        phase = self.phase_of(position)
        window = self.mixes[phase].window(position - self.positions[phase])
        return self.positions[phase] + window.start, self.draws_before[phase], window

    def draws(self, positions: Ints) -> Ints:
        """The positions must be in order."""
        result, done = np.empty((len(positions), 4), np.int64), 0
        while done < len(positions):
            start, before, window = self.window(int(positions[done]))
            stop = int(np.searchsorted(positions, start + window.rows))
            streams, indices = window.draws(positions[done:stop] - start)
            result[done:stop, STREAM] = streams
            for stream, chosen in groups_of(streams):
                low, high = (int(before[stream]) + each[stream] for each in (window.before, window.after))
                own = low + self._in_turn(window, stream, low, high, indices[chosen])
                result[done + chosen, PASS:] = np.transpose(self.passes[stream].locate(low, high, own))
            done = stop
        return result

    def _in_turn(self, window: Window, stream: int, low: int, high: int, indices: Ints) -> Ints:
        """If a pass ends in a window, its rows take the earliest positions, so that none repeats too soon."""
        passes = self.passes[stream]
        if passes.pass_of(low) == passes.pass_of(high - 1):
            return indices
        pass_at = np.empty(high - low, np.int64)
        pass_at[np.argsort(window.positions(stream))] = passes.pass_of(np.arange(low, high))
        draws = np.empty_like(pass_at)
        draws[np.argsort(pass_at, kind="stable")] = np.arange(high - low)
        return draws[indices]

    def passes_of(self, stream: int, position: int) -> Iterator[int]:
        """Those that give rows in the epoch. If it has no end, up to the one after that at a position."""
        passes, low, high = self.passes[stream], self.draws_before[0][stream], self.draws_before[-1][stream]
        if self.is_endless and self.mixes[-1].shares[stream]:
            high += dealt(max(0, position - self.positions[-2]), self.mixes[-1].shares)[stream] + passes.rows
        if high > low:
            yield from range(int(passes.pass_of(low)), int(passes.pass_of(high - 1)) + 1)

    def position(self, stream: int, number: int, shard_set: int, rank: int) -> int | None:
        """The inverse of `draws`. None if the epoch does not hold that row of that pass."""

        def has_come(position: int) -> bool:
            _, before, window = self.window(position)
            return (
                self.passes[stream].before(number, int(before[stream]) + window.after[stream])[shard_set]
                > rank
            )

        span = range(self.positions[0], self.size)
        if (at := bisect_left(span, True, key=has_come)) == len(span):
            return None
        start, _, window = self.window(span[at])
        positions = start + np.sort(window.positions(stream))
        found = positions[(self.draws(positions)[:, PASS:] == (number, shard_set, rank)).all(axis=1)]
        return int(found[0]) if len(found) else None
