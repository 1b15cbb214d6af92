"""A unit's tokenized documents, wherever they come from, divided among the splits."""

from abc import ABC, abstractmethod
from collections.abc import Iterator, Mapping
from typing import Any

import numpy as np
import xxhash
from numpy.typing import NDArray

from raypipe.pipeline.documents.ledger import Ledger
from raypipe.pipeline.documents.limits import limit
from raypipe.pipeline.job import Context, Job
from raypipe.pipeline.tasks import DocumentsTask
from raypipe.rows import Ragged, Rows


class UnitDocuments(ABC):
    def __init__(self, job: Job, task: DocumentsTask, context: Context) -> None:
        self._job, self._task, self._context = job, task, context
        self.ledger = Ledger(job)
        self.counts = self.ledger.counts

    @abstractmethod
    def batches(self) -> Iterator[dict[str, Rows]]:
        """A few documents at a time, by split."""

    @abstractmethod
    def details(self) -> dict[str, Any]:
        """The fields of the unit's record that say how the documents were read."""

    @abstractmethod
    def _place(self, origin: int) -> str:
        """Such as "a.jsonl, line 812"."""

    def _by_split(self, documents: Rows, split_of: NDArray[np.intp]) -> dict[str, Rows]:
        recipe = self._job.recipe
        return {
            split: limit(
                documents.where(split_of == index), packing, recipe.tokenizer, self.ledger, self._place
            )
            for index, (split, packing) in enumerate(recipe.packings.items())
        }


def assign_splits(contents: Ragged, shares: Mapping[str, float]) -> NDArray[np.intp]:
    """The index of each one's split. It depends on the content alone, so copies never straddle splits."""
    values = np.array(list(shares.values()))
    if len(open_splits := np.flatnonzero(values)) == 1:
        return np.full(len(contents), open_splits[0])
    hashes = np.fromiter((xxhash.xxh3_64_intdigest(each.data) for each in contents), np.uint64, len(contents))
    return open_splits[np.searchsorted(np.cumsum(values[open_splits])[:-1], hashes / 2.0**64, side="right")]
