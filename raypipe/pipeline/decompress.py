"""A large file that can be read only from its top is read once, into pieces that become ordinary units."""

import contextlib
from collections.abc import Iterator, Sequence
from itertools import accumulate, pairwise

import msgspec

from raypipe.errors import DeniedError
from raypipe.manifest import layout
from raypipe.manifest.records import Counts, Part, Recipe, Unit
from raypipe.manifest.store import Store
from raypipe.pipeline.readers import pieces
from raypipe.pipeline.readers.base import Raw, ReadRequest
from raypipe.pipeline.readers.raw import from_top
from raypipe.pipeline.documents.reading import UnitReader
from raypipe.pipeline.tasks import Task, make_task, piece_path
from raypipe.prefetch import prefetched

_MAX_PIECE_BYTES = 64_000_000  # a few are held at once
_RECORD_BYTES = 8  # counted for each, so that a piece of blank lines ends too


def decompress(store: Store, recipe: Recipe, task: Task, reader: UnitReader, unit_bytes: int) -> Unit:
    """The result has no rows: its parts are the pieces."""
    (whole,), (request,) = task.parts, reader.requests

    def write(piece: tuple[int, Raw]) -> tuple[int, int]:
        start, records = piece
        part = msgspec.structs.replace(whole, start=start, stop=start + len(records))
        if not (file := store.root / piece_path(recipe, task.source, part)).info():
            pieces.write(file, request.is_array, records)
        return len(records), sum(map(len, filter(None, records))) + 1

    with reader.explained(0):
        pieces_found = _pieces(request, min(unit_bytes, _MAX_PIECE_BYTES))
        counts, sizes = zip(*prefetched(write, pieces_found, threads=2, depth=2), strict=True)
    total = sum(sizes)
    shares = pairwise(whole.bytes * size // total for size in accumulate(sizes, initial=0))
    parts = tuple(
        Part(whole.file, whole.fingerprint, high - low, start, stop, records=True)
        for (start, stop), (low, high) in zip(pairwise(accumulate(counts, initial=0)), shares, strict=True)
    )
    (store.root / layout.cuts(task.key)).write(msgspec.json.encode(parts))
    return Unit(task.key, task.source, parts, counts, Counts(), (), "none")


def _pieces(request: ReadRequest, piece_bytes: int) -> Iterator[tuple[int, Raw]]:
    """Each with the number of records before it."""
    start, size, held = 0, 0, Raw()
    for batch in from_top(request):
        for record in batch:
            if size >= piece_bytes:
                yield start, held
                start, size, held = start + len(held), 0, []
            held.append(record)
            size += len(record or b"") + _RECORD_BYTES
            if record is None:  # here too, or an endless line would be inflated to its end first
                request.reject(start + len(held), request.too_large())
    yield start, held


def stored_cuts(store: Store, task: Task) -> tuple[Part, ...] | None:
    try:
        data = (store.root / layout.cuts(task.key)).read_if_present() or b""
        return msgspec.json.decode(data, type=tuple[Part, ...])
    except (msgspec.MsgspecError, ValueError):
        return None


def piece_tasks(recipe: Recipe, task: Task, parts: Sequence[Part]) -> list[Task]:
    return [make_task(recipe, task.source, [(part, task.files[0])]) for part in parts]


def discard(store: Store, recipe: Recipe, task: Task, parts: Sequence[Part]) -> None:
    """Once all their units are built. The list goes last, so that a rerun finishes this after a kill."""
    with contextlib.suppress(DeniedError):  # a build needs no right to delete
        files = (store.root / piece_path(recipe, task.source, part) for part in parts)
        list(prefetched(lambda file: file.remove(), files, threads=16, depth=16))
        (store.root / layout.cuts(task.key)).remove()
