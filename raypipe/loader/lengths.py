"""The lengths of the rows in a tokenized dataset that another tool made."""

import contextlib
import sys
import time
from collections.abc import Iterable, Iterator, Mapping, Sized
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
from numpy.typing import NDArray
from tqdm import tqdm

from raypipe.dataset import Split
from raypipe.errors import ConfigError
from raypipe.formats import lengths as lengths_file
from raypipe.hashing import fingerprint
from raypipe.libraries import if_imported
from raypipe.loader.shards.cache import remembered
from raypipe.loader.shards.streams import TOKEN_COLUMNS, log
from raypipe.rows import Ints

_QUIET_SECONDS = 1.0  # no bar for what is over by then
_TIMED_ROWS = 100


def lengths_of(dataset: Any, column: str, progress: bool) -> NDArray[Any]:
    """In whichever type of integer needs no copy."""
    if isinstance(dataset, Split):
        if column not in (*TOKEN_COLUMNS, "labels", "attention_mask", "length"):  # all of one length
            raise ConfigError(
                f'A split stores the lengths of input_ids, and not those of "{column}". Leave out column.'
            )
        return dataset.lengths
    if isinstance(dataset, Mapping) or not (isinstance(dataset, Sized) and hasattr(dataset, "__getitem__")):
        raise ConfigError(
            f"raypipe.lengths needs one split whose rows can be read by index, and this is a "
            f'{type(dataset).__name__}. Pass one split, such as dataset["train"], that is not streaming.'
        )
    library = if_imported("datasets")  # a caller who has a Dataset has imported it
    if not (library and isinstance(dataset, library.Dataset)):
        advice = "Pass a datasets.Dataset or a split of a raypipe dataset, or give the sampler the lengths."
        return _scanned(dataset, column, progress, f"a {type(dataset).__name__} stores no lengths", advice)

    def find() -> bytes:
        if dataset.format["type"] != "custom":
            return lengths_file.encode(_from_offsets(dataset, column, progress))
        advice = "Apply the transform once with dataset.map, or build the dataset with raypipe."
        return lengths_file.encode(_scanned(dataset, column, progress, "it has a transform", advice))

    name = fingerprint([dataset._fingerprint, len(dataset), column])
    return lengths_file.decode(remembered(name, 4 * len(dataset), find))


@contextlib.contextmanager
def _bar(total: int, progress: bool) -> Iterator[Any]:
    is_terminal = sys.stderr is not None and sys.stderr.isatty()
    with tqdm(
        desc="Finding lengths",
        total=total,
        unit=" rows",
        unit_scale=True,
        disable=not progress,
        delay=_QUIET_SECONDS,
        mininterval=0.2 if is_terminal else 10,
    ) as bar:
        yield bar


def _from_offsets(dataset: Any, column: str, progress: bool) -> NDArray[np.uint32]:
    """No token is read. A shuffled or filtered dataset is a list of row numbers in the table."""
    if column not in dataset.column_names:
        raise _no_column(column, dataset.column_names)
    stored = dataset.data.column(column)
    if not isinstance(stored.type, pa.ListType | pa.LargeListType | pa.FixedSizeListType):
        raise ConfigError(
            f'The column "{column}" holds {stored.type}, not a list of ids for each row. '
            "Tokenize the rows first, or set column to the one that holds their ids."
        )
    lengths, done = np.empty(len(stored), np.uint32), 0
    with _bar(len(stored), progress) as bar:
        for chunk in stored.iterchunks():
            own = pc.list_value_length(chunk)
            lengths[done : done + len(chunk)] = own.fill_null(0) if own.null_count else own
            done += len(chunk)
            bar.update(len(chunk))
    return lengths if dataset._indices is None else lengths[dataset._indices.column(0).to_numpy()]


def _scanned(dataset: Any, column: str, progress: bool, cause: str, advice: str) -> Ints:
    lengths, started = np.empty(len(dataset), np.int64), time.monotonic()
    has_warned = False
    with _bar(len(lengths), progress) as bar:
        for number in range(len(lengths)):
            row = dataset[number]
            if not hasattr(row, "keys") or column not in row:
                raise _no_column(column, row if hasattr(row, "keys") else [f"a {type(row).__name__}"])
            lengths[number] = len(row[column])
            bar.update()
            if not has_warned:
                spent = time.monotonic() - started
                if has_warned := number + 1 == min(_TIMED_ROWS, len(lengths)) or spent > _QUIET_SECONDS:
                    log.warning(
                        "Finding lengths means reading all %s rows, since %s. That takes about %s. %s",
                        *(f"{len(lengths):,}", cause),
                        *(tqdm.format_interval(max(1, spent / (number + 1) * len(lengths))), advice),
                    )
    return lengths


def _no_column(column: str, found: Iterable[str]) -> ConfigError:
    return ConfigError(
        f'The rows have no "{column}" (found: {", ".join(found)}). '
        "Tokenize them first, or set column to the one that holds their ids."
    )
