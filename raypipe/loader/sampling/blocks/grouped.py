"""Blocks in steps of rows of like length. Rows are never sorted across the end of a stream's pass."""

from collections.abc import Iterator
from itertools import pairwise

import numpy as np

from raypipe.config import LoaderConfig
from raypipe.hashing import seed_of
from raypipe.loader.sampling import grouping
from raypipe.loader.sampling.blocks.layout import Layout
from raypipe.loader.sampling.blocks.order import PASS, STREAM, EpochOrder
from raypipe.loader.sampling.blocks.samples import DRAW, Samples
from raypipe.loader.sampling.blocks.schedule import BlockSchedule
from raypipe.loader.sampling.grouped_steps import BudgetSchedule
from raypipe.loader.sampling.order import POSITION, ROW, SHARD
from raypipe.loader.sampling.steps import Cursor, TrainingStep
from raypipe.loader.shards.ranges import RangeReader
from raypipe.loader.shards.recent import Recent
from raypipe.rows import Ints, groups_of


def _new_passes(samples: Ints) -> Ints:
    """The indices at which some stream begins a pass, other than at its first sample here."""
    streams = groups_of(samples[:, DRAW + STREAM])
    found = (own[1:][np.diff(samples[own, DRAW + PASS]) > 0] for _, own in streams)
    return np.sort(np.concatenate([np.empty(0, np.int64), *found]))


class _Lengths:
    """An epoch's samples with their lengths."""

    def __init__(
        self, order: EpochOrder, samples: Samples, reader: RangeReader, config: LoaderConfig
    ) -> None:
        self._order, self._samples, self._reader, self._config = order, samples, reader, config

    def of(self, samples: Ints) -> Ints:
        return self._reader.lengths(samples[:, SHARD], samples[:, ROW]).clip(1, self._config.max_seq_len)

    def read(self, epoch: int, start: int, stop: int) -> tuple[Ints, Ints]:
        """It stops early where a pass ends."""
        samples = self._samples.at(self._order, np.arange(start, stop))
        samples = samples[: min(_new_passes(samples)[:1].tolist(), default=None)]
        return samples, self.of(samples)

    def seed(self, epoch: int, start: int) -> int:
        return seed_of(self._config.shuffle_seed, epoch, start, "groups")


class GroupedBlocks(BlockSchedule):
    def __init__(
        self, layout: Layout, samples: Samples, config: LoaderConfig, world_size: int, reader: RangeReader
    ) -> None:
        super().__init__(layout, samples, config, world_size)
        self._reader, self._recent = reader, Recent[Ints](2)

    def _lengths(self, order: EpochOrder) -> _Lengths:
        return _Lengths(order, self._samples, self._reader, self._config)

    def _span(self, order: EpochOrder, position: int) -> tuple[int, int]:
        phase = order.phase_of(position)
        size = grouping.window_size(order.mixes[phase].rows, order.mixes[phase].global_batch)
        start = position - (position - order.positions[phase]) % size
        return start, min(start + size, order.positions[phase + 1])

    def _arranged(self, order: EpochOrder, position: int) -> tuple[int, Ints]:
        start, stop = self._span(order, position)

        def arrange() -> Ints:
            samples, own = self._samples.at(order, np.arange(start, stop)), self._lengths(order)
            lengths, size = own.of(samples), self._batch_size(order, start) * self._world_size
            alone = _new_passes(samples) // size * size  # a step in which a pass ends stays as it is
            cuts = np.unique(
                np.concatenate([[0, len(samples)], alone, alone + size]).clip(None, len(samples))
            )
            parts = (
                low
                + grouping.grouped(
                    lengths[low:high], size, own.seed(order.epoch, start + low), not start + low
                )
                if high - low > size
                else np.arange(low, high)
                for low, high in pairwise(cuts.tolist())
            )
            return samples[np.concatenate(list(parts))]

        return start, self._recent.get((order.epoch, start), arrange)

    def _at(self, order: EpochOrder, positions: Ints) -> Ints:
        if not len(positions):
            return super()._at(order, positions)
        start, samples = self._arranged(order, int(positions[0]))
        return samples[positions - start]

    def seen(self, cursor: Cursor) -> tuple[int, Ints]:
        order = self.order(cursor.epoch)
        if not order.positions[0] < cursor.position < order.size:
            return super().seen(cursor)
        start, samples = self._arranged(order, cursor.position)
        return start, samples[: cursor.position - start, POSITION]

    def step_of(self, epoch: int, position: int) -> int:
        start, samples = self._arranged(self.order(epoch), position)
        return super().step_of(epoch, start + int(np.argmax(samples[:, POSITION] == position)))


class BudgetedBlocks(GroupedBlocks):
    """With `max_tokens`, a step is known only by planning those before it. Cursors are BudgetSchedule's."""

    def _from(self, start: Cursor) -> tuple[BudgetSchedule, Cursor]:
        assert self._config.max_tokens
        lengths = self._lengths(order := self.order(start.epoch))
        if start.position < order.positions[0] or not (start.position or start.row):
            start = Cursor(start.epoch, max(start.step, order.steps[0]), order.positions[0])
        return BudgetSchedule(
            order.size, lengths, self._config, self._config.max_tokens, self._world_size
        ), start

    def earlier_steps(self, epoch: int) -> int:
        return 0

    def length(self, start: Cursor) -> int:
        schedule, start = self._from(start)
        return start.step + schedule.left(start)

    def at(self, epoch: int, step: int) -> list[TrainingStep]:
        schedule, start = self._from(Cursor(epoch))
        return schedule.at(start, step - start.step) if step >= start.step else []

    def steps(self, start: Cursor, rank: int) -> Iterator[TrainingStep]:
        schedule, start = self._from(start)
        return schedule.steps(start, rank)

    def seen(self, cursor: Cursor) -> tuple[int, Ints]:
        schedule, cursor = self._from(cursor)
        return cursor.position, schedule.handed_out(cursor)[:, POSITION] if cursor.row else np.empty(
            0, np.int64
        )

    def step_of(self, epoch: int, position: int) -> int:
        schedule, start = self._from(Cursor(epoch))
        steps = enumerate(schedule.all_samples(start), start.step)
        return next(step for step, samples in steps if position in samples[:, POSITION])
