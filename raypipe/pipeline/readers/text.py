"""Plain text: a document on each line, or in each file."""

from collections.abc import Iterable, Iterator

from raypipe.pipeline.readers.base import Batch, Request, batched
from raypipe.pipeline.readers.lines import line_batches


def read_text(request: Request) -> Iterator[Batch]:
    if request.config.sample_by == "document":
        whole = b"".join(line for _, lines in line_batches(request) for line in lines)
        yield from batched(_decoded(request, [(1, whole.replace(b"\r\n", b"\n"))]))
        return
    for numbers, lines in line_batches(request):
        bare = (line.removesuffix(b"\n").removesuffix(b"\r") for line in lines)
        yield from batched(_decoded(request, zip(numbers, bare, strict=True)))


def _decoded(request: Request, records: Iterable[tuple[int, bytes]]) -> Iterator[tuple[int, str]]:
    for number, data in records:
        try:
            yield number, data.decode()
        except UnicodeDecodeError as error:
            request.reject(number + data.count(b"\n", 0, error.start), request.wrong_encoding())
