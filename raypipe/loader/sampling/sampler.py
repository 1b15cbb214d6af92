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
    """A sampler for PyTorch's `DataLoader` that puts rows of similar length in the same batch.

    ```python
    sampler = raypipe.LengthGroupedSampler(raypipe.lengths(dataset), batch_size=32)
    loader = DataLoader(dataset, batch_size=32, sampler=sampler, collate_fn=collate)
    ```

    A loop over the sampler gives the index of every row once, and each complete loop moves it to the next
    epoch. The first batch of an epoch holds the longest row, so if you have too little memory, you find out
    at once.

    The order depends only on the arguments and the epoch, so it is the same on all ranks. The sampler does
    not divide the rows among the ranks. Accelerate and Hugging Face's Trainer do that.

    Args:
        lengths: The number of tokens in each row, as `raypipe.lengths` returns it.
        batch_size: The rows in a batch, on all ranks together.
        seed: The seed of the shuffle.

    Raises:
        ConfigError: If `lengths` is not one integer for each row, or `batch_size` is less than 1.
    """

    def __init__(self, lengths: ArrayLike, batch_size: int, *, seed: int = 0) -> None:
        self._lengths, self._batch_size, self._seed = np.asarray(lengths), operator.index(batch_size), seed
        if self._lengths.ndim != 1 or (len(self._lengths) and self._lengths.dtype.kind not in "iu"):
            raise ConfigError("lengths must be one whole number for each row. Pass raypipe.lengths(dataset).")
        if batch_size < 1:
            raise ConfigError(f"batch_size must be at least 1, not {batch_size}.")
        self._epoch = 0

    def __len__(self) -> int:
        return len(self._lengths)

    def set_epoch(self, epoch: int) -> None:
        """Chooses the epoch whose order the next loop gives.

        Args:
            epoch: The epoch, counted from 0.
        """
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
