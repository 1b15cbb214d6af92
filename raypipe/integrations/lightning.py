"""The loader as a data module of Lightning, whose checkpoints then hold the place in the data."""

from collections.abc import Iterator, Mapping
from typing import Any

from lightning.pytorch import LightningDataModule

from raypipe.errors import ConfigError
from raypipe.integrations import pretraining
from raypipe.loader.loader import Loader

__all__ = ["RaypipeDataModule"]

_STATE_KEY = "raypipe"
_ENDLESS = 2**31 - 1


class RaypipeDataModule(LightningDataModule):  # type: ignore[misc]
    """Pass it to `Trainer.fit`. Batches are those of `raypipe.dataloader(data, **settings)`.

    `validation` holds all the settings of a second loader on the same data, such as its `split`.
    `loader` is the training loader, once the trainer has asked for it.
    """

    def __init__(
        self,
        data: Any = None,
        *,
        validation: Mapping[str, Any] | None = None,
        allow_changes: bool = False,
        **settings: Any,
    ) -> None:
        super().__init__()
        self._data, self._settings, self._validation = data, settings, validation or {}
        self._allow_changes = allow_changes
        self._restored: dict[str, Any] | None = None  # it comes before the ranks are known
        self._batches: _TrainingBatches | None = None
        self.loader: Loader | None = None
        if validation is not None:  # Lightning validates whenever the hook is overridden
            self.val_dataloader = self._validation_batches

    def _rank_loader(self, settings: Mapping[str, Any]) -> Loader:
        if self.trainer is None:
            raise ConfigError("The ranks come from the trainer, so pass this data module to Trainer.fit.")
        group = self.trainer.distributed_sampler_kwargs or {"rank": 0, "num_replicas": 1}
        return pretraining.rank_loader(self._data, settings, group["rank"], group["num_replicas"])

    def train_dataloader(self) -> Any:
        if self._batches is None:
            loader = self._rank_loader(self._settings)
            if self._restored is not None:
                pretraining.restore(loader, self._restored.get(_STATE_KEY), self._allow_changes)
            elif self.trainer.ckpt_path and self.trainer.global_step and not self._allow_changes:
                raise ConfigError(
                    f"The checkpoint holds no state of the data module {type(self).__qualname__}. "
                    "To start the data anew, set allow_changes."
                )
            self.loader, self._batches = loader, _TrainingBatches(loader, self.trainer)
        return self._batches

    def _validation_batches(self) -> "_ValidationBatches":
        return _ValidationBatches(self._rank_loader(self._validation))

    def state_dict(self) -> dict[str, Any]:
        if self.loader is None:
            return self._restored or {}
        return {_STATE_KEY: pretraining.saved(self.loader)}

    def load_state_dict(self, state_dict: dict[str, Any]) -> None:
        self._restored, self._batches, self.loader = state_dict, None, None

    def teardown(self, stage: str) -> None:
        """This ends the loader's threads. Another `fit` goes on from here."""
        if stage == "fit" and self.loader is not None:
            self._restored = self.state_dict()
            if self._batches is not None:
                self._batches.close()
            self._batches = None


class _TrainingBatches:
    """Lightning keeps the first epoch's length, so its epochs are equal ranges of one unbroken stream.

    There is always a length. Without one, Lightning reads a batch ahead, and a checkpoint would skip it.
    """

    def __init__(self, loader: Loader, trainer: Any) -> None:
        self._loader, self._trainer, self._stream = loader, trainer, pretraining.whole_run(loader)
        length = pretraining.length_of(loader)
        if length is None:
            length = (
                trainer.max_steps * trainer.accumulate_grad_batches if trainer.max_steps > 0 else _ENDLESS
            )
        self._length = length

    def __len__(self) -> int:
        return self._length

    def __iter__(self) -> Iterator[dict[str, Any]]:
        for batch in self._stream:
            self._trainer.should_stop |= pretraining.has_ended(self._loader)
            yield batch
        self._trainer.should_stop = True

    def close(self) -> None:
        self._stream.close()

    def state_dict(self) -> dict[str, Any]:
        """Lightning warns of a loader without it, but does not restore it after an epoch's end."""
        return {}

    def load_state_dict(self, state_dict: dict[str, Any]) -> None:
        """The data module holds the state."""


class _ValidationBatches:
    def __init__(self, loader: Loader) -> None:
        self._loader, self._start = loader, loader.state_dict()

    def __len__(self) -> int:
        return len(self._loader)

    def __iter__(self) -> Iterator[dict[str, Any]]:
        self._loader.load_state_dict(self._start)  # every validation has the same rows and masks
        return iter(self._loader)
