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


def permutation(size: int, seed: int) -> NDArray[np.intp]:
    """A shuffle of range(size), by SplitMix64: NumPy does not promise to keep its generators' output."""
    keys = np.arange(1, size + 1, dtype=np.uint64) * np.uint64(0x9E3779B97F4A7C15) + np.uint64(seed % 2**64)
    for shift, factor in ((30, 0xBF58476D1CE4E5B9), (27, 0x94D049BB133111EB)):
        keys = (keys ^ (keys >> np.uint64(shift))) * np.uint64(factor)
    return np.argsort(keys ^ (keys >> np.uint64(31)))
