"""Estimate the tokens, disk, time and drops of some tasks by building a small sample of them in memory."""

import time
from collections import Counter, defaultdict
from collections.abc import Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field, replace
from typing import Any

import msgspec
import numpy as np
import pyarrow.compute as pc

from raypipe.dataset.formats import format_class
from raypipe.formats import lengths
from raypipe.manifest.id_list import IdList
from raypipe.manifest.records import Part, StoredFile
from raypipe.manifest.store import Store, named
from raypipe.packing import plan_rows
from raypipe.pipeline.documents.batch import Documents
from raypipe.pipeline.documents.sample import SampleReader, drawn
from raypipe.pipeline.documents.stored import StoredDocuments
from raypipe.pipeline.documents.text import TextDocuments
from raypipe.pipeline.job import Context, Job
from raypipe.pipeline.planning.units import splits_by_bytes
from raypipe.pipeline.tasks import DocumentsTask, InputTask
from raypipe.rows import Ragged, Rows, offsets_of
from raypipe.stats import drop_warnings
from raypipe.timing import Stopwatch
from raypipe.tokenize.encoder import Encoder, cached_encoder
from raypipe.tokenize.guard import MismatchError

_SPOTS = 24  # in each source
_SPOT_BYTES = 1 << 18  # the text that goes through the steps at each, and the most that is tokenized


@dataclass(frozen=True)
class Estimate:
    tokens: int = 0
    output_bytes: int = 0
    cpu_seconds: float = 0.0
    sample_bytes: int = 0
    records: int = 0
    dropped_documents: dict[str, int] = field(default_factory=dict)  # by step
    warnings: list[str] = field(default_factory=list)


@dataclass(frozen=True)
class _Spot:
    """What one byte of input gives and costs at one place."""

    tokens: float
    seconds: float
    records: float
    documents: list[Rows]
    text_bytes: int = 0
    dropped: Mapping[str, float] = field(default_factory=dict)
    rules: Mapping[str, Mapping[str, float]] = field(default_factory=dict)
    weight: int = 1  # how many of the spots fell here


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
        return Estimate()
    job, source = replace(job, store=_CountingStore(job.store.root), exclude=IdList(())), tasks[0].source
    try:
        is_stored = tasks[0].files[0].stored
        spots = (
            [_stored_spot(job, tasks[0])]
            if is_stored
            else list(_spots(job, tasks, cached_encoder(job.tokenizer, job.fast)))
        )
    except MismatchError:
        spots = list(_spots(job, tasks, cached_encoder(job.tokenizer, False)))
    input_bytes = sum(task.bytes for task in tasks) / (sum(spot.weight for spot in spots) or 1)

    def whole(values: Iterable[float]) -> float:
        return input_bytes * sum(value * spot.weight for value, spot in zip(values, spots, strict=True))

    records, seconds = whole(spot.records for spot in spots), whole(spot.seconds for spot in spots)
    dropped = {step: whole(s.dropped.get(step, 0) for s in spots) for step in job.recipe.step_names(source)}
    rules: dict[str, dict[str, float]] = defaultdict(dict)
    for step, rule in {(step, rule) for spot in spots for step, own in spot.rules.items() for rule in own}:
        rules[step][rule] = whole(spot.rules.get(step, {}).get(rule, 0) for spot in spots)
    written = stored = scale = 0.0
    if sample := [documents for spot in spots for documents in spot.documents if len(documents)]:
        documents, started = Rows.concat(sample), time.monotonic()
        scale = whole(spot.tokens for spot in spots) / len(documents.input_ids.values)
        written, stored = _written(documents, job, source)
        seconds += (time.monotonic() - started) * scale
    return Estimate(
        round(written * scale),
        round(stored * scale),
        seconds,
        sum(spot.text_bytes for spot in spots),
        round(records),
        {step: round(count) for step, count in dropped.items()},
        list(drop_warnings(job.recipe, source, records, dropped, rules)),
    )


def summed(values: Sequence[Any]) -> Any:
    """Numbers are added, lists joined, and dicts summed by key."""
    if isinstance(values[0], dict):
        keys = dict.fromkeys(key for each in values for key in each)
        return {key: summed([each[key] for each in values if key in each]) for key in keys}
    return sum(values[1:], values[0])


