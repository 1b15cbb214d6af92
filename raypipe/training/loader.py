"""The loader: batches of one split in stored order, built ahead by threads."""

from collections.abc import Iterator
from typing import TYPE_CHECKING, Annotated

from pydantic import Field

from raypipe.config.section import Count, Section
from raypipe.dataset import Split
from raypipe.errors import ConfigError
from raypipe.prefetch import prefetched
from raypipe.training.collate import padded

if TYPE_CHECKING:
    import torch

DEFAULT_PREFETCH_FACTOR = 2


class LoaderConfig(Section):
    batch_size: Count
    num_workers: Annotated[int, Field(ge=0)]
    prefetch_factor: Count | None
    drop_last: bool


class Loader:
    """Each pass over it is one epoch. Get one from `raypipe.dataloader`."""

    def __init__(self, split: Split, config: LoaderConfig) -> None:
        try:
            import torch
        except ImportError as error:
            raise ConfigError(
                "The loader needs PyTorch. Install torch, or raypipe's extra `torch`."
            ) from error
        self._to_tensor = torch.from_numpy
        self._shards, self._config = split._shards, config

    def __len__(self) -> int:
        full, left = divmod(len(self._shards), self._config.batch_size)
        return full + bool(left and not self._config.drop_last)

    def _batch(self, step: int) -> "dict[str, torch.Tensor]":
        shards, size = self._shards, self._config.batch_size
        rows = shards.read(step * size, min((step + 1) * size, len(shards)))
        arrays = padded(rows, shards.packed_length, shards.pad_id)
        return {name: self._to_tensor(array) for name, array in arrays.items()}

    def __iter__(self) -> "Iterator[dict[str, torch.Tensor]]":
        workers, steps = self._config.num_workers, range(len(self))
        if not workers:
            return map(self._batch, steps)
        depth = workers * (self._config.prefetch_factor or DEFAULT_PREFETCH_FACTOR)
        return prefetched(self._batch, steps, workers, depth)
