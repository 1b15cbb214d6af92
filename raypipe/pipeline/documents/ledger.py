"""What a unit notes of its records beside its shards: their ids, and each one that it leaves out."""

from collections import Counter
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from raypipe.formats import removals
from raypipe.manifest import id_list, side_files
from raypipe.manifest.counts import Counts
from raypipe.manifest.records import StoredFile
from raypipe.pipeline.job import Job
from raypipe.pipeline.steps.base import Drops
from raypipe.rows import Ints, Rows

_EXAMPLES, _EXCERPT_CHARACTERS = 3, 300  # for each reason
_IDS_A_FILE = 1_000_000


class Ledger:
    def __init__(self, job: Job, counts: Counts | None = None) -> None:
        """`counts` are those of an earlier pass over the unit."""
        self._store, self._exclude = job.store, job.exclude
        self.counts = Counts.total([counts] if counts else [])
        self.named = np.empty(0, np.int64)  # the origins so far that the exclusion list names
        self._removed: list[pa.Table] = []
        self._examples = Counter[str]()
        self._ids: list[pa.Table] = []
        self._id_files: list[StoredFile] = []

    def identify(self, origins: Ints, ids: pa.Array) -> None:
        """Takes the records in the order of their origins."""
        self._ids.append(table := pa.table([origins, ids], removals.IDS))
        if self._exclude:
            self.named = np.concatenate([self.named, self._exclude.among(table)])
        if sum(map(len, self._ids)) >= _IDS_A_FILE:
            self._write_ids()

    def drop(self, reason: str, origins: Ints) -> None:
        """For documents that have no tokens."""
        self.counts.drop(reason, len(origins))
        self.note(reason, origins)

    def drop_by_step(self, name: str, origins: Ints, drops: Drops, text_of: Callable[[int], Any]) -> None:
        """`origins` and `text_of` are for the whole batch."""
        self.counts.drop(name, count := len(drops.indices), Counter(drops.rules or ()))
        shown = drops.indices[: _EXAMPLES - self._examples[name]].tolist()
        self._examples[name] += len(shown)
        excerpts = [*map(_excerpt, map(text_of, shown)), *[None] * (count - len(shown))]
        table = removals.removed(origins[drops.indices], name, drops.rules, drops.matches, excerpts)
        self._removed.append(table)

    def note(self, reason: str, origins: Ints) -> None:
        """For documents that the caller counts."""
        if len(origins):
            self._removed.append(removals.removed(origins, reason))

    def take_over(self, removed: pa.Table) -> None:
        """What an earlier build of the unit has left out and counted."""
        self._removed.append(removed)

    def without_excluded(self, documents: Rows) -> Rows:
        if not len(self.named):
            return documents
        is_named = np.isin(documents.document_origins, self.named)
        self.counts.excluded_documents += int(is_named.sum())
        self.counts.excluded_tokens += int(documents.input_ids.lengths[is_named].sum())
        self.note("excluded", documents.document_origins[is_named])
        return documents.where(~is_named)

    def finish(self, extents: Sequence[int]) -> dict[str, Any]:
        """Writes its files, and gives the fields of the unit's record."""
        self._write_ids()
        named = id_list.within(self.named, extents)
        return {
            "counts": self.counts,
            "ids": tuple(self._id_files),
            "removed": side_files.put_removed(
                self._store, [_censored(each, named) for each in self._removed]
            ),
            "excluded": id_list.mark(named),
        }

    def _write_ids(self) -> None:
        if sum(map(len, self._ids)):
            self._id_files.append(side_files.put_ids(self._store, pa.concat_tables(self._ids)))
        self._ids = []


def _excerpt(text: Any) -> str | None:
    return text[:_EXCERPT_CHARACTERS].encode(errors="replace").decode() if isinstance(text, str) else None


def _censored(removed: pa.Table, named: Ints) -> pa.Table:
    """No text of a document that was taken down may stay, even if a step had dropped it anyway."""
    if not len(named):
        return removed
    excerpts = pc.if_else(pc.is_in(removed["origin"], pa.array(named)), None, removed["excerpt"])
    return removed.set_column(removed.schema.get_field_index("excerpt"), "excerpt", excerpts)
