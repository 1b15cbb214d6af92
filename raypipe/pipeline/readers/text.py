"""Plain text: a document on each line, or in each file."""

from collections.abc import Iterator, Sequence

from raypipe.pipeline.readers.base import Batch, Records, Request, UnreadableError
from raypipe.pipeline.readers.lines import line_batches


def read_text(request: Request) -> Iterator[Batch | Records]:
    for texts, numbers in _texts(request):
        if request.fields:
            yield Records([{request.config.text_field: text} for text in texts], numbers)
        else:
            yield Batch.of(texts, numbers)


def _texts(request: Request) -> Iterator[tuple[list[str], Sequence[int]]]:
    if request.config.sample_by == "document":
        whole = b"".join(line for _, lines in line_batches(request) for line in lines)
        yield [_decode(whole, 1, request)], [1]
        return
    for numbers, lines in line_batches(request):
        text = _decode(b"".join(lines), numbers[0], request)
        if request.start == 0 and numbers[-1] == 1 and "\r" in text.rstrip() and not text.endswith("\n"):
            raise UnreadableError("its lines end in CR alone. Save it with LF or CRLF line endings.")
        yield text.removesuffix("\n").split("\n"), numbers


def _decode(data: bytes, first_line: int, request: Request) -> str:
    try:
        return data.replace(b"\r\n", b"\n").decode()
    except UnicodeDecodeError as error:
        # Not a record to skip: in the wrong encoding, the lines that do decode may be wrong too.
        line = first_line + error.object.count(b"\n", 0, error.start)
        raise UnreadableError(request.wrong_encoding(), line) from None