def _spots(job: Job, tasks: Sequence[InputTask], encoder: Encoder) -> Iterator[_Spot]:
    """Evenly spaced by bytes of input, so that their mean stands for the whole."""
    inputs = [(part, file) for task in tasks for part, file in zip(task.parts, task.files, strict=True)]
    starts, source = offsets_of([part.bytes for part, _ in inputs]), tasks[0].source
    reading = job.recipe.reading(source)
    places: dict[Part, DocumentsTask] = {}
    weights = Counter[Part]()
    for position in (np.arange(_SPOTS) * starts[-1] // _SPOTS).tolist() if starts[-1] else ():
        index = int(np.searchsorted(starts, position, side="right")) - 1
        part, file = inputs[index]
        if part.records:  # only the top of such a file is at hand
            part = Part(file.name, file.fingerprint, file.size)
        elif part.bytes > _SPOT_BYTES and splits_by_bytes(file, reading):
            start = part.start + position - int(starts[index])
            part = msgspec.structs.replace(part, start=start, stop=min(start + _SPOT_BYTES, file.size))
        places[part] = DocumentsTask("", source, (part,), (replace(file, location=file.on_driver),))
        weights[part] += 1
    # A step or a kernel may be slow on its first call alone, so some text goes through them all untimed.
    for task in places.values() if job.steps[source] or job.recipe.dedup else ():
        if (trial := _spot(job, task, encoder, 1)) and trial.documents:
            break
    return filter(None, (_spot(job, task, encoder, weights[part]) for part, task in places.items()))


def _spot(job: Job, task: DocumentsTask, encoder: Encoder, weight: int) -> _Spot | None:
    unit, watch = TextDocuments(job, task, Context(), encoder), Stopwatch()
    unit.reader = reader = SampleReader(job, task, unit.ledger, watch, weight * _SPOT_BYTES)
    batches = list(reader.batches(lambda _: None))
    if not (reader.input_bytes and reader.seen_records):
        return None
    with watch("chosen"):
        batches = list(filter(None, map(reader.filters.documents, batches)))
    counts, each = unit.counts, reader.seen_records / reader.taken_records / reader.input_bytes
    records = (counts.records - counts.bad_records) * each + counts.bad_records / reader.input_bytes
    documents, tokens, seconds = _tokenized(unit, Documents.concat(batches)) if batches else ([], 0.0, 0.0)
    scale = reader.seen_bytes / reader.taken_bytes
    seconds = watch.seconds["whole batches"] + (watch.seconds["chosen"] + seconds) * scale
    return _Spot(
        tokens * scale / reader.input_bytes,
        seconds / reader.input_bytes,
        records,
        documents,
        reader.taken_bytes,
        {step: count * each for step, count in counts.dropped.items()},
        {step: {rule: count * each for rule, count in own.items()} for step, own in counts.rules.items()},
        weight,
    )


def _tokenized(unit: TextDocuments, batch: Documents) -> tuple[list[Rows], float, float]:
    """Some of the documents, and the tokens and seconds that all would come to."""
    sizes = Ragged.from_bytes_array(batch.texts).lengths
    batch = batch.take(drawn(sizes, _SPOT_BYTES))
    texts = pc.utf8_slice_codeunits(batch.texts, 0, _SPOT_BYTES)
    scale, started = int(sizes.sum()) / pc.sum(pc.binary_length(texts)).as_py(), time.monotonic()
    documents = list(unit.tokenized(replace(batch, texts=texts)).values())
    tokens = sum(len(own.input_ids.values) for own in documents)
    return documents, tokens * scale, (time.monotonic() - started) * scale


def _stored_spot(job: Job, task: InputTask) -> _Spot:
    """The first shard of a dataset stands for all."""
    started, first = time.monotonic(), DocumentsTask("", task.source, task.parts[:1], task.files[:1])
    unit = StoredDocuments(job, first, Context())
    documents = [own for by_split in unit.batches() for own in by_split.values()]
    tokens, size = sum(len(own.input_ids.values) for own in documents), first.bytes
    return _Spot(tokens / size, (time.monotonic() - started) / size, unit.counts.records / size, documents)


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
        format = format_class(name)(store := _CountingStore(job.store.root), recipe, tokenizer=job.tokenizer)
        format.write(f"{name}/", sample, table)
        held = sum(part for split, part in recipe.splits.items() if format.holds(split))
        size += round(held * format.copies * sum(store.sizes))
    return int(rows.lengths.sum()), size * len(rows) // len(sample)
