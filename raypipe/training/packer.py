"""Packing at load time. It is planned from lengths alone, a buffer at a time, alike on every rank.

A buffer depends only on the position at which it starts, so a state needs no more than that to resume.
"""

from collections import deque
from collections.abc import Iterator
from dataclasses import dataclass
from itertools import count, islice, takewhile

import numpy as np

from raypipe.config import LoaderConfig
from raypipe.hashing import permutation, seed_of
from raypipe.packing import best_fit
from raypipe.prefetch import prefetched
from raypipe.rows import Ints, offsets_of
from raypipe.training.catalog import Catalog
from raypipe.training.order import ROW, SHARD, Order
from raypipe.training.steps import Cursor, Step

_FULL_ENOUGH = 0.998
_TRIES = 4


@dataclass(frozen=True)
class _Buffer:
    start: int
    picks: Ints  # by row
    bounds: list[int]  # of the rows, in the picks
    tokens: list[int]  # in each row


_Row = tuple[_Buffer, int]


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


class PackedSchedule:
    def __init__(
        self, order: Order, catalog: Catalog, config: LoaderConfig, longest: int, world_size: int
    ) -> None:
        self._order, self._catalog, self._config = order, catalog, config
        self._longest, self._world_size = longest, world_size
        self._width = config.microbatch_size * longest
        self._buffer_size = config.packing_buffer_size or 16384 + 1024 * config.microbatch_size

    def left(self, start: Cursor) -> int:
        return sum(1 for _ in self._global_steps(start))

    def at(self, start: Cursor, skip: int) -> list[Step]:
        found = islice(self._global_steps(start), skip, skip + 1)
        return [self._share(*step, rank) for step in found for rank in range(self._world_size)]

    def steps(self, start: Cursor, rank: int) -> Iterator[Step]:
        return (self._share(*step, rank) for step in self._global_steps(start))

    def _share(self, rows: list[_Row], size: int, after: Cursor, rank: int) -> Step:
        packed = [buffer.picks[buffer.bounds[at] : buffer.bounds[at + 1]] for buffer, at in rows]
        while len(packed) < size * self._world_size:  # the last step: its documents are spread out
            counts = list(map(len, packed))
            at = counts.index(max(counts))
            packed[at : at + 1] = np.array_split(packed[at], 2)
        own = packed[rank * size : (rank + 1) * size]
        return Step(np.concatenate(own), list(map(len, own)), rows[0][0].start, after)

    def _global_steps(self, start: Cursor) -> Iterator[tuple[list[_Row], int, Cursor]]:
        """Each step's rows, how many rows a rank takes in it, and the cursor after it."""
        tokens, rows = self._tokens_before(start), self._rows(start)
        ahead: deque[_Row] = deque(islice(rows, 1))
        for step in takewhile(lambda _: ahead, count(start.step + 1)):
            size = self._rows_per_rank(tokens)
            ahead.extend(islice(rows, size * self._world_size))
            taken = [ahead.popleft() for _ in range(min(len(ahead), size * self._world_size))]
            if tokens is not None:
                tokens += sum(buffer.tokens[at] for buffer, at in taken)
            place = (
                (start.epoch, step, ahead[0][0].start, ahead[0][1]) if ahead else (start.epoch + 1, 0, 0, 0)
            )
            yield taken, size, Cursor(*place, tokens)

    def _tokens_before(self, start: Cursor) -> int | None:
        if not (budget := self._config.batch_size_warmup_tokens):
            return None
        if start.tokens is not None:
            return start.tokens
        tokens = 0
        for epoch in range(start.epoch + 1):
            for buffer, at in self._rows(Cursor(epoch)):
                if tokens >= budget or (epoch, buffer.start, at) >= (start.epoch, start.position, start.row):
                    return tokens
                tokens += buffer.tokens[at]
        return tokens

    def _rows_per_rank(self, tokens: int | None) -> int:
        """In a warm-up, each size lasts for a share of the tokens that is in proportion to it."""
        config = self._config
        most, budget = config.batch_size // config.microbatch_size, config.batch_size_warmup_tokens or 0
        if tokens is None or tokens >= budget:
            return most
        sizes = range((config.batch_size_warmup_min_size or 0) // config.microbatch_size, most)
        ends = offsets_of(sizes)[1:].tolist()
        return next(
            (size for size, end in zip(sizes, ends, strict=True) if tokens * ends[-1] < budget * end), most
        )

    def _rows(self, start: Cursor) -> Iterator[_Row]:
        for buffer in prefetched(lambda each: each, self._buffers(start), 1, 1, self._config.timeout or None):
            first = start.row if buffer.start == start.position else 0
            yield from ((buffer, at) for at in range(first, len(buffer.tokens)))

    def _buffers(self, start: Cursor) -> Iterator[_Buffer]:
        position = start.position
        while position < self._order.size:
            yield (buffer := self._buffer(start.epoch, position))
            position += len(buffer.picks)

    def _buffer(self, epoch: int, start: int) -> _Buffer:
        for doublings in count():
            stop = min(start + (self._buffer_size << doublings), self._order.size)
            picks = self._order.picks(epoch, start, stop)
            lengths = self._catalog.lengths(picks[:, SHARD], picks[:, ROW]).clip(None, self._longest)
            if stop == self._order.size or lengths.sum() >= 2 * self._width:
                break
        fit = _fit if stop == self._order.size else _fit_whole_rows
        row_of = fit(lengths.clip(1), self._width, self._longest)
        # Best fit makes its rows in order of length.
        row_of = permutation(int(row_of.max()) + 1, seed_of(self._config.shuffle_seed, epoch, start))[row_of]
        tokens = np.bincount(row_of, lengths[: len(row_of)]).astype(np.int64)
        picks = picks[np.argsort(row_of, kind="stable")]
        return _Buffer(start, picks, offsets_of(np.bincount(row_of)).tolist(), tokens.tolist())
