"""The documents of input files: read, put through the steps, and tokenized."""

import os
from collections.abc import Iterator
from dataclasses import replace
from typing import Any

import numpy as np
import pyarrow as pa
from numpy.typing import NDArray

from raypipe.formats import origins
from raypipe.pipeline.dedup.signing import sign
from raypipe.pipeline.documents.base import UnitDocuments, assign_splits
from raypipe.pipeline.documents.batch import ID, Documents
from raypipe.pipeline.documents.reading import UnitReader
from raypipe.pipeline.documents.tokenizing import tokenize
from raypipe.pipeline.job import Context, Job
from raypipe.pipeline.readers import without_codec
from raypipe.pipeline.tasks import DocumentsTask
from raypipe.rows import Ragged, Rows
from raypipe.tokenize.encoder import Encoder
from raypipe.tokenize.segments import UnbrokenTextError


class TextDocuments(UnitDocuments):
    def __init__(self, job: Job, task: DocumentsTask, context: Context, encoder: Encoder) -> None:
        super().__init__(job, task, context)
        self._encoder = encoder
        self.reader = UnitReader(job, task, self.ledger, context.watch)
        if job.exclude and not self.reader.config.id_field:
            self.ledger.named = job.exclude.in_parts(task.parts, lambda: self.reader.records_before(0))

    def batches(self) -> Iterator[dict[str, Rows]]:
        return map(self.tokenized, self.texts())

    def texts(self) -> Iterator[Documents]:
        """What the steps leave of each batch, unless that is nothing."""
        batches = self._context.watch.each("read", self.reader.batches(self._context.on_file))
        return filter(None, map(self._after_steps, batches))

    def _after_steps(self, batch: Documents) -> Documents:
        with self._context.watch("steps"):
            return self.reader.filters.documents(batch)

    def tokenized(self, batch: Documents) -> dict[str, Rows]:
        recipe, max_bytes = self._job.recipe, self.reader.config.max_stretch_bytes
        with self._context.watch("tokenize"):
            while True:
                try:
                    documents, places = tokenize(batch, self._encoder, recipe, self.ledger, max_bytes)
                    break
                except UnbrokenTextError as error:
                    batch = self.reader.without(batch, error.index, self._too_long(error.size))
            if recipe.dedup:
                with self._context.watch.instead("sign", "tokenize"):
                    texts = batch.texts if len(places) == len(batch) else batch.texts.take(places)
                    documents = replace(documents, kept={**documents.kept, **sign(texts, recipe.dedup)})
            return self._by_split(documents, self._splits(batch)[places])

    def _splits(self, batch: Documents) -> NDArray[np.intp]:
        recipe = self._job.recipe
        if into := recipe.sources[self._task.source].get("into"):
            return np.full(len(batch), list(recipe.splits).index(into))
        contents = batch.texts if recipe.split_by == "text" else self._ids(batch)
        return assign_splits(Ragged.from_bytes_array(contents), recipe.splits)

    def _ids(self, batch: Documents) -> pa.Array:
        """Without an id field, a file goes by its name below the source's root, so the source may move."""
        if ID in batch.fields:
            return batch.fields[ID]
        labels, before = (
            [os.fsencode(without_codec(file.label)) for file in self._task.files],
            self._task.parts[0].start,
        )
        places = map(origins.part_and_number, batch.origins.tolist())
        return pa.array(
            [b"%b:%d" % (labels[part], before + number) for part, number in places], pa.large_binary()
        )

    def _too_long(self, size: int) -> str:
        return (
            f"the tokenizer would have to take {size:,} bytes of the text at once, which is more than "
            f"sources.{self._task.source}.max_stretch_bytes, {self.reader.config.max_stretch_bytes:,}."
        )

    def _place(self, origin: int) -> str:
        return self.reader.place(*origins.part_and_number(origin))

    def details(self) -> dict[str, Any]:
        return {
            "extents": self.reader.extents,
            "engine": self._encoder.engine,
            "note": self._encoder.note,
            "bad_records": tuple(sorted(self.reader.bad_records, key=lambda bad: (bad.part, bad.number))),
        }
