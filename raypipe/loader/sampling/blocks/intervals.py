"""A set of whole numbers as sorted, half-open intervals that do not touch."""

import base64
import zlib
from dataclasses import dataclass
from functools import cached_property
from typing import Any, Self

import numpy as np
from numpy.typing import ArrayLike, NDArray

from raypipe.rows import Ints, offsets_of, positions_within


@dataclass(frozen=True)
class Intervals:
    starts: Ints
    stops: Ints

    @classmethod
    def of(cls, starts: ArrayLike, stops: ArrayLike) -> Self:
        """They may be empty, overlap and come in any order."""
        low, high = np.asarray(starts, np.int64), np.asarray(stops, np.int64)
        low, high = np.sort(low[low < high]), np.sort(high[low < high])
        is_apart = np.ones(len(low) + 1, bool)
        is_apart[1:-1] = low[1:] > high[:-1]
        return cls(low[is_apart[:-1]], high[is_apart[1:]])

    @classmethod
    def decode(cls, text: str) -> Self:
        steps = np.frombuffer(zlib.decompress(base64.b64decode(text)) if text else b"", "<i8")
        return cls.of(*np.cumsum(steps).reshape(-1, 2).T)

    def encode(self) -> str:
        steps = np.diff(np.stack([self.starts, self.stops], axis=1).ravel(), prepend=0)
        return base64.b64encode(zlib.compress(steps.astype("<i8").tobytes())).decode() if len(steps) else ""

    def __or__(self, other: Self) -> Self:
        return self.of(np.append(self.starts, other.starts), np.append(self.stops, other.stops))

    @cached_property
    def _before(self) -> Ints:
        return offsets_of(self.stops - self.starts)

    @cached_property
    def _gaps_before(self) -> Ints:
        return self.starts - self._before[:-1]

    @property
    def size(self) -> int:
        return int(self._before[-1])

    def complement(self, size: int) -> Self:
        return self.of(np.append(0, self.stops), np.append(self.starts, size))

    def contains(self, numbers: Ints) -> NDArray[np.bool_]:
        return np.searchsorted(self.starts, numbers, "right") > np.searchsorted(self.stops, numbers, "right")

    def nth_outside(self, ranks: Any) -> Ints:
        """Among the numbers from 0 that are not in the set."""
        return ranks + self._before[np.searchsorted(self._gaps_before, ranks, "right")]

    def count_outside(self, limits: Any) -> Ints:
        """How many numbers below each limit are not in the set. The inverse of `nth_outside`."""
        at = np.searchsorted(self.starts, limits, "right")
        return limits - self._before[at] + (np.append(0, self.stops)[at] - limits).clip(0)

    def cut(self, step: int) -> tuple[Ints, Ints]:
        """The starts and stops once the intervals are cut at every multiple of `step`."""
        counts = (self.stops - 1) // step - self.starts // step + 1
        edges = (np.repeat(self.starts // step, counts) + positions_within(counts)) * step
        return np.maximum(edges, np.repeat(self.starts, counts)), np.minimum(
            edges + step, np.repeat(self.stops, counts)
        )
