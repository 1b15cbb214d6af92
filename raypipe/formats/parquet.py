"""Parquet shards."""

from functools import lru_cache
from typing import Any

import pyarrow as pa
import pyarrow.parquet as pq

from raypipe.config import ParquetConfig
from raypipe.rows import Rows, offsets_of, spans
from raypipe.storage import Location

# A reader fetches and decodes a row group whole. This is 256 rows of 2048 tokens.
_GROUP_TOKENS = 1 << 19


def encode(rows: Rows, config: ParquetConfig) -> memoryview:
    sink = pa.BufferOutputStream()
    pq.write_table(
        rows.to_table(),
        sink,
        row_group_size=max(1, _GROUP_TOKENS * len(rows) // len(rows.input_ids.values)),
        compression=config.compression,
        # On token ids both only cost time: the files are smaller without a dictionary.
        use_dictionary=False,
        write_statistics=False,
    )
    return memoryview(sink.getvalue())


def decode(data: Any) -> Rows:
    return Rows.from_table(pq.ParquetFile(pa.BufferReader(pa.py_buffer(data))).read(use_threads=False))


class ParquetReader:
    """Reads ranges of rows from one shard. Threads may share it."""

    def __init__(self, location: Location, size: int) -> None:
        self._location, self._size = location, size
        self._metadata = self._open(None).metadata
        groups = map(self._metadata.row_group, range(self._metadata.num_row_groups))
        self._group_starts = offsets_of([group.num_rows for group in groups])
        self._group = lru_cache(4)(self._read_group)

    def _open(self, metadata: Any) -> pq.ParquetFile:
        return pq.ParquetFile(self._location.open_exact(self._size), metadata=metadata, pre_buffer=False)

    def _read_group(self, index: int) -> Rows:
        table = self._open(self._metadata).read_row_group(
            index, ["input_ids", "seq_lengths"], use_threads=False
        )
        return Rows.from_table(table)

    def read(self, start: int, stop: int) -> Rows:
        return Rows.concat(
            [self._group(at).slice(low, high) for at, low, high in spans(self._group_starts, start, stop)]
        )
