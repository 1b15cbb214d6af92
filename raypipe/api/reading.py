"""The functions that read a dataset."""

from collections.abc import Mapping
from typing import Any

import numpy as np

from raypipe.api.arguments import opened
from raypipe.dataset import Dataset
from raypipe.loader.lengths import lengths_of
from raypipe.options import Path
from raypipe.rows import Ints


def open(
    url: Path, version: int | None = None, *, storage_options: Mapping[str, Any] | None = None
) -> Dataset:
    """Open a published version of a dataset. Later builds do not change what it reads.

    Args:
        url: The dataset's folder or URL.
        version: The version to open. Default: the newest.
        storage_options: Options for fsspec, such as `endpoint_url`. Default: none.

    Returns:
        The version, as a mapping from split names to splits.

    Raises:
        ConfigError: There is no such dataset or version.

    Example:
        ```python
        print(raypipe.open("tokens")["train"][0]["input_ids"])
        ```
    """
    return opened(url, version, storage_options)


def lengths(dataset: Any, column: str = "input_ids", *, progress: bool = True) -> Ints:
    """Get the number of tokens in each row of a tokenized dataset, without reading the tokens.

    The lengths of a `datasets.Dataset` are cached under its fingerprint. A dataset with a transform, or any
    other map-style dataset, has to be read row by row, and a warning says how long that takes.

    Args:
        dataset: A `Split`, a `datasets.Dataset`, or any dataset that can be indexed by row.
        column: The column that holds the tokens.
        progress: Whether to show progress on standard error.

    Returns:
        An int64 NumPy array with a length for each row.
    """
    return lengths_of(dataset, column, progress).astype(np.int64, copy=False)
