"""The select pass: decide how many rows each shard of the pool gives, so that every quota is met exactly."""

from collections import defaultdict
from collections.abc import Iterator

import numpy as np

from raypipe.errors import RaypipeError
from raypipe.formats import lengths
from raypipe.hashing import permutation, seed_of
from raypipe.manifest.recipe import Quota, Recipe
from raypipe.manifest.records import Selection, Shard
from raypipe.manifest.store import Store
from raypipe.pipeline.job import Context, Job
from raypipe.pipeline.tasks import SelectTask
from raypipe.prefetch import prefetched
from raypipe.rows import Ints, offsets_of
from raypipe.shares import apportion

_Key = tuple[int, int]  # a unit's number, and a shard's in it


def sampling_order(recipe: Recipe, shard: Shard) -> Ints:
    """A shard gives the first so many of its rows in this order."""
    assert shard.pool
    return permutation(shard.rows, seed_of(recipe.seed, shard.pool.digest))


def run_select(job: Job, task: SelectTask, context: Context) -> Selection:
    store, recipe, pool = job.store, job.recipe, task.pool
    shards = {(at, number): shard for at, own in enumerate(task.shards) for number, shard in enumerate(own)}
    counts = {key: shard.rows for key, shard in shards.items()}
    shortfalls = []
    for split, quota in recipe.quotas.items():
        by_source: dict[str, dict[_Key, Shard]] = defaultdict(dict)
        for key, shard in shards.items():
            if shard.split == split:
                by_source[pool[key[0]].source if quota.weights else ""][key] = shard
        weights = quota.weights or {"": 1}
        amounts = dict(zip(weights, apportion(quota.amount, list(weights.values())), strict=True))
        for source in sorted(by_source.keys() | amounts.keys()):
            own, amount = by_source[source], amounts.get(source, 0)
            if (has := sum(getattr(shard, quota.measure) for shard in own.values())) < amount:
                of_source = f" from {source}" if source else ""
                shortfalls.append(f"{split} needs {amount:,} {quota.measure}{of_source} and has {has:,}")
            elif has:
                offset = seed_of(recipe.seed, split, source) % has
                counts.update(
                    zip(own, _spread(store, recipe, quota, [*own.values()], amount, offset), strict=True)
                )
    if shortfalls:
        raise RaypipeError(
            f"A quota cannot be met without repeating rows: {'; '.join(shortfalls)}. Lower the quota or the "
            "weight, or add input. What was tokenized is kept for the next run."
        )
    rows = (tuple(counts[at, number] for number in range(len(unit.shards))) for at, unit in enumerate(pool))
    return Selection(task.key, tuple(rows))


def _spread(
    store: Store, recipe: Recipe, quota: Quota, shards: list[Shard], amount: int, offset: int
) -> Iterator[int]:
    """Each shard gives in proportion to what it has. `offset` decides the rounding, so none is favoured."""
    ends = offsets_of([getattr(shard, quota.measure) for shard in shards]).tolist()
    goals = [(amount * end + offset) // ends[-1] for end in ends]
    if quota.measure == "rows":
        yield from np.diff(goals).tolist()
        return

    def running_tokens(shard: Shard) -> Ints:
        return offsets_of(lengths.decode(store.get(shard.lengths))[sampling_order(recipe, shard)])

    selected = 0  # what one shard gives too much, the next gives less
    for goal, tokens in zip(goals[1:], prefetched(running_tokens, shards, threads=16, depth=32), strict=True):
        count = int(np.searchsorted(tokens, goal - selected))
        selected += int(tokens[count])
        yield count
