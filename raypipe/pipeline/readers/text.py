"""Plain text: a document on each line, or in each file."""

import codecs
import contextlib
from collections.abc import Iterator, Sequence

import pyarrow as pa

from raypipe.pipeline.readers.base import BATCH_BYTES, CR_ALONE, Batch, ReadRequest, Records, UnreadableError
from raypipe.pipeline.readers.raw import raw_batches
from raypipe.pipeline.readers.values import undecodable


def read_text(request: ReadRequest) -> Iterator[Batch | Records]:
    if request.config.sample_by == "document":
        yield _whole_file(request)
    else:
        for numbers, lines in raw_batches(request):
            yield _lines(numbers, lines, request)


def _whole_file(request: ReadRequest) -> Batch | Records:
    data, request.extent = bytearray(), 1
    with request.open_utf8() as file:
        while block := file.read(BATCH_BYTES):
            data += block if data else block.removeprefix(codecs.BOM_UTF8)
            if len(data) > request.config.max_record_bytes:
                request.reject(1, request.too_large())
                return _batch([], [], request)
    if not request.fields:  # Arrow checks the bytes; with one emoji, a str would take 4 times as many
        with contextlib.suppress(pa.ArrowInvalid):
            return Batch.of([bytes(data).replace(b"\r\n", b"\n")], [1])
    return _batch([_decode(data, [1], request)], [1], request)


def _lines(numbers: Sequence[int], lines: list[bytes], request: ReadRequest) -> Batch | Records:
    text = _decode(b"".join(lines), numbers, request)
    lines.clear()
    if request.start == 0 and numbers[-1] == 1 and "\r" in text.rstrip() and not text.endswith("\n"):
        raise UnreadableError(CR_ALONE)
    return _batch(text.removesuffix("\n").split("\n"), numbers, request)


def _batch(texts: list[str], numbers: Sequence[int], request: ReadRequest) -> Batch | Records:
    if request.fields:
        return Records([{request.config.text_field: text} for text in texts], numbers)
    return Batch.of(texts, numbers)


def _decode(data: bytes | bytearray, numbers: Sequence[int], request: ReadRequest) -> str:
    try:
        return (data.replace(b"\r\n", b"\n") if b"\r" in data else data).decode()
    except UnicodeDecodeError as error:
        # Not a record to skip: in the wrong encoding, the lines that do decode may be wrong too.
        before = error.object.count(b"\n", 0, error.start)
        raise UnreadableError(
            undecodable(error, request), numbers[before] if numbers[1:] else numbers[0] + before
        ) from None
