"""Tables, frames and records in the caller's process, as one local file."""

import contextlib
import os
from collections.abc import Iterable, Iterator
from typing import Any, BinaryIO

import pyarrow as pa

from raypipe.config import SourceConfig
from raypipe.errors import ConfigError, RaypipeError, describe
from raypipe.libraries import is_instance
from raypipe.pipeline.sources.copies import Copier


def check_keys(key: str, source: SourceConfig) -> None:
    for setting in ("name", "split", "revision", "source", "version", "format"):
        if getattr(source, setting) is not None:
            advice = " To choose the split that its documents go to, set into." * (setting == "split")
            raise ConfigError(
                f"{key}.{setting} does not apply to a {type(source.dataset).__name__}. Leave it out.{advice}"
            )


def is_read_once(data: Any) -> bool:
    return isinstance(data, Iterator | pa.RecordBatchReader)


def copy_object(data: Any, copier: Copier, stem: str) -> str:
    """Returns the file's path: `stem` and its format."""
    try:
        with open(stem, "wb") as file:
            format, count = _write(data, copier, file)
    except RaypipeError:
        raise
    except Exception as error:
        cause = f"{type(error).__name__}: {describe(error).rstrip('.')}"
        raise RaypipeError(f"{copier.key}: reading the {type(data).__name__} failed with {cause}.") from error
    if not count:
        used_up = " It can be read only once, so pass a new one, or a function that makes one."
        raise ConfigError(
            f"{copier.key}: the {type(data).__name__} has no records.{used_up * is_read_once(data)}"
        )
    os.replace(stem, path := f"{stem}.{format}")
    return path


def _write(data: Any, copier: Copier, file: BinaryIO) -> tuple[str, int]:
    if callable(data) and not isinstance(data, Iterable):
        data = data()
    if is_instance(data, "ray.data", "Dataset"):  # an evaluation set, or what a function returned
        raise ConfigError(f"{copier.key}: a Ray dataset can only be a source itself. Pass its take_all().")
    if is_instance(data, "pandas", "Series") or is_instance(data, "polars", "Series"):
        raise ConfigError(f"{copier.key}: a Series is one column. Pass its frame, or its to_frame().")
    if is_instance(data, "pandas", "DataFrame"):
        data = _from_pandas(data, copier)
    elif is_instance(data, "polars", "LazyFrame", "DataFrame"):
        frame = data.lazy()
        data = frame.select(copier.columns(frame.collect_schema().names())).collect().to_arrow()
    elif is_instance(data, "pyarrow.dataset", "Dataset"):
        data = data.scanner(columns=copier.columns(data.schema.names)).to_reader()
    if hasattr(data, "__arrow_c_stream__"):
        return "parquet", copier.write_batches(pa.RecordBatchReader.from_stream(data), file)
    return "jsonl", copier.write_records(_records(data, copier), file)


def _records(items: Iterable[Any], copier: Copier) -> Iterator[Any]:
    """An item may be a whole frame or table, as when pandas reads in chunks."""
    for item in items:
        if hasattr(item, "__arrow_c_stream__"):
            own = _from_pandas(item, copier) if is_instance(item, "pandas", "DataFrame") else item
            is_table = hasattr(own, "__arrow_c_stream__")
            yield from pa.RecordBatchReader.from_stream(own).read_all().to_pylist() if is_table else own
        else:
            yield item


def _from_pandas(frame: Any, copier: Copier) -> Any:
    """A table or, if a column mixes types, records. Then a wrong value makes one bad record."""
    if levels := [name for name in frame.index.names if name is not None and name not in frame.columns]:
        frame = frame.reset_index(levels)
    frame = frame.rename(columns=str)
    frame = frame[copier.columns(list(frame.columns))]
    with contextlib.suppress(pa.ArrowException, UnicodeError, OverflowError):
        return pa.Table.from_pandas(frame, preserve_index=False)
    return (dict(zip(frame.columns, row, strict=True)) for row in frame.itertuples(index=False, name=None))
