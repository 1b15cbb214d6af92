"""The exclude pass: take documents out of a unit of the pool, without its input."""

from dataclasses import replace

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
from msgspec import structs

from raypipe.formats import signatures
from raypipe.manifest.records import Unit
from raypipe.manifest.side_files import get_removed, pool_origins
from raypipe.packing import plan_rows
from raypipe.pipeline.documents.ledger import Ledger
from raypipe.pipeline.documents.run import write_pool
from raypipe.pipeline.job import Context, Job
from raypipe.pipeline.publishing.shard_files import ShardFiles, read_pool
from raypipe.pipeline.tasks import ExcludeTask


def run_exclude(job: Job, task: ExcludeTask, context: Context) -> Unit:
    """Gives the unit that the documents pass would now give."""
    store, recipe, unit = job.store, job.recipe, task.unit
    files, ledger = ShardFiles(store, recipe, task.source, task.tag), Ledger(job, unit.counts)
    ledger.named, removed = task.named, get_removed(store, unit.removed)
    for shard in unit.shards:
        if not np.isin(origins := pool_origins(store, shard), task.named).any():
            files.shards.append(shard)
            continue
        with context.watch("read"):
            documents = read_pool(store, shard, recipe)
            for file in filter(None, (shard.signatures, shard.sketches)):
                signed = signatures.columns(signatures.decode(store.get(file)))
                documents = replace(documents, kept={**documents.kept, **signed})
        if not recipe.dedup:  # its leftovers were entered, and will now be others
            leftovers = plan_rows(documents.input_ids.offsets, recipe.packings[shard.split], recipe.seed)[1]
            ledger.counts.repeated_tokens -= leftovers.repeated_tokens
            ledger.counts.tail_tokens -= leftovers.tail_tokens
            ledger.counts.tail_documents -= leftovers.tail_documents
            removed = removed.filter(pc.invert(pc.is_in(removed["origin"], pa.array(origins))))
        if len(documents := ledger.without_excluded(documents)):
            write_pool(files, shard.split, documents, ledger, context.watch)
    ledger.take_over(removed)
    return structs.replace(
        unit, shards=tuple(files.shards), **ledger.finish(unit.extents) | {"ids": unit.ids}
    )
