"""The loader as Composer, ModernBERT's trainer, must see it.

Composer checkpoints a loader's place only through the `dataset` of a torch DataLoader. Any other
loader it resumes by reading every earlier batch again.
"""

from collections.abc import Iterator, Sequence
from dataclasses import replace
from typing import Any

import numpy as np
from torch.utils.data import DataLoader, IterableDataset

from raypipe.config import LoaderConfig
from raypipe.errors import RaypipeError
from raypipe.loader.batches import Shape
from raypipe.loader.loader import Loader
from raypipe.loader.plans import Plan
from raypipe.loader.sampling.steps import Cursor, TrainingStep
from raypipe.loader.shards.streams import Stream

_TRAINER_EPOCH = "trainer_epoch"


class _Handle(IterableDataset[Any]):
    def __init__(self, loader: Loader, config: LoaderConfig) -> None:
        self._loader, self.tokenizer, self.max_seq_len = loader, config.tokenizer, config.max_seq_len

    def __iter__(self) -> Iterator[Any]:
        raise RaypipeError("This loader batches and divides among ranks by itself. Do not wrap its dataset.")

    def state_dict(self, num_samples: int = 0, *_: Any, **__: Any) -> dict[str, Any]:
        """Composer passes the samples that it has seen in its epoch."""
        state = self._loader.state_dict()
        # After an epoch's last step the loader is in the next one, and Composer has yet to end this one.
        is_behind = num_samples and state["epoch"] and not state["step"]
        return state | {_TRAINER_EPOCH: state["epoch"] - 1} if is_behind else state

    def load_state_dict(self, state_dict: dict[str, Any]) -> None:
        self._loader.load_state_dict(state_dict)
        if _TRAINER_EPOCH in state_dict:
            self._loader.set_epoch(state_dict[_TRAINER_EPOCH])


class ComposerLoader(Loader, DataLoader[Any]):  # type: ignore[misc]
    def __init__(self, streams: Sequence[Stream], config: LoaderConfig, shape: Shape) -> None:
        Loader.__init__(self, streams, config, shape)
        DataLoader.__init__(self, _Handle(self, config), config.batch_size, drop_last=config.drop_last)

    def _steps(self, plan: Plan, start: Cursor) -> Iterator[TrainingStep]:
        """Without fillers, on which ModernBERT's loss is NaN. Under FSDP, ranks need equally many rows."""
        for step in super()._steps(plan, start):
            if 0 in step.counts and self._world_size == 1:
                step = replace(step, counts=list(filter(None, step.counts)))
            elif 0 in step.counts:
                shares = (next(plan.steps(start, rank)) for rank in range(self._world_size))
                step = _filled(step, next(share for share in shares if len(share.samples)))
            yield step
            start = step.after


def _filled(step: TrainingStep, other: TrainingStep) -> TrainingStep:
    """With a copy of the other's first row in place of each filler."""
    spare = other.samples[: next(filter(None, other.counts))]
    rows = [row if len(row) else spare for row in np.split(step.samples, np.cumsum(step.counts)[:-1])]
    return replace(step, samples=np.concatenate(rows), counts=list(map(len, rows)))
