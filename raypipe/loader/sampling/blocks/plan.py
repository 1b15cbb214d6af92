"""Everything that follows from a loader's streams and settings under `shuffle="blocks"`."""

import copy
import operator
from collections.abc import Iterator, Sequence
from dataclasses import replace as changed
from functools import cached_property
from typing import Any

import msgspec
from msgspec.structs import replace

from raypipe.config import LoaderConfig
from raypipe.errors import ConfigError
from raypipe.loader.sampling.blocks.grouped import BudgetedBlocks, GroupedBlocks
from raypipe.loader.sampling.blocks.layout import Layout, SourceLayout, Start, stored_seed
from raypipe.loader.sampling.blocks.order import totals
from raypipe.loader.sampling.blocks.packed_rows import PackedRows
from raypipe.loader.sampling.blocks.passes import whole_set
from raypipe.loader.sampling.blocks.planning import Planner
from raypipe.loader.sampling.blocks.reads import PackedReads, Reads, StoredReads
from raypipe.loader.sampling.blocks.samples import Samples
from raypipe.loader.sampling.blocks.schedule import BlockSchedule
from raypipe.loader.sampling.blocks.sources import (
    MAX_PACKED_BLOCK_ROWS,
    SourceRows,
    fingerprint_of,
    source_rows,
)
from raypipe.loader.sampling.blocks.state import FORMAT, BlockState, Place
from raypipe.loader.sampling.plan import check_lengths
from raypipe.loader.sampling.steps import Cursor, TrainingStep
from raypipe.loader.shards.catalog import Catalog
from raypipe.loader.shards.listed import StreamShards
from raypipe.loader.shards.ranges import RangeReader
from raypipe.loader.shards.streams import Stream, log

_MIN_LANE_ROWS, _MIN_LANES, _MAX_LANES = 16, 256, 1024
_WINDOW_TOKENS = 1 << 24


class EndlessError(ConfigError, TypeError):
    """A TypeError is how Python and PyTorch hear that something has no length."""


