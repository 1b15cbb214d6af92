"""The items of JSON arrays, or objects that span lines, found without parsing them."""

import codecs
import re
from collections.abc import Iterator

import numpy as np

from raypipe.pipeline.readers.base import BATCH_BYTES, Raw, ReadRequest, UnreadableError
from raypipe.rows import Ints

HEAD_BYTES = 4096

_OPENING = re.compile(rb"(?:\xef\xbb\xbf)?\s*(\[|\{[ \r]*\n)")
_BLANK = b" \t\r\n" + codecs.BOM_UTF8
_QUOTE, _COMMA, _OPEN, _CLOSE = range(1, 5)
_KINDS = bytes(
    {'"': _QUOTE, ",": _COMMA, "[": _OPEN, "{": _OPEN, "]": _CLOSE, "}": _CLOSE}.get(chr(byte), 0)
    for byte in range(256)
)


def opening(head: bytes) -> bytes | None:
    """The bracket that a .json file opens with, or None if it has an object on each line."""
    match = _OPENING.match(head)
    return match[1][:1] if match else None


class Scanner:
    """Follows strings and brackets through a text that comes in blocks."""

    def __init__(self) -> None:
        self.depth, self.in_string, self._is_escaped = 0, False, False

    def marks(self, block: bytes) -> tuple[Ints, Ints, Ints]:
        """Each bracket or comma outside strings: its position, its kind, and the depth after it."""
        masked = b"_" + block[1:] if self._is_escaped else block
        masked = masked.replace(b"\\\\", b"__").replace(b'\\"', b"__")
        self._is_escaped = masked.endswith(b"\\")
        all_kinds = np.frombuffer(masked.translate(_KINDS), np.uint8)
        positions = np.flatnonzero(all_kinds > 0)
        kinds = all_kinds[positions]
        is_quote = kinds == _QUOTE
        is_outside = ~is_quote & (np.logical_xor.accumulate(is_quote) == self.in_string)
        self.in_string ^= bool(np.count_nonzero(is_quote) % 2)
        positions, kinds = positions[is_outside], kinds[is_outside].astype(np.int64)
        depths = self.depth + np.cumsum((kinds == _OPEN).astype(np.int64) - (kinds == _CLOSE))
        self.depth = int(depths[-1]) if len(depths) else self.depth
        return positions, kinds, depths


def count_values(record: bytes) -> int:
    """About how many objects parsing it whole would make."""
    scanner = Scanner()
    blocks = (record[at : at + BATCH_BYTES] for at in range(0, len(record), BATCH_BYTES))
    return sum(int((scanner.marks(block)[1] != _CLOSE).sum()) for block in blocks)


class _Item:
    """The text since the last edge, which may span blocks."""

    def __init__(self, limit: int) -> None:
        self._limit, self._parts, self.size = limit, list[bytes](), 0
        self.is_reported = False  # as too large

    def add(self, text: bytes) -> None:
        if text := text if self.size else text.lstrip(_BLANK):
            self.size += len(text)
            self._parts = [] if self.is_too_large else [*self._parts, text]

    @property
    def is_too_large(self) -> bool:
        return self.size > self._limit

    def take(self) -> Raw:
        found: Raw = [] if self.is_reported or not self.size else [b"".join(self._parts) or None]
        self._parts, self.size, self.is_reported = [], 0, False
        return found


def items_in(request: ReadRequest, bracket: bytes, lines: list[int] | None = None) -> Iterator[Raw]:
    """`lines`, if given, gets the line on which each item starts."""
    scanner, item, is_array = Scanner(), _Item(request.config.max_record_bytes), bracket == b"["
    line = 1

    def add(text: bytes, is_inside: bool) -> None:
        nonlocal line
        was_empty = not item.size
        item.add(text)
        if was_empty and item.size and not is_inside:
            raise UnreadableError(
                "the file goes on after the end of its JSON array. If it has one record on each line, "
                f"set {request.setting('format')} to jsonl. Otherwise put all records in one array."
            )
        if lines is not None:
            if was_empty and item.size:
                lines.append(line + text.count(b"\n", 0, len(text) - item.size))
            line += text.count(b"\n")

    is_inside = not is_array
    with request.open_utf8() as file:
        while block := file.read(BATCH_BYTES):
            request.line_bytes += len(block)
            positions, kinds, depths = scanner.marks(block)
            if (depths < 0).any():
                raise UnreadableError(
                    "the JSON closes a bracket that was never opened. Correct the file, or write it again."
                )
            is_edge = (kinds == _CLOSE) & (depths == 0)
            if is_array:
                is_edge |= (kinds != _CLOSE) & (depths == 1)
            batch, start = [], 0
            for edge, depth in zip(positions[is_edge].tolist(), depths[is_edge].tolist(), strict=True):
                # A brace belongs to its object. After an array, one is as wrong as any other text.
                add(block[start : edge + (not is_array or block[edge] in b"{}")], is_inside)
                batch += item.take()
                start, is_inside = edge + 1, not is_array or depth == 1
            add(block[start:], is_inside)
            if item.is_too_large and not item.is_reported:
                batch.append(None)
                item.is_reported = True
            yield batch
    if scanner.depth or scanner.in_string or item.size:
        raise UnreadableError(
            "the file is cut off, or its JSON has a quote or a bracket that is never closed. "
            "Download or write it again."
        )
