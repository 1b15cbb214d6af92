"""The loader as a data loader of OLMo-core: a rank's whole batch, with shifted labels and `doc_lens`."""

from collections.abc import Iterator
from typing import Any

import torch
from olmo_core.data import DataCollator, TextDataLoaderBase
from olmo_core.distributed.utils import get_rank, get_world_size
from torch.nn.utils.rnn import pad_sequence

from raypipe.errors import ConfigError
from raypipe.integrations import pretraining
from raypipe.integrations.pretraining import CausalRows
from raypipe.rows import IGNORED

__all__ = ["RaypipeDataLoader"]

_STATE_KEY = "raypipe"
_ENDED = (
    "The loader's last phase has ended, and the trainer's max_duration has not. "
    "Set it to Duration.epochs(1), or leave the last phase open-ended."
)


class RaypipeDataLoader(TextDataLoaderBase):  # type: ignore[misc]
    """Pass it to `TrainerConfig.build`, with the train module's `dp_process_group`.

    `global_batch_size` is in tokens. Without `generate_doc_lengths`, the documents in a row attend to each
    other. Other keywords go to `raypipe.dataloader`, whose result is `loader`.
    """

    batches_processed: int
    tokens_processed: int
    _epoch: int | None
    _global_batch_size: int

    def __init__(
        self,
        data: Any = None,
        *,
        sequence_length: int,
        global_batch_size: int,
        dp_process_group: Any = None,
        generate_doc_lengths: bool = True,
        allow_changes: bool = False,
        **settings: Any,
    ) -> None:
        rank, ranks = get_rank(dp_process_group), get_world_size(dp_process_group)
        rows = pretraining.rows_per_rank(
            global_batch_size, "global_batch_size", ranks, sequence_length, "sequence_length"
        )
        self.loader = pretraining.causal_loader(data, settings, rank, ranks, rows, sequence_length)
        super().__init__(
            collator=DataCollator(pad_token_id=settings.get("pad_token_id") or 0),  # evaluators borrow it
            work_dir=".",  # nothing is written
            global_batch_size=global_batch_size,
            dp_world_size=ranks,
            dp_rank=rank,
        )
        self.sequence_length = sequence_length
        self._has_doc_lens, self._allow_changes = generate_doc_lengths, allow_changes

    @property
    def global_batch_size(self) -> int:
        """That of the latest batch, since a phase may change it."""
        return self._global_batch_size

    @global_batch_size.setter
    def global_batch_size(self, tokens: int) -> None:
        if tokens != self._global_batch_size:
            raise ConfigError(
                "The trainer cannot set this loader's batch size. "
                "Give the loader phases with a batch_size, in place of BatchSizeSchedulerCallback."
            )

    @property
    def total_batches(self) -> int | None:
        if self.batches_processed and self.loader.stats["step"] == 0:
            return self.batches_processed  # the loader has moved on, and the trainer has yet to
        return pretraining.length_of(self.loader)

    def reshuffle(self, epoch: int | None = None, **_: Any) -> None:
        """OLMo-core counts epochs from 1. A place within the epoch stands, and so does any in phases."""
        epoch = (self._epoch or 0) + 1 if epoch is None else epoch
        if epoch < 1:
            raise ConfigError(f"OLMo-core counts epochs from 1, so the epoch cannot be {epoch}.")
        if epoch != self._epoch:
            self.reset()
        if self.batches_processed or self.loader.stats["step"]:  # a pass that was left early is not repeated
            self.loader.load_state_dict(self.loader.state_dict())
        self._epoch = epoch
        if not pretraining.has_phases(self.loader):
            self.loader.set_epoch(epoch - 1)

    def _iter_batches(self) -> Iterator[dict[str, Any]]:
        has_ended = pretraining.has_ended(self.loader)
        for batch in () if has_ended else self.loader:
            self._global_batch_size = batch["input_ids"].numel() * self.dp_world_size
            yield self._batch(CausalRows.of(batch))
        if not self.batches_processed:  # the trainer would start one empty epoch after another
            raise ConfigError(_ENDED if has_ended else pretraining.NO_BATCHES)

    def _batch(self, rows: CausalRows) -> dict[str, Any]:
        # The loss is divided by the rank's labels plus its masked rows, which must not come to 0.
        has_labels = bool((rows.targets != IGNORED).any())
        batch: dict[str, Any] = {
            "input_ids": rows.tokens,
            "labels": rows.targets,
            "instance_mask": torch.full((len(rows),), has_labels),
        }
        if self._has_doc_lens:
            by_row = rows.boundaries().diff().split((rows.positions == 0).sum(1).tolist())
            lengths = pad_sequence(list(by_row), batch_first=True)
            batch |= {"doc_lens": lengths, "max_doc_lens": lengths.amax(1).tolist()}
        return rows.columns | batch

    def get_mock_batch(self) -> dict[str, Any]:
        """For the trainer's dry run. It reads no data."""
        shape = (self.rank_batch_size // self.sequence_length, self.sequence_length)
        tokens, positions = torch.zeros(shape, dtype=torch.int64), torch.arange(shape[1]).expand(shape)
        return self._batch(CausalRows(tokens, tokens.clone(), positions, tokens.bool(), {}))

    def state_dict(self) -> dict[str, Any]:
        counts = {"batches_processed": self.batches_processed, "tokens_processed": self.tokens_processed}
        return {_STATE_KEY: pretraining.saved(self.loader), "epoch": self._epoch, **counts}

    def load_state_dict(self, state_dict: dict[str, Any]) -> None:
        pretraining.restore(self.loader, state_dict.get(_STATE_KEY), self._allow_changes)
        self._epoch = state_dict["epoch"]
        self.batches_processed = state_dict["batches_processed"]
        self.tokens_processed = state_dict["tokens_processed"]
