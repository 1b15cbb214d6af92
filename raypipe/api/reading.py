"""The functions that read a dataset."""

from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np

from raypipe.api.jobs import Path
from raypipe.config import Config, loader_settings, parse_overrides, plain
from raypipe.dataset import Dataset, Split
from raypipe.loader.arguments import resolve
from raypipe.loader.lengths import lengths_of
from raypipe.loader.loader import Loader
from raypipe.manifest.store import Store
from raypipe.rows import Ints
from raypipe.storage import Location
from raypipe.storage.configs import fetch_config


def open(
    url: Path, version: int | None = None, *, storage_options: Mapping[str, Any] | None = None
) -> Dataset:
    """A published version, by default the newest. Later versions do not change what it reads."""
    store = Store(Location.of(url, storage_options))
    return Dataset(store, store.version(version), is_version_chosen=version is not None)


def dataloader(
    data: Path | Dataset | Split | None = None,
    split: str | None = None,
    *,
    config: Path | Mapping[str, Any] | Config | None = None,
    overrides: Sequence[str] = (),
    **settings: Any,
) -> Loader:
    """Batches of `input_ids`, `attention_mask`, `position_ids` and `labels`, as int64 tensors.

    `data` is a raypipe dataset, a split of one, or the URL of one or of another tool's MDS. The split
    defaults to train. docs/loader.md lists the settings: batch_size, num_workers, prefetch_factor,
    shuffle (best "blocks"), streams, phases, mlm_probability, sequence_packing, group_by_length and more.

    They come from the dataset's stored defaults, then `config` (a YAML file or a dict, of a loader or a
    whole job), then keywords, then `overrides` such as "streams.web.proportion=0.5". The later wins.
    `config` and keywords must not contradict `data`: a split with another `split` is a ConfigError.
    """
    given, job = loader_settings(fetch_config(config))
    keywords = plain(settings) | ({} if split is None else {"split": split})
    return Loader(*resolve(data, job, given, keywords, parse_overrides(overrides)))


def lengths(dataset: Any, column: str = "input_ids", *, progress: bool = True) -> Ints:
    """The tokens in each row of a tokenized `datasets.Dataset` or of a split, without reading any.

    A Dataset's are cached by its fingerprint. One with a transform, or any other map-style dataset, is
    read row by row, with a warning that says how long that takes.
    """
    return lengths_of(dataset, column, progress).astype(np.int64, copy=False)
