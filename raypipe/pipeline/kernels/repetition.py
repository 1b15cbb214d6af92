"""Measures how much of a text repeats, by lines, paragraphs and n-grams, each known by a 64-bit hash.

An n-gram can repeat only if both (n-1)-grams in it do. So each n looks at fewer places than the one before.
"""

from typing import Any

import numpy as np
from numpy.typing import NDArray

from raypipe.pipeline.kernels.base import decode, inlined, kernel, mix, read_only
from raypipe.pipeline.kernels.characters import is_space
from raypipe.rows import Ints

_NEWLINE = ord("\n")
_PARAGRAPH = 2  # newlines between two paragraphs, at least
_LAST_TOP, _LAST_N = 4, 10
_ODD = np.uint64(0x9E3779B97F4A7C15)
_ROOMY = 1 << 18  # a table with fewer keys than this gets more slots for each


def measure(data: NDArray[np.uint8], offsets: Ints, limits: NDArray[np.float64]) -> NDArray[np.float64]:
    """A column for each rule of `gopher_repetition`. Columns after an exceeded limit may be left at 0."""
    most = int(np.diff(offsets).max()) // 2 + 2  # words; only the pages that are written take memory
    keys, block_keys = (np.empty(most, np.uint64) for _ in range(2))
    before, places, counts = (np.empty(most, np.uint32) for _ in range(3))
    breaks, table = np.empty(most, np.uint8), np.empty(2 * most + 4 * _ROOMY, np.uint32)
    data, shares = read_only(data), np.zeros((len(offsets) - 1, len(limits)))
    _measure(
        data, offsets, is_space(), limits, keys, block_keys, before, breaks, places, counts, table, shares
    )
    return shares


@inlined
def _cleared(table: Any, keys: Any) -> Any:
    """Empties enough slots for so many keys, and gives their number."""
    slots = keys + keys // 2 + 4 * (keys if keys < _ROOMY else _ROOMY)
    for slot in range(slots):
        table[slot] = 0
    return np.uint64(slots)


@inlined
def _first(table: Any, slots: Any, keys: Any, place: Any) -> Any:
    """The first place that was entered with the same key: `place` itself if the key is new."""
    key = keys[place]
    slot = (key >> np.uint64(33)) * slots >> np.uint64(31)
    while table[slot] and keys[np.uint32(table[slot] - 1)] != key:
        slot = slot + np.uint64(1) if slot + np.uint64(1) < slots else np.uint64(0)
    if not table[slot]:
        table[slot] = place + 1
    return np.uint32(table[slot] - 1)


@inlined
def _characters(before: Any, start: Any, stop: Any) -> Any:
    return np.int64(before[stop] - before[start])


@kernel
def _split(data: Any, at: Any, stop: Any, spaces: Any, keys: Any, before: Any, breaks: Any) -> Any:
    """For each word: its hash, the characters before it, and the newlines after it. Gives their number."""
    words = characters = 0
    before[0] = 0
    while at < stop:
        point, at = decode(data, at)
        if not spaces[point]:
            key = _ODD
            while not spaces[point]:
                key = (key ^ np.uint64(point)) * _ODD
                key ^= key >> np.uint64(32)
                characters += 1
                if at >= stop:
                    break
                point, at = decode(data, at)
            keys[words], breaks[words], before[words + 1] = mix(key), 0, characters
            words += 1
        if point == _NEWLINE and words and breaks[words - 1] < _PARAGRAPH:
            breaks[words - 1] += 1
    if words:
        breaks[words - 1] = _PARAGRAPH
    return words


@kernel
def _blocks(
    words: Any, newlines: Any, keys: Any, block_keys: Any, before: Any, breaks: Any, table: Any
) -> tuple[Any, Any]:
    """The share of lines or paragraphs that equal an earlier one, and the share of characters in those."""
    blocks = 0
    for word in range(words):
        blocks += breaks[word] >= newlines
    slots = _cleared(table, blocks)
    block = start = duplicates = characters = 0
    key = _ODD
    for word in range(words):
        key = (key ^ key >> np.uint64(32)) * _ODD + keys[word]
        if breaks[word] >= newlines:
            block_keys[block] = key
            if _first(table, slots, block_keys, block) != block:
                duplicates += 1
                characters += _characters(before, start, word + 1)
            block, start, key = block + 1, word + 1, _ODD
    return duplicates / blocks, characters / before[words]


@kernel
def _ngrams(
    n: Any, live: Any, keys: Any, before: Any, places: Any, counts: Any, table: Any
) -> tuple[Any, Any]:
    """The characters that the rule for n counts, and how many places start an n-gram that is not unique.

    The first `live` of `places` say the same of (n-1)-grams, whose hashes are in `keys`. Both are renewed.
    """
    candidates = 0
    for index in range(live - 1):
        place, following = places[index], places[index + 1]
        keys[place] = mix(keys[place] * _ODD + keys[following])
        places[candidates] = place
        candidates += following == place + 1
    slots = _cleared(table, candidates)
    characters = covered = top = most = 0
    for index in range(candidates):
        place = places[index]
        first = _first(table, slots, keys, place)
        counts[place] = 0
        if first != place:
            counts[place] = 1
            counts[first] += 1
            if n > _LAST_TOP:
                characters += _characters(before, place if place > covered else covered, place + n)
                covered = place + n
            elif counts[first] > most or (counts[first] == most and first < top):
                top, most = first, counts[first]
    live = 0
    for index in range(candidates):
        place = places[index]
        if most and keys[place] == keys[top]:
            characters += _characters(before, place if place > covered else covered, place + n)
            covered = place + n
        places[live] = place
        live += counts[place] != 0
    return characters, live


@kernel
def _measure(
    data: Any,
    offsets: Any,
    spaces: Any,
    limits: Any,
    keys: Any,
    block_keys: Any,
    before: Any,
    breaks: Any,
    places: Any,
    counts: Any,
    table: Any,
    shares: Any,
) -> None:
    for text in range(len(offsets) - 1):
        words = _split(data, offsets[text], offsets[text + 1], spaces, keys, before, breaks)
        if not words:
            continue
        is_over = False
        for column in range(2):
            blocks, characters = _blocks(words, column + 1, keys, block_keys, before, breaks, table)
            shares[text, column], shares[text, column + 2] = blocks, characters
            is_over |= blocks > limits[column] or characters > limits[column + 2]
        if is_over:
            continue
        for word in range(words):
            places[word] = word
        live = words
        for n in range(2, _LAST_N + 1):
            covered, live = _ngrams(n, live, keys, before, places, counts, table)
            shares[text, n + 2] = covered / before[words]
            if not live or shares[text, n + 2] > limits[n + 2]:
                break
