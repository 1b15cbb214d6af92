"""The loader as Composer, ModernBERT's trainer, must see it.

Composer checkpoints a loader's place only through the `dataset` of a torch DataLoader. Any other
loader it resumes by reading every earlier batch again.
"""

from collections.abc import Iterator, Sequence
from typing import Any

from torch.utils.data import DataLoader, IterableDataset

from raypipe.config import LoaderConfig
from raypipe.errors import RaypipeError
from raypipe.loader.batches import Shape
from raypipe.loader.loader import Loader
from raypipe.loader.shards.streams import Stream


class _Handle(IterableDataset[Any]):
    def __init__(self, loader: Loader, config: LoaderConfig) -> None:
        self._loader, self.tokenizer, self.max_seq_len = loader, config.tokenizer, config.max_seq_len

    def __iter__(self) -> Iterator[Any]:
        raise RaypipeError("This loader batches and divides among ranks by itself. Do not wrap its dataset.")

    def state_dict(self, *_: Any, **__: Any) -> dict[str, Any]:
        """Composer passes the samples that it has seen, which the loader knows."""
        return self._loader.state_dict()

    def load_state_dict(self, state_dict: dict[str, Any]) -> None:
        self._loader.load_state_dict(state_dict)


class ComposerLoader(Loader, DataLoader[Any]):  # type: ignore[misc]
    def __init__(self, streams: Sequence[Stream], config: LoaderConfig, shape: Shape) -> None:
        Loader.__init__(self, streams, config, shape)
        DataLoader.__init__(self, _Handle(self, config), config.batch_size, drop_last=config.drop_last)
