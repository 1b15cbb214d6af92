"""One unit from input to commit: read, tokenize, pack, write. It knows nothing of Ray."""

from abc import ABC, abstractmethod
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from itertools import pairwise
from typing import Any

import numpy as np

from raypipe.config import ReadConfig
from raypipe.errors import RaypipeError
from raypipe.formats import origins
from raypipe.manifest.records import Counts, Recipe, Unit
from raypipe.manifest.store import Store
from raypipe.pipeline.steps.base import Documents
from raypipe.pipeline.planning.corrections import REVISION
from raypipe.pipeline.pack import run_draw
from raypipe.pipeline.documents.fields import Fields
from raypipe.pipeline.decompress import decompress
from raypipe.pipeline.sources.inputs import InputFile
from raypipe.pipeline.documents.limits import limit
from raypipe.pipeline.selection.quotas import Draw
from raypipe.pipeline.documents.reading import UnitReader
from raypipe.pipeline.sources.raypipe_dataset import read_documents
from raypipe.pipeline.tasks import Task, piece_path
from raypipe.pipeline.documents.tokenizing import tokenize
from raypipe.pipeline.writing import ShardWriter, assign_splits
from raypipe.rows import Ints, Ragged, Rows
from raypipe.timing import Stopwatch
from raypipe.tokenize.encoder import Encoder, cached_encoder
from raypipe.tokenize.guard import MismatchError
from raypipe.tokenize.segments import UnbrokenTextError
from raypipe.tokenize.spec import TokenizerSpec

OnFile = Callable[[str], None] | None

_PORTION_TOKENS = 1 << 20


@dataclass(frozen=True)
class Job:
    """What all the units of a build share."""

    store: Store
    recipe: Recipe
    tokenizer: TokenizerSpec
    fast: bool
    skip_bad_records: bool
    loader: dict[str, Any]  # defaults to publish with the rows
    max_bad_share: float | None
    unit_bytes: int


def run_unit(job: Job, task: Task, watch: Stopwatch | None = None, on_file: OnFile = None) -> Unit:
    """Safe to run again at any point: it writes the same bytes under the same names."""
    watch = watch or Stopwatch()
    if isinstance(task, Draw):
        unit = run_draw(job.store, job.recipe, task, watch)
    elif task.is_uncut:
        with watch("inflate"):
            return decompress(job.store, job.recipe, task, _reader(job, task, Counts()), job.unit_bytes)
    elif task.files[0].stored:
        unit = Repacking(job, task, watch).run(None, on_file)
    else:
        unit = _tokenized(job, task, watch, on_file)
    check_accounts(unit)
    with watch("write"):
        job.store.commit(unit)
    return unit


def check_accounts(unit: Unit) -> None:
    if imbalance := unit.imbalance():
        raise RaypipeError(
            f"The counts for {unit.parts[0].file} do not balance: {imbalance}. Nothing was published. "
            "This is a fault in raypipe; please report it."
        )


def _reader(job: Job, task: Task, counts: Counts) -> UnitReader:
    reading = ReadConfig.checked(job.recipe.sources[task.source])
    fields = Fields(reading, job.recipe.columns.kept, job.tokenizer)
    reader = UnitReader(task, reading, fields, job.skip_bad_records, counts)
    for request, part in zip(reader.requests, task.parts, strict=True):
        if part.records:
            request.piece = job.store.root / piece_path(job.recipe, task.source, part)
    return reader


def _tokenized(job: Job, task: Task, watch: Stopwatch, on_file: OnFile) -> Unit:
    try:
        with watch("load_tokenizer"):
            encoder = cached_encoder(job.tokenizer, job.fast)
        return Attempt(job, task, encoder, watch).run(encoder.note, on_file)
    except MismatchError:
        note = (
            f"{encoder.engine} differed on a sample of {task.parts[0].file}, so the reference redid that unit"
        )
        return Attempt(job, task, cached_encoder(job.tokenizer, False), watch).run(note, on_file)


