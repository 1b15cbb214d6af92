"""Estimate the tokens, disk and time of some tasks by building a small sample of them in memory."""

import time
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field, replace

import msgspec
import numpy as np
import pyarrow.compute as pc

from raypipe.config import ReadConfig
from raypipe.dataset.formats import format_class
from raypipe.formats import lengths
from raypipe.manifest.records import Part, StoredFile
from raypipe.manifest.store import Store, named
from raypipe.packing import plan_rows
from raypipe.pipeline.documents.stored import StoredDocuments
from raypipe.pipeline.documents.text import TextDocuments
from raypipe.pipeline.job import Context, Job
from raypipe.pipeline.planning.units import splits_by_bytes
from raypipe.pipeline.readers.base import ReadRequest, is_utf8
from raypipe.pipeline.readers.columnar import row_groups
from raypipe.pipeline.tasks import DocumentsTask, InputTask
from raypipe.rows import Rows, offsets_of, spans
from raypipe.tokenize.encoder import Encoder, cached_encoder
from raypipe.tokenize.guard import MismatchError

_SPOTS = 24  # in each source
_SPOT_BYTES = 1 << 18  # the text that is tokenized at each


@dataclass(frozen=True)
class Estimate:
    tokens: int
    output_bytes: int
    cpu_seconds: float
    sample_bytes: int


@dataclass(frozen=True)
class _Spot:
    """What one byte of input gives and costs at one place."""

    tokens: float
    seconds: float
    documents: Rows
    text_bytes: int


@dataclass(frozen=True)
class _CountingStore(Store):
    """Writes nothing."""

    sizes: list[int] = field(default_factory=list)

    def put(self, stem: str, extension: str, data: bytes | memoryview) -> StoredFile:
        self.sizes.append(len(data))
        return named(stem, extension, data)


def estimate(job: Job, tasks: Sequence[InputTask]) -> Estimate:
    """The tasks are of one source. A bad record in the sample raises what the build would."""
    if not tasks:
        return Estimate(0, 0, 0.0, 0)
    try:
        is_stored = tasks[0].files[0].stored
        spots = (
            [_stored_spot(job, tasks[0])]
            if is_stored
            else list(_spots(job, tasks, cached_encoder(job.tokenizer, job.fast)))
        )
    except MismatchError:
        spots = list(_spots(job, tasks, cached_encoder(job.tokenizer, False)))
    if not any(len(spot.documents) for spot in spots):
        return Estimate(0, 0, 0.0, sum(spot.text_bytes for spot in spots))
    total = sum(task.bytes for task in tasks)
    tokens = total * float(np.mean([spot.tokens for spot in spots]))
    documents, started = Rows.concat([spot.documents for spot in spots]), time.monotonic()
    scale = tokens / len(documents.input_ids.values)
    written, stored = _written(documents, job, tasks[0].source)
    seconds = (time.monotonic() - started) * scale + total * float(np.mean([spot.seconds for spot in spots]))
    return Estimate(
        round(written * scale), round(stored * scale), seconds, sum(spot.text_bytes for spot in spots)
    )


