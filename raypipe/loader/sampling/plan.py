"""Everything that follows from a loader's streams and settings, if it reads whole shards."""

from collections.abc import Iterator, Sequence
from typing import Any

import msgspec

from raypipe.config import LoaderConfig
from raypipe.errors import ConfigError
from raypipe.loader.sampling.grouped_steps import BudgetSchedule, GroupedSchedule, OrderedLengths
from raypipe.loader.sampling.order import Order
from raypipe.loader.sampling.packer import PackedSchedule
from raypipe.loader.sampling.state import Pin, State
from raypipe.loader.sampling.steps import Cursor, RowSchedule, Schedule, TrainingStep
from raypipe.loader.sampling.weights import epoch_rows, require_lengths
from raypipe.loader.shards.catalog import Catalog
from raypipe.loader.shards.streams import Stream, log


def check_lengths(streams: Sequence[Stream], config: LoaderConfig) -> None:
    """Packing and grouping plan from the lengths of rows."""
    for feature in [
        key for key in ("sequence_packing", "max_tokens", "group_by_length") if getattr(config, key)
    ]:
        for stream in streams:
            require_lengths(stream, feature, config.max_seq_len)
    if config.sequence_packing and not config.max_seq_len:
        raise ConfigError("sequence_packing needs max_seq_len. Set it to your model's sequence length.")


class ShardPlan:
    def __init__(self, streams: Sequence[Stream], config: LoaderConfig, world_size: int) -> None:
        self.streams, self.config, self.world_size = streams, config, world_size
        self.catalog = Catalog(streams, config)
        self.global_batch = config.batch_size * world_size
        self.epoch_rows = epoch_rows(self.catalog, config)
        self.order = Order(self.catalog, self.epoch_rows, config)
        self.schedule: Schedule = RowSchedule(self.order, config, world_size)
        keys = ["shuffle", "shuffle_seed", "sequence_packing", *["shuffle_shards"] * bool(config.shuffle)]
        check_lengths(streams, config)
        if config.sequence_packing and config.max_seq_len:
            self.schedule = PackedSchedule(self.order, self.catalog, config, config.max_seq_len, world_size)
            keys += ["max_seq_len", "microbatch_size", "packing_buffer_size"]
        # All that decides which row stands at a position.
        self.settings: dict[str, Any] = {key: getattr(config, key) for key in keys}
        self.settings |= {"epoch_rows": self.epoch_rows, "interleaved": self.order.interleaves}
        if config.groups:
            self._group(config, world_size)

    def _group(self, config: LoaderConfig, world_size: int) -> None:
        lengths = OrderedLengths(self.order, self.catalog, self.epoch_rows, config)
        self.settings |= {"max_seq_len": config.max_seq_len, "group_by_length": True}
        if config.max_tokens:
            self.schedule = budgeted = BudgetSchedule(
                self.order.size, lengths, config, config.max_tokens, world_size
            )
            self.settings |= {"max_tokens": config.max_tokens, "padding_free": config.padding_free}
            self.settings["batch_size"] = budgeted.max_rows
        else:
            self.schedule = GroupedSchedule(self.order, lengths, config, world_size)
            self.settings["global batch"] = self.global_batch

    def length(self, start: Cursor) -> int:
        """The steps in the epoch of a cursor."""
        return start.step + self.schedule.left(start)

    def start_of(self, epoch: int) -> Cursor:
        return Cursor(epoch)

    def end_of(self, epoch: int, following: Cursor) -> Cursor:
        return Cursor(epoch, 0, self.order.size, 0, following.tokens)

    def counts(self, start: Cursor) -> dict[str, int]:
        """What the epoch leaves out."""
        drops = self.config.drop_last and not self.config.has_buffers
        return {"dropped_rows": (self.order.size - start.position) % self.global_batch if drops else 0}

    def steps(self, start: Cursor, rank: int) -> Iterator[TrainingStep]:
        return self.schedule.steps(start, rank)

    def at(self, start: Cursor, epoch: int, step: int) -> list[TrainingStep]:
        """A step on every rank, or nothing if there is none. `start` is where the loader's pass starts."""
        if epoch != start.epoch or step < start.step:
            start = Cursor(epoch)
        return self.schedule.at(start, step - start.step) if min(step, epoch) >= 0 else []

    def dump(self, cursor: Cursor) -> dict[str, Any]:
        pins = [Pin(stream.version_number, stream.fingerprint) for stream in self.streams]
        format = 2 if "group_by_length" in self.settings else 1
        return msgspec.to_builtins(State(format, *cursor, self.global_batch, pins, self.settings))

    def check(self, state: State) -> None:
        if state.position > self.order.size:
            raise ConfigError(
                f"The state is damaged: its position is past the epoch's {self.order.size:,} rows. "
                "Load the state of another checkpoint."
            )
        if state.global_batch != self.global_batch:
            log.warning(
                "The global batch was %d when the state was saved, and is now %d. No row is lost or "
                "repeated, but the steps hold other rows. To get the same steps, keep batch_size times "
                "world_size the same.",
                state.global_batch,
                self.global_batch,
            )
