"""Everything that follows from a loader's streams and settings, checked before the first batch."""

from collections.abc import Sequence
from typing import Any

from raypipe.config import LoaderConfig
from raypipe.errors import ConfigError
from raypipe.loader.sampling.grouped_steps import BudgetSchedule, GroupedSchedule, OrderedLengths
from raypipe.loader.sampling.order import Order
from raypipe.loader.sampling.packer import PackedSchedule
from raypipe.loader.sampling.steps import RowSchedule, Schedule
from raypipe.loader.sampling.weights import epoch_rows, require_lengths
from raypipe.loader.shards.catalog import Catalog
from raypipe.loader.shards.streams import Stream


class SamplingPlan:
    def __init__(self, streams: Sequence[Stream], config: LoaderConfig, world_size: int) -> None:
        self.streams, self.catalog = streams, Catalog(streams, config.cache_limit)
        self.global_batch = config.batch_size * world_size
        self.epoch_rows = epoch_rows(self.catalog, config)
        self.order = Order(self.catalog, self.epoch_rows, config)
        self.schedule: Schedule = RowSchedule(self.order, config, world_size)
        keys = ["shuffle", "shuffle_seed", "sequence_packing", *["shuffle_shards"] * config.shuffle]
        if config.sequence_packing:
            for stream in streams:
                require_lengths(stream, "sequence_packing", config.max_seq_len)
            if not config.max_seq_len:
                raise ConfigError("sequence_packing needs max_seq_len.")
            self.schedule = PackedSchedule(self.order, self.catalog, config, config.max_seq_len, world_size)
            keys += ["max_seq_len", "microbatch_size", "packing_buffer_size"]
        # All that decides which row stands at a position.
        self.settings: dict[str, Any] = {key: getattr(config, key) for key in keys}
        self.settings |= {"epoch_rows": self.epoch_rows, "interleaved": self.order.interleaves}
        if config.groups:
            self._group(config, world_size)

    def _group(self, config: LoaderConfig, world_size: int) -> None:
        for stream in self.streams:
            require_lengths(
                stream, "max_tokens" if config.max_tokens else "group_by_length", config.max_seq_len
            )
        lengths = OrderedLengths(self.order, self.catalog, self.epoch_rows, config)
        self.settings |= {"max_seq_len": config.max_seq_len, "group_by_length": True}
        if config.max_tokens:
            self.schedule = budgeted = BudgetSchedule(
                self.order, lengths, config, config.max_tokens, world_size
            )
            self.settings |= {"max_tokens": config.max_tokens, "padding_free": config.padding_free}
            self.settings["batch_size"] = budgeted.max_rows
        else:
            self.schedule = GroupedSchedule(self.order, lengths, config, world_size)
            self.settings["global batch"] = self.global_batch
