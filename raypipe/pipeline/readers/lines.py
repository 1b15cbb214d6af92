"""The lines that start in a byte range. Only LF ends a line, so ranges can be read independently."""

import codecs
import io
import sys
from collections.abc import Iterator
from typing import BinaryIO

from raypipe.pipeline.readers.base import BATCH_BYTES, Raw, ReadRequest


def lines_in(request: ReadRequest) -> Iterator[Raw]:
    """With their endings."""
    position, stop = (0, None) if request.by_record else (request.start, request.stop)
    end, limit = stop or sys.maxsize, request.config.max_record_bytes
    with request.open_utf8() as file:
        if position:  # the line that runs into this range belongs to the range before
            file.seek(position - 1)
            position += _pass_line(file, end - position + 1) - 1
        while position < end and (lines := _some_lines(file, min(BATCH_BYTES, end - position), limit)):
            size, is_whole = sum(map(len, lines)), len(lines[-1]) <= limit or lines[-1].endswith(b"\n")
            if not position:
                lines[0] = lines[0].removeprefix(codecs.BOM_UTF8)
            position += size
            request.line_bytes += size
            batch: Raw = [line if len(line) <= limit else None for line in lines]
            del lines
            yield batch
            if not is_whole:
                position += _pass_line(file, end - position)


def _some_lines(file: BinaryIO, size: int, limit: int) -> list[bytes]:
    """Those that start in the next `size` bytes. The last is cut short if it is past the limit."""
    lines = io.BytesIO(file.read(size)).readlines()
    if lines and not lines[-1].endswith(b"\n"):
        lines[-1] += file.readline(limit + len(codecs.BOM_UTF8))
    return lines


def _pass_line(file: BinaryIO, max_bytes: int) -> int:
    """Reads to the end of the line, or some way past `most` bytes, and says how far that was."""
    passed = 0
    while passed < max_bytes and (part := file.readline(BATCH_BYTES)):
        passed += len(part)
        if part.endswith(b"\n"):
            break
    return passed


def lines_before(request: ReadRequest) -> int:
    """How many lines start before the range. It reads all of them, so it is only for an error message."""
    end = request.start - 1
    ranges = ((at, min(at + BATCH_BYTES, end)) for at in range(0, end, BATCH_BYTES))
    return (end >= 0) + sum(request.location.read(*each).count(b"\n") for each in ranges)
