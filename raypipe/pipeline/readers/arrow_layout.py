"""Where the batches of an Arrow file or stream lie, from their headers alone. pyarrow does not tell that.

The fields are those of Message.fbs and File.fbs in Arrow's specification.
"""

import struct
from collections.abc import Iterator
from typing import NamedTuple

from raypipe.pipeline.readers.base import UnreadableError
from raypipe.prefetch import prefetched
from raypipe.storage import Location

MAGIC = b"ARROW1"  # of a file. A stream, as `datasets` writes, has none

Span = tuple[int, int]  # of bytes

_SCHEMA, _DICTIONARY, _RECORD_BATCH = 1, 2, 3
TAIL_BYTES = _HEADER_BYTES = 4096
# A request for each header would be slower than reading on where a remote stream's batches are small.
_SMALL_BATCH_BYTES, _AHEAD_BYTES = 1 << 20, 8 << 20


class StoredBatch(NamedTuple):
    rows: int
    span: Span
    needs: tuple[Span, ...]  # the schema, and the dictionaries that hold for it


class _Table(NamedTuple):
    """Of FlatBuffers. Its fields go by their numbers."""

    data: bytes
    position: int

    @classmethod
    def root(cls, data: bytes) -> "_Table":
        return cls(data, struct.unpack_from("<I", data)[0])

    def _find(self, field: int) -> int | None:
        index = self.position - struct.unpack_from("<i", self.data, self.position)[0]
        is_listed = 4 + 2 * field < struct.unpack_from("<H", self.data, index)[0]
        offset = struct.unpack_from("<H", self.data, index + 4 + 2 * field)[0] if is_listed else 0
        return self.position + offset if offset else None

    def number(self, field: int, kind: str) -> int:
        return 0 if (at := self._find(field)) is None else struct.unpack_from(f"<{kind}", self.data, at)[0]

    def table(self, field: int) -> "_Table":
        return _Table(self.data, (self._find(field) or 0) + self.number(field, "I"))

    def blocks(self, field: int) -> list[tuple[int, int, int]]:
        """Each message's offset, and the lengths of its header and of its body."""
        if self._find(field) is None:
            return []
        start = self.table(field).position + 4
        (count,) = struct.unpack_from("<I", self.data, start - 4)
        return list(struct.iter_unpack("<qi4xq", self.data[start : start + 24 * count]))


def is_file(location: Location) -> bool:
    return location.read(0, len(MAGIC)) == MAGIC


def batches_in_file(location: Location, size: int) -> Iterator[StoredBatch]:
    tail = size - 4 - len(MAGIC)
    length, magic = struct.unpack("<i6s", location.read(tail, size))
    if magic != MAGIC or not 0 < length < tail:
        raise EOFError("its footer is missing")
    footer = _Table.root(location.read(tail - length, tail))
    needs = tuple((start, start + header + body) for start, header, body in footer.blocks(2))

    def batch(block: tuple[int, int, int]) -> StoredBatch:
        start, header, body = block
        data = location.read(start, start + header)
        rows = _Table.root(data[_prefix(data)[0] :]).table(2).number(0, "q")
        return StoredBatch(rows, (start, start + header + body), needs)

    return prefetched(batch, footer.blocks(3), threads=16, depth=64)


def batches_in_stream(location: Location, size: int) -> Iterator[StoredBatch]:
    spans: dict[int | None, list[Span]] = {}  # by the id of a dictionary, and None for the schema
    needs: tuple[Span, ...] = ()
    for message, span in _messages(location, size):
        kind, header = message.number(1, "B"), message.table(2)
        if kind == _RECORD_BATCH:
            yield StoredBatch(header.number(0, "q"), span, needs)
            continue
        if kind == _DICTIONARY:
            key, is_delta = header.number(0, "q"), header.number(2, "B")
            spans[key] = [*spans[key], span] if is_delta else [span]
        elif kind == _SCHEMA and not spans:
            spans[None] = [span]
        else:
            raise ValueError(f"the Arrow message at byte {span[0]:,} is not a record batch")
        needs = tuple(sorted(span for own in spans.values() for span in own))


def _messages(location: Location, size: int) -> Iterator[tuple[_Table, Span]]:
    held, held_from, ahead, start = b"", 0, _HEADER_BYTES, 0

    def read(at: int, length: int) -> bytes:
        nonlocal held, held_from
        if min(size, at + length) > held_from + len(held):
            held, held_from = location.read(at, min(size, at + max(length, ahead))), at
        return held[at - held_from : at - held_from + length]

    while start < size:
        prefix, length = _prefix(read(start, 8))
        if not length:
            check_end(read(start + prefix, TAIL_BYTES))
            return
        if not 0 < length <= size - start - prefix:
            raise EOFError(f"the Arrow message at byte {start:,} is incomplete")
        message = _Table.root(read(start + prefix, length))
        if not start < (stop := start + prefix + length + message.number(3, "q")) <= size:
            raise EOFError(f"the Arrow message at byte {start:,} is incomplete")
        yield message, (start, stop)
        reads_on = start and stop - start < _SMALL_BATCH_BYTES and not location.is_local
        start, ahead = stop, _AHEAD_BYTES if reads_on else _HEADER_BYTES


def check_end(tail: bytes) -> None:
    """Takes the first bytes after a stream's end marker, which pyarrow would pass over."""
    if any(tail):
        raise UnreadableError(
            "the file goes on after the end of its Arrow stream. Save each stream in a file of its own."
        )


def _prefix(data: bytes) -> tuple[int, int]:
    """Its length, and that of the header after it. Before Arrow 0.15 it had no marker."""
    start = 4 * data.startswith(b"\xff" * 4)
    return start + 4, struct.unpack_from("<i", data, start)[0]
