"""CSV and TSV with a header. Cells stay text: "null", "NA" and "007" are what they say."""

import contextlib
import csv
import io
from collections.abc import Generator, Iterator
from dataclasses import replace
from functools import partial
from itertools import islice, product
from typing import Any, BinaryIO

from raypipe.pipeline.readers.base import (
    ALL_FIELDS,
    BATCH_BYTES,
    Batch,
    ReadRequest,
    Records,
    UnreadableError,
)
from raypipe.pipeline.readers.chunks import read_chunk
from raypipe.pipeline.readers.csv_boundaries import count_lines

_SEPARATORS = {",": '","', ";": '";"', "\t": '"\\t"', "|": '"|"'}
_MAX_SEPARATORS = 5_000_000  # each cell takes up to 60 bytes
_TOP_LINES, _TOP_CHARACTERS = 30, 100_000


def read_delimited(request: ReadRequest) -> Iterator[Batch | Records]:
    def batch() -> Batch | Records:
        texts = [] if request.fields else [record[request.config.text_field] for record in records]
        return Records(records, numbers) if request.fields else Batch.of(texts, numbers)

    records: list[dict[str, str]] = []
    numbers, size = [], 0
    for number, record in _records(request):
        records.append(record)
        numbers.append(number)
        if (size := size + sum(map(len, record.values())) + 1) >= BATCH_BYTES:
            yield batch()
            records, numbers, size = [], [], 0
    yield batch()


def _records(request: ReadRequest) -> Iterator[tuple[int, dict[str, str]]]:
    with contextlib.closing(_rows(request)) as rows:
        header = _header(_top(request)) if request.start else next(rows, (0, []))[1]
        if not header:
            return
        columns = _checked_columns(header, request)
        for number, cells in rows:
            if len(cells) == len(header):
                yield number, {name: cells[at] for name, at in columns.items()}
            elif "".join(cells).strip():
                cause = f"the row has {len(cells)} cells, and the header has {len(header)}."
                request.reject(number, f"{cause} A text that holds the separator must be in quotes.")


def _rows(request: ReadRequest) -> Generator[tuple[int, list[str]], None, None]:
    """Each with its first line. At the top of a file, the header is the first."""
    config, delimiter = request.config, delimiter_of(request)
    csv.field_size_limit(2**31 - 1)
    size = separators = 0  # of the row so far

    def checked(lines: Iterator[str]) -> Iterator[str]:
        nonlocal size, separators
        for line in lines:
            if (size := size + len(line)) > config.max_record_bytes:
                cause = (
                    f"{request.too_large()} Raise that limit, or look for a quote that is never closed, "
                    "which makes the rest of the file one record."
                )
                raise UnreadableError(cause, request.extent + 1)
            if (separators := separators + line.count(delimiter)) > _MAX_SEPARATORS:
                cause = (
                    f"the row holds more than {_MAX_SEPARATORS:,} separators, which is the limit for CSV "
                    "and TSV. Remove the row, or save the file as JSONL or Parquet."
                )
                raise UnreadableError(cause, request.extent + 1)
            yield line

    with _lines(request) as unchecked:
        lines, is_at_top = checked(unchecked), not request.start
        request.extent = skipped = sum(1 for _ in islice(lines, config.skip_lines * is_at_top))
        quoting: Any = csv.QUOTE_MINIMAL if config.quoting else csv.QUOTE_NONE
        reader = csv.reader(lines, delimiter=delimiter, quoting=quoting, strict=True)
        try:
            for cells in reader:
                number, request.extent = request.extent + 1, skipped + reader.line_num
                size = separators = 0
                if not is_at_top or "".join(cells).strip():
                    is_at_top = False
                    yield number, cells
        except csv.Error as error:
            # After a stray quote nobody can tell where the next row starts, so nothing is skipped.
            line = (request.start if request.by_record else lines_before(request)) + request.extent + 1
            raise UnreadableError(
                (is_at_top and _misplaced_header(request))
                or f"the quotes from line {line} on do not match ({error}). "
                + "The file may be cut off. " * ("end of data" in str(error))
                + f"If quotes are plain text in this file, set {request.setting('quoting')} to false."
            ) from None


