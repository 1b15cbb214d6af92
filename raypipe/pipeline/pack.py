"""The pack pass: tokenized documents to rows, and rows to shards."""

import numpy as np
from msgspec.structs import replace

from raypipe.errors import DamageError, InputChangedError, MissingFileError
from raypipe.formats import origins
from raypipe.manifest import layout
from raypipe.manifest.records import StoredFile, Unit
from raypipe.manifest.store import Store
from raypipe.packing import RowSpans, plan_rows
from raypipe.pipeline.job import Context, Job
from raypipe.pipeline.publishing.shard_files import ShardFiles, in_portions, read_pool, shard_tokens
from raypipe.pipeline.selection.quotas import sampling_order
from raypipe.pipeline.tasks import PackTask
from raypipe.rows import Rows
from raypipe.timing import Stopwatch


def write_rows(files: ShardFiles, split: str, documents: Rows, rows: RowSpans, watch: Stopwatch) -> None:
    """All the rows of documents that are still in memory, when pack is fused with the documents pass."""
    for portion in watch.each("pack", in_portions(rows, documents, shard_tokens(files.recipe))):
        with watch("write"):
            files.write(split, *portion)


def run_pack(job: Job, task: PackTask, context: Context) -> Unit:
    """The selected rows of documents in the pool."""
    store, recipe, watch = job.store, job.recipe, context.watch
    files, counts = ShardFiles(store, recipe, task.source, task.tag), replace(task.unit.counts)
    held: list[tuple[Rows, int]] = []  # a small sample of many shards becomes one

    def write(split: str) -> None:
        with watch("write"):
            files.write(split, Rows.concat([rows for rows, _ in held]), sum(count for _, count in held))
        held.clear()

    for split, packing in recipe.packings.items():
        for shard, count in zip(task.unit.shards, task.selected, strict=True):
            if shard.split != split or shard.pool is None:
                continue
            counts.unsampled_tokens += shard.tokens
            counts.unsampled_documents += shard.documents
            if not count:
                continue
            with watch("read"):
                documents = read_pool(_get(store, shard.pool), recipe)
                if shard.origins:
                    documents = documents.with_origins(
                        origins.decode(_get(store, shard.origins), None).values
                    )
            with watch("pack"):
                rows = plan_rows(documents.input_ids.offsets, packing, recipe.seed)[0]
                rows = rows.take(np.sort(sampling_order(recipe, shard)[:count]))
            counts.unsampled_tokens -= int(rows.lengths.sum())
            counts.unsampled_documents -= len(np.unique(rows.documents))
            for portion in watch.each("pack", in_portions(rows, documents, shard_tokens(recipe))):
                held.append(portion)
                if sum(len(rows.input_ids.values) for rows, _ in held) >= shard_tokens(recipe) // 2:
                    write(split)
        if held:
            write(split)
    return replace(task.unit, key=task.key, counts=counts, shards=tuple(files.shards))


def _get(store: Store, file: StoredFile) -> bytes:
    """The next plan makes a unit again if a file of it is gone or marked."""
    try:
        return store.get(file)
    except (DamageError, MissingFileError) as error:
        (store.root / layout.damage(file.path)).write(file.path.encode())
        raise InputChangedError(str(error)) from error
