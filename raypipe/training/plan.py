"""Everything that follows from a loader's streams and settings, checked before the first batch."""

from collections.abc import Sequence
from typing import Any

from raypipe.config import LoaderConfig
from raypipe.errors import ConfigError
from raypipe.training.catalog import Catalog
from raypipe.training.order import Order
from raypipe.training.packer import PackedSchedule
from raypipe.training.steps import RowSchedule, Schedule
from raypipe.training.streams import Stream
from raypipe.training.weights import epoch_rows, require_lengths


class Plan:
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
