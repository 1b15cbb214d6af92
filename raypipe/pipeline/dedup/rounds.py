"""The dedup pass as rounds of a shuffle.

The units are ranked, and each partition is home to a run of them. In a round, every partition reads its
messages and sends new ones. `texts` and `ids` say what they send. The driver sees only the results.
"""

from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np
import pyarrow as pa

from raypipe.formats import lengths
from raypipe.manifest import layout
from raypipe.manifest.recipe import Recipe
from raypipe.manifest.records import Duplicates, Shard
from raypipe.manifest.side_files import put_removed
from raypipe.manifest.store import Store
from raypipe.packing import plan_rows
from raypipe.pipeline.dedup.columns import Mail, is_first
from raypipe.pipeline.dedup.ids import RepeatedIds
from raypipe.pipeline.dedup.units import Home, RankedUnit, each
from raypipe.pipeline.job import Job
from raypipe.pipeline.tasks import DedupTask
from raypipe.rows import Ints, offsets_of

PARTITION_DOCUMENTS = 500_000  # it bounds a worker's memory, and changes no result
_MAX_PARTITIONS = 2048  # a round moves a block from each to each


class Partition:
    """It travels from round to round as a message to itself."""

    def __init__(self, recipe: Recipe, home: Home) -> None:
        self._home, self._mail = home, Mail(len(home.first_ranks))
        self._ids, self._texts = RepeatedIds(home, self._mail), None
        if recipe.dedup:
            from raypipe.pipeline.dedup.texts import DuplicateTexts

            self._texts = DuplicateTexts(recipe.dedup, home, self._mail)

    def advance(self, job: Job, messages: Sequence[Any]) -> tuple[dict[int, list[Any]], list[Duplicates]]:
        self._mail.deliver(messages)
        is_done = all([finder.advance(job.store) for finder in (self._ids, self._texts) if finder])  # noqa: C419
        outgoing: dict[int, list[Any]] = self._mail.collect()
        if not is_done:
            outgoing.setdefault(self._home.number, []).append(self)
            return outgoing, []
        units = [ranked for ranked in self._home.units if not ranked.settled]
        return outgoing, list(each(lambda ranked: self._result(job, ranked), units))

    def _result(self, job: Job, ranked: RankedUnit) -> Duplicates:
        store, removed, remaining = job.store, [], []
        if self._texts:
            removed = [self._texts.removed(ranked, np.sort(origins := ranked.origins(store)))]
            if job.recipe.quotas:
                remaining = _remaining(store, job.recipe, ranked.unit.shards, origins, removed[0])
        return Duplicates(
            ranked.key, put_removed(store, removed), tuple(remaining), *self._ids.of(store, ranked)
        )


def partitions(job: Job, tasks: Sequence[DedupTask], settled: Mapping[str, Duplicates]) -> list[Home]:
    """The first message of each."""
    units = [
        RankedUnit(task.rank, task.key, task.unit, task.before, settled.get(task.key))
        for task in sorted(tasks, key=lambda task: task.rank)
    ]
    starts = offsets_of([ranked.unit.counts.records for ranked in units])
    count = min(starts[-1] // PARTITION_DOCUMENTS + 1, _MAX_PARTITIONS)
    first_ranks = np.flatnonzero(is_first(starts[:-1] // (starts[-1] // count + 1)))
    is_settled = np.array([ranked.settled is not None for ranked in units])
    bounds = enumerate(zip(first_ranks, [*first_ranks[1:], len(units)], strict=True))
    return [Home(number, units[start:stop], first_ranks, is_settled) for number, (start, stop) in bounds]


def run_round(job: Job, inbox: Sequence[Any]) -> tuple[dict[int, list[Any]], list[Duplicates]]:
    """Gives the messages by partition and, in a partition's last round, the results for its units."""
    own = next((each for each in inbox if isinstance(each, Home | Partition)), None)
    if own is None:  # it is told the fate of a partner that it turned out not to need
        return {}, []
    partition = Partition(job.recipe, own) if isinstance(own, Home) else own
    return partition.advance(job, [each for each in inbox if each is not own])


def _remaining(
    store: Store, recipe: Recipe, shards: Sequence[Shard], origins: Ints, removed: pa.Table
) -> list[Shard]:
    """The pool's shards with the rows that they make without their duplicates."""
    stays = np.split(~np.isin(origins, removed["origin"]), np.cumsum([shard.rows for shard in shards])[:-1])
    found = []
    for shard, is_kept in zip(shards, stays, strict=False):
        sizes = lengths.decode(store.get(shard.lengths))[is_kept].astype(np.int64)
        if len(sizes):
            sizes = plan_rows(offsets_of(sizes), recipe.packings[shard.split], recipe.seed)[0].lengths
        file = store.put(f"{layout.LENGTHS}/", ".u32", lengths.encode(sizes))
        found.append(Shard(shard.split, len(sizes), int(sizes.sum()), 0, file, pool=shard.pool))
    return found
