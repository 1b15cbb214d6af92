"""The decompress pass: a large file that can be read only from its top is read once, into chunks.

Each chunk becomes an ordinary unit, so that all workers can tokenize the file.
"""

import contextlib
from collections.abc import Iterator, Mapping, Sequence
from itertools import accumulate, pairwise

from msgspec.structs import replace

from raypipe.errors import DeniedError
from raypipe.manifest import layout
from raypipe.pipeline.documents.ledger import Ledger
from raypipe.pipeline.documents.reading import UnitReader
from raypipe.pipeline.job import Context, Job
from raypipe.pipeline.readers.base import Raw, ReadRequest
from raypipe.pipeline.readers.raw import from_top, write_chunk
from raypipe.pipeline.tasks import ChunkList, DecompressTask, chunk_path
from raypipe.prefetch import prefetched

_MAX_CHUNK_BYTES = 64_000_000  # a few are held at once
_RECORD_BYTES = 8  # counted for each, so that a chunk of blank lines ends too


def run_decompress(job: Job, task: DecompressTask, context: Context) -> ChunkList:
    reader = UnitReader(job, task, Ledger(job), context.watch)
    (whole,), (request,) = task.parts, reader.requests

    def write(chunk: tuple[int, Raw]) -> tuple[int, int]:
        start, records = chunk
        part = replace(whole, start=start, stop=start + len(records))
        if not (file := job.store.root / chunk_path(job.recipe, task.source, part)).info():
            write_chunk(file, request.is_array, records)
        return len(records), sum(map(len, filter(None, records))) + 1

    with context.watch("inflate"), reader.explained(0):  # the name that run records have for this stage
        chunks = _chunks(request, min(job.unit_bytes, _MAX_CHUNK_BYTES))
        counts, sizes = zip(*prefetched(write, chunks, threads=2, depth=2), strict=True)
    total = sum(sizes)
    shares = pairwise(whole.bytes * size // total for size in accumulate(sizes, initial=0))
    return tuple(
        replace(whole, bytes=high - low, start=start, stop=stop)
        for (start, stop), (low, high) in zip(pairwise(accumulate(counts, initial=0)), shares, strict=True)
    )


def _chunks(request: ReadRequest, chunk_bytes: int) -> Iterator[tuple[int, Raw]]:
    """Each with the number of records before it."""
    start, size, held = 0, 0, Raw()
    for batch in from_top(request):
        for record in batch:
            if size >= chunk_bytes:
                yield start, held
                start, size, held = start + len(held), 0, []
            held.append(record)
            size += len(record or b"") + _RECORD_BYTES
            if record is None:  # here too, or an endless line would be decompressed to its end first
                request.reject(start + len(held), request.too_large())
    yield start, held


def discard_chunks(job: Job, tasks: Sequence[DecompressTask], chunks: Mapping[str, ChunkList]) -> None:
    """Just before publishing, since a rerun finds their units by the lists. A list goes after its chunks."""
    root = job.store.root
    for task in tasks:
        with contextlib.suppress(DeniedError):  # a build needs no right to delete
            files = (root / chunk_path(job.recipe, task.source, part) for part in chunks[task.key])
            list(prefetched(lambda file: file.remove(), files, threads=16, depth=16))
            (root / layout.chunk_list(task.key)).remove()
