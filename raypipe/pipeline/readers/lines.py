"""The lines that start in a byte range. Only LF ends a line, so ranges can be read independently."""

import codecs
from bisect import bisect_left
from collections.abc import Iterator
from itertools import accumulate

from raypipe.pipeline.readers.base import BATCH_BYTES, Request


def line_batches(request: Request) -> Iterator[tuple[range, list[bytes]]]:
    """Lines in UTF-8, with their endings, and their numbers."""
    position, stop = request.start, request.stop
    with request.open_utf8() as file:
        if position:  # the line that runs into this range belongs to the range before
            file.seek(position - 1)
            position += len(file.readline()) - 1
        while stop is None or position < stop:
            lines = file.readlines(BATCH_BYTES if stop is None else min(BATCH_BYTES, stop - position))
            if not lines:
                return
            at_start = position == 0
            starts = list(accumulate(map(len, lines), initial=position))
            if stop is not None:
                del lines[bisect_left(starts, stop) :]
            request.line_bytes += starts[len(lines)] - position
            position = starts[len(lines)]
            if at_start:
                lines[0] = lines[0].removeprefix(codecs.BOM_UTF8)
            first = request.extent + 1
            request.extent += len(lines)
            yield range(first, request.extent + 1), lines


def lines_before(request: Request) -> int:
    """How many lines start before the range. It reads all of them, so it is only for an error message."""
    end = request.start - 1
    ranges = ((at, min(at + BATCH_BYTES, end)) for at in range(0, end, BATCH_BYTES))
    return (end >= 0) + sum(request.location.read(*each).count(b"\n") for each in ranges)
