"""A sampler for a map-style dataset whose lengths are known."""

import operator
from collections.abc import Iterator

import numpy as np
from numpy.typing import ArrayLike

from raypipe.errors import ConfigError
from raypipe.hashing import seed_of, shuffled
from raypipe.loader.sampling.grouping import grouped, window_size

_ROWS_AT_ONCE = 1 << 16


class LengthGroupedSampler:
    """Every row's number once, so that each run of `batch_size` holds rows of like length.

    `batch_size` is that of all ranks together. The order depends only on the arguments and the epoch, so it
    is the same on all ranks. The first batch holds the longest row. Each whole pass is the next epoch.
    """

    def __init__(self, lengths: ArrayLike, batch_size: int, *, seed: int = 0) -> None:
        self._lengths, self._batch_size, self._seed = np.asarray(lengths), operator.index(batch_size), seed
        if self._lengths.ndim != 1 or (len(self._lengths) and self._lengths.dtype.kind not in "iu"):
            raise ConfigError("lengths must be one whole number a row, as from raypipe.lengths(dataset).")
        if batch_size < 1:
            raise ConfigError(f"batch_size must be at least 1, not {batch_size}.")
        self._epoch = 0

    def __len__(self) -> int:
        return len(self._lengths)

    def set_epoch(self, epoch: int) -> None:
        self._epoch = operator.index(epoch)

    def __iter__(self) -> Iterator[int]:
        count, epoch = len(self), self._epoch
        window, seed = window_size(count, self._batch_size), seed_of(self._seed, epoch)
        longest = int(self._lengths.argmax()) if count else 0
        stride = window * -(-_ROWS_AT_ONCE // window)
        for start in range(0, count, stride):
            # The shuffle is worked out as it is needed, so the first batch does not wait for the rest.
            places = np.arange(start, min(start + stride, count))
            rows = shuffled(places, np.full(len(places), count), np.full(len(places), seed, np.uint64))
            if not start:
                displaced = rows[0]
            rows[rows == longest] = displaced
            if not start:
                rows[0] = longest
            for at in range(0, len(rows), window):
                own, place = rows[at : at + window], start + at
                order = grouped(self._lengths[own], self._batch_size, seed_of(seed, place), not place)
                yield from own[order].tolist()
        if self._epoch == epoch:
            self._epoch += 1
