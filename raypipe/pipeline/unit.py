"""One unit from input to commit: read, tokenize, pack, write. It knows nothing of Ray."""

from dataclasses import dataclass

import numpy as np
from numpy.typing import NDArray

from raypipe.config import PackingConfig, ReadConfig
from raypipe.errors import RaypipeError
from raypipe.manifest.records import Counts, Recipe, Unit
from raypipe.manifest.store import Store
from raypipe.packing import truncate
from raypipe.pipeline.reading import Chunk, UnitReader
from raypipe.pipeline.tasks import Task
from raypipe.pipeline.writing import ShardWriter, assign_splits
from raypipe.rows import Ragged
from raypipe.tokenize.encoder import Encoder, add_special_tokens, cached_encoder
from raypipe.tokenize.guard import MismatchError
from raypipe.tokenize.spec import TokenizerSpec


@dataclass(frozen=True)
class Job:
    """What all the units of a build share."""

    store: Store
    recipe: Recipe
    tokenizer: TokenizerSpec
    fast: bool
    skip_bad_records: bool


def run_unit(job: Job, task: Task) -> Unit:
    """Safe to run again at any point: it writes the same bytes under the same names."""
    try:
        encoder = cached_encoder(job.tokenizer, job.fast)
        unit = _Attempt(job, task, encoder).run(encoder.note)
    except MismatchError:
        note = f"gigatoken differed on a sample of {task.parts[0].file}, so the reference redid that unit"
        unit = _Attempt(job, task, cached_encoder(job.tokenizer, False)).run(note)
    check_books(unit)
    job.store.commit(unit)
    return unit


def check_books(unit: Unit) -> None:
    if imbalance := unit.imbalance():
        raise RaypipeError(
            f"The counts for {unit.parts[0].file} do not balance: {imbalance}. Nothing was published. "
            "This is a fault in raypipe; please report it."
        )


class _Attempt:
    def __init__(self, job: Job, task: Task, encoder: Encoder) -> None:
        self._job, self._task, self._encoder = job, task, encoder
        self._packing = PackingConfig.checked(job.recipe.packing)
        self._counts = Counts()
        reading = ReadConfig.checked(job.recipe.sources[task.source])
        self._reader = UnitReader(task, reading, job.skip_bad_records, self._counts)

    def run(self, note: str | None) -> Unit:
        task, recipe = self._task, self._job.recipe
        writer = ShardWriter(self._job.store, recipe, task)
        for chunk in self._reader.chunks():
            documents, kept = self._tokenize(chunk)
            documents, kept = self._limit_length(documents, kept, chunk)
            writer.add(documents, assign_splits(chunk.texts, recipe.splits)[kept])
        return Unit(
            key=task.key,
            source=task.source,
            parts=task.parts,
            extents=self._reader.extents,
            counts=self._counts,
            shards=writer.finish(),
            engine=self._encoder.engine,
            note=note,
            bad_records=tuple(self._reader.bad_records),
        )

    def _tokenize(self, chunk: Chunk) -> tuple[Ragged, NDArray[np.intp]]:
        """The documents that have any token, and their places in the chunk."""
        ids, on_reference = self._encoder.encode(chunk.texts)
        kept = np.flatnonzero(ids.lengths)
        documents, added = add_special_tokens(ids.without_empty(), self._job.recipe.tokenizer)
        self._counts.reference_documents += on_reference
        self._counts.empty_documents += len(ids) - len(kept)
        self._counts.text_tokens += len(ids.values)
        self._counts.special_tokens += added
        return documents, kept

    def _limit_length(
        self, documents: Ragged, kept: NDArray[np.intp], chunk: Chunk
    ) -> tuple[Ragged, NDArray[np.intp]]:
        seq_len, overflow, lengths = self._packing.seq_len, self._packing.overflow, documents.lengths
        if seq_len is None or overflow == "split" or not (long := lengths > seq_len).any():
            return documents, kept
        if overflow == "error":
            first = int(long.argmax())
            raise RaypipeError(
                f"{self._reader.place(*chunk.origins[kept[first]].tolist())}: the document has "
                f"{lengths[first]:,} tokens, and a row holds {seq_len:,}. "
                "Raise packing.seq_len, or set packing.overflow to split, truncate or drop."
            )
        if overflow == "truncate":
            self._counts.truncated_documents += int(long.sum())
            self._counts.truncated_tokens += int((lengths[long] - seq_len).sum())
            return truncate(documents, seq_len, len(self._job.recipe.tokenizer.suffix)), kept
        self._counts.overflow_documents += int(long.sum())
        self._counts.overflow_tokens += int(lengths[long].sum())
        return documents.take(np.flatnonzero(~long)), kept[~long]
