"""One task of the documents pass: collect a unit's documents by split, and write them a shard at a time."""

from collections.abc import Callable, Mapping

import numpy as np
from msgspec.structs import replace

from raypipe.manifest.recipe import Recipe
from raypipe.manifest.records import Unit
from raypipe.packing import RowSpans, plan_rows, whole
from raypipe.pipeline.documents.base import UnitDocuments
from raypipe.pipeline.documents.ledger import Ledger
from raypipe.pipeline.documents.stored import StoredDocuments
from raypipe.pipeline.documents.text import TextDocuments
from raypipe.pipeline.job import Context, Job
from raypipe.pipeline.planning.corrections import REVISION
from raypipe.pipeline.publishing.shard_files import ShardFiles, shard_tokens
from raypipe.pipeline.tasks import DocumentsTask
from raypipe.rows import Rows
from raypipe.timing import Stopwatch
from raypipe.tokenize.encoder import cached_encoder
from raypipe.tokenize.guard import MismatchError

SHARD_DOCUMENTS = 1_000_000  # with very short documents, the memory goes to rows, not tokens

# Stores a shard's worth of one split's documents.
Write = Callable[[ShardFiles, str, Rows, Ledger, Stopwatch], None]


def rows_of(documents: Rows, split: str, recipe: Recipe, ledger: Ledger) -> RowSpans:
    """Enters what they repeat and what they leave over."""
    rows, leftovers = plan_rows(documents.input_ids.offsets, recipe.packings[split], recipe.seed)
    ledger.counts.repeated_tokens += leftovers.repeated_tokens
    ledger.counts.tail_tokens += leftovers.tail_tokens
    ledger.counts.tail_documents += leftovers.tail_documents
    if leftovers.tail_documents:
        ledger.note("tail", np.delete(documents.document_origins, rows.documents))
    return rows


def write_pool(files: ShardFiles, split: str, documents: Rows, ledger: Ledger, watch: Stopwatch) -> None:
    with watch("pack"):
        is_final = not files.recipe.dedup
        rows = rows_of(documents, split, files.recipe, ledger) if is_final else whole(documents)
    if len(rows):
        with watch("write"):
            files.write_pool(split, documents, rows)


def run_documents(write: Write, job: Job, task: DocumentsTask, context: Context) -> Unit:
    def unit_of(documents: UnitDocuments) -> Unit:
        files = ShardFiles(job.store, job.recipe, task.source, task.tag, task.key, job.tokenizer)
        writer = _ShardWriter(write, files, documents.ledger, context.watch)
        for batch in documents.batches():
            writer.add(batch)
            del batch  # or a long document's tokens would be held while the next is read
        writer.finish()
        details = documents.details()
        return Unit(
            task.key,
            task.source,
            task.parts,
            shards=tuple(files.shards),
            null_columns=tuple(writer.null_columns),
            revision=REVISION,
            **details,
            **documents.ledger.finish(details["extents"]),
        )

    if task.files[0].stored:
        return unit_of(StoredDocuments(job, task, context))
    try:
        with context.watch("load_tokenizer"):
            encoder = cached_encoder(job.tokenizer, job.fast)
        return unit_of(TextDocuments(job, task, context, encoder))
    except MismatchError:
        unit = unit_of(TextDocuments(job, task, context, cached_encoder(job.tokenizer, False)))
        differed = f"{encoder.engine} differed on a sample of {task.parts[0].file}"
        return replace(unit, note=f"{differed}, so the reference redid that unit")


class _ShardWriter:
    def __init__(self, write: Write, files: ShardFiles, ledger: Ledger, watch: Stopwatch) -> None:
        self._write, self._files, self._ledger, self._watch = write, files, ledger, watch
        self._held: dict[str, list[Rows]] = {split: [] for split in files.recipe.splits}
        self.null_columns = list(files.recipe.columns.kept)  # those without a value so far

    def add(self, documents: Mapping[str, Rows]) -> None:
        for split, own in documents.items():
            self._held[split] += [own] if len(own) else []
            self.null_columns = [name for name in self.null_columns if own.kept[name].null_count == len(own)]
        tokens = {split: sum(len(p.input_ids.values) for p in held) for split, held in self._held.items()}
        count = sum(len(part) for held in self._held.values() for part in held)
        if sum(tokens.values()) >= shard_tokens(self._files.recipe) or count >= SHARD_DOCUMENTS:
            self._flush(max(tokens, key=tokens.__getitem__))

    def finish(self) -> None:
        for split, held in self._held.items():
            if held:
                self._flush(split)

    def _flush(self, split: str) -> None:
        """Documents are excluded only here, so that the shards which hold none of them stay as they were."""
        with self._watch("pack"):
            documents = self._ledger.without_excluded(Rows.concat(self._held[split]))
            self._held[split] = []
        if len(documents):
            self._write(self._files, split, documents, self._ledger, self._watch)
