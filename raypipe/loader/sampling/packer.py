"""Packing at load time: each group of a buffer is a row."""

from itertools import count

import numpy as np

from raypipe.config import LoaderConfig
from raypipe.hashing import permutation, seed_of
from raypipe.loader.sampling.buffers import Buffer, BufferedSchedule
from raypipe.loader.sampling.order import ROW, SHARD, Order
from raypipe.loader.sampling.steps import Cursor
from raypipe.loader.shards.catalog import Catalog
from raypipe.packing import best_fit
from raypipe.rows import Ints, offsets_of

_FULL_ENOUGH = 0.998
_TRIES = 4


def _fit(lengths: Ints, width: int, longest: int) -> Ints:
    """The row of each document.

    Best fit puts like lengths together. So a wide row is mostly filled in order of arrival, and is a fair
    sample of the data; best fit closes the room that is left.
    """
    ends, bulk = np.cumsum(lengths), width - 4 * longest
    rows = int(ends[-1]) // width if bulk > longest else 0
    taken = int(np.searchsorted(ends, rows * bulk, side="right"))
    row_of = (ends[:taken] - 1) // max(1, bulk)
    rooms = width - np.bincount(row_of, lengths[:taken], rows).astype(np.int64)
    return np.concatenate([row_of, best_fit(lengths[taken:], width, rooms.tolist())])


def _fit_whole_rows(lengths: Ints, width: int, longest: int) -> Ints:
    """The last few documents wait for the next buffer, rather than begin a row that stays half empty."""
    tries, ends = [], np.cumsum(lengths)
    for _ in range(_TRIES):
        row_of = _fit(lengths, width, longest)
        loads = np.bincount(row_of, lengths)
        tries.append((loads.mean(), row_of))
        if len(loads) == 1 or loads.mean() >= _FULL_ENOUGH * width:
            break
        lengths = lengths[: max(1, int(np.searchsorted(ends, loads.sum() - loads.min(), side="right")))]
    return max(tries, key=lambda each: each[0])[1]


class PackedSchedule(BufferedSchedule):
    def __init__(
        self, order: Order, catalog: Catalog, config: LoaderConfig, longest: int, world_size: int
    ) -> None:
        super().__init__(order.size, config, world_size)
        self._order, self._catalog, self._longest = order, catalog, longest
        self._width = config.microbatch_size * longest
        self._buffer_size = config.packing_buffer_size or 16384 + 1024 * config.microbatch_size

    def _counts(self, groups: list[Ints]) -> list[int]:
        return list(map(len, groups))

    def _tokens_before(self, start: Cursor) -> int | None:
        if not (budget := self._config.batch_size_warmup_tokens):
            return None
        if start.tokens is not None:
            return start.tokens
        tokens = 0
        for epoch in range(start.epoch + 1):
            for buffer, at in self._groups(Cursor(epoch)):
                if tokens >= budget or (epoch, buffer.start, at) >= (start.epoch, start.position, start.row):
                    return tokens
                tokens += buffer.tokens[at]
        return tokens

    def _groups_per_rank(self, tokens: int | None) -> int:
        """In a warm-up, each size lasts for a share of the tokens that is in proportion to it."""
        config = self._config
        full, budget = config.batch_size // config.microbatch_size, config.batch_size_warmup_tokens or 0
        if tokens is None or tokens >= budget:
            return full
        sizes = range((config.batch_size_warmup_min_size or 0) // config.microbatch_size, full)
        ends = offsets_of(sizes)[1:].tolist()
        return next(
            (size for size, end in zip(sizes, ends, strict=True) if tokens * ends[-1] < budget * end), full
        )

    def _buffer(self, epoch: int, start: int) -> Buffer:
        for doublings in count():
            stop = min(start + (self._buffer_size << doublings), self._order.size)
            samples = self._order.samples(epoch, start, stop)
            lengths = self._catalog.lengths(samples[:, SHARD], samples[:, ROW]).clip(None, self._longest)
            if stop == self._order.size or lengths.sum() >= 2 * self._width:
                break
        fit = _fit if stop == self._order.size else _fit_whole_rows
        row_of = fit(lengths.clip(1), self._width, self._longest)
        # Best fit makes its rows in order of length.
        row_of = permutation(int(row_of.max()) + 1, seed_of(self._config.shuffle_seed, epoch, start))[row_of]
        tokens = np.bincount(row_of, lengths[: len(row_of)]).astype(np.int64)
        samples = samples[np.argsort(row_of, kind="stable")]
        return Buffer(start, samples, offsets_of(np.bincount(row_of)).tolist(), tokens.tolist())
