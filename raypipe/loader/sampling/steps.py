"""An epoch divided into steps of whole rows, and each rank's slice of them."""

import math
from collections.abc import Iterator
from dataclasses import dataclass
from itertools import islice
from typing import NamedTuple, Protocol

import numpy as np

from raypipe.config import LoaderConfig
from raypipe.loader.sampling.order import PART, PLACE, POSITION, Order
from raypipe.loader.shards.fetching import OpenShard
from raypipe.rows import Ints

_ROWS_AT_ONCE = 8192


class Cursor(NamedTuple):
    """What has been handed out, over all ranks."""

    epoch: int = 0
    step: int = 0
    position: int = (
        0  # in the order. With packing or max_tokens, that of the buffer which the next row comes from
    )
    row: int = 0  # then, the groups of that buffer that are out
    tokens: int | None = None  # with a warm-up, since the first epoch; None if it is still to be counted


@dataclass(frozen=True)
class TrainingStep:
    """One rank's batch."""

    samples: Ints
    counts: list[int]  # the samples in each row of the batch; none in a filler
    floor: int  # this step and those after it read no earlier position
    after: Cursor
    cuts: list[list[int]] | None = None  # the range of each sample's tokens, if not all are whole


class FetchedStep(NamedTuple):
    step: TrainingStep
    shards: list[OpenShard]  # that hold each sample
    rows: list[int]  # of each sample, in that


class Schedule(Protocol):
    def at(self, start: Cursor, skip: int) -> list[TrainingStep]:
        """One step for every rank, or nothing if the epoch ends before it."""

    def steps(self, start: Cursor, rank: int) -> Iterator[TrainingStep]:
        """To the end of the epoch. The last one's `after` is the start of the next epoch."""

    def left(self, start: Cursor) -> int:
        """The steps to the end of the epoch."""


class RowSchedule:
    def __init__(self, order: Order, config: LoaderConfig, world_size: int) -> None:
        self._order, self._config, self._world_size = order, config, world_size
        self._size = config.batch_size * world_size

    def left(self, start: Cursor) -> int:
        full, rest = divmod(self._order.size - start.position, self._size)
        return full + bool(rest and not self._config.drop_last)

    def at(self, start: Cursor, skip: int) -> list[TrainingStep]:
        return [
            self._share(*step, rank)
            for step in islice(self._global_steps(start, skip), 1)
            for rank in range(self._world_size)
        ]

    def steps(self, start: Cursor, rank: int) -> Iterator[TrainingStep]:
        return (self._share(*step, rank) for step in self._global_steps(start, 0))

    def _global_steps(self, start: Cursor, skip: int) -> Iterator[tuple[Ints, int, Cursor]]:
        size, count, high = self._size, self.left(start), 0
        for step in range(skip, count):
            if (position := start.position + step * size) >= high:
                low, high = self._span(position)
                samples = self._arranged(start.epoch, low, min(high, self._order.size))
            after = Cursor(start.epoch, start.step + step + 1, position + size)
            batch, floor = samples[position - low :][:size], self._floor(position)
            yield batch, floor, after if step + 1 < count else Cursor(start.epoch + 1)

    def _span(self, position: int) -> tuple[int, int]:
        """The whole steps that are arranged together with the one at a position."""
        return position, position + math.ceil(_ROWS_AT_ONCE / self._size) * self._size

    def _floor(self, position: int) -> int:
        return position

    def _arranged(self, epoch: int, start: int, stop: int) -> Ints:
        """Within a step each part's rows are sorted by cursor, so that a rank keeps to a few shards."""
        samples = self._order.samples(epoch, start, stop)
        if self._config.shuffle:
            keys = (samples[:, PART], (samples[:, POSITION] - start) // self._size)
            samples[np.lexsort(keys)] = samples[np.lexsort((samples[:, PLACE], *keys))]
        return samples

    def _share(self, batch: Ints, floor: int, after: Cursor, rank: int) -> TrainingStep:
        """A short last step is shared evenly, so that a rank goes without only if it must."""
        low, high = (-(-len(batch) * each // self._world_size) for each in (rank, rank + 1))
        least = self._config.batch_size if self._config.pad_last else 1
        return TrainingStep(batch[low:high], [1] * (high - low) + [0] * (least - (high - low)), floor, after)
