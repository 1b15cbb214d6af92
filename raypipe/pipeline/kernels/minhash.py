"""Signs texts by their word n-grams, and compares the signatures.

Stored signatures are compared with new ones, so no hash here may change.
"""

from functools import cache
from typing import Any

import numpy as np
from numpy.typing import NDArray

from raypipe.formats.signatures import MINHASHES, SKETCH_SIZE
from raypipe.hashing import permutation
from raypipe.pipeline.kernels import characters
from raypipe.pipeline.kernels.base import decode, inlined, kernel, mix, read_only
from raypipe.rows import Ints, Ragged

_SPACE, _ALONE = 0xFFFFFFFF, 1 << 31  # in the table of characters: no part of a word, and a word by itself
_EMPTY = np.uint64(2**64 - 1)
_FACTOR = np.uint64(0x9E3779B97F4A7C15)
_HELD = 4 * SKETCH_SIZE  # hashes that wait to be sorted into a sketch
_WORDS = 4096  # hashed at a time


def minhashes_and_sketches(texts: Ragged, ngram: int) -> tuple[NDArray[np.uint16], Ragged]:
    minhashes = np.zeros((len(texts), MINHASHES), np.uint16)
    sketches = np.empty(int(texts.lengths.clip(max=SKETCH_SIZE).sum()), np.uint32)
    offsets = np.zeros(len(texts) + 1, np.int64)
    _sign(read_only(texts.values), texts.offsets, ngram, _table(), _probes(), minhashes, sketches, offsets)
    return minhashes, Ragged(sketches[: offsets[-1]].copy(), offsets)


