"""CSV and TSV with a header. Cells stay text: "null", "NA" and "007" are what they say."""

import csv
import io
from collections.abc import Iterator
from itertools import islice, product
from typing import Any

from raypipe.pipeline.readers.base import (
    ALL_FIELDS,
    BATCH_BYTES,
    Batch,
    ReadRequest,
    Records,
    UnreadableError,
)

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
    config = request.config
    delimiter = config.delimiter or ("\t" if request.format == "tsv" else ",")
    csv.field_size_limit(2**31 - 1)
    size = separators = 0  # of the row so far

    def lines() -> Iterator[str]:
        nonlocal size, separators
        while line := file.readline(config.max_record_bytes + 1):
            if (size := size + len(line)) > config.max_record_bytes:
                cause = f"{request.too_large()} A quote that is never closed has that effect too."
                raise UnreadableError(cause, request.extent + 1)
            if (separators := separators + line.count(delimiter)) > _MAX_SEPARATORS:
                cause = f"the row holds more than {_MAX_SEPARATORS:,} separators."
                raise UnreadableError(cause, request.extent + 1)
            yield line

    with _open(request) as file:
        request.extent = skipped = sum(1 for _ in islice(lines(), config.skip_lines))
        quoting: Any = csv.QUOTE_MINIMAL if config.quoting else csv.QUOTE_NONE
        reader = csv.reader(lines(), delimiter=delimiter, quoting=quoting, strict=True)
        header: list[str] = []
        try:
            for cells in reader:
                number, request.extent = request.extent + 1, skipped + reader.line_num
                size = separators = 0
                if not cells or (len(cells) != len(header) and not "".join(cells).strip()):
                    continue
                if not header:
                    if (columns := _columns(header := cells, request)) is None:
                        raise UnreadableError(
                            _misplaced_header(delimiter, request) or request.no_field(header)
                        )
                elif len(cells) == len(header):
                    yield number, {name: cells[at] for name, at in (columns or {}).items()}
                else:
                    cause = f"the row has {len(cells)} cells, and the header has {len(header)}."
                    request.reject(number, f"{cause} A text that holds the separator must be in quotes.")
        except csv.Error as error:
            # After a stray quote nobody can tell where the next row starts, so nothing is skipped.
            raise UnreadableError(
                (not header and _misplaced_header(delimiter, request))
                or f"the quotes from line {request.extent + 1} on do not match ({error}). "
                + "The file may be cut off. " * ("end of data" in str(error))
                + f"If quotes are plain text in this file, set {request.setting('quoting')} to false."
            ) from None


def _open(request: ReadRequest) -> io.TextIOWrapper:
    return io.TextIOWrapper(request.open_utf8(), "utf-8-sig", newline="")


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


def _misplaced_header(delimiter: str, request: ReadRequest) -> str | None:
    """For a file that is being refused: the settings under which one of its first lines is the header."""
    with _open(request) as file:
        lines = io.StringIO(file.read(_TOP_CHARACTERS), newline="").readlines()[:_TOP_LINES]
    skipped = request.config.skip_lines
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