@contextlib.contextmanager
def _lines(request: ReadRequest) -> Iterator[Iterator[str]]:
    """Of the range. One that is too long is cut short."""
    start, stop = request.start, request.stop
    wanted: tuple[int, int | None] = 0, None
    file: BinaryIO
    if chunk := read_chunk(request.chunk):
        file = io.BytesIO(b"".join(filter(None, chunk[1])))
        chunk[1].clear()
    elif request.by_record or stop is None:  # without its chunk when a published shard is repaired
        file, wanted, start = request.open_utf8(), (start, stop), 0
    else:
        request.stream = file = request.location.open(stop)
        file.seek(start)
    with io.TextIOWrapper(file, "utf-8" if start else "utf-8-sig", newline="") as text:
        yield islice(iter(partial(text.readline, request.config.max_record_bytes + 1), ""), *wanted)


def delimiter_of(request: ReadRequest) -> str:
    return request.config.delimiter or ("\t" if request.format == "tsv" else ",")


def _top(request: ReadRequest) -> ReadRequest:
    """For a look at the first lines of the file."""
    top = replace(request, start=0, stop=None, by_record=False, chunk=None)
    top.is_glance, top.decompress_ahead = True, 1 << 14
    return top


def _header(top: ReadRequest) -> list[str]:
    with contextlib.closing(_rows(top)) as rows:
        return next(rows, (0, []))[1]


def header_bytes(request: ReadRequest) -> int:
    """In UTF-8, from the top of the file to the end of its header."""
    if header := _header(top := _top(request)):
        _checked_columns(header, request)
    with io.TextIOWrapper(top.open_utf8(), "utf-8", newline="") as file:
        return sum(len(line.encode()) for line in islice(file, top.extent))


def lines_before(request: ReadRequest) -> int:
    """Before a range of bytes. It reads all of them."""
    count, last = 0, b""
    for start in range(0, request.start, BATCH_BYTES):
        block = request.location.read(start, min(start + BATCH_BYTES, request.start))
        count, last = count + count_lines(block) - (last + block[:1] == b"\r\n"), block[-1:]
    return count


def _checked_columns(header: list[str], request: ReadRequest) -> dict[str, int]:
    if (columns := _columns(header, request)) is None:
        raise UnreadableError(_misplaced_header(request) or request.no_field(header))
    return columns


def _column(header: list[str], wanted: str) -> int | None:
    loosely = [name.strip().casefold() for name in header]
    matches = [at for at, name in enumerate(header) if name == wanted] or [
        at for at, name in enumerate(loosely) if name == wanted.strip().casefold()
    ]
    if len(matches) > 1:
        raise UnreadableError(f'the header has {len(matches)} columns named "{wanted}". Rename all but one.')
    return matches[0] if matches else None


def _columns(header: list[str], request: ReadRequest) -> dict[str, int] | None:
    """None if no document could be made of them."""
    outer = (name.partition(".")[0] for name in request.fields)  # its cell may hold JSON
    wanted = [*request.fields, *outer] or [request.config.text_field]
    found = {name: at for name in wanted if (at := _column(header, name)) is not None}
    if ALL_FIELDS in request.fields and (found or len(header) > 1):  # a step may make the text of others
        return {name: at for at, name in enumerate(header) if at not in found.values()} | found
    return found if any(found.keys() >= set(fields) for fields in request.config.layouts.values()) else None


def _misplaced_header(request: ReadRequest) -> str | None:
    """For a file that is being refused: the settings under which one of its first lines is the header."""
    with io.TextIOWrapper(_top(request).open_utf8(), "utf-8-sig", newline="") as file:
        lines = io.StringIO(file.read(_TOP_CHARACTERS), newline="").readlines()[:_TOP_LINES]
    skipped, delimiter = request.config.skip_lines, delimiter_of(request)
    for (before, line), separator in product(enumerate(lines), [delimiter, *_SEPARATORS]):
        if _columns(next(csv.reader([line], delimiter=separator)), request):
            advice = []
            if before < skipped or "".join(lines[skipped:before]).strip():
                setting = request.setting("skip_lines")
                advice.append(f"its header seems to be on line {before + 1}. Set {setting} to {before}.")
            if separator != delimiter:
                setting, spelled = request.setting("delimiter"), _SEPARATORS[separator]
                advice.append(f"its columns seem to be separated by {spelled}. Set {setting} to that.")
            return " Also, ".join(advice)
    return None
