"""Writes tables as Parquet and records as JSONL, so that the readers of files can read them."""

import json
import reprlib
from collections.abc import Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass
from typing import Any, BinaryIO

import msgspec
import pyarrow as pa
import pyarrow.parquet as pq

from raypipe.config import ReadConfig
from raypipe.errors import ConfigError, describe
from raypipe.pipeline.readers.base import ALL_FIELDS, columns_for, has_content, no_field, wanted_fields

GROUP_ROWS = 1000


@dataclass(frozen=True)
class Copier:
    """It leaves out the fields that the build does not use. Each `write` returns the number of records."""

    key: str  # the source's place in the config
    reading: ReadConfig
    others: Sequence[str] = ()  # the fields that steps and kept columns need

    @property
    def _fields(self) -> tuple[str, ...]:
        return wanted_fields(self.reading, self.others) or (self.reading.text_field,)

    def columns(self, names: Sequence[str]) -> list[str]:
        if not (ALL_FIELDS in self._fields or has_content(self.reading, names)):
            raise ConfigError(f"The dataset has {no_field(self.key, self.reading, names)}")
        wanted = columns_for(self._fields, names)
        for name in (name for name in wanted if wanted.count(name) > 1):
            raise ConfigError(f'{self.key}: two columns are named "{name}". Rename or drop one.')
        return wanted

    def write_tables(self, tables: Iterable[pa.Table], file: BinaryIO) -> int:
        """Each table becomes a row group."""
        writer, rows = None, 0
        for table in tables:
            table = table.select(self.columns(table.column_names)).replace_schema_metadata()
            writer = writer or pq.ParquetWriter(
                file, table.schema, use_dictionary=False, write_statistics=False
            )
            writer.write_table(table.cast(writer.schema))
            rows += len(table)
        if writer:
            writer.close()
        return rows

    def write_batches(self, batches: Iterable[pa.RecordBatch], file: BinaryIO) -> int:
        """The same rows give the same file, however they are divided into batches."""
        wanted = (batch.select(self.columns(batch.schema.names)) for batch in batches)
        return self.write_tables(_in_groups(wanted), file)

    def write_records(self, records: Iterable[Any], file: BinaryIO) -> int:
        encode = json.JSONEncoder(ensure_ascii=False, default=_as_json).encode
        fields, number = self._fields, 0
        for number, record in enumerate(records, 1):
            if not isinstance(record, Mapping):
                raise ConfigError(
                    f"{self.key}: record {number} is {reprlib.repr(record)}, not a dict. Give each record as "
                    f'in {{"{self.reading.text_field}": "some text"}}. For files, pass a list of paths.'
                )
            # The other names stay, so that the error for a missing field can list them.
            own = dict.fromkeys(names := [name for name in record if isinstance(name, str)])
            own.update((name, record[name]) for name in columns_for(fields, names))
            try:
                line = encode(own)
            except (TypeError, ValueError) as error:
                raise ConfigError(
                    f"{self.key}: record {number} cannot be written as JSON ({describe(error)}). "
                    "Convert that value, or leave its field out."
                ) from error
            file.write(line.encode(errors="backslashreplace") + b"\n")  # a lone surrogate becomes its escape
        return number


def copy_format(name: str) -> str:
    """The name of a copy ends in its format."""
    return name.rpartition(".")[2]


def _in_groups(batches: Iterable[pa.RecordBatch]) -> Iterator[pa.Table]:
    held: list[pa.RecordBatch] = []
    rows = 0
    for batch in batches:
        while len(batch):
            held.append(batch.slice(0, GROUP_ROWS - rows))
            batch, rows = batch.slice(len(held[-1])), rows + len(held[-1])
            if rows == GROUP_ROWS:
                yield pa.Table.from_batches(held).combine_chunks()
                held, rows = [], 0
    if held:
        yield pa.Table.from_batches(held).combine_chunks()


def _as_json(value: Any) -> Any:
    if isinstance(value, bytes | bytearray):  # what is not UTF-8 makes a bad record, if it is in the text
        return value.decode(errors="surrogateescape")
    if type(value).__name__ in ("NAType", "NaTType"):  # missing, to pandas
        return None
    if isinstance(value, Mapping):
        return dict(value)
    if hasattr(value, "isoformat"):
        return value.isoformat()
    return value.tolist() if hasattr(value, "tolist") else msgspec.to_builtins(value, order="deterministic")
