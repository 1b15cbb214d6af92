"""An epoch in steps, and each rank's slice of them."""

from collections.abc import Iterator
from itertools import pairwise

import numpy as np

from raypipe.config import LoaderConfig
from raypipe.loader.sampling.blocks.intervals import Intervals
from raypipe.loader.sampling.blocks.layout import Layout
from raypipe.loader.sampling.blocks.order import EpochOrder
from raypipe.loader.sampling.blocks.samples import Samples
from raypipe.loader.sampling.steps import Cursor, TrainingStep
from raypipe.rows import Ints, offsets_of, positions_within


class BlockSchedule:
    """A cursor's position alone says where it stands. Skipped steps keep their numbers and their rows."""

    def __init__(self, layout: Layout, samples: Samples, config: LoaderConfig, world_size: int) -> None:
        self._layout, self._samples, self._config, self._world_size = layout, samples, config, world_size
        self._skip = Intervals.of([start for start, _ in config.skip], [stop for _, stop in config.skip])

    def order(self, epoch: int) -> EpochOrder:
        return EpochOrder(self._layout, epoch)

    def dropped_rows(self, order: EpochOrder) -> int:
        drops = (
            self._config.drop_last and not self._config.has_buffers and order.mixes and not order.is_endless
        )
        return order.mixes[-1].rows % order.mixes[-1].global_batch if drops else 0

    def end(self, order: EpochOrder) -> int:
        """The step after the last."""
        return order.steps[-1] - bool(self.dropped_rows(order))

    def earlier_steps(self, epoch: int) -> int:
        """Those in the epochs before, which make a step's number global. With phases an epoch is a run."""
        start = self._layout.start
        if self._config.phases or epoch <= start.epoch:
            return start.earlier_steps
        first, later = (self.end(self.order(start.epoch + each)) for each in (0, 1))
        return start.earlier_steps + first + (epoch - start.epoch - 1) * later

    def is_skipped(self, epoch: int, step: int) -> bool:
        return bool(self._skip.contains(np.array(self.earlier_steps(epoch) + step)))

    def skipped(self, epoch: int, stop: int) -> int:
        """The steps of an epoch that are left out before some step."""
        earlier = self.earlier_steps(epoch)
        return stop - int(np.diff(self._skip.count_outside([earlier, earlier + stop]))[0])

    def length(self, start: Cursor) -> int:
        end = self.end(self.order(start.epoch))
        return end - self.skipped(start.epoch, end)

    def at(self, epoch: int, step: int) -> list[TrainingStep]:
        """One step for every rank, or nothing if the epoch has none of that number."""
        order = self.order(epoch)
        if not order.steps[0] <= step < self.end(order):
            return []
        low, high = order.position_of(step), order.position_of(step + 1)
        samples, ranks = self._at(order, np.arange(low, high)), np.arange(self._world_size + 1)
        bounds, size = -(-len(samples) * ranks // self._world_size), self._batch_size(order, low)
        return [
            TrainingStep(samples[start:stop], self._counts(stop - start, size), low, Cursor(epoch))
            for start, stop in pairwise(bounds.tolist())
        ]

    def steps(self, start: Cursor, rank: int) -> Iterator[TrainingStep]:
        """Steps with the same floor are those of a window, whose rows are best fetched together."""
        order, earlier = self.order(start.epoch), self.earlier_steps(start.epoch)
        end = self.end(order)

        def unskipped(step: int) -> int:
            return int(self._skip.nth_outside(self._skip.count_outside(earlier + step))) - earlier

        step = unskipped(order.step_at(start.position))
        while step < end:
            floor = order.position_of(step)
            skips = self._skip.starts[self._skip.starts > earlier + step] - earlier
            stop = min(end, order.step_at(self._span(order, floor)[1]), *skips[:1].tolist())
            following, size = unskipped(stop), self._batch_size(order, floor)
            # A short last step is shared evenly, so that a rank goes without only if it must.
            starts = floor + np.arange(stop - step) * size * self._world_size
            rows = np.minimum(size * self._world_size, order.size - starts)
            low, high = (-(-rows * each // self._world_size) for each in (rank, rank + 1))
            samples = self._at(order, np.repeat(starts + low, high - low) + positions_within(high - low))
            bounds, ends = pairwise(offsets_of(high - low).tolist()), (starts + rows).tolist()
            for after, (first, last), position in zip(range(step + 1, stop + 1), bounds, ends, strict=True):
                is_last = after == stop and following >= end
                cursor = Cursor(start.epoch + 1) if is_last else Cursor(start.epoch, after, position)
                yield TrainingStep(samples[first:last], self._counts(last - first, size), floor, cursor)
            step = following

    def seen(self, cursor: Cursor) -> tuple[int, Ints]:
        """All positions before some one, and some later ones."""
        return cursor.position, np.empty(0, np.int64)

    def step_of(self, epoch: int, position: int) -> int:
        return self.order(epoch).step_at(position + 1) - 1

    def _batch_size(self, order: EpochOrder, position: int) -> int:
        return order.mixes[order.phase_of(position)].global_batch // self._world_size

    def _span(self, order: EpochOrder, position: int) -> tuple[int, int]:
        """The whole steps that are planned together with the one at a position."""
        start, _, window = order.window(position)
        return start, start + window.rows

    def _at(self, order: EpochOrder, positions: Ints) -> Ints:
        return self._samples.at(order, positions)

    def _counts(self, rows: int, size: int) -> list[int]:
        if self._config.sequence_packing:
            each = self._config.microbatch_size
            return [min(each, max(0, rows - start)) for start in range(0, size, each)]
        return [1] * rows + [0] * ((size if self._config.pad_last else 1) - rows)
