"""Rows with their decoded text as JSONL, in the fields of CEPE's retrieval corpus.

A row's prefix is the passage, and the rest is its neighbor. A row without a prefix is all passage.
"""

import io
from collections.abc import Callable
from typing import Any

import msgspec
import numpy as np
import pyarrow as pa

from raypipe.formats.columns import TYPES, Columns
from raypipe.rows import Ragged, Rows


class _Passage(msgspec.Struct, omit_defaults=True):
    id: str
    contents: str
    neighbor: str
    contents_token_ids: list[int]
    neighbor_token_ids: list[int]
    seq_lengths: list[int]
    labels: list[int] = []
    metadata: dict[str, Any] = {}  # the kept columns, since one of them may be named id


def encode(table: pa.Table, columns: Columns, name: str, text: Callable[[list[int]], str]) -> memoryview:
    """A row's id is `name` and the row's number."""
    lines, encoder = bytearray(), msgspec.json.Encoder()
    rows = (row for batch in table.to_batches(64) for row in batch.to_pylist())
    for number, row in enumerate(rows):
        ids = row[columns.ids]
        own, neighbor = (row[columns.prefix], ids) if columns.prefix else (ids, [])
        rest = row["seq_lengths"], row.get("labels", []), {key: row[key] for key in columns.kept}
        passage = _Passage(f"{name}_{number}", text(own), text(neighbor), own, neighbor, *rest)
        encoder.encode_into(passage, lines, -1)
        lines += b"\n"
    return memoryview(lines)


def decode(data: bytes, columns: Columns) -> Rows:
    """A line at a time, because a whole shard as Python's integers would take a gigabyte."""
    types = {"contents_token_ids": columns.dtype, "neighbor_token_ids": columns.dtype}
    types |= {"seq_lengths": "int32", "labels": "int32"}
    arrays: dict[str, list[Any]] = {field: [] for field in types}
    metadata = []
    for passage in map(msgspec.json.Decoder(_Passage).decode, io.BytesIO(data)):
        for field, dtype in types.items():
            arrays[field].append(np.array(getattr(passage, field), dtype))
        metadata.append(passage.metadata)
    own, neighbors, pieces, labels = (Ragged.from_arrays(arrays[field], types[field]) for field in types)
    kept = {
        key: pa.array([each[key] for each in metadata], TYPES[kind or "str"])
        for key, kind in columns.kept.items()
    }
    prefix, ids = (own, neighbors) if columns.prefix else (None, own)
    return columns.rows(prefix, ids, pieces, labels if columns.labels else None, kept)
