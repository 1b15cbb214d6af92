"""Fingerprints and permutations that stay the same across machines and library versions."""

from typing import Any

import msgspec
import numpy as np
import xxhash
from numpy.typing import NDArray


def digest(data: bytes | memoryview) -> str:
    """32 hex digits that identify some bytes."""
    return xxhash.xxh3_128_hexdigest(data)


def fingerprint(value: Any) -> str:
    """The digest of a JSON-like value, whatever the order of its keys."""
    return digest(msgspec.json.encode(value, order="sorted"))


def seed_of(*parts: int | str) -> int:
    return xxhash.xxh3_64_intdigest(" ".join(map(str, parts)).encode())


def noise(counters: NDArray[Any], seed: Any) -> NDArray[np.uint64]:
    """64 random bits a counter, by SplitMix64: NumPy does not promise to keep its generators' output."""
    keys = counters.astype(np.uint64) * np.uint64(0x9E3779B97F4A7C15) + np.asarray(seed, np.uint64)
    for shift, factor in ((30, 0xBF58476D1CE4E5B9), (27, 0x94D049BB133111EB)):
        keys = (keys ^ (keys >> np.uint64(shift))) * np.uint64(factor)
    return keys ^ (keys >> np.uint64(31))


def permutation(size: int, seed: int) -> NDArray[np.intp]:
    """A shuffle of range(size)."""
    return np.argsort(noise(np.arange(1, size + 1), seed % 2**64))


def shuffled(
    indices: NDArray[np.int64], sizes: NDArray[np.int64], seeds: NDArray[np.uint64]
) -> NDArray[np.int64]:
    """Where each index goes in a shuffle of range(its size) by its seed, without making the whole shuffle.

    A Feistel network permutes the smallest grid that holds the range. What lands outside goes round again.
    """
    width = np.ceil(np.sqrt(sizes)).astype(np.int64)
    height = -(-sizes // width)
    y, x = np.divmod(indices, width)
    for turn in range(0, 8, 2):
        x = (x + (noise(8 * y + turn, seeds) >> np.uint64(32)).astype(np.int64)) % width
        y = (y + (noise(8 * x + turn + 1, seeds) >> np.uint64(32)).astype(np.int64)) % height
    result = y * width + x
    if (outside := result >= sizes).any():
        result[outside] = shuffled(result[outside], sizes[outside], seeds[outside])
    return result


def unshuffled(
    places: NDArray[np.int64], sizes: NDArray[np.int64], seeds: NDArray[np.uint64]
) -> NDArray[np.int64]:
    """The inverse of `shuffled`."""
    width = np.ceil(np.sqrt(sizes)).astype(np.int64)
    height = -(-sizes // width)
    y, x = np.divmod(places, width)
    for turn in range(6, -1, -2):
        y = (y - (noise(8 * x + turn + 1, seeds) >> np.uint64(32)).astype(np.int64)) % height
        x = (x - (noise(8 * y + turn, seeds) >> np.uint64(32)).astype(np.int64)) % width
    result = y * width + x
    if (outside := result >= sizes).any():
        result[outside] = unshuffled(result[outside], sizes[outside], seeds[outside])
    return result
