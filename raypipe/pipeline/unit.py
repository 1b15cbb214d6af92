"""One unit from input to commit: read, tokenize, pack, write. It knows nothing of Ray."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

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
from raypipe.timing import Stopwatch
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
    loader: dict[str, Any]  # defaults to publish with the rows


def run_unit(
    job: Job, task: Task, watch: Stopwatch | None = None, on_file: Callable[[str], None] | None = None
) -> Unit:
    """Safe to run again at any point: it writes the same bytes under the same names."""
    watch = watch or Stopwatch()
    try:
        with watch("load_tokenizer"):
            encoder = cached_encoder(job.tokenizer, job.fast)
        unit = Attempt(job, task, encoder, watch).run(encoder.note, on_file)
    except MismatchError:
        note = f"gigatoken differed on a sample of {task.parts[0].file}, so the reference redid that unit"
        unit = Attempt(job, task, cached_encoder(job.tokenizer, False), watch).run(note, on_file)
    check_books(unit)
    with watch("write"):
        job.store.commit(unit)
    return unit


def check_books(unit: Unit) -> None:
    if imbalance := unit.imbalance():
        raise RaypipeError(
            f"The counts for {unit.parts[0].file} do not balance: {imbalance}. Nothing was published. "
            "This is a fault in raypipe; please report it."
        )


class Attempt:
    def __init__(self, job: Job, task: Task, encoder: Encoder, watch: Stopwatch) -> None:
        self._job, self._task, self._encoder, self._watch = job, task, encoder, watch
        self._packing = PackingConfig.checked(job.recipe.packing)
        self.counts = Counts()
        reading = ReadConfig.checked(job.recipe.sources[task.source])
        self.reader = UnitReader(task, reading, job.skip_bad_records, self.counts)

    def run(self, note: str | None, on_file: Callable[[str], None] | None) -> Unit:
        task, recipe = self._task, self._job.recipe
        writer = ShardWriter(self._job.store, recipe, task, self._watch)
        for chunk in self._watch.each("read", self.reader.chunks(on_file)):
            with self._watch("tokenize"):
                documents, kept = self.documents(chunk)
                split_of = assign_splits(chunk.texts, recipe.splits)[kept]
            writer.add(documents, split_of)
        return Unit(
            key=task.key,
            source=task.source,
            parts=task.parts,
            extents=self.reader.extents,
            counts=self.counts,
            shards=writer.finish(),
            engine=self._encoder.engine,
            note=note,
            bad_records=tuple(self.reader.bad_records),
        )

    def documents(self, chunk: Chunk) -> tuple[Ragged, NDArray[np.intp]]:
        """The documents to write, and their places in the chunk."""
        ids, on_reference = self._encoder.encode(chunk.texts)
        kept = np.flatnonzero(ids.lengths)
        documents, added = add_special_tokens(ids.without_empty(), self._job.recipe.tokenizer)
        self.counts.reference_documents += on_reference
        self.counts.empty_documents += len(ids) - len(kept)
        self.counts.text_tokens += len(ids.values)
        self.counts.special_tokens += added
        return self._limit_length(documents, kept, chunk)

    def _limit_length(
        self, documents: Ragged, kept: NDArray[np.intp], chunk: Chunk
    ) -> tuple[Ragged, NDArray[np.intp]]:
        seq_len, overflow, lengths = self._packing.seq_len, self._packing.overflow, documents.lengths
        if seq_len is None or overflow == "split" or not (long := lengths > seq_len).any():
            return documents, kept
        if overflow == "error":
            first = int(long.argmax())
            raise RaypipeError(
                f"{self.reader.place(*chunk.origins[kept[first]].tolist())}: the document has "
                f"{lengths[first]:,} tokens, and a row holds {seq_len:,}. "
                "Raise packing.seq_len, or set packing.overflow to split, truncate or drop."
            )
        if overflow == "truncate":
            self.counts.truncated_documents += int(long.sum())
            self.counts.truncated_tokens += int((lengths[long] - seq_len).sum())
            return truncate(documents, seq_len, len(self._job.recipe.tokenizer.suffix)), kept
        self.counts.overflow_documents += int(long.sum())
        self.counts.overflow_tokens += int(lengths[long].sum())
        return documents.take(np.flatnonzero(~long)), kept[~long]
