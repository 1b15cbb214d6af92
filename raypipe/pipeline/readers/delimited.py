"""CSV and TSV with a header. Cells stay text: "null", "NA" and "007" are what they say."""

import csv
import io
from collections.abc import Iterator

from raypipe.pipeline.readers.base import BATCH_BYTES, Batch, Request, UnreadableError

_SEPARATORS = {",": '","', ";": '";"', "\t": '"\\t"', "|": '"|"'}


def read_delimited(request: Request) -> Iterator[Batch]:
    texts, numbers, size = [], [], 0
    for number, text in _records(request):
        texts.append(text)
        numbers.append(number)
        if (size := size + len(text) + 1) >= BATCH_BYTES:
            yield Batch.of(texts, numbers)
            texts, numbers, size = [], [], 0
    yield Batch.of(texts, numbers)


def _records(request: Request) -> Iterator[tuple[int, str]]:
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
                    header, column = cells, _text_column(cells, delimiter, request)
                elif len(cells) == len(header):
                    yield number, cells[column]
                else:
                    cause = f"the row has {len(cells)} cells, and the header has {len(header)}."
                    request.reject(number, f"{cause} A text that holds the separator must be in quotes.")
        except csv.Error as error:
            # After a stray quote nobody can tell where the next row starts, so nothing is skipped.
            raise UnreadableError(
                f"the quotes from line {request.extent + 1} on do not match ({error}). "
                f"If quotes are plain text in this file, set {request.setting('quoting')} to false."
            ) from None


def _text_column(header: list[str], delimiter: str, request: Request) -> int:
    wanted = request.config.text_field
    loosely = [name.strip().casefold() for name in header]
    matches = [at for at, name in enumerate(header) if name == wanted] or [
        at for at, name in enumerate(loosely) if name == wanted.strip().casefold()
    ]
    if len(matches) == 1:
        return matches[0]
    if matches:
        raise UnreadableError(f'the header has {len(matches)} columns named "{wanted}". Rename all but one.')
    for separator, spelled in _SEPARATORS.items():
        if separator != delimiter and len(header) == 1 and separator in header[0]:
            raise UnreadableError(
                f"its columns seem to be separated by {spelled}. Set {request.setting('delimiter')} to that."
            )
    raise UnreadableError(f"{request.no_field(header)} The header must be the first line.")
