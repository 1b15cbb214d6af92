"""From a step to its documents, and from documents to their rows."""

from collections import defaultdict
from collections.abc import Callable, Iterable, Iterator, Sequence
from functools import partial
from itertools import accumulate, groupby, pairwise, repeat
from typing import Any

import msgspec
import numpy as np

from raypipe.config import LoaderConfig, shared_options
from raypipe.dataset import documents
from raypipe.dataset.documents import Hit
from raypipe.errors import ConfigError
from raypipe.hashing import fingerprint
from raypipe.loader.sampling.blocks.packed_rows import WHOLE
from raypipe.loader.sampling.blocks.plan import BlockPlan
from raypipe.loader.sampling.order import ROW
from raypipe.loader.sampling.steps import Cursor, TrainingStep
from raypipe.loader.shards.cache import remembered
from raypipe.loader.shards.catalog import Catalog
from raypipe.loader.shards.own import OwnShards
from raypipe.loader.shards.streams import Stream, log
from raypipe.manifest.id_list import IdList, read_ids
from raypipe.manifest.manifests import Held
from raypipe.manifest.shard_list import ShardList
from raypipe.manifest.store import Store
from raypipe.prefetch import prefetched

Excluded = dict[tuple[int, int], list[int]]  # by shard and row, the pieces

_THREADS = 16


def no_step(epoch: int, step: int) -> ConfigError:
    return ConfigError(
        f"Epoch {epoch} has no step {step}. Epochs count from 0, and so do the steps within each epoch. "
        "For a step of another epoch, give that epoch and the step's number within it."
    )


def _rows(steps: Sequence[TrainingStep]) -> Iterator[tuple[int, int, dict[str, Any]]]:
    """Each sample's shard and row, and where it stands in the step."""
    for rank, step in enumerate(steps):
        samples = step.samples[:, : ROW + 1].tolist()
        for batch_row, (low, high) in enumerate(pairwise(accumulate(step.counts, initial=0))):
            for at in range(low, high):
                place: dict[str, Any] = {"rank": rank, "batch_row": batch_row}
                if step.cuts and (cut := step.cuts[at]) != [0, WHOLE]:
                    place["tokens"] = [cut[0], None if cut[1] == WHOLE else cut[1]]
                yield samples[at][0], samples[at][1], place


def explain(catalog: Catalog, steps: Sequence[TrainingStep]) -> list[dict[str, Any]]:
    """`steps` are one step on each rank."""
    rows, by_shard = list(_rows(steps)), defaultdict(list)
    for shard, row, _ in rows:
        by_shard[shard].append(row)

    def trace(task: tuple[int, Store, Held]) -> tuple[int, Iterator[Any]]:
        return task[0], iter(documents.in_rows(task[1], task[2], by_shard[task[0]]))

    traced: dict[int, Iterator[Any]] = defaultdict(lambda: repeat(None))
    traced.update(prefetched(trace, _with_origins(catalog, sorted(by_shard)), _THREADS, _THREADS))
    return [
        place | catalog.describe(shard, row) | {"documents": next(traced[shard])}
        for shard, row, place in rows
    ]


def _with_origins(catalog: Catalog, numbers: list[int]) -> Iterator[tuple[int, Store, Held]]:
    """Those of some shards, which are in order, that were stored with them."""
    for at, group in groupby(numbers, catalog.stream_number):
        if isinstance((stream := catalog.streams[at]).shards, OwnShards):
            own = list(group)
            found = stream.shards.records.take(np.array(own) - catalog.first_shards[at]).held()
            pairs = zip(own, found, strict=True)
            yield from ((number, Store(stream.folder), held) for number, held in pairs if held.shard.origins)


def _search(catalog: Catalog, wanted: IdList, feature: str, keeps: bool = False) -> Iterator[Hit]:
    """Shards go by their numbers in the catalog. With `keeps`, a node's ranks search only once."""
    if not any(stream.version for stream in catalog.streams):
        raise ConfigError(
            f"{feature} needs a raypipe dataset, because MDS from another tool stores no ids of documents. "
            f"Build a dataset from the text with raypipe, or do without {feature}."
        )
    for stream, first in zip(catalog.streams, catalog.first_shards.tolist(), strict=False):
        if isinstance(stream.shards, OwnShards):
            search = partial(documents.find, Store(stream.folder), wanted)
            shards = _traceable(stream, stream.shards.records, feature)
            hits = _remembered(stream, wanted, partial(search, shards)) if keeps else search(shards)
            yield from (hit._replace(shard=first + hit.shard) for hit in hits)


def _traceable(stream: Stream, shards: ShardList, feature: str) -> Iterator[Held]:
    for held in shards.held():
        if not held.shard.origins:
            raise ConfigError(
                f"{feature} needs the id, file and record of each document, and {stream.folder} has shards "
                "that were stored without them. Build it again with --rebuild."
            )
        yield held


def _remembered(stream: Stream, wanted: IdList, search: Callable[[], list[Hit]]) -> list[Hit]:
    assert stream.version
    record, config = stream.version.record, stream.config
    name = fingerprint(
        ["ids", wanted.fingerprint, record.units, record.manifests, config.split, config.source]
    )
    return msgspec.json.decode(remembered(name, None, lambda: msgspec.json.encode(search())), type=list[Hit])


def excluded_pieces(catalog: Catalog, config: LoaderConfig) -> Excluded:
    given, options = config.exclude, config.storage_options or {}
    wanted = read_ids(given, shared_options(given, options)) if isinstance(given, str) else IdList(given)
    found: Excluded = defaultdict(list)
    missing = set(wanted.ids.to_pylist())
    for hit in _search(catalog, wanted, "exclude", keeps=True) if wanted else ():
        found[hit.shard, hit.row].append(hit.piece)
        missing.discard(hit.id)
    if missing:
        versions = ", ".join(sorted({str(each.version_number) for each in catalog.streams if each.version}))
        log.warning(
            "exclude: the loader's streams lack %d of the %d ids, such as %r (dataset version %s). Those ids "
            "exclude nothing. Check that they are spelled as loader.explain gives them.",
            *(len(missing), len(wanted), min(missing), versions),
        )
    return dict(found)


def find(plan: BlockPlan, now: Cursor, epoch: int, ids: Iterable[str]) -> list[dict[str, Any]]:
    if not (wanted := IdList(ids)):
        return []
    held: dict[int, dict[tuple[int, int], set[str]]] = defaultdict(lambda: defaultdict(set))
    start, earlier_steps, unplaced = plan.layout.start, plan.schedule.earlier_steps(epoch), set()
    for name, shard, row in dict.fromkeys(hit[:3] for hit in _search(plan.catalog, wanted, "find")):
        for step in (steps := set(plan.steps_with(now, epoch, shard, row))):
            held[step][shard, row].add(name)
        unplaced |= set() if steps else {name}
    if unplaced and (epoch, 0) < (start.epoch, start.step):
        log.warning(
            "find: the document %r may have come before the run was changed, at step %d of epoch %d. To "
            "search the earlier steps, load a state from before that change.",
            *(min(unplaced), start.step, start.epoch),
        )
    return [
        {
            "id": name,
            "epoch": epoch,
            "step": step,
            "global_step": None if plan.config.max_tokens else earlier_steps + step,
        }
        | place
        | plan.catalog.describe(shard, row)
        | {"skipped": plan.schedule.is_skipped(epoch, step)}
        for step, own in sorted(held.items())
        for shard, row, place in _rows(plan.at(now, epoch, step))
        for name in sorted(own.get((shard, row), ()))
    ]
