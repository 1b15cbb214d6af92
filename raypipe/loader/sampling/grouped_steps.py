"""Steps whose rows are of like length: a fixed number of them, or as many as fit a budget of tokens."""

import math
from functools import cached_property
from typing import Protocol

import numpy as np

from raypipe.config import LoaderConfig
from raypipe.errors import ConfigError
from raypipe.hashing import seed_of
from raypipe.loader.sampling import grouping
from raypipe.loader.sampling.buffers import Buffer, BufferedSchedule
from raypipe.loader.sampling.order import POSITION, ROW, SHARD, UNTIL, Order
from raypipe.loader.sampling.steps import RowSchedule
from raypipe.loader.shards.catalog import Catalog
from raypipe.rows import Ints, Ragged, offsets_of

_MAX_ROWS_SEARCHED = 100_000_000  # every rank reads 4 bytes a row to find the longest
_MIN_BUFFER_ROWS = 8192
_BUDGETS_IN_BUFFER = 100


class Lengths(Protocol):
    def read(self, epoch: int, start: int, stop: int) -> tuple[Ints, Ints]:
        """The samples at some positions, and their lengths. It may stop early."""

    def seed(self, epoch: int, start: int) -> int: ...


class OrderedLengths:
    """The order with its lengths, and with the longest row swapped for each epoch's first."""

    def __init__(self, order: Order, catalog: Catalog, counts: list[int], config: LoaderConfig) -> None:
        self._order, self._catalog, self._config = order, catalog, config
        # A swap needs a row that comes exactly once. Other tools' lengths are known only by reading it all.
        self._swaps = order.size <= _MAX_ROWS_SEARCHED and all(
            stream.version and count == stream.rows
            for stream, count in zip(catalog.streams, counts, strict=True)
        )

    @cached_property
    def _longest(self) -> tuple[int, int]:
        return self._catalog.longest(self._config.max_seq_len)

    def read(self, epoch: int, start: int, stop: int) -> tuple[Ints, Ints]:
        samples = self._order.samples(epoch, start, stop)
        if self._swaps:
            is_longest = (samples[:, : ROW + 1] == self._longest).all(axis=1)
            samples[is_longest, : ROW + 1] = self._order.samples(epoch, 0, 1)[0, : ROW + 1]
            if not start:
                samples[0, : ROW + 1] = self._longest
            samples[is_longest, UNTIL] = samples[is_longest, POSITION]
        lengths = self._catalog.lengths(samples[:, SHARD], samples[:, ROW])
        return samples, lengths.clip(1, self._config.max_seq_len)

    def seed(self, epoch: int, start: int) -> int:
        return seed_of(self._config.shuffle_seed, epoch * bool(self._config.shuffle), start, "groups")


class GroupedSchedule(RowSchedule):
    """All ranks get rows of like length in a step, so that none waits for another."""

    def __init__(self, order: Order, lengths: OrderedLengths, config: LoaderConfig, world_size: int) -> None:
        super().__init__(order, config, world_size)
        self._lengths, self._window = lengths, grouping.window_size(order.size, self._size)

    def _span(self, position: int) -> tuple[int, int]:
        start = position - position % self._window
        return start, start + self._window

    def _arranged(self, epoch: int, start: int, stop: int) -> Ints:
        samples, lengths = self._lengths.read(epoch, start, stop)
        return samples[grouping.grouped(lengths, self._size, self._lengths.seed(epoch, start), not start)]

    def _floor(self, position: int) -> int:
        return self._span(position)[0]


class BudgetSchedule(BufferedSchedule):
    """A group is one rank's batch. The sequence of batches is the same on any number of ranks."""

    def __init__(
        self, size: int, lengths: Lengths, config: LoaderConfig, budget: int, world_size: int
    ) -> None:
        super().__init__(size, config, world_size)
        self._lengths, self._budget = lengths, budget
        self.max_rows = config.batch_size if "batch_size" in config.model_fields_set else None

    def _counts(self, groups: list[Ints]) -> list[int]:
        return [1] * len(groups[0]) or [0]

    def _buffer(self, epoch: int, start: int) -> Buffer:
        end = min(start + math.ceil(self._size / grouping.MIN_WINDOWS), self._size)
        size = _MIN_BUFFER_ROWS
        while True:
            samples, lengths = self._lengths.read(epoch, start, min(start + size, end))
            if (
                start + size >= end
                or len(samples) < size
                or lengths.sum() >= _BUDGETS_IN_BUFFER * self._budget
            ):
                break
            size *= 2
        if lengths.max() > self._budget:
            raise ConfigError(
                f"A row has {lengths.max():,} tokens, and max_tokens is {self._budget:,}. "
                "Raise max_tokens, or set max_seq_len to cut the ends off long rows."
            )
        order = grouping.longest_first(lengths)
        batches = Ragged(order, np.array(self._bounds(lengths[order])))
        batches = batches.take(
            grouping.batch_order(len(batches), self._lengths.seed(epoch, start), not start)
        )
        tokens = np.add.reduceat(lengths[batches.values], batches.offsets[:-1])
        return Buffer(start, samples[batches.values], batches.offsets.tolist(), tokens.tolist())

    def _bounds(self, lengths: Ints) -> list[int]:
        """Of the batches in rows that are sorted, longest first. Padding counts toward the budget."""
        bounds, ends = [0], offsets_of(lengths)
        while (at := bounds[-1]) < len(lengths):
            if self._config.padding_free:
                count = int(np.searchsorted(ends, ends[at] + self._budget, side="right")) - 1 - at
            else:
                count = self._budget // int(lengths[at])
            bounds.append(min(at + min(count, self.max_rows or count), len(lengths)))
        return bounds