def _spots(job: Job, tasks: Sequence[InputTask], encoder: Encoder) -> Iterator[_Spot]:
    """Evenly spaced by bytes of input, so that their mean stands for the whole."""
    inputs = [(part, file) for task in tasks for part, file in zip(task.parts, task.files, strict=True)]
    starts = offsets_of([part.bytes for part, _ in inputs])
    reading = ReadConfig.checked(job.recipe.sources[tasks[0].source])
    seen: dict[Part, _Spot | None] = {}
    for position in (np.arange(_SPOTS) * starts[-1] // _SPOTS).tolist() if starts[-1] else ():
        index = int(np.searchsorted(starts, position, side="right")) - 1
        part, file = inputs[index]
        if part.records:  # only the top of such a file is at hand
            part = Part(file.name, file.fingerprint, file.size)
        elif part.bytes > _SPOT_BYTES and splits_by_bytes(file, reading):
            start = part.start + position - int(starts[index])
            part = msgspec.structs.replace(part, start=start, stop=min(start + _SPOT_BYTES, file.size))
        file = replace(file, location=file.on_driver)
        if part not in seen:
            seen[part] = spot = _spot(job, DocumentsTask("", tasks[0].source, (part,), (file,)), encoder)
        elif spot := seen[part]:
            spot = replace(spot, documents=spot.documents.slice(0, 0), text_bytes=0)
        if spot:
            yield spot


def _spot(job: Job, task: DocumentsTask, encoder: Encoder) -> _Spot | None:
    unit = TextDocuments(job, task, Context(), encoder)
    (request,) = unit.reader.requests
    request.decompress_ahead = 1 << 14  # so that the position in a compressed file tells what was used
    started = time.monotonic()
    batches = unit.texts()  # kept, since dropping it closes the file
    batch = next(batches, None)
    read_seconds, read = time.monotonic() - started, _input_read(request, task, unit.counts.text_bytes)
    if not (batch and read and unit.counts.text_bytes):
        return None
    step = max(1, unit.counts.text_bytes // _SPOT_BYTES)
    chosen = np.arange(0, len(batch.texts), step)
    batch = batch.take(chosen)
    texts = pc.utf8_slice_codeunits(batch.texts, 0, _SPOT_BYTES)
    text_bytes = max(1, pc.sum(pc.binary_length(texts)).as_py())
    started = time.monotonic()
    documents = Rows.concat(list(unit.tokenized(replace(batch, texts=texts)).values()))
    scale = unit.counts.text_bytes / text_bytes
    seconds = read_seconds + (time.monotonic() - started) * scale
    return _Spot(len(documents.input_ids.values) * scale / read, seconds / read, documents, text_bytes)


def _stored_spot(job: Job, task: InputTask) -> _Spot:
    """The first shard of a dataset stands for all."""
    started, first = time.monotonic(), DocumentsTask("", task.source, task.parts[:1], task.files[:1])
    batches = StoredDocuments(job, first, Context()).batches()
    documents = Rows.concat([own for by_split in batches for own in by_split.values()])
    size = first.bytes
    return _Spot(len(documents.input_ids.values) / size, (time.monotonic() - started) / size, documents, 0)


def _input_read(request: ReadRequest, task: InputTask, text_bytes: int) -> float:
    """The bytes of the file that the text read so far took up."""
    (part,), (file,) = task.parts, task.files
    if file.format == "mds" or (request.line_bytes and not file.codec and is_utf8(request.config)):
        return request.line_bytes
    if file.format == "parquet":
        rows, sizes = (
            np.array(row_groups(file.location, file.size, request.config.text_field)).reshape(-1, 2).T
        )
        stop = part.stop or int(rows.sum())
        if request.extent == stop - part.start:
            return part.bytes
        whole = sum(
            sizes[at] * (high - low) / rows[at] for at, low, high in spans(offsets_of(rows), part.start, stop)
        )
        # A dictionary makes repeated text look smaller than it is, and then the rows tell more.
        return part.bytes * (
            text_bytes / whole if text_bytes < whole else request.extent / (stop - part.start)
        )
    return request.stream.tell() if request.stream and not request.stream.closed else file.size


def _written(documents: Rows, job: Job, source: str) -> tuple[int, int]:
    """The tokens and the bytes, if all went to the largest split."""
    recipe = job.recipe
    packing = recipe.packings[max(recipe.splits, key=recipe.splits.__getitem__)]
    if not len(rows := plan_rows(documents.input_ids.offsets, packing, recipe.seed)[0]):
        return 0, 0
    # Windows that overlap may be far too many to make.
    share = -(-int(rows.lengths.sum()) // len(documents.input_ids.values))
    sample = rows.take(np.arange(0, len(rows), share)).rows(documents)
    table = recipe.columns.to_table(sample, source, packing.prefix_len)
    size = len(lengths.encode(sample.input_ids.lengths))
    for name in recipe.formats:
        format = format_class(name)(store := _CountingStore(job.store.root), recipe)
        format.write(f"{name}/", sample, table)
        size += format.copies * sum(store.sizes)
    return int(rows.lengths.sum()), size * len(rows) // len(sample)