class _Work(ABC):
    """From documents on, it is the same whether they were tokenized now or before."""

    def __init__(self, job: Job, task: Task, watch: Stopwatch) -> None:
        self._job, self._task, self._watch = job, task, watch
        self.counts = Counts()

    @abstractmethod
    def documents(self, on_file: OnFile) -> Iterator[dict[str, Rows]]:
        """A few at a time, by split."""

    @abstractmethod
    def _reading(self) -> dict[str, Any]:
        """What the unit's record says of how they were read."""

    @abstractmethod
    def _place(self, origin: int) -> str: ...

    def run(self, note: str | None, on_file: OnFile) -> Unit:
        task = self._task
        writer = ShardWriter(self._job.store, self._job.recipe, task, self.counts, self._watch)
        for documents in self.documents(on_file):
            writer.add(documents)
            del documents  # or a book's tokens would be held while the next is read
        shards = writer.finish()
        return Unit(
            task.key,
            task.source,
            task.parts,
            counts=self.counts,
            shards=shards,
            note=note,
            null_columns=tuple(writer.null_columns),
            revision=REVISION,
            **self._reading(),
        )

    def _by_split(self, documents: Rows, split_of: Ints) -> dict[str, Rows]:
        recipe = self._job.recipe
        return {
            split: limit(
                documents.where(split_of == index), packing, recipe.tokenizer, self.counts, self._place
            )
            for index, (split, packing) in enumerate(recipe.packings.items())
        }


class Attempt(_Work):
    def __init__(self, job: Job, task: Task, encoder: Encoder, watch: Stopwatch) -> None:
        super().__init__(job, task, watch)
        self._encoder = encoder
        self.reader = _reader(job, task, self.counts)

    def documents(self, on_file: OnFile) -> Iterator[dict[str, Rows]]:
        return map(self.tokenized, self._watch.each("read", self.reader.chunks(on_file)))

    def tokenized(self, chunk: Documents) -> dict[str, Rows]:
        recipe, reader = self._job.recipe, self.reader
        with self._watch("tokenize"):
            while True:
                try:
                    documents, places = tokenize(
                        chunk, self._encoder, recipe, self.counts, reader.config.max_stretch_bytes
                    )
                    break
                except UnbrokenTextError as error:
                    chunk = reader.without(chunk, error.index, self._too_long(error.size))
            split_of = assign_splits(Ragged.from_bytes_array(chunk.texts), recipe.splits)[places]
            return self._by_split(documents, split_of)

    def _too_long(self, size: int) -> str:
        return (
            f"the tokenizer would have to take {size:,} bytes of the text at once, which is more than "
            f"sources.{self._task.source}.max_stretch_bytes, {self.reader.config.max_stretch_bytes:,}."
        )

    def _place(self, origin: int) -> str:
        return self.reader.place(*origins.part_and_number(origin))

    def _reading(self) -> dict[str, Any]:
        bad_records = tuple(sorted(self.reader.bad_records, key=lambda bad: (bad.part, bad.number)))
        return {"extents": self.reader.extents, "engine": self._encoder.engine, "bad_records": bad_records}


class Repacking(_Work):
    def documents(self, on_file: OnFile) -> Iterator[dict[str, Rows]]:
        for part, file in enumerate(self._task.files):
            if on_file:
                on_file(file.name)
            yield from self._documents_in(part, file)

    def _documents_in(self, part: int, file: InputFile) -> Iterator[dict[str, Rows]]:
        assert file.stored
        recipe = self._job.recipe
        with self._watch("read"):
            documents = read_documents(file.stored, recipe)
        documents = documents.with_origins(origins.of(part, np.arange(len(documents)) + 1))
        self.counts.records += len(documents)
        self.counts.text_tokens += len(documents.input_ids.values)
        if file.stored.split:
            split_of = np.full(len(documents), list(recipe.splits).index(file.stored.split))
        else:
            split_of = assign_splits(documents.input_ids, recipe.splits)
        # In portions, since the new shards may hold fewer tokens than this one.
        cuts = np.flatnonzero(np.diff(documents.input_ids.offsets[:-1] // _PORTION_TOKENS)) + 1
        for start, stop in pairwise([0, *cuts.tolist(), len(documents)]):
            yield self._by_split(documents.slice(start, stop), split_of[start:stop])

    def _place(self, origin: int) -> str:
        part, number = origins.part_and_number(origin)
        return f"{self._task.files[part].name}, row {number}"

    def _reading(self) -> dict[str, Any]:
        extents = tuple(file.stored.shard.rows for file in self._task.files if file.stored)
        return {"extents": extents, "engine": "none"}
