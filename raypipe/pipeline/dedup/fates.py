"""Which of a partition's documents stay. One goes only for a checked neighbour of higher rank that stays."""

import numpy as np
import pyarrow as pa
from numpy.typing import NDArray

from raypipe.pipeline.dedup.columns import Columns
from raypipe.pipeline.kernels.graph import REMOVED, UNDECIDED, settle
from raypipe.rows import Ints


class Fates:
    """Of the documents that have a pair, and of their partners.

    A report on documents has the columns `document`, `fate`, `similarity` and `match`. The match is the id
    of the kept copy if the document is removed, and otherwise its own.
    """

    def __init__(self, own: Ints, edges: Columns, partners: Columns) -> None:
        """`own` is sorted. `edges` are the pairs that passed, with their `similarity`."""
        self._documents = np.union1d(own, partners["document"])
        self._own = self._places(own)
        order = np.lexsort((edges["earlier"], edges["later"]))
        self._earlier, self._alike = self._places(edges["earlier"][order]), edges["similarity"][order]
        self._bounds = np.append(np.searchsorted(edges["later"][order], own), len(order))
        count = len(self._documents)
        self._fates, self._similarity = np.full(count, UNDECIDED, np.int8), np.zeros(count)
        self._ids, self._matches = pa.nulls(1, pa.large_string()), np.zeros(count, np.int64)
        self.learn(partners)

    def learn(self, report: Columns) -> None:
        """Takes a report from other partitions, and decides what can be decided."""
        if report:
            places = self._places(report["document"])
            self._fates[places], self._similarity[places] = report["fate"], report["similarity"]
            has_match = np.asarray(report["match"].is_valid())  # a later report may omit a kept one's own id
            self._matches[places[has_match]] = len(self._ids) + np.flatnonzero(has_match)
            self._ids = pa.concat_arrays([self._ids, report["match"]])
        settle(
            self._bounds, self._earlier, self._alike, self._own, self._fates, self._matches, self._similarity
        )

    def is_decided(self, documents: Ints) -> NDArray[np.bool_]:
        return self._fates[self._places(documents)] != UNDECIDED

    @property
    def is_complete(self) -> bool:
        return bool((self._fates[self._own] != UNDECIDED).all())

    def report(self, documents: Ints) -> Columns:
        places = self._places(documents)
        found = {"fate": self._fates[places], "similarity": self._similarity[places]}
        return {"document": documents, **found, "match": self._ids.take(self._matches[places])}

    def removed(self) -> Columns:
        """A report, in order."""
        return self.report(self._documents[self._own[self._fates[self._own] == REMOVED]])

    def _places(self, documents: Ints) -> Ints:
        return np.searchsorted(self._documents, documents)
