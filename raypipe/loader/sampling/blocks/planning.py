"""A loader's weights, phases and warm-up as rows of the order."""

import math
from collections.abc import Sequence
from functools import cached_property
from typing import Any

from raypipe.config import LoaderConfig
from raypipe.config.loader import RELATIVE_WEIGHTS
from raypipe.config.phases import PhaseConfig
from raypipe.errors import ConfigError
from raypipe.loader.sampling.blocks.layout import Phase
from raypipe.loader.sampling.blocks.sources import SourceRows
from raypipe.loader.sampling.weights import epoch_rows, require_lengths
from raypipe.loader.shards.catalog import Catalog
from raypipe.shares import apportion, dealt

_PRECISION = 2**40  # of a phase's shares
_BUDGETED_SLOTS = (
    256  # with max_tokens no step has a fixed number of rows, so the order is dealt to this many
)


class Planner:
    """Users count stored rows. Under packing, the order's rows are packed ones."""

    def __init__(
        self, catalog: Catalog, sources: Sequence[Sequence[SourceRows]], config: LoaderConfig, world_size: int
    ) -> None:
        self._catalog, self._streams, self._config, self._world_size = (
            catalog,
            catalog.streams,
            config,
            world_size,
        )
        self._rows = [sum(source.rows for source in own) for own in sources]
        self.global_batch = _BUDGETED_SLOTS if config.max_tokens else config.batch_size * world_size
        self._means: dict[int, float] = {}

    def stored(self, stream: int, rows: int) -> int:
        """The stored rows in so many of the order's."""
        return round(rows * self._streams[stream].rows / self._rows[stream]) if rows else 0

    def _mean_length(self, stream: int, feature: str) -> float:
        if stream not in self._means:
            require_lengths(self._streams[stream], feature, self._config.max_seq_len)
            self._means[stream] = self._catalog.mean_length(stream, self._config.max_seq_len)
        return self._means[stream]

    def tokens(self, stream: int, rows: float, feature: str = "until_tokens") -> float:
        """Those to be expected in so many of the order's rows."""
        if not rows:
            return 0
        return rows * self._streams[stream].rows / self._rows[stream] * self._mean_length(stream, feature)

    def _step_tokens(self, shares: Sequence[int], global_batch: int) -> float:
        rows = (global_batch * share / sum(shares) for share in shares)
        return max(1, sum(self.tokens(stream, each) for stream, each in enumerate(rows)))

    @cached_property
    def epoch_rows(self) -> list[int]:
        """Stored rows, by the streams' own weights."""
        return epoch_rows(self._catalog, self._config)

    @cached_property
    def _epoch_shares(self) -> list[int]:
        sizes = zip(self.epoch_rows, self._rows, self._streams, strict=True)
        return [
            max(1, (2 * count * rows + own.rows) // (2 * own.rows)) if count else 0
            for count, rows, own in sizes
        ]

    def whole_epoch(self) -> list[Phase]:
        if not self._config.phases:
            return [Phase(sum(self._epoch_shares), self.global_batch, self._epoch_shares)]
        phases = self.phases(0, 0)
        for number in (number for number, phase in enumerate(phases) if phase.rows == 0):
            step = sum((phase.rows or 0) // phase.global_batch for phase in phases[:number])
            raise ConfigError(
                f"The phases are out of order: phases.{number} would end no later than it starts, at step "
                f"{step:,}. Give it a later end: until_step and until_tokens count from the start of the run."
            )
        return phases

    def rest_of_epoch(self, left: list[int], drawn: list[int], is_same_mix: bool) -> list[int]:
        """Each stream's rows after a change, from those left in its pass and those it gave in the epoch."""
        shares, kinds = self._epoch_shares, {kind for own in self._streams for kind in own.config.weights}
        if not (kinds or self._config.epoch_size):
            return left
        if kinds <= set(RELATIVE_WEIGHTS) and not is_same_mix:
            return apportion(max(0, sum(shares) - sum(drawn)), shares)
        return [max(0, share - count) for share, count in zip(shares, drawn, strict=True)]

    def warmed_up(self, shares: list[int], tokens: float) -> list[Phase]:
        """An epoch, or its rest after so many tokens. Each size of a warm-up lasts in proportion to it."""
        config, phases, rows, reached = self._config, [], sum(shares), 0
        sizes = range(
            config.batch_size_warmup_min_size or config.batch_size, config.batch_size, config.microbatch_size
        )
        for size in sizes if rows else ():
            reached, batch = reached + size, size * self._world_size
            goal, step_tokens = (
                (config.batch_size_warmup_tokens or 0) * reached / sum(sizes),
                self._step_tokens(shares, batch),
            )
            steps = max(0, math.ceil((goal - tokens) / step_tokens))
            if steps * batch > sum(shares):
                raise ConfigError(
                    'With shuffle="blocks", the batch size warm-up must end within an epoch. '
                    "Shorten it, raise epoch_size, or give phases with a batch_size each."
                )
            phases.append(Phase(steps * batch, batch, shares))
            tokens += steps * step_tokens
            shares = [
                share - count for share, count in zip(shares, dealt(steps * batch, shares), strict=True)
            ]
            if not any(shares):
                break
        return [*(phase for phase in phases if phase.rows), Phase(sum(shares), self.global_batch, shares)]

    def phases(self, step: int, tokens: float) -> list[Phase]:
        """The run from some step on. A phase that is over by then has no rows."""
        found = []
        for number, phase in enumerate(self._config.phases or ()):
            shares, batch = self._shares(phase, number), self._batch(phase, number)
            step_tokens = self._step_tokens(shares, batch) if self.counts_tokens else 0
            if phase.until_tokens:
                steps = max(0, math.ceil((phase.until_tokens - tokens) / step_tokens - 1e-9))
            else:
                steps = max(0, (phase.until_step or 0) - step)
            found.append(Phase(None if phase.is_open else steps * batch, batch, shares))
            step, tokens = step + steps, tokens + steps * step_tokens
        return found

    @property
    def counts_tokens(self) -> bool:
        config = self._config
        return bool(config.batch_size_warmup_tokens) or any(
            phase.until_tokens for phase in config.phases or ()
        )

    def described(self) -> list[dict[str, Any]]:
        """The phases as given, in a form that is the same on any world size."""
        return [
            phase.model_dump(exclude_none=True, exclude={"batch_size", "global_batch_size"})
            | {"global_batch_size": self._batch(phase, number)}
            for number, phase in enumerate(self._config.phases or ())
        ]

    def _batch(self, phase: PhaseConfig, number: int) -> int:
        size = phase.global_batch_size or (phase.batch_size or self._config.batch_size) * self._world_size
        if size % (self._world_size * (each := self._config.microbatch_size)):
            raise ConfigError(
                f"phases.{number}: a global batch of {size} cannot be divided among {self._world_size} "
                f"rank{'s' * (self._world_size > 1)}{f' in microbatches of {each}' * (each > 1)}. "
                f"Make the phase's global batch a multiple of {self._world_size * each}."
            )
        return size

    def _shares(self, phase: PhaseConfig, number: int) -> list[int]:
        weights = [0.0] * len(self._streams)
        for name, weight in phase.named.items():
            stream = self._named(name, f"phases.{number}")
            if weight and not self._rows[stream]:
                raise ConfigError(
                    f'phases.{number}: the stream "{name}" has no rows, so its weight cannot be met. '
                    "Check its split and source, or remove it from the weights."
                )
            if weight and phase.token_weights:
                weights[stream] += weight / max(1e-9, self.tokens(stream, 1, "token_weights"))
            elif weight:
                weights[stream] += weight * self._rows[stream] / self._streams[stream].rows
        if not any(found := weights if phase.named else self._epoch_shares):
            raise ConfigError(
                f"phases.{number}: no stream gives any row. Give a weight above 0 to a stream that has rows."
            )
        return apportion(_PRECISION, found)

    def _named(self, name: str, where: str) -> int:
        """A stream by its own name, or by that of its only source."""
        names = [stream.name for stream in self._streams]
        if name in names:
            return names.index(name)
        sources = [stream.shards.by_source for stream in self._streams]
        holders = [at for at, own in enumerate(sources) if name in own]
        if len(holders) == 1 and len(sources[holders[0]]) == 1:
            return holders[0]
        cause = "is not the name of a stream or source"
        if holders:
            cause = "is a source that shares its stream with other sources, or is in several streams"
        raise ConfigError(
            f'{where}: "{name}" {cause}. Add a stream of that name to streams, or use one of these streams: '
            f"{', '.join(names)}."
        )
