"""Read all the parts of a unit as batches of documents, and say exactly where anything wrong was."""

import contextlib
from collections.abc import Callable, Iterator
from dataclasses import replace
from functools import partial
from itertools import pairwise

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from raypipe.errors import InputChangedError, RaypipeError
from raypipe.formats import origins
from raypipe.manifest.records import BadRecord
from raypipe.pipeline.documents.batch import ID, Documents
from raypipe.pipeline.documents.fields import Fields
from raypipe.pipeline.documents.filtering import Filters
from raypipe.pipeline.documents.ids import identified
from raypipe.pipeline.documents.ledger import Ledger
from raypipe.pipeline.job import Job
from raypipe.pipeline.readers import COLUMNAR, read, records_before
from raypipe.pipeline.readers.base import (
    ALL_FIELDS,
    BATCH_BYTES,
    Batch,
    ReadRequest,
    Records,
    UnreadableError,
    wanted_fields,
)
from raypipe.pipeline.readers.raw import line_of_item
from raypipe.pipeline.readers.values import undecodable
from raypipe.pipeline.steps import fields_of
from raypipe.pipeline.tasks import InputTask, chunk_path
from raypipe.rows import Ragged
from raypipe.storage import file_fingerprint, small_files
from raypipe.timing import Stopwatch

_LISTED_BAD_RECORDS = 20


