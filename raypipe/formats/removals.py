"""The files that say which records of a unit were left out and why, and which id each record has.

Both are Parquet, in order of origin.
"""

from collections.abc import Sequence
from typing import TypeAlias

import pyarrow as pa
import pyarrow.parquet as pq

from raypipe.rows import Ints

IDS = pa.schema({"origin": pa.int64(), "id": pa.large_string()})
REMOVED = pa.schema(
    {"origin": pa.int64(), **dict.fromkeys(("reason", "detail", "match", "excerpt"), pa.large_string())}
)

Column: TypeAlias = Sequence[str | None] | pa.Array | str | None  # a value for each, or one for all


def removed(
    origins: Ints, reason: str, detail: Column = None, match: Column = None, excerpt: Column = None
) -> pa.Table:
    def column(values: Column) -> pa.Array:
        if isinstance(values, str | None):
            return pa.repeat(pa.scalar(values, pa.large_string()), len(origins))
        return pa.array(values, pa.large_string())

    return pa.table([origins, *map(column, (reason, detail, match, excerpt))], REMOVED)


def encode(table: pa.Table) -> memoryview:
    pq.write_table(
        table.sort_by("origin").combine_chunks(),
        sink := pa.BufferOutputStream(),
        compression="zstd",
        use_dictionary=["reason", "detail"],
        column_encoding={"origin": "DELTA_BINARY_PACKED"},
        write_statistics=False,
    )
    return memoryview(sink.getvalue())


def decode(data: bytes) -> pa.Table:
    return pq.ParquetFile(pa.BufferReader(data)).read(use_threads=False)
