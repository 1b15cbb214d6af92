"""The loader as a data loader of torchtitan: flat microbatches of tokens, with shifted labels."""

import json
from collections.abc import Generator, Iterator
from dataclasses import dataclass, field
from typing import Any

from torchtitan.components.data.loader import BaseDataLoader
from torchtitan.components.data.types import TokenizedTrainingMicrobatch
from torchtitan.models.deepseek_v3.mtp import get_mtp_token_counts

from raypipe.errors import ConfigError
from raypipe.integrations import pretraining
from raypipe.integrations.pretraining import CausalRows
from raypipe.rows import IGNORED

__all__ = ["Microbatch", "RaypipeDataLoader"]

_STATE_KEY = "raypipe"  # it names no rank, so a checkpoint holds one copy and loads on any world size


@dataclass(kw_only=True, slots=True)
class Microbatch(TokenizedTrainingMicrobatch):  # type: ignore[misc]
    """torchtitan's own, and the loader's `columns`, which the model is not given."""

    columns: dict[str, Any]


class RaypipeDataLoader(BaseDataLoader):  # type: ignore[misc]
    """Set a trainer's `dataloader` to a `RaypipeDataLoader.Config`. `loader` is the raypipe loader inside."""

    @dataclass(kw_only=True, slots=True)
    class Config(BaseDataLoader.Config):  # type: ignore[misc]
        data: str | None = None
        """The dataset's URL, unless `settings` name the data."""
        settings: dict[str, Any] = field(default_factory=dict)
        """Keywords of `raypipe.dataloader`, without those for ranks and shapes."""
        num_tokens_per_train_step: int = -1
        """The tokens in a step of the loader, over all ranks. -1 means one microbatch on each."""
        repeat: bool = True
        """Go on to the next epoch when one ends. The validator sets this."""
        allow_changes: bool = False
        """Resume from a checkpoint that was saved with another mix, global batch or version."""

    def __init__(
        self,
        config: Config,
        *,
        dp_world_size: int,
        dp_rank: int,
        max_context_length: int,
        num_tokens_per_microbatch: int,
        **_: Any,
    ) -> None:
        self._config, self.max_num_documents = config, config.max_num_documents
        self._size, rest = divmod(num_tokens_per_microbatch, max_context_length)  # in rows
        if rest:
            raise ConfigError(
                f"training.num_tokens_per_microbatch_per_dp_rank is {num_tokens_per_microbatch:,}. It holds "
                f"whole rows, so it must be a multiple of max_context_length ({max_context_length:,})."
            )
        self._count = 1  # of a rank's microbatches in a step of the loader
        if (tokens := config.num_tokens_per_train_step) != -1:
            self._count = pretraining.rows_per_rank(
                tokens, "num_tokens_per_train_step", dp_world_size, num_tokens_per_microbatch, "a microbatch"
            )
        self.loader = pretraining.causal_loader(
            config.data, config.settings, dp_rank, dp_world_size, self._count * self._size, max_context_length
        )
        for rows in pretraining.batch_sizes(self.loader):
            self._check(rows)
        self._layout = [dp_world_size, self._count, self._size]
        self._used, self._step_start = 0, ""  # microbatches of an unfinished step, and the state before it
        self._microbatches = self._read()

    def _check(self, rows: int) -> None:
        if rows != self._count * self._size:
            raise ConfigError(
                f"A phase or a warm-up gives each rank {rows} rows, and torchtitan takes "
                f"{self._count * self._size} in every step. To change the batch size, resume with another "
                "num_tokens_per_train_step and allow_changes."
            )

    def __iter__(self) -> Iterator[Microbatch]:
        return self._microbatches

    def _read(self) -> Generator[Microbatch, None, None]:
        self._step_start = pretraining.saved(self.loader)
        for batch in pretraining.whole_run(self.loader) if self._config.repeat else self.loader:
            self._check(len(rows := CausalRows.of(batch)))
            for number in range(self._used, self._count):
                microbatch = self._microbatch(rows.microbatch(number, self._size))
                self._used = (number + 1) % self._count
                yield microbatch
            self._step_start = pretraining.saved(self.loader)

    def _microbatch(self, rows: CausalRows) -> Microbatch:
        labels, positions, padding = (
            tensor.flatten() for tensor in (rows.targets, rows.positions, rows.is_padding)
        )
        limit, depth = self.max_num_documents, self._config.num_mtp_layers
        if limit is not None and (documents := int(((positions == 0) & ~padding).sum())) > limit:
            raise ConfigError(
                f"A microbatch holds {documents:,} documents, and max_num_documents is {limit:,}. "
                "The rows are already packed, so raise it."
            )
        in_loss, routed = get_mtp_token_counts(
            target_mask=labels != IGNORED, positions=positions, padding_mask=padding, num_mtp_layers=depth
        )
        return Microbatch(
            input=rows.tokens.flatten(),
            labels=labels,
            positions=positions,
            padding_mask=padding,
            loss_token_counts=in_loss if depth else in_loss[0],
            routing_token_counts=routed,
            columns=rows.columns,
        )

    def state_dict(self) -> dict[str, Any]:
        """One string, the same on every rank."""
        state = self._step_start if self._used else pretraining.saved(self.loader)
        return {_STATE_KEY: json.dumps({"loader": state, "used": self._used, "layout": self._layout})}

    def load_state_dict(self, state_dict: dict[str, Any]) -> None:
        """Iterate anew afterwards."""
        state = json.loads(state_dict.get(_STATE_KEY, "{}"))
        if state.get("used") and state["layout"] != self._layout:
            raise ConfigError(
                "The checkpoint was saved within a step of the loader, since its num_tokens_per_train_step "
                "was not the trainer's. It resumes only with the same ranks and sizes."
            )
        pretraining.restore(self.loader, state.get("loader"), self._config.allow_changes)
        self.close()
        self._used, self._step_start, self._microbatches = state["used"], state["loader"], self._read()

    def close(self) -> None:
        self._microbatches.close()