class BlockPlan:
    """`keeps_whole` is what an earlier layout settled for each source of each stream."""

    layout: Layout
    schedule: BlockSchedule
    _samples: Samples

    def __init__(
        self,
        streams: Sequence[Stream],
        config: LoaderConfig,
        world_size: int,
        keeps_whole: Sequence[Sequence[bool | None]] = (),
    ) -> None:
        check_lengths(streams, config)
        self.streams, self.config, self.world_size = streams, config, world_size
        self.catalog = Catalog(streams, config)
        self._reader = RangeReader(self.catalog)
        self._packed = PackedRows(self._reader, config.max_seq_len or 0) if config.sequence_packing else None
        self.reads: Reads = (
            PackedReads(self._reader, self._packed) if self._packed else StoredReads(self._reader)
        )
        self.sources = [
            source_rows(self.catalog, at, self._packed, keeps_whole[at] if keeps_whole else ())
            for at in range(len(streams))
        ]
        self.planner = Planner(self.catalog, self.sources, config, world_size)

    def over(self, streams: Sequence[Stream], keeps_whole: Sequence[Sequence[bool | None]]) -> "BlockPlan":
        """A plan with the same settings: this one, if it will do."""
        pairs = (
            pair for both in zip(self.sources, keeps_whole, strict=False) for pair in zip(*both, strict=False)
        )
        if all(map(operator.is_, streams, self.streams)) and all(
            kept in (None, own.keeps_whole) for own, kept in pairs
        ):
            return self
        return BlockPlan(streams, self.config, self.world_size, keeps_whole)

    def fresh_layout(self) -> Layout:
        """That of a run from its first step."""
        streams = [
            [self._fresh(stream, each) for each in own]
            for stream, own in zip(self.streams, self.sources, strict=True)
        ]
        first = later = self.planner.whole_epoch()
        if not self.config.phases:
            first = self.planner.warmed_up(later[0].shares, 0)
        lanes = self._lanes([source for own in streams for source in own])
        return Layout(Start(), stored_seed(self.config.shuffle_seed), *lanes, streams, first, later)

    def _lanes(self, sources: list[SourceLayout]) -> tuple[int, int]:
        """How many a window has, and their rows. More lanes mix better, and small ones take little memory."""
        block = max((source.block for source in sources), default=1)
        # Where two lanes meet within a group of packed rows, both ranks read it. So those lanes are longer.
        rows = max(_MIN_LANE_ROWS, min(MAX_PACKED_BLOCK_ROWS, 8 * block) if self._packed else block)
        lane_tokens = rows * max([1, *(source.row_tokens for source in sources)])
        most = min(
            _MAX_LANES, int(_WINDOW_TOKENS / lane_tokens), sum(source.rows for source in sources) // rows
        )
        return max(_MIN_LANES, most), rows

    def _fresh(self, stream: Stream, rows: SourceRows) -> SourceLayout:
        source = SourceLayout(
            *(stream.name, rows.name, str(stream.folder), stream.config.split, stream.version_number),
            *(len(rows.shards), fingerprint_of(rows.shards, rows.is_packed), int(rows.starts[-1]), rows.rows),
            row_tokens=round(min(rows.row_tokens, self.config.max_seq_len or rows.row_tokens), 3),
            block=rows.block,
            seed=stored_seed(self.config.shuffle_seed, stream.name, rows.name),
            sets=[],
            keeps_whole=rows.keeps_whole,
        )
        return replace(source, sets=[whole_set(source, stored_seed(source.seed, 0))])

    def following(self, layout: Layout) -> "BlockPlan":
        """A copy that is ready for use."""
        plan = copy.copy(self)
        plan.layout, plan._samples = layout, Samples(self.sources)
        arguments = (layout, plan._samples, self.config, self.world_size)
        kind = BudgetedBlocks if self.config.max_tokens else GroupedBlocks
        plan.schedule = kind(*arguments, self._reader) if self.config.groups else BlockSchedule(*arguments)
        return plan

    @cached_property
    def settings(self) -> dict[str, Any]:
        """All that decides which rows stand in a step, under the names by which a difference is reported."""
        config, names = self.config, [stream.name for stream in self.streams]
        keys = ["shuffle", "shuffle_seed", "sequence_packing"]
        keys += ["max_seq_len"] * (config.sequence_packing or config.groups or self.planner.counts_tokens)
        keys += ["microbatch_size", "batch_size_warmup_tokens"] * config.sequence_packing
        keys += ["max_tokens", "padding_free"] * bool(config.max_tokens)
        found = {key: getattr(config, key) for key in keys} | {
            "group_by_length": config.groups,
            "streams": names,
        }
        if config.phases:
            found["phases"] = self.planner.described()
        if not (config.phases and all(phase.named for phase in config.phases)):
            found["weights in rows an epoch"] = dict(zip(names, self.planner.epoch_rows, strict=True))
        if config.max_tokens:
            found["batch_size"] = config.batch_size if "batch_size" in config.model_fields_set else None
        elif not config.phases:
            found["global batch"] = self.planner.global_batch
        if config.batch_size_warmup_min_size:
            found["first global batch"] = config.batch_size_warmup_min_size * self.world_size
        return found

    @property
    def epoch_rows(self) -> list[int]:
        counts = totals(self.layout.later, len(self.streams))
        return (
            [self.planner.stored(*each) for each in enumerate(counts)]
            if self.config.phases
            else self.planner.epoch_rows
        )

    def length(self, start: Cursor) -> int:
        if self.schedule.order(start.epoch).is_endless:
            raise EndlessError(
                "The last phase is open-ended, so the loader has no length. "
                "If you need len(loader), give that phase an until_step or until_tokens."
            )
        return self.schedule.length(start)

    def end_of(self, epoch: int, following: Cursor) -> Cursor:
        return Cursor(epoch, 0, self.schedule.order(epoch).size)

    def start_of(self, epoch: int) -> Cursor:
        if not (order := self.schedule.order(epoch)).mixes:
            log.warning(
                "Epoch %d was over when the run was last changed, so it has no batches now. "
                "To read it again, load a state from before that change.",
                epoch,
            )
        return Cursor(epoch, order.steps[0], order.positions[0])

    def counts(self, start: Cursor) -> dict[str, int]:
        order = self.schedule.order(start.epoch)
        found = {"dropped_rows": self.schedule.dropped_rows(order)}
        if self.config.skip:
            found["skipped_steps"] = self.schedule.skipped(start.epoch, self.schedule.end(order))
        return found

    def steps(self, start: Cursor, rank: int) -> Iterator[TrainingStep]:
        return self.schedule.steps(start, rank)

    def at(self, start: Cursor, epoch: int, step: int) -> list[TrainingStep]:
        first = self.layout.start
        if min(epoch, step) >= 0 and (epoch, step) < (first.epoch, first.step):
            raise ConfigError(
                f"The run was changed at step {first.step:,} of epoch {first.epoch}, and its state tells "
                "only of the steps since. Use a state from before that change."
            )
        return self.reads.stored(self.schedule.at(epoch, step)) if epoch >= 0 else []

    def steps_with(self, now: Cursor, epoch: int, shard: int, row: int) -> Iterator[int]:
        """Those of an epoch that hold a stored row, or a part of it."""
        order, stream = self.schedule.order(epoch), self.catalog.stream_number(shard)
        for own in self._packed.rows_with(shard, row) if self._packed else [row]:
            for position in self._samples.positions(order, stream, shard, own, now.position):
                yield self.schedule.step_of(epoch, position)

    def dump(self, cursor: Cursor) -> dict[str, Any]:
        ranks = self.world_size if self.config.max_tokens else None
        state = BlockState(FORMAT, *cursor[:4], ranks, self._places, self.settings, self.layout)
        return msgspec.json.decode(msgspec.json.encode(state))

    @cached_property
    def _places(self) -> list[Place]:
        return list(map(Place.of, self.streams))

    def rows_of(self, stream: int, shards: StreamShards, keeps_whole: bool) -> SourceRows:
        """The line that a source had when it was made of other shards."""
        own = changed(self.streams[stream], shards=shards)
        return BlockPlan([own], self.config, self.world_size, [[keeps_whole]]).sources[0][0]