class UnitReader:
    def __init__(self, job: Job, task: InputTask, ledger: Ledger, watch: Stopwatch) -> None:
        self._task, self._skip_bad, self._watch = task, job.skip_bad_records, watch
        self._ledger, self._counts, steps = ledger, ledger.counts, job.steps[task.source]
        self.config = job.recipe.reading(task.source)
        self._fields = Fields(self.config, job.recipe.columns.kept, job.tokenizer)
        self.filters = Filters(steps, self._fields, ledger, self.place)
        self._undivided_bytes = min(self.config.max_record_bytes, 2 * BATCH_BYTES - 1)
        self.bad_records: list[BadRecord] = []
        fields = wanted_fields(self.config, [*job.recipe.columns.kept, *fields_of(steps)])
        self.requests = [
            ReadRequest(
                *(file.location, file.size, file.format, file.codec, part.start, part.stop),
                source=task.source,
                config=self.config,
                reject=partial(self._reject, index),
                fields=fields,
                by_record=part.records,
                chunk=job.store.root / chunk_path(job.recipe, task.source, part) if part.records else None,
                decompressed_size=file.decompressed_size,
            )
            for index, (part, file) in enumerate(zip(task.parts, task.files, strict=True))
        ]

    @property
    def extents(self) -> tuple[int, ...]:
        return tuple(request.extent for request in self.requests)

    def records_before(self, part: int) -> int:
        return records_before(self.requests[part])

    def place(self, part: int, number: int) -> str:
        """Such as "a.jsonl, line 812"."""
        request, name = self.requests[part], self._task.parts[part].file
        number += self.records_before(part)
        if request.format in COLUMNAR:
            return f"{name}, row {number}"
        if request.is_array:
            return f"{name}, item {number}, line {line_of_item(request, number)}"
        return f"{name}, line {number}"

    def without(self, documents: Documents, index: int, cause: str) -> Documents:
        """Takes a text back as a bad record."""
        self._reject(*origins.part_and_number(int(documents.origins[index])), cause)
        self._counts.records -= 1
        self._counts.text_bytes -= pc.binary_length(documents.texts)[index].as_py()
        return documents.take(np.delete(np.arange(len(documents)), index))

    def batches(self, on_file: Callable[[str], None]) -> Iterator[Documents]:
        """Small files are joined and large batches divided, so that the work per batch is even.

        Shards end where batches do, so the sizes here decide the stored bytes. Null texts have no size,
        and come in batches of their own.
        """
        held: list[Documents] = []
        size, ahead = 0, self._small_files()
        for part in range(len(self.requests)):
            on_file(self._task.parts[part].file)
            for batch in self._read(part, ahead):
                for documents in self._documents(part, batch):
                    if documents.texts.null_count:
                        yield documents
                        continue
                    held.append(documents)
                    if (size := size + documents.texts.nbytes) >= BATCH_BYTES // 2:
                        yield _taken(held)
                        size = 0
        if held:
            yield _taken(held)

    def _documents(self, part: int, batch: Batch) -> Iterator[Documents]:
        self._counts.records += len(batch.texts)
        documents = Documents(batch.texts, origins.of(part, batch.numbers), batch.fields)
        if batch.texts.null_count:
            is_null = batch.texts.is_null().to_numpy(zero_copy_only=False)
            yield documents.where(is_null)
            documents = documents.where(~is_null)
        if (size := _text_bytes(documents.texts)) <= self._undivided_bytes:  # as a small file is
            self._counts.text_bytes += size
            yield from [documents] if len(documents) else ()
            return
        sizes = Ragged.from_bytes_array(documents.texts).lengths
        self._counts.text_bytes += int(sizes.sum())
        for removed, index in enumerate(np.flatnonzero(sizes > self.config.max_record_bytes).tolist()):
            documents = self.without(documents, index - removed, self.requests[part].too_large())
        if len(documents):
            ends = np.cumsum(sizes[sizes <= self.config.max_record_bytes])
            bounds = np.flatnonzero(np.diff(ends // (2 * BATCH_BYTES))) + 1
            for start, stop in pairwise([0, *bounds, len(documents)]):
                yield documents.slice(start, stop)

    def _is_small(self, part: int) -> bool:
        return len(self.requests) > 1 and self.requests[part].size <= small_files.MAX_BYTES

    def _small_files(self) -> Iterator[small_files.Content]:
        files = enumerate(self._task.files)
        return small_files.read_all([(file.location, file.size) for at, file in files if self._is_small(at)])

    def _read(self, part: int, ahead: Iterator[small_files.Content]) -> Iterator[Batch]:
        request, is_unchanged = self.requests[part], False
        with self.explained(part, lambda: is_unchanged):
            if self._is_small(part):
                content, found = next(ahead)
                is_unchanged = found == self._task.files[part].fingerprint
                request.content = content if is_unchanged else None
            if request.size or request.format not in COLUMNAR:
                for batch in read(request):
                    if request.fields and isinstance(batch, Batch) and len(batch.texts):
                        raise UnreadableError(
                            f"the format {request.format} gives only text, and this job needs "
                            f"{_named(request.fields)}. Convert the file to JSONL or Parquet."
                        )
                    yield batch if isinstance(batch, Batch) else self._batch(part, batch)
        request.content = request.stream = None

    def _batch(self, part: int, records: Records) -> Batch:
        request, counts, ids = self.requests[part], self._counts, None
        if field := self.config.id_field:
            records, ids = identified(records, field, request)
            self._ledger.identify(origins.of(part, records.numbers), ids)
        dropped = sum(counts.dropped_documents.values())
        with self._watch.instead("steps", "read"):
            kept = self.filters.records(records, part, request)
        counts.records += sum(counts.dropped_documents.values()) - dropped
        batch = self._fields.batch(kept, request)
        if ids is None:
            return batch
        return replace(
            batch, fields={**batch.fields, ID: ids.take(np.searchsorted(records.numbers, batch.numbers))}
        )

    @contextlib.contextmanager
    def explained(self, part: int, is_unchanged: Callable[[], bool] = bool) -> Iterator[None]:
        """Around the reading of a part."""
        request, name = self.requests[part], self._task.parts[part].file
        try:
            yield
        except Exception as error:
            self._check_unchanged(part)  # the likelier cause of any error, if it has changed
            if isinstance(error, RaypipeError | MemoryError):
                raise
            if isinstance(error, UnreadableError):
                name, cause = self.place(part, error.number) if error.number else name, str(error)
            elif isinstance(error, UnicodeError):
                cause = undecodable(error, request)
            else:
                cause = request.damaged(error)
            raise RaypipeError(f"{name}: {cause}") from error
        if not is_unchanged():
            self._check_unchanged(part)

    def _check_unchanged(self, part: int) -> None:
        """A file that has the planned fingerprint after it was read had that content all along."""
        file = self._task.files[part]
        if not file.is_copy and file_fingerprint(file.location.info() or {"size": None}) != file.fingerprint:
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


def _text_bytes(texts: pa.LargeStringArray) -> int:
    if not len(texts):
        return 0
    offsets = memoryview(texts.buffers()[1])[8 * texts.offset :][: 8 * (len(texts) + 1)].cast("q")
    return offsets[-1] - offsets[0]


def _named(fields: tuple[str, ...]) -> str:
    return "whole records" if ALL_FIELDS in fields else f"the fields {', '.join(fields)}"


def _taken(held: list[Documents]) -> Documents:
    documents = Documents.concat(held)
    held.clear()
    return documents
