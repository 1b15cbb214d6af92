"""Counts words, symbols, lines and stop words, in one pass over a text."""

from functools import lru_cache
from typing import Any

import numpy as np
from numpy.typing import NDArray

from raypipe.pipeline.kernels.base import decode, inlined, kernel, mix, read_only
from raypipe.pipeline.kernels.characters import lower_case
from raypipe.pipeline.kernels.word_classes import BULLET, LETTER, PUNCTUATION, SPACE, classes
from raypipe.rows import Ints

_NEWLINE, _HASH, _DOT, _ELLIPSIS = map(ord, "\n#.…")


def measure(
    data: NDArray[np.uint8], offsets: Ints, stop_words: tuple[str, ...], enough: int
) -> NDArray[np.float64]:
    """A column for each rule of `gopher_quality`. Stop words are counted up to `enough`."""
    keys = _keys(stop_words)
    counts = np.empty((len(offsets) - 1, 9), np.int64)
    _count(read_only(data), offsets, classes(), lower_case(), keys, np.full(len(keys), -1), enough, counts)
    words, characters, hashes, ellipses, alphabetic, lines, bulleted, trailing, found = counts.T
    by_word = np.array([characters, characters, hashes, ellipses]) / np.maximum(words, 1)
    by_line = np.array([bulleted, trailing]) / np.maximum(lines, 1)
    return np.column_stack([words, words, *by_word, *by_line, alphabetic / np.maximum(words, 1), found])


@lru_cache(maxsize=16)
def _keys(words: tuple[str, ...]) -> NDArray[np.uint64]:
    encoded = (np.frombuffer(word.encode(), np.uint8) for word in words)
    return np.array(sorted(_key(word, 0, len(word), classes(), lower_case()) for word in encoded), np.uint64)


@kernel
def _key(data: Any, at: Any, stop: Any, kinds: Any, lower: Any) -> Any:
    """A hash of a word in lower case, without the punctuation at its ends."""
    running = key = np.uint64(0)
    while at < stop:
        point, at = decode(data, at)
        is_mark = kinds[point] & PUNCTUATION
        if running or not is_mark:
            running = mix(running + np.uint64(lower[point] + 1))
        if not is_mark:
            key = running
    return key


@inlined
def _place(keys: Any, key: Any) -> Any:
    """Where it would be, among one or more sorted keys."""
    low, size = 0, len(keys)
    while size > 1:
        half = size >> 1
        low += half * (keys[low + half] <= key)
        size -= half
    return low


@kernel
def _count(
    data: Any, offsets: Any, kinds: Any, lower: Any, keys: Any, seen_in: Any, enough: Any, counts: Any
) -> None:
    for text in range(len(offsets) - 1):
        at, stop = offsets[text], offsets[text + 1]
        words = characters = hashes = ellipses = alphabetic = lines = bulleted = trailing = found = 0
        in_line = trails = False
        while at < stop:
            point, after = decode(data, at)
            kind = kinds[point]
            if kind & SPACE:
                if point == _NEWLINE:
                    trailing += trails
                    in_line = trails = False
                at = after
                continue
            if not in_line:
                lines += 1
                bulleted += kind & BULLET != 0
                in_line = True
            start, dots, held = at, 0, 0
            while not kind & SPACE:
                characters += 1
                held |= kind
                hashes += point == _HASH
                dots = dots + 1 if point == _DOT else 0
                trails = point == _ELLIPSIS or dots >= 3
                if trails:
                    ellipses += dots % 3 == 0
                at = after
                if at >= stop:
                    break
                point, after = decode(data, at)
                kind = kinds[point]
            words += 1
            alphabetic += held & LETTER != 0
            if found < enough:
                key = _key(data, start, at, kinds, lower)
                place = _place(keys, key)
                if keys[place] == key and seen_in[place] != text:
                    seen_in[place] = text
                    found += 1
        row = (words, characters, hashes, ellipses, alphabetic, lines, bulleted, trailing + trails, found)
        for column in range(len(row)):
            counts[text, column] = row[column]
