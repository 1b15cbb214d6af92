"""Tokenize a long text a segment at a time, with the ids that it has as a whole.

A segment is tokenized together with some context before it, whose tokens are then dropped. So whatever a
tokenizer does at the start of a text falls in the context. A boundary stands only if the segments on both
sides agree with the context's own tokens: then no token spans it, and both have the same tokens before it.
"""

import re
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from functools import cache
from itertools import islice, pairwise
from typing import Any

import numpy as np
from numpy.typing import NDArray

from raypipe.tokenize.reference import Reference

SEGMENT_BYTES = 1 << 20

_CONTEXT_BYTES = 256
_SHARED_TOKENS = 2
_TRIES = 50  # in each segment


class UnbrokenTextError(Exception):
    """More of a text than is allowed would have to be tokenized at once."""

    def __init__(self, size: int, index: int = 0) -> None:
        self.size, self.index = size, index


@dataclass(frozen=True)
class _Boundary:
    context: int  # where that starts
    position: int
    ids: tuple[int, ...] = ()  # of the context alone


class Segmenter:
    def __init__(self, reference: Reference) -> None:
        self._reference, pattern = reference, reference.cut_pattern()
        self._pattern = re.compile(pattern) if pattern else None

    def encode(
        self, utf8: memoryview, encode: Callable[[memoryview], NDArray[Any]], max_bytes: float
    ) -> list[NDArray[Any]]:
        """The ids, in parts."""
        ids_between = cache(lambda start, stop: encode(utf8[start.context : stop.position]))
        first, last, boundaries = (
            _Boundary(0, 0),
            _Boundary(len(utf8), len(utf8)),
            list(self._boundaries(utf8)),
        )
        while True:
            spans = list(pairwise([first, *boundaries, last]))
            if (longest := max(stop.position - start.position for start, stop in spans)) > max_bytes:
                raise UnbrokenTextError(longest)
            parts = [ids_between(*span) for span in spans]
            sound = [
                boundary
                for boundary, sides in zip(boundaries, pairwise(parts), strict=True)
                if _holds(boundary, *sides)
            ]
            if sound == boundaries:
                return [ids[len(start.ids) :] for ids, (start, _) in zip(parts, spans, strict=True)]
            boundaries = sound

    def _boundaries(self, utf8: memoryview) -> Iterator[_Boundary]:
        if self._pattern:
            for start in range(SEGMENT_BYTES, len(utf8), SEGMENT_BYTES):
                places = self._pattern.finditer(utf8, start, start + SEGMENT_BYTES - _CONTEXT_BYTES)
                trials = (self._try(utf8, place.start()) for place in islice(places, _TRIES))
                yield from islice(filter(None, trials), 1)

    def _try(self, utf8: memoryview, position: int) -> _Boundary | None:
        before = str(utf8[position - _CONTEXT_BYTES : position], "utf-8", "ignore")
        if before[-2:].isspace():  # how a run of spaces is split can depend on both its ends
            return None
        after = str(utf8[position : position + _CONTEXT_BYTES], "utf-8", "ignore")
        alone, joint = self._reference.encode_some([before, before + after])
        boundary = _Boundary(position - len(before.encode()), position, tuple(alone.tolist()))
        return boundary if len(alone) > 2 * _SHARED_TOKENS and _holds(boundary, alone, joint) else None


def _holds(boundary: _Boundary, before: NDArray[Any], after: NDArray[Any]) -> bool:
    return np.array_equal(before[-_SHARED_TOKENS:], boundary.ids[-_SHARED_TOKENS:]) and np.array_equal(
        after[: len(boundary.ids)], boundary.ids
    )
