"""The documents of a raypipe dataset that is repacked. They are tokenized already."""

from collections.abc import Iterator
from itertools import pairwise
from typing import Any

import numpy as np

from raypipe.formats import origins
from raypipe.pipeline.documents.base import UnitDocuments, assign_splits
from raypipe.pipeline.sources.inputs import StoredShard
from raypipe.pipeline.sources.raypipe_dataset import read_documents
from raypipe.rows import Rows

_BATCH_TOKENS = 1 << 20


class StoredDocuments(UnitDocuments):
    def batches(self) -> Iterator[dict[str, Rows]]:
        for part, file in enumerate(self._task.files):
            assert file.stored
            self._context.on_file(file.name)
            yield from self._batches_of(part, file.stored)

    def _batches_of(self, part: int, stored: StoredShard) -> Iterator[dict[str, Rows]]:
        recipe = self._job.recipe
        with self._context.watch("read"):
            documents = read_documents(stored, recipe)
        documents = documents.with_origins(origins.of(part, np.arange(len(documents)) + 1))
        self.counts.records += len(documents)
        self.counts.text_tokens += len(documents.input_ids.values)
        if stored.split:
            split_of = np.full(len(documents), list(recipe.splits).index(stored.split))
        else:
            split_of = assign_splits(documents.input_ids, recipe.splits)
        # In batches, since the new shards may hold fewer tokens than this one.
        bounds = np.flatnonzero(np.diff(documents.input_ids.offsets[:-1] // _BATCH_TOKENS)) + 1
        for start, stop in pairwise([0, *bounds.tolist(), len(documents)]):
            yield self._by_split(documents.slice(start, stop), split_of[start:stop])

    def _place(self, origin: int) -> str:
        part, number = origins.part_and_number(origin)
        return f"{self._task.files[part].name}, row {number}"

    def details(self) -> dict[str, Any]:
        extents = tuple(file.stored.shard.rows for file in self._task.files if file.stored)
        return {"extents": extents, "engine": "none"}
