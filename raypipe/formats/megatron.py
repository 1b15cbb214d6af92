"""Megatron's indexed dataset. The .bin is the tokens end to end, and the .idx says where each row is.

The .idx is a header, each sequence's length, its offset in bytes, and where each document starts among
the sequences. A row is one sequence and one document, since GPTDataset would shuffle a row's pieces apart.
"""

import struct
from collections.abc import Callable, Iterable, Iterator
from typing import Any

import numpy as np
from numpy.typing import NDArray

from raypipe.formats import lengths
from raypipe.formats.mds_index import ShardBytes
from raypipe.rows import Ints, Ragged, Rows, offsets_of
from raypipe.storage import Location

_HEADER = struct.Struct("<9sQBQQ")
_CODES = {"int32": 4, "int64": 5, "uint16": 8}
_CHUNK_ROWS = 1 << 20


def encode(ids: Ragged, dtype: str) -> tuple[memoryview, bytes]:
    """The .bin and the .idx."""
    values = np.ascontiguousarray(ids.values, dtype)
    return values.view(np.uint8).data, index(ids.offsets, dtype)


def index(offsets: Ints, dtype: str) -> bytes:
    return b"".join(index_chunks(lambda: [np.diff(offsets)], len(offsets) - 1, dtype))


def index_chunks(row_lengths: Callable[[], Iterable[NDArray[Any]]], rows: int, dtype: str) -> Iterator[bytes]:
    """An .idx of any size. `row_lengths` gives the lengths a part at a time, and is called twice."""
    yield _HEADER.pack(b"MMIDIDX\0\0", 1, _CODES[dtype], rows, rows + 1)
    for part in row_lengths():
        yield part.astype("<i4").tobytes()
    before = 0
    for part in row_lengths():
        offsets = before + offsets_of(part)
        yield (offsets[:-1] * np.dtype(dtype).itemsize).astype("<i8").tobytes()
        before = int(offsets[-1])
    for start in range(0, rows + 1, _CHUNK_ROWS):
        yield np.arange(start, min(start + _CHUNK_ROWS, rows + 1), dtype="<i8").tobytes()


def index_bytes(rows: int) -> int:
    return _HEADER.size + 4 * rows + 8 * rows + 8 * (rows + 1)


class Boundaries:
    """Those of a shard's rows and pieces, from its two files of lengths. The .idx has no room for pieces."""

    def __init__(self, row_lengths: bytes, piece_lengths: bytes) -> None:
        self.offsets, pieces = offsets_of(lengths.decode(row_lengths)), lengths.decode(piece_lengths)
        self._pieces = Ragged(pieces.astype(np.int32), np.searchsorted(offsets_of(pieces), self.offsets))

    def rows(self, data: ShardBytes, dtype: str, start: int = 0, stop: int | None = None) -> Rows:
        """`data` is the part of the .bin that holds those rows."""
        stop = len(self._pieces) if stop is None else stop
        ids = Ragged(np.frombuffer(data, dtype), self.offsets[start : stop + 1] - self.offsets[start])
        if len(ids.values) != ids.offsets[-1]:
            raise ValueError("it is cut off")
        return Rows(ids, self._pieces.slice(start, stop))


class MegatronReader:
    """Reads ranges of rows from one of our shards. Threads may share it."""

    def __init__(self, location: Location, boundaries: Boundaries, dtype: str) -> None:
        self._location, self._boundaries, self._dtype = location, boundaries, dtype

    def read(self, start: int, stop: int) -> Rows:
        low, high = (self._boundaries.offsets[[start, stop]] * np.dtype(self._dtype).itemsize).tolist()
        return self._boundaries.rows(self._location.read(low, high), self._dtype, start, stop)
