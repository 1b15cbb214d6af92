"""CSV and TSV with a header. Cells stay text: "null", "NA" and "007" are what they say."""

import csv
import io
from collections.abc import Iterator

from raypipe.pipeline.readers.base import BATCH_BYTES, Batch, Records, Request, UnreadableError

_SEPARATORS = {",": '","', ";": '";"', "\t": '"\\t"', "|": '"|"'}


def read_delimited(request: Request) -> Iterator[Batch | Records]:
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


def _records(request: Request) -> Iterator[tuple[int, dict[str, str]]]:
    config = request.config
    delimiter = config.delimiter or ("\t" if request.format == "tsv" else ",")
    csv.field_size_limit(2**31 - 1)
    with io.TextIOWrapper(request.open_utf8(), "utf-8-sig", newline="") as file:
        reader = csv.reader(
            file,
            delimiter=delimiter,
            quoting=csv.QUOTE_MINIMAL if config.quoting else csv.QUOTE_NONE,
            strict=True,
        )
        header: list[str] = []
        try:
            for cells in reader:
                number, request.extent = request.extent + 1, reader.line_num
                if not cells or (len(cells) != len(header) and not "".join(cells).strip()):
                    continue
                if not header:
                    header, columns = cells, _columns(cells, delimiter, request)
                elif len(cells) == len(header):
                    yield number, {name: cells[at] for name, at in columns.items()}
                else:
                    cause = f"the row has {len(cells)} cells, and the header has {len(header)}."
                    request.reject(number, f"{cause} A text that holds the separator must be in quotes.")
        except csv.Error as error:
            # After a stray quote nobody can tell where the next row starts, so nothing is skipped.
            raise UnreadableError(
                f"the quotes from line {request.extent + 1} on do not match ({error}). "
                f"If quotes are plain text in this file, set {request.setting('quoting')} to false."
            ) from None


def _column(header: list[str], wanted: str) -> int | None:
    loosely = [name.strip().casefold() for name in header]
    matches = [at for at, name in enumerate(header) if name == wanted] or [
        at for at, name in enumerate(loosely) if name == wanted.strip().casefold()
    ]
    if len(matches) > 1:
        raise UnreadableError(f'the header has {len(matches)} columns named "{wanted}". Rename all but one.')
    return matches[0] if matches else None


def _columns(header: list[str], delimiter: str, request: Request) -> dict[str, int]:
    wanted = request.fields or [request.config.text_field]
    found = {name: at for name in wanted if (at := _column(header, name)) is not None}
    if any(found.keys() >= set(fields) for fields in request.config.layouts.values()):
        return found
    for separator, spelled in _SEPARATORS.items():
        if separator != delimiter and len(header) == 1 and separator in header[0]:
            raise UnreadableError(
                f"its columns seem to be separated by {spelled}. Set {request.setting('delimiter')} to that."
            )
    raise UnreadableError(f"{request.no_field(header)} The header must be the first line.")
