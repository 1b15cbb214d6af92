"""What is left of each source's pass at a change, and how it carries over to the source's shards of today."""

from bisect import bisect_left, bisect_right
from collections import defaultdict, deque
from collections.abc import Iterable, Sequence
from dataclasses import dataclass

import numpy as np
from msgspec.structs import replace

from raypipe.errors import ConfigError
from raypipe.loader.sampling.blocks.layout import Layout, ShardSet, SourceLayout, stored_seed
from raypipe.loader.sampling.blocks.order import PASS, RANK, SET, STREAM, EpochOrder
from raypipe.loader.sampling.blocks.shard_sets import SetOrder
from raypipe.loader.sampling.blocks.sources import SourceRows, by_source, fingerprint_of
from raypipe.loader.shards.listed import StreamShards
from raypipe.loader.shards.own import own_shards
from raypipe.loader.shards.streams import Stream, log
from raypipe.manifest.store import Store
from raypipe.rows import Ints
from raypipe.shares import apportion

Run = tuple[int, int, int]


def progress(layout: Layout, order: EpochOrder, floor: int, more: Ints) -> list[SourceLayout]:
    """Every source, once the positions before `floor` and some `more` have been seen."""
    start, lows = order.size, order.draws_before[-1]
    if (floor := max(floor, order.positions[0])) < order.size:
        start, before, window = order.window(floor)
        lows = before + window.before
    draws = order.draws(np.append(np.arange(start, floor), np.sort(more)))
    is_first, is_opening = order.epoch == layout.start.epoch, not (floor or len(more))
    found = [source if is_first else replace(source, drawn=0) for source in layout.removed]
    for stream, (passes, low) in enumerate(zip(order.passes, lows.tolist(), strict=True)):
        own = draws[draws[:, STREAM] == stream]
        # A pass that has just been used up stays the current one, so that new shards come before any repeat.
        number = int(own[:, PASS].max(initial=passes.pass_of(low if is_opening else low - 1)))
        latest = own[own[:, PASS] == number]
        sources = passes.progress(number, low, latest[:, SET], latest[:, RANK])
        counts = (low + len(own), low + len(own) - int(order.draws_before[0][stream]))
        given, drawn = (apportion(count, [source.rows for source in sources]) for count in counts)
        found += [
            replace(source, given=source.given + given[at], drawn=source.drawn * is_first + drawn[at])
            for at, source in enumerate(sources)
        ]
    return found


@dataclass(frozen=True)
class Match:
    source: SourceLayout
    shards: StreamShards  # as they were


def matches(
    earlier: Sequence[SourceLayout], streams: Sequence[Stream], is_packed: bool
) -> tuple[list[list[Match | None]], list[SourceLayout]]:
    """What each source of each stream was before, and those that no stream has any more.

    They are known by their content, since names change: those of a list of streams are its indices.
    """
    left, sources = list(earlier), [list(by_source(stream)) for stream in streams]
    found: list[list[Match | None]] = [[None] * len(own) for own in sources]
    for is_same_name in (True, False):
        for stream, own, slots in zip(streams, sources, found, strict=True):
            for at, (name, shards, _) in enumerate(own):
                for source in left if slots[at] is None else ():
                    if is_same_name != ((source.stream, source.name) == (stream.name, name)):
                        continue
                    if before := _as_it_was(source, stream, name, shards, is_packed):
                        slots[at] = Match(source, before)
                        left.remove(source)
                        break
    return found, left


