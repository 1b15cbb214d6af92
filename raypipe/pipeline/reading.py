"""Read all the parts of a unit as chunks of text, and say exactly where anything wrong was."""

from collections.abc import Callable, Iterator, Mapping
from dataclasses import dataclass
from functools import partial
from itertools import pairwise
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from raypipe.config import ReadConfig
from raypipe.errors import InputChangedError, RaypipeError, describe
from raypipe.manifest.records import BadRecord, Counts
from raypipe.pipeline.fields import Fields
from raypipe.pipeline.readers.base import BATCH_BYTES, Batch, Request, UnreadableError
from raypipe.pipeline.readers.lines import lines_before
from raypipe.pipeline.readers.registry import COLUMNAR, READERS
from raypipe.pipeline.tasks import Task
from raypipe.rows import Ints
from raypipe.storage import stamp

_LISTED_BAD_RECORDS = 20


@dataclass(frozen=True)
class Chunk:
    """A few MB of documents, or one larger one. None is null."""

    texts: pa.LargeStringArray
    origins: Ints  # for each text: the index of its part, and its line or row there
    fields: Mapping[str, pa.Array]

    def _each(self, change: Callable[[Any], Any]) -> "Chunk":
        fields = {name: change(values) for name, values in self.fields.items()}
        return Chunk(change(self.texts), change(self.origins), fields)

    def take(self, indices: Ints) -> "Chunk":
        return self._each(lambda values: values[indices] if values is self.origins else values.take(indices))

    def slice(self, start: int, stop: int) -> "Chunk":
        return self._each(lambda values: values[start:stop])


class UnitReader:
    def __init__(
        self, task: Task, config: ReadConfig, fields: Fields, skip_bad: bool, counts: Counts
    ) -> None:
        self._task, self._fields, self._skip_bad, self._counts = task, fields, skip_bad, counts
        self.bad_records: list[BadRecord] = []
        self.requests = [
            Request(
                *(
                    file.location,
                    file.size,
                    file.format,
                    file.codec,
                    part.start,
                    part.stop,
                    task.source,
                    config,
                ),
                reject=partial(self._reject, index),
                fields=fields.wanted,
            )
            for index, (part, file) in enumerate(zip(task.parts, task.files, strict=True))
        ]

    @property
    def extents(self) -> tuple[int, ...]:
        return tuple(request.extent for request in self.requests)

    def place(self, part: int, number: int) -> str:
        """Such as "a.jsonl, line 812"."""
        request, name = self.requests[part], self._task.parts[part].file
        if request.format in COLUMNAR:
            return f"{name}, row {request.start + number}"
        return f"{name}, line {lines_before(request) + number}"

    def chunks(self, on_file: Callable[[str], None] | None = None) -> Iterator[Chunk]:
        """Small files are joined and large batches cut, so that the work per chunk is even."""
        held: list[Chunk] = []
        size = 0
        for part in range(len(self.requests)):
            if on_file:
                on_file(self._task.parts[part].file)
            for batch in self._batches(part):
                for chunk in self._documents(part, batch):
                    held.append(chunk)
                    if (size := size + chunk.texts.nbytes) >= BATCH_BYTES // 2:
                        yield _joined(held)
                        held, size = [], 0
        if held:
            yield _joined(held)

    def _documents(self, part: int, batch: Batch) -> Iterator[Chunk]:
        texts = batch.texts
        origins = np.stack([np.full(len(texts), part), np.asarray(batch.numbers, np.int64)], axis=1)
        self._counts.records += len(texts)
        self._counts.null_documents += texts.null_count
        chunk = Chunk(texts, origins, batch.fields)
        if texts.null_count:
            chunk = chunk.take(np.flatnonzero(texts.is_valid().to_numpy(zero_copy_only=False)))
        if len(chunk.texts):
            ends = np.cumsum(pc.binary_length(chunk.texts).to_numpy())
            self._counts.text_bytes += int(ends[-1])
            cuts = np.flatnonzero(np.diff(ends // (2 * BATCH_BYTES))) + 1
            for start, stop in pairwise([0, *cuts, len(chunk.texts)]):
                yield chunk.slice(start, stop)

    def _batches(self, part: int) -> Iterator[Batch]:
        request, name = self.requests[part], self._task.parts[part].file
        if not request.size and request.format in COLUMNAR:
            return
        try:
            for batch in READERS[request.format](request):
                yield batch if isinstance(batch, Batch) else self._fields.batch(batch, request)
        except Exception as error:
            self._check_unchanged(part)  # the likelier cause of any error, if it has changed
            if isinstance(error, RaypipeError | MemoryError):
                raise
            if isinstance(error, UnreadableError):
                name, cause = self.place(part, error.number) if error.number else name, str(error)
            elif isinstance(error, UnicodeError):
                cause = request.wrong_encoding()
            else:
                kind = f"{request.format}.{request.codec}" if request.codec else request.format
                cause = f"it is cut off, damaged or not {kind}: {describe(error)}"
            raise RaypipeError(f"{name}: {cause}") from error
        self._check_unchanged(part)

    def _check_unchanged(self, part: int) -> None:
        """A file that has the planned stamp after it was read had that content all along."""
        file = self._task.files[part]
        if not file.staged_from and stamp(file.location.info() or {"size": None}) != file.stamp:
            raise InputChangedError(f"{file.name} was changed or deleted during the build.")

    def _reject(self, part: int, number: int, cause: str) -> None:
        if not self._skip_bad:
            raise RaypipeError(
                f"{self.place(part, number)}: {cause} To skip such records, set on_bad_record: skip."
            )
        self._counts.records += 1
        self._counts.bad_records += 1
        if len(self.bad_records) < _LISTED_BAD_RECORDS:
            self.bad_records.append(BadRecord(part, number, cause))


def _joined(chunks: list[Chunk]) -> Chunk:
    if len(chunks) == 1:
        return chunks[0]
    return Chunk(
        pa.concat_arrays([chunk.texts for chunk in chunks]),
        np.concatenate([chunk.origins for chunk in chunks]),
        {name: pa.concat_arrays([chunk.fields[name] for chunk in chunks]) for name in chunks[0].fields},
    )