def band_keys(minhashes: NDArray[np.uint16], rows: int) -> NDArray[np.uint64]:
    """A hash of each run of `rows` minhashes. No two bands share a key."""
    keys = np.empty((len(minhashes), MINHASHES // rows), np.uint64)
    _band_keys(read_only(minhashes), rows, keys)
    return keys


def similarities(sketches: Ragged, first: Ints, second: Ints) -> NDArray[np.float64]:
    """The Jaccard similarity of each pair of sketches. It is exact where both hold all their n-grams."""
    found = np.empty(len(first))
    _compare(read_only(sketches.values), sketches.offsets, first, second, found)
    return found


@cache
def _table() -> NDArray[np.uint32]:
    table = characters.lower_case() | characters.is_unspaced() * np.uint32(_ALONE)
    table[characters.is_space()] = _SPACE
    return table


@cache
def _probes() -> NDArray[np.uint8]:
    """For each bin, the order in which it looks for another to copy if it is empty (Shrivastava, 2017)."""
    return np.array([permutation(MINHASHES, 2**32 * (own + 1)) for own in range(MINHASHES)], np.uint8)


@inlined
def _hash_words(data: Any, at: Any, stop: Any, table: Any, words: Any, count: Any) -> tuple[Any, Any]:
    """Adds to `words` until it is full or the text ends. Gives the new place and count."""
    word, is_open = np.uint64(0), np.int64(0)
    while at < stop and count < len(words) - 2:  # a word is never open when the count has just grown
        point, at = decode(data, at)
        entry = table[np.uint64(point)]
        if _ALONE <= entry < _SPACE:
            words[count] = word
            words[count + is_open] = np.uint64(entry) * _FACTOR
            count, word, is_open = count + is_open + 1, np.uint64(0), np.int64(0)
            continue
        # With no branch at a word's end, which the processor cannot foresee.
        is_letter = np.int64(entry != _SPACE)
        words[np.uint64(count)] = word
        count += is_open & ~is_letter
        word = ((word ^ (word >> np.uint64(29))) + np.uint64(entry) + np.uint64(1)) * _FACTOR
        word, is_open = word & np.uint64(-is_letter), is_letter
    if is_open:
        words[count] = word
    return at, count + is_open


@kernel
def _keep_lowest(held: Any, count: Any, limit: Any, starts: Any, spread: Any) -> Any:
    """Leaves the lowest distinct values in order. They lie evenly below `limit`, so a bucket sort suits."""
    scale = (np.uint64(count) << np.uint64(32)) // limit
    starts[: count + 1] = 0
    for at in range(count):
        starts[(held[at] * scale >> np.uint64(32)) + np.uint64(1)] += 1
    for at in range(count):
        starts[at + 1] += starts[at]
    for at in range(count):
        bucket = held[at] * scale >> np.uint64(32)
        spread[starts[bucket]] = held[at]
        starts[bucket] += 1
    for at in range(1, count):
        value, place = spread[at], at
        while place and spread[place - 1] > value:
            spread[place] = spread[place - 1]
            place -= 1
        spread[place] = value
    kept = 0
    for at in range(count):
        if kept < SKETCH_SIZE and (not at or spread[at] != spread[at - 1]):
            held[kept] = spread[at]
            kept += 1
    return kept


@kernel
def _sign(
    data: Any, bounds: Any, ngram: Any, table: Any, probes: Any, minhashes: Any, sketches: Any, offsets: Any
) -> None:
    words, lowest = np.empty(_WORDS, np.uint64), np.empty(MINHASHES, np.uint64)
    held, spread, starts = (
        np.empty(_HELD, np.uint64),
        np.empty(_HELD, np.uint64),
        np.empty(_HELD + 1, np.uint32),
    )
    for text in range(len(bounds) - 1):
        lowest[:] = _EMPTY
        at, count, waiting, limit = bounds[text], 0, 0, np.uint64(2**32)
        while at < bounds[text + 1]:
            at, count = _hash_words(data, at, bounds[text + 1], table, words, count)
            for first in range(count - ngram + 1):
                value = np.uint64(0)
                for word in range(first, first + ngram):
                    value = ((value << np.uint64(23)) | (value >> np.uint64(41))) * _FACTOR + words[
                        np.uint64(word)
                    ]
                value = mix(value)
                own = value % np.uint64(MINHASHES)
                lowest[own] = min(lowest[own], value)
                held[np.uint64(waiting)] = value >> np.uint64(32)
                waiting += value >> np.uint64(32) < limit
                if waiting == _HELD:
                    waiting = _keep_lowest(held, waiting, limit, starts, spread)
                    limit = held[waiting - 1] + np.uint64(1) if waiting == SKETCH_SIZE else limit
            carried = min(count, ngram - 1)
            for word in range(carried):
                words[word] = words[count - carried + word]
            count = carried
        size = _keep_lowest(held, waiting, limit, starts, spread)
        for place in range(size):
            sketches[offsets[text] + place] = held[place]
        offsets[text + 1] = offsets[text] + size
        for place in range(MINHASHES if size else 0):
            value, probe = lowest[place], 0
            while value == _EMPTY and probe < MINHASHES:
                value, probe = lowest[probes[place, probe]], probe + 1
            minhashes[text, place] = value >> np.uint64(8)


@kernel
def _band_keys(minhashes: Any, rows: Any, keys: Any) -> None:
    for text in range(len(keys)):
        for band in range(keys.shape[1]):
            key = np.uint64(band + 1)
            for row in range(band * rows, (band + 1) * rows):
                key = (key ^ (key >> np.uint64(29))) * _FACTOR + np.uint64(minhashes[text, np.uint64(row)])
            keys[text, band] = mix(key)


@kernel
def _compare(values: Any, bounds: Any, first: Any, second: Any, found: Any) -> None:
    for pair in range(len(found)):
        one = values[bounds[first[pair]] : bounds[first[pair] + 1]]
        other = values[bounds[second[pair]] : bounds[second[pair] + 1]]
        at, other_at, union = 0, 0, 0
        while at < len(one) and other_at < len(other):
            value, other_value = one[np.uint64(at)], other[np.uint64(other_at)]
            at, other_at, union = at + (value <= other_value), other_at + (other_value <= value), union + 1
        shared = at + other_at - union
        # A full sketch says nothing of the hashes above its last. One that is not full says there are none.
        if at < SKETCH_SIZE and other_at < SKETCH_SIZE:
            union = len(one) + len(other) - shared
        found[pair] = shared / union
