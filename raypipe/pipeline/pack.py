"""The pack pass: tokenized documents to rows, and rows to shards."""

import numpy as np
from msgspec.structs import replace

from raypipe.manifest.records import Shard, Unit
from raypipe.manifest.side_files import get_removed, pool_origins
from raypipe.packing import RowSpans, plan_rows
from raypipe.pipeline.documents.ledger import Ledger
from raypipe.pipeline.documents.run import rows_of
from raypipe.pipeline.job import Context, Job
from raypipe.pipeline.publishing.shard_files import ShardFiles, in_portions, read_pool, shard_tokens
from raypipe.pipeline.selection.quotas import sampling_order
from raypipe.pipeline.tasks import PackTask
from raypipe.rows import Rows
from raypipe.timing import Stopwatch


def write_rows(files: ShardFiles, split: str, documents: Rows, ledger: Ledger, watch: Stopwatch) -> None:
    """All the rows of documents that are still in memory, when pack is fused with the documents pass."""
    with watch("pack"):
        rows = rows_of(documents, split, files.recipe, ledger)
    for portion in watch.each("pack", in_portions(rows, documents, shard_tokens(files.recipe))):
        with watch("write"):
            files.write(split, *portion)


def run_pack(job: Job, task: PackTask, context: Context) -> Unit:
    """The selected rows of documents in the pool."""
    recipe, watch, unit = job.recipe, context.watch, task.unit
    files = ShardFiles(job.store, recipe, task.source, task.tag, task.key, job.tokenizer)
    selector = _Selector(job, task, watch)
    held: list[tuple[Rows, int]] = []  # a small sample of many shards becomes one

    def write(split: str) -> None:
        with watch("write"):
            files.write(split, Rows.concat([rows for rows, _ in held]), sum(count for _, count in held))
        held.clear()

    for split in recipe.splits:
        for shard, count in zip(unit.shards, task.selected or [None] * len(unit.shards), strict=True):
            if shard.split != split or not (selected := selector.rows(shard, count)):
                continue
            for portion in watch.each("pack", in_portions(*selected, shard_tokens(recipe))):
                held.append(portion)
                if sum(len(rows.input_ids.values) for rows, _ in held) >= shard_tokens(recipe) // 2:
                    write(split)
        if held:
            write(split)
    removed = unit.removed + task.duplicates + selector.ledger.finish(unit.extents)["removed"]
    return replace(
        unit, key=task.key, counts=selector.ledger.counts, shards=tuple(files.shards), removed=removed
    )


class _Selector:
    def __init__(self, job: Job, task: PackTask, watch: Stopwatch) -> None:
        self._store, self._recipe, self._watch = job.store, job.recipe, watch
        self._duplicates = get_removed(job.store, task.duplicates)["origin"].to_numpy()
        self.ledger = Ledger(job, task.unit.counts)

    def rows(self, shard: Shard, count: int | None) -> tuple[RowSpans, Rows] | None:
        """So many of a shard's rows, or all, and their documents. It enters the rest in the ledger."""
        recipe, counts = self._recipe, self.ledger.counts
        with self._watch("read"):
            is_skipped = count == 0 and not recipe.dedup
            if is_skipped and len(origins := pool_origins(self._store, shard)) <= shard.documents:  # no tail
                counts.unsampled_tokens += shard.tokens
                counts.unsampled_documents += shard.documents
                self.ledger.note("unsampled", origins)
                return None
            documents = read_pool(self._store, shard, recipe)
        with self._watch("pack"):
            if not recipe.dedup:  # its leftovers were counted with the pool
                rows = plan_rows(documents.input_ids.offsets, recipe.packings[shard.split], recipe.seed)[0]
            elif len(documents := self._without_duplicates(documents)):
                rows = rows_of(documents, shard.split, recipe, self.ledger)
            else:
                return None
            return rows if count is None else self._sample(shard, rows, count, documents), documents

    def _without_duplicates(self, documents: Rows) -> Rows:
        is_duplicate = np.isin(documents.document_origins, self._duplicates)
        self.ledger.counts.duplicate_documents += int(is_duplicate.sum())
        self.ledger.counts.duplicate_tokens += int(documents.input_ids.lengths[is_duplicate].sum())
        return documents.where(~is_duplicate)

    def _sample(self, shard: Shard, rows: RowSpans, count: int, documents: Rows) -> RowSpans:
        sample = rows.take(np.sort(sampling_order(self._recipe, replace(shard, rows=len(rows)))[:count]))
        left = np.setdiff1d(rows.documents, sample.documents)
        self.ledger.counts.unsampled_tokens += int(rows.lengths.sum() - sample.lengths.sum())
        self.ledger.counts.unsampled_documents += len(left)
        if documents.origins:
            self.ledger.note("unsampled", documents.document_origins[left])
        return sample