def _as_it_was(
    source: SourceLayout, stream: Stream, name: str, shards: StreamShards, is_packed: bool
) -> StreamShards | None:
    def fits(some: StreamShards) -> bool:
        return len(some) == source.shards and fingerprint_of(some, is_packed) == source.fingerprint

    if fits(first := shards.take(np.arange(min(source.shards, len(shards))))):
        return first
    if (source.name, source.split) != (name, stream.config.split):
        return None
    store = Store(stream.folder)
    if stream.version and source.version in store.version_numbers():
        version, split = store.version(source.version), source.split or "train"
        is_there = split in version.recipe.splits and source.name in version.sources
        if is_there and fits(before := own_shards(store, version, split, source.name)):
            return before
    if source.url == str(stream.folder):
        lost = f"its version {source.version} is gone" if source.version else "its earlier index is gone"
        cause = (
            f"Shards of {stream.folder} have been replaced since the state was saved, and {lost}, so the "
            "rows that were seen are not known."
        )
        if stream.name in (source.stream, source.name, "default"):  # names that nobody chose for this
            raise ConfigError(
                f'{cause} To read it afresh, give the stream "{stream.name}" a new name in streams.'
            )
        log.warning('%s The stream "%s" starts afresh, and may repeat them.', cause, stream.name)
    return None


def reseeded(source: SourceLayout, seed: int) -> SourceLayout:
    """What is left is in random order already. To start at a random place in it brings other rows next."""
    sets = [
        replace(each, first=stored_seed(seed, each.seed) % -(-each.size // each.block) * each.block)
        for each in source.sets
    ]
    return replace(source, sets=sets)


def carried(old: SourceLayout, before: SourceRows, now: SourceRows, fresh: SourceLayout) -> SourceLayout:
    """`fresh` is the layout of `now` with nothing seen."""
    places: dict[str, deque[int]] = defaultdict(deque)
    for at, name in enumerate(now.identities()):
        places[name].append(at)
    starts, earlier = now.starts.tolist(), before.starts.tolist()
    kept = {at: places[name].popleft() for at, name in enumerate(before.identities()) if places[name]}
    moves = _merged((earlier[at], earlier[at + 1], starts[to] - earlier[at]) for at, to in kept.items())

    sets, unseen_lost = [], 0
    for each in (SetOrder(each, before).settled() for each in old.sets):
        moved = replace(each, runs=_composed(each.runs, moves))
        if left := SetOrder(moved, now).left if moved.runs else 0:
            sets.append(replace(moved, left=left))
        unseen_lost += each.left - left

    added, size, runs = sorted(at for own in places.values() for at in own), 0, []
    for at in added:
        runs.append((size, size + starts[at + 1] - starts[at], starts[at] - size))
        size = runs[-1][1]
    seed, new = stored_seed(fresh.seed, old.seed), int(now.sizes[added].sum())
    if added:
        sets.append(ShardSet(size, fresh.block, stored_seed(seed, "added"), _merged(runs), new))
    if gone := before.rows - (now.rows - new):
        _warn(fresh, gone, gone - unseen_lost, new, "packed rows" if now.is_packed else "rows")
    return replace(fresh, seed=seed, sets=sets, given=old.given, drawn=old.drawn)


def _warn(source: SourceLayout, gone: int, seen: int, new: int, rows: str) -> None:
    follows = (
        f"Its {new:,} new {rows} count as unseen. So none is lost, but if they were repacked from the same "
        f"documents, the text of up to {seen:,} {rows} comes a second time in this pass."
    )
    log.warning(
        'Version %s of %s has repacked or removed %s %s of the source "%s", of which %s had been seen. %s',
        *(source.version, source.url, f"{gone:,}", rows, source.name, f"{seen:,}"),
        follows
        if new and seen
        else "No row is repeated because of that, unless a later version restores them.",
    )


def _merged(runs: Iterable[Run]) -> list[Run]:
    found: list[Run] = []
    for start, stop, shift in runs:
        if found and found[-1][1:] == (start, shift):
            start = found.pop()[0]
        found.append((start, stop, shift))
    return found


def _composed(runs: Sequence[Run], moves: Sequence[Run]) -> list[Run]:
    """Where the rows of a set are now, given where they were and how those places have moved."""
    starts, stops = [move[0] for move in moves], [move[1] for move in moves]
    return _merged(
        (max(start, low - shift), min(stop, high - shift), shift + further)
        for start, stop, shift in runs
        for low, high, further in moves[
            bisect_right(stops, start + shift) : bisect_left(starts, stop + shift)
        ]
    )
