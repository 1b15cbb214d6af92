"""What the adapters for pretraining frameworks share: a rank's loader, its state, and rows of one shape."""

import json
from collections.abc import Generator, Mapping
from dataclasses import dataclass
from typing import Any

import torch
from torch import Tensor

from raypipe.api import dataloader
from raypipe.errors import ConfigError
from raypipe.loader.loader import Loader
from raypipe.rows import IGNORED

NO_BATCHES = "An epoch has no batch. If the data is less than a global batch, leave out drop_last."
_KEYS = ["input_ids", "attention_mask", "position_ids", "labels"]
# Passed to the loader, so that neither a config nor a dataset's stored defaults can change the shape.
_FIXED_SHAPE = {
    "keys": _KEYS,
    "padding_free": False,
    "block_mask": False,
    "sequence_id": False,
    "position_offset": 0,
    "mlm_probability": None,
    "group_by_length": False,
    "max_tokens": None,
    "microbatch_size": 1,
}


def _refuse(settings: Mapping[str, Any], taken: Mapping[str, Any], reason: str) -> None:
    overridden = {override.partition("=")[0].strip() for override in settings.get("overrides", ())}
    for key in taken:
        if key in settings or key in overridden:
            raise ConfigError(f"{key} cannot be set here, since {reason}. Leave it out.")


def rank_loader(data: Any, settings: Mapping[str, Any], rank: int, world_size: int) -> Loader:
    ranks: dict[str, Any] = {"rank": rank, "world_size": world_size}
    _refuse(settings, ranks, "it comes from the trainer's data-parallel group")
    return dataloader(data, **settings, **ranks)


def causal_loader(
    data: Any, settings: Mapping[str, Any], rank: int, world_size: int, rows: int, length: int
) -> Loader:
    """Its batches have `rows` rows of `length` tokens, even the last, until a phase sets another size."""
    sizes = {"batch_size": rows, "max_seq_len": length}
    _refuse(settings, sizes, "it follows from the trainer's batch size and sequence length")
    _refuse(settings, _FIXED_SHAPE, "the trainer takes causal rows of one length, in its own layout")
    drops = bool(settings.get("drop_last"))
    if not settings.get("pad_last", True) and not drops:
        raise ConfigError("The trainer takes no short batch, so pad_last=False needs drop_last=True.")
    whole = {"drop_last": drops, "pad_last": not drops, **settings, **sizes, **_FIXED_SHAPE}
    return rank_loader(data, whole, rank, world_size)


def rows_per_rank(total: int, name: str, ranks: int, unit: int, unit_name: str) -> int:
    """How many times `unit` goes into a rank's share of `total`. The names are for the error."""
    if min(total, unit) < 1 or total % (ranks * unit):
        raise ConfigError(
            f"{name} is {total:,}. It must be a positive multiple of {unit_name} ({unit:,}) "
            f"times the data-parallel ranks ({ranks:,})."
        )
    return total // (ranks * unit)


def length_of(loader: Loader) -> int | None:
    """None if the last phase is open-ended."""
    try:
        return len(loader)
    except TypeError:
        return None


def has_phases(loader: Loader) -> bool:
    """They may come from a config or from the dataset's defaults, so the keywords do not tell."""
    return "phases" in loader.state_dict()["settings"]


def batch_sizes(loader: Loader) -> list[int]:
    """The rows on a rank in each phase, if there are phases."""
    return [phase["batch_size"] for phase in loader.schedule()] if has_phases(loader) else []


def has_ended(loader: Loader) -> bool:
    """Whether the last phase is over. Another pass would start again with the first."""
    return loader.epoch > 0 and loader.stats["step"] == 0 and has_phases(loader)


def whole_run(loader: Loader) -> Generator[dict[str, Any], None, None]:
    """Epoch after epoch, from where the loader stands. Only the last of its phases ends it."""
    empty_passes = 0
    while empty_passes < 2:  # one may be the rest of an epoch that was resumed
        if has_ended(loader):
            return
        empty_passes += 1
        for batch in loader:
            empty_passes = 0
            yield batch
    raise ConfigError(NO_BATCHES)


def saved(loader: Loader) -> str:
    """One opaque value. Checkpointers flatten a dict, and then expect the same keys in every save."""
    return json.dumps(loader.state_dict())


def restore(loader: Loader, state: Any, allow_changes: bool) -> None:
    try:
        parsed = json.loads(state)
    except (TypeError, ValueError):
        raise ConfigError(
            "The checkpoint holds no state of a raypipe loader. "
            "To start the data anew, load it without the data loader's state."
        ) from None
    loader.load_state_dict(parsed, allow_changes=allow_changes)


@dataclass(frozen=True)
class CausalRows:
    """Tensors of shape (rows, length), as a trainer that does not shift labels takes them."""

    tokens: Tensor
    targets: Tensor  # the next token, or IGNORED. A document's last token has none
    positions: Tensor  # from 0 in each document, and in a row's padding, so that every 0 is a boundary
    is_padding: Tensor
    columns: dict[str, Any]

    @classmethod
    def of(cls, batch: Mapping[str, Any]) -> "CausalRows":
        tokens, mask = batch["input_ids"], batch["attention_mask"]
        targets = batch["labels"].roll(-1, 1)
        targets[:, -1] = IGNORED
        is_padding = mask == 0
        in_padding = torch.arange(tokens.shape[1]) - mask.sum(1, keepdim=True)
        made = [targets, torch.where(is_padding, in_padding, batch["position_ids"]), is_padding]
        if tokens.is_pinned():
            made = [tensor.pin_memory() for tensor in made]
        columns = {name: values for name, values in batch.items() if name not in _KEYS}
        if any(len(values) != len(tokens) for values in columns.values()):
            raise ConfigError(
                "The trainer divides a batch by rows, and under sequence_packing a column has a value "
                "for each document. Leave out columns."
            )
        return cls(tokens, made[0], made[1], made[2], columns)

    def __len__(self) -> int:
        return len(self.tokens)

    def microbatch(self, number: int, size: int) -> "CausalRows":
        own = slice(number * size, (number + 1) * size)
        columns = {name: values[own] for name, values in self.columns.items()}
        return CausalRows(
            self.tokens[own], self.targets[own], self.positions[own], self.is_padding[own], columns
        )

    def boundaries(self) -> Tensor:
        """Where each document and each row's padding starts, with the rows end to end, and then the end."""
        starts = (self.positions.flatten() == 0).nonzero().flatten()
        return torch.cat([starts, torch.tensor([self.tokens.numel()])]).int()
