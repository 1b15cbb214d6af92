"""Kept columns in a batch: a value for each stored row, in order."""

from collections.abc import Sequence
from typing import Any, get_args

import numpy as np

from raypipe.config.loader import BatchKey
from raypipe.errors import ConfigError
from raypipe.loader.shards.streams import Stream
from raypipe.rows import IGNORED


def column_types(streams: Sequence[Stream], names: Sequence[str]) -> dict[str, str]:
    """A stream that lacks a column gives nulls, as long as another has it."""
    kept = [stream.version.recipe.columns.kept for stream in streams if stream.version]
    found = {}
    for name in names:
        kinds = sorted({own[name] or "str" for own in kept if name in own})
        if not kinds:
            known = ", ".join(sorted({name for own in kept for name in own})) or "none"
            raise ConfigError(
                f'columns: no stream has the kept column "{name}" (found: {known}). '
                "Correct the name, or build the dataset with that field in keep_columns."
            )
        if len(kinds) > 1:
            raise ConfigError(
                f'columns: "{name}" is {" in one stream and ".join(kinds[:2])} in another. '
                "Build the datasets with the same type for it in keep_columns, or leave it out of columns."
            )
        if name in (*get_args(BatchKey), "sequence_id"):
            raise ConfigError(
                f'columns: "{name}" is already a key of a batch. Leave it out of columns, or build the '
                "dataset with that field under another name."
            )
        found[name] = kinds[0]
    return found


def as_array(values: list[Any], kind: str) -> Any:
    """Null is NaN among floats, and among integers the value that a loss ignores. Strings stay a list."""
    if kind == "str":
        return values
    if kind == "float":
        return np.array(values, np.float64)
    return np.array([IGNORED if value is None else value for value in values], np.int64)
