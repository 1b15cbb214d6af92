"""The documents of input files: read, put through the steps, and tokenized."""

from collections.abc import Iterator
from typing import Any

from raypipe.formats import origins
from raypipe.pipeline.documents.base import UnitDocuments, assign_splits
from raypipe.pipeline.documents.reading import UnitReader
from raypipe.pipeline.documents.tokenizing import tokenize
from raypipe.pipeline.job import Context, Job
from raypipe.pipeline.steps import apply_steps
from raypipe.pipeline.steps.base import Documents
from raypipe.pipeline.tasks import DocumentsTask
from raypipe.rows import Ragged, Rows
from raypipe.tokenize.encoder import Encoder
from raypipe.tokenize.segments import UnbrokenTextError


class TextDocuments(UnitDocuments):
    def __init__(self, job: Job, task: DocumentsTask, context: Context, encoder: Encoder) -> None:
        super().__init__(job, task, context)
        self._encoder = encoder
        self.reader = UnitReader(job, task, self.counts)

    def batches(self) -> Iterator[dict[str, Rows]]:
        return map(self.tokenized, self.texts())

    def texts(self) -> Iterator[Documents]:
        """What the steps leave of each batch, unless that is nothing."""
        batches = self._context.watch.each("read", self.reader.batches(self._context.on_file))
        return filter(None, map(self._after_steps, batches))

    def _after_steps(self, batch: Documents) -> Documents:
        with self._context.watch("steps"):
            return apply_steps(batch, self.counts)

    def tokenized(self, batch: Documents) -> dict[str, Rows]:
        recipe, max_bytes = self._job.recipe, self.reader.config.max_stretch_bytes
        with self._context.watch("tokenize"):
            while True:
                try:
                    documents, places = tokenize(batch, self._encoder, recipe, self.counts, max_bytes)
                    break
                except UnbrokenTextError as error:
                    batch = self.reader.without(batch, error.index, self._too_long(error.size))
            split_of = assign_splits(Ragged.from_bytes_array(batch.texts), recipe.splits)[places]
            return self._by_split(documents, split_of)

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
