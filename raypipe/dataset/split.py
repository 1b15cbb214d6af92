"""One split as a map-style dataset."""

import operator
from collections.abc import Iterator
from functools import cached_property
from typing import Any, SupportsIndex

import numpy as np

from raypipe.dataset import convert
from raypipe.dataset.shards import Shards
from raypipe.manifest.store import Store
from raypipe.manifest.version import Version
from raypipe.rows import Ints


class Split:
    """The rows of one split, such as `train`, which you read by number.

    Get one from a `Dataset`, and do not call the constructor. `len(split)` is the number of rows.
    `split[i]` reads row `i`, counted from 0 or, if `i` is negative, from the end. A row is a dict of:

    - `input_ids`: the token ids, as an int64 NumPy array.
    - `seq_lengths`: the length of each document in the row, as an int64 NumPy array.
    - `length`: the number of tokens in the row.
    - `labels`, if the dataset stores them: the token ids, with -100 at each token that is not trained on.
    - Each column that the build kept with `keep_columns`.

    A split can be pickled and shared among threads, so it works as a map-style dataset for PyTorch. To get
    batches for training, use `raypipe.dataloader`.

    Examples:
        ```python
        train = raypipe.open("tokens")["train"]
        print(len(train), train[0]["input_ids"])
        ```
    """

    def __init__(self, store: Store, version: Version, name: str, is_version_chosen: bool = False) -> None:
        self._store, self._version, self._name = store, version, name
        self._is_version_chosen = is_version_chosen
        self._shards = Shards(store, version, name)

    def __len__(self) -> int:
        return len(self._shards)

    def __getitem__(self, index: SupportsIndex) -> dict[str, Any]:
        number = operator.index(index)
        if not -len(self) <= number < len(self):
            raise IndexError(f"there is no row {number} among {len(self):,} rows")
        number %= len(self)
        row = self._shards.read(number, number + 1)
        return {
            "input_ids": row.input_ids.values.astype(np.int64),
            "seq_lengths": row.seq_lengths.values.astype(np.int64),
            "length": len(row.input_ids.values),
            **({} if row.labels is None else {"labels": row.labels.values.astype(np.int64)}),
            **{name: values[0].as_py() for name, values in row.kept.items()},
        }

    def __iter__(self) -> Iterator[dict[str, Any]]:
        return map(self.__getitem__, range(len(self)))

    @cached_property
    def lengths(self) -> Ints:
        """The number of tokens in each row, as a read-only int64 NumPy array. No token data is read."""
        lengths = self._shards.lengths()
        lengths.flags.writeable = False
        return lengths

    def to_hf(self) -> Any:
        """Convert the split for Hugging Face `datasets`.

        The first call copies all rows into the cache folder of `datasets`. Later calls reuse that copy.

        Returns:
            A `datasets.Dataset` with the same rows in the same order.
        """
        return convert.to_hf(self._shards)

    def to_ray(self) -> Any:
        """Convert the split for Ray Data.

        No rows are read until you consume the result. Ray's workers then read the shards themselves, so they
        need access to the dataset's folder.

        Returns:
            A `ray.data.Dataset` with the same rows in the same order, in one block for each shard.
        """
        return convert.to_ray(self._shards)

    def __repr__(self) -> str:
        return f"Split(rows={len(self)})"
