"""Which record each document or piece in a shard came from.

A file is one zstd frame of little-endian int64s: the number of pieces in each row, then each piece's origin.
"""

from typing import Any

import numpy as np

from raypipe.formats.zstd import zstd
from raypipe.rows import Ints, Ragged, offsets_of

_RECORDS = 2**40


def of(parts: Any, numbers: Any) -> Ints:
    """A part is one of its unit's, and its records are numbered from 1."""
    return np.asarray(parts, np.int64) * _RECORDS + np.asarray(numbers, np.int64)


def part_and_number(origin: Any) -> tuple[Any, Any]:
    return divmod(origin, _RECORDS)


def parts(origins: Ints) -> Ints:
    return origins // _RECORDS


def encode(origins: Ragged) -> bytes:
    return zstd.compress(np.concatenate([origins.lengths, origins.values], dtype="<i8").data, 1)


def decode(data: bytes, rows: int | None) -> Ragged:
    """With `rows` as None, each has one piece."""
    numbers = np.frombuffer(zstd.decompress(data), "<i8")
    rows = len(numbers) // 2 if rows is None else rows
    return Ragged(numbers[rows:], offsets_of(numbers[:rows]))


def locate(origins: Ragged, wanted: Ints) -> tuple[list[int], list[int], list[int]]:
    """For each piece that has one of some origins: that origin, its row, and its number in the row."""
    places = np.flatnonzero(np.isin(origins.values, wanted))
    rows = np.searchsorted(origins.offsets, places, side="right") - 1
    return origins.values[places].tolist(), rows.tolist(), (places - origins.offsets[rows]).tolist()
