"""The loader for Megatron-Core's schedules: the microbatches of each step, in the keys of its GPTDataset."""

from collections.abc import Iterator, Sequence
from typing import Any, Literal, get_args

import torch
from megatron.core import parallel_state
from megatron.core.dist_checkpointing.mapping import ShardedObject

from raypipe.errors import ConfigError
from raypipe.integrations import pretraining
from raypipe.integrations.pretraining import CausalRows
from raypipe.rows import IGNORED

__all__ = ["RaypipeDataLoader"]

_Boundaries = Literal["cu_seqlens", "attention_mask", "position_ids"]
_STATE_KEY = "raypipe"


class RaypipeDataLoader:
    """It yields, for each optimizer step, the sequence of this rank's microbatches, epoch after epoch.

    Make it on every rank, after `initialize_model_parallel` unless `dp_group` is given. Batch sizes are in
    rows. `boundaries` names the key that keeps documents apart. Other keywords go to `raypipe.dataloader`,
    whose result is `loader`.
    """

    def __init__(
        self,
        data: Any = None,
        *,
        seq_length: int,
        micro_batch_size: int,
        global_batch_size: int,
        boundaries: _Boundaries = "cu_seqlens",
        dp_group: Any = None,
        allow_changes: bool = False,
        **settings: Any,
    ) -> None:
        if boundaries not in get_args(_Boundaries):
            raise ConfigError(
                f"boundaries is {boundaries!r}. Choose from {', '.join(get_args(_Boundaries))}."
            )
        if dp_group is None:
            if not parallel_state.is_initialized():
                raise ConfigError(
                    "The data-parallel group is not known yet. "
                    "Call parallel_state.initialize_model_parallel first, or pass dp_group."
                )
            dp_group = parallel_state.get_data_parallel_group(with_context_parallel=False)
        if boundaries == "cu_seqlens" and parallel_state.get_context_parallel_world_size() > 1:
            raise ConfigError(
                "Context parallelism with cu_seqlens needs each document padded to a multiple of its ranks, "
                'and rows are stored without that. Set boundaries="position_ids".'
            )
        ranks = dp_group.size()
        count = pretraining.rows_per_rank(
            global_batch_size, "global_batch_size", ranks, micro_batch_size, "micro_batch_size"
        )
        self.loader = pretraining.causal_loader(
            data, settings, dp_group.rank(), ranks, count * micro_batch_size, seq_length
        )
        self._size, self._boundaries, self._allow_changes = micro_batch_size, boundaries, allow_changes
        for rows in pretraining.batch_sizes(self.loader):
            self._check(rows)
        self._batches = pretraining.whole_run(self.loader)

    def _check(self, rows: int) -> None:
        if rows % self._size:
            raise ConfigError(
                f"A phase or a warm-up gives each rank {rows} rows, "
                f"which is not a multiple of micro_batch_size ({self._size})."
            )

    def __iter__(self) -> Iterator[Sequence[dict[str, Any]]]:
        return self

    def __next__(self) -> Sequence[dict[str, Any]]:
        self._check(len(rows := CausalRows.of(next(self._batches))))
        return _Step(rows, self._size, self._boundaries)

    def state_dict(self) -> dict[str, Any]:
        """One string, the same on every rank. It counts whole steps."""
        return {_STATE_KEY: pretraining.saved(self.loader)}

    def sharded_state_dict(self) -> dict[str, Any]:
        """For `dist_checkpointing.save` and `load`. One rank writes it, and any number can read it."""
        state, rank = pretraining.saved(self.loader), torch.distributed.get_rank()
        return {_STATE_KEY: ShardedObject("raypipe.loader", state, (1,), (0,), replica_id=rank)}

    def load_state_dict(self, state_dict: dict[str, Any]) -> None:
        pretraining.restore(self.loader, state_dict.get(_STATE_KEY), self._allow_changes)
        self._batches.close()
        self._batches = pretraining.whole_run(self.loader)


class _Step(Sequence[dict[str, Any]]):
    """A microbatch is made each time that it is read, since masks are large and Megatron edits the dict."""

    def __init__(self, rows: CausalRows, size: int, boundaries: _Boundaries) -> None:
        self._rows, self._size, self._boundaries = rows, size, boundaries

    def __len__(self) -> int:
        return len(self._rows) // self._size

    def __getitem__(self, index: Any) -> Any:
        if isinstance(number := range(len(self))[index], range):
            return [self[each] for each in number]
        rows = self._rows.microbatch(number, self._size)
        batch = {
            "tokens": rows.tokens,
            "labels": rows.targets.clamp(min=0),  # Megatron's loss has no index to ignore
            "loss_mask": (rows.targets != IGNORED).float(),
            "position_ids": rows.positions,
        }
        if self._boundaries == "cu_seqlens":
            batch, ends = {name: tensor.view(1, -1) for name, tensor in batch.items()}, rows.boundaries()
            batch |= {"cu_seqlens": ends, "max_seqlen": ends.diff().max().view(1)}
        elif self._boundaries == "attention_mask":
            documents = (rows.positions == 0).cumsum(1)[:, None]
            batch["attention_mask"] = ~(documents[..., :, None] == documents[..., None, :]).tril()
        return rows.columns | batch
