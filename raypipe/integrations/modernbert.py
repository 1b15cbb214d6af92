"""ModernBERT's `train_loader` section as our settings, and our batches in its shapes."""

from itertools import pairwise
from typing import Any, Literal

import numpy as np
from pydantic import create_model

from raypipe.config import LoaderConfig, plain
from raypipe.config.section import Section
from raypipe.errors import ConfigError
from raypipe.loader.batches import Shape
from raypipe.loader.collate import padding
from raypipe.loader.collate.padding import Segments
from raypipe.loader.loader import Loader
from raypipe.loader.opening import Opener
from raypipe.loader.shards.streams import log
from raypipe.rows import offsets_of

_WARM_UP = ("batch_size_warmup_min_size", "batch_size_warmup_tokens")
_PACKING = ("packing_buffer_size", "packing_prefetch_factor", *_WARM_UP)
_LOADER = ("drop_last", "num_workers", "pin_memory", "persistent_workers", "timeout", "prefetch_factor")
_DATASET = (
    *("max_seq_len", "mlm_probability", "eos_token_id", "bos_token_id", "shuffle", "shuffle_seed"),
    *("local", "remote", "split", "streams", "epoch_size", "predownload", "cache_limit"),
    *("download_retry", "download_timeout", "validate_hash", "keep_zip"),
    *("storage_options", "version", "shuffle_shards", "token_column", "token_encoding_type"),  # ours
)
_WITHOUT_EFFECT = (
    "shuffle_algo",
    "partition_algo",
    "num_canonical_nodes",
    "shuffle_block_size",
    "tokenizer_name",
)
_DEFAULTS = {
    "pin_memory": True,
    "persistent_workers": True,
    "predownload": 100_000,
    "download_retry": 2,
    "download_timeout": 60,
}


def _section(name: str, passed_on: tuple[str, ...], /, **fields: Any) -> Any:
    """It checks the keys. LoaderConfig checks the values."""
    return create_model(name, __base__=Section, **dict.fromkeys(passed_on, (Any, None)), **fields)  # type: ignore[call-overload]


_Dataset = _section("Dataset", (*_DATASET, *_WITHOUT_EFFECT, "group_method"), streaming=(bool, True))
_TrainLoader = _section(
    "TrainLoader",
    (*_LOADER, *_PACKING),
    name=(Literal["text"], "text"),
    dataset=(_Dataset, ...),
    sequence_packing=(bool, False),
)


def _set(given: Any) -> Any:
    """Their configs leave a key null or empty to mean that it is not set."""
    if not isinstance(given, dict):
        return given
    return {key: _set(value) for key, value in given.items() if value is not None and value != ""}


def build_text_dataloader(
    cfg: Any, tokenizer: Any, device_batch_size: int, device_microbatch_size: int | None = None
) -> Loader:
    """Make a loader for ModernBERT's `main.py`, in place of its own function of this name.

    Args:
        cfg: The `train_loader` or `eval_loader` section of a ModernBERT config.
        tokenizer: The tokenizer from `transformers`, which gives the ids for padding and masking.
        device_batch_size: The rows in a batch on each rank.
        device_microbatch_size: With `sequence_packing`, the length of a packed row in multiples of
            `max_seq_len`.

    Returns:
        A loader with batches in ModernBERT's shapes, whose position Composer saves in its checkpoints.
    """
    from raypipe.integrations.composer import ComposerLoader  # it imports torch

    config, shape = _translate(cfg, tokenizer, device_batch_size, device_microbatch_size)
    return ComposerLoader(Opener(None).streams(config), config, shape)


def _translate(cfg: Any, tokenizer: Any, batch_size: int, microbatch_size: Any) -> tuple[LoaderConfig, Shape]:
    section = _TrainLoader.checked(plain(cfg))
    dataset = section.dataset
    if dataset.group_method is not None:
        raise ConfigError(
            "dataset.group_method is not supported. To join documents into full rows, "
            "build the dataset with packing.strategy: concat."
        )
    if dataset.max_seq_len is None:
        raise ConfigError("dataset.max_seq_len is required. Set it to the length of a row.")
    given = {key: getattr(section, key) for key in _LOADER + _PACKING * section.sequence_packing}
    settings = _DEFAULTS | _set(given | {key: getattr(dataset, key) for key in _DATASET})
    if isinstance(dataset.streams, dict) and dataset.streams:  # a name alone is a stream too
        settings["streams"] = {name: _set(stream) for name, stream in dataset.streams.items()}
    settings |= {
        "tokenizer": tokenizer,
        "batch_size": batch_size,
        "keys": ("input_ids", "attention_mask", "labels"),
    }
    if not dataset.streaming and "local" in settings:
        settings.pop("remote", None)
    if len(settings.keys() & _WARM_UP) == 1:
        log.warning("There is no batch size warm-up, since it needs both %s and %s.", *_WARM_UP)
        settings = {key: value for key, value in settings.items() if key not in _WARM_UP}
    if section.sequence_packing:
        settings |= {"sequence_packing": True, "microbatch_size": microbatch_size}
        return LoaderConfig.checked(settings), _packed
    settings["sequence_id"] = bool(settings.keys() & {"eos_token_id", "bos_token_id"})
    return LoaderConfig.checked(settings), _streamed if dataset.streaming else padding.batch


def _streamed(segments: Segments, config: LoaderConfig) -> dict[str, Any]:
    batch = padding.batch(segments, config)
    return batch | {"token_type_ids": np.zeros_like(batch["input_ids"])}


def _packed(segments: Segments, config: LoaderConfig) -> dict[str, Any]:
    rows = [segments.lengths[start:stop] for start, stop in pairwise(segments.bounds)]
    ends = [offsets_of(lengths).astype(np.int32) for lengths in rows]
    return padding.batch(segments, config) | {"cu_seqlens": ends, "max_seqlen": list(map(max, rows))}
