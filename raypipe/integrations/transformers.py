"""What Hugging Face's Trainer needs to group by stored lengths, and to train from our loader."""

from collections.abc import Callable, Iterable, Iterator, Sized
from itertools import islice
from typing import Any

from raypipe.errors import ConfigError
from raypipe.loader.lengths import lengths_of
from raypipe.loader.loader import Loader
from raypipe.loader.sampling.sampler import LengthGroupedSampler
from raypipe.rows import IGNORED

_STATE_KEY = "raypipe.Loader"  # in trainer_state.json, so it is saved with the step that it belongs to


class TrainerMixin:
    """List it before the trainer: `class MyTrainer(raypipe.TrainerMixin, Trainer)`.

    With `train_sampling_strategy="group_by_length"`, lengths are found without reading rows.
    `train_dataset` and `eval_dataset` may be loaders. No training row is repeated to even out the ranks.
    """

    args: Any
    state: Any
    train_dataset: Any
    eval_dataset: Any
    processing_class: Any
    _train_batch_size: int
    _raypipe_sampler: LengthGroupedSampler | None = None

    @property
    def _trainer(self) -> Any:
        return super()

    def _grouping_sampler(self, dataset: Any, batch_size: int) -> LengthGroupedSampler | None:
        args = self.args
        if args.train_sampling_strategy != "group_by_length" or not isinstance(dataset, Sized):
            return None
        column = getattr(self.processing_class, "model_input_names", ["input_ids"])[0]
        lengths = lengths_of(dataset, column, progress=args.local_process_index == 0)
        seed = args.seed if args.data_seed is None else args.data_seed
        return LengthGroupedSampler(lengths, batch_size * args.world_size, seed=seed)

    def _get_train_sampler(self, train_dataset: Any = None) -> Any:
        dataset = self.train_dataset if train_dataset is None else train_dataset
        size = self._train_batch_size * self.args.gradient_accumulation_steps
        self._raypipe_sampler = sampler = self._grouping_sampler(dataset, size)
        return self._trainer._get_train_sampler(train_dataset) if sampler is None else sampler

    def _get_eval_sampler(self, eval_dataset: Any) -> Any:
        sampler = self._grouping_sampler(eval_dataset, self.args.eval_batch_size)
        return self._trainer._get_eval_sampler(eval_dataset) if sampler is None else sampler

    def get_train_dataloader(self) -> Any:
        if isinstance(self.train_dataset, Loader):
            return _TrainingBatches(self.train_dataset, self)
        prepared = self._trainer.get_train_dataloader()
        _share_last_step(prepared)
        return prepared

    def get_resumed_dataloader(self, dataloader: Any, num_batches: int) -> Any:
        if isinstance(dataloader, _TrainingBatches):
            dataloader.skipped = num_batches
            return dataloader
        if self._raypipe_sampler is not None:  # Trainer's own call does not get through Accelerate's wrappers
            self._raypipe_sampler.set_epoch(int(self.state.epoch))
        return self._trainer.get_resumed_dataloader(dataloader, num_batches)

    def get_eval_dataloader(self, eval_dataset: Any = None) -> Any:
        dataset = self.eval_dataset if eval_dataset is None else eval_dataset
        dataset = self.eval_dataset[dataset] if isinstance(dataset, str) else dataset
        return (
            _Batches(dataset)
            if isinstance(dataset, Loader)
            else self._trainer.get_eval_dataloader(eval_dataset)
        )


def _for_model(batch: dict[str, Any]) -> dict[str, Any]:
    return {name: value for name, value in batch.items() if name != "is_filler"}


class _Batches:
    """Accelerate never sees it, so the rows are divided among the ranks only once."""

    def __init__(self, loader: Loader) -> None:
        self._loader = loader
        loader.set_epoch(0)  # every evaluation has the same masks

    def __len__(self) -> int:
        return len(self._loader)

    def __iter__(self) -> Iterator[dict[str, Any]]:
        return map(_for_model, self._loader)


class _TrainingBatches:
    """Trainer takes all its epochs to be as long as the first, and a packed or budgeted one is not.

    So its epochs are equal ranges of one unbroken stream, and nothing is lost between them.
    """

    def __init__(self, loader: Loader, trainer: TrainerMixin) -> None:
        self._loader, self._trainer, self._length = loader, trainer, len(loader)
        self._stream: Iterator[dict[str, Any]] | None = None
        self.skipped = 0  # of the epoch that is resumed

    def __len__(self) -> int:
        return self._length

    def __iter__(self) -> Iterator[dict[str, Any]]:
        self._stream = self._stream or self._batches()
        count, self.skipped = self._length - self.skipped, 0
        return islice(self._stream, count)

    def _batches(self) -> Iterator[dict[str, Any]]:
        loader, state = self._loader, self._trainer.state
        if state.global_step and not self._trainer.args.ignore_data_skip:
            if _STATE_KEY not in state.stateful_callbacks:
                raise ConfigError(
                    "The checkpoint holds no state of a raypipe loader. "
                    "To start the data anew, set ignore_data_skip."
                )
            loader.load_state_dict(state.stateful_callbacks[_STATE_KEY])
        while True:
            for batch in loader:
                state.stateful_callbacks[_STATE_KEY] = loader.state_dict()
                yield _for_model(batch)


def _share_last_step(prepared: Any) -> None:
    """Accelerate fills a short last step with the epoch's first rows, unless each rank has a batch."""
    shard = getattr(prepared, "batch_sampler", None)
    if shard is None or getattr(shard, "num_processes", 1) == 1 or shard.split_batches or shard.drop_last:
        return
    shard.batch_sampler = _Shares(shard.batch_sampler.sampler, shard.batch_size, shard.num_processes)
    shard.batch_size = None
    inner = prepared.base_dataloader
    inner.collate_fn = _WithFillers(inner.collate_fn, inner.dataset)


class _Shares:
    """Each rank's batch in turn. The last step is shared evenly, and may leave a rank with none."""

    def __init__(self, sampler: Iterable[int], batch_size: int, ranks: int) -> None:
        self.sampler: Any = sampler  # Accelerate passes the epoch on under this name
        self._step, self._ranks = batch_size * ranks, ranks

    def __len__(self) -> int:
        return -(-len(self.sampler) // self._step) * self._ranks

    def __iter__(self) -> Iterator[list[int]]:
        rows = iter(self.sampler)
        while step := list(islice(rows, self._step)):
            for rank in range(self._ranks):
                yield step[-(-len(step) * rank // self._ranks) : -(-len(step) * (rank + 1) // self._ranks)]


class _WithFillers:
    """A rank that is left with no row must still take the step, so it gets one without labels."""

    def __init__(self, collate: Callable[[list[Any]], Any], dataset: Any) -> None:
        self._collate, self._dataset = collate, dataset

    def __call__(self, rows: list[Any]) -> Any:
        batch = self._collate(rows or [self._dataset[0]])
        if not rows and "labels" in batch and not batch["labels"].is_floating_point():
            batch["labels"] = batch["labels"].new_full(batch["labels"].shape, IGNORED)
        return batch
