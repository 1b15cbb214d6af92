"""MDS shards and indexes, version 2, byte for byte as mosaicml-streaming's writer makes them.

A shard is a uint32 row count, row count + 1 uint32 offsets from the start of the file, a JSON
description, and the rows. A row is one uint32 size for each column of variable size, then the values.
"""

import hashlib
import json
import struct
from collections.abc import Iterable
from typing import Any

import msgspec
import numpy as np
import xxhash

from raypipe.config import MdsConfig
from raypipe.formats.mds_index import Column
from raypipe.formats.zstd import zstd
from raypipe.rows import Ragged, Rows, offsets_of
from raypipe.storage import Location

_SIZES = struct.Struct("<II")  # of input_ids and seq_lengths
_LENGTH = struct.Struct("<q")
# An array opens with a byte for its rank and the width of its length, then the length.
_SHAPES = (struct.Struct("<BB"), struct.Struct("<BH"), struct.Struct("<BI"))
_RANK_ONE = 4


class MdsDetails(msgspec.Struct, frozen=True):
    """What an index says of a shard, besides its name and the size of its file."""

    raw_bytes: int
    raw_hashes: dict[str, str]
    zip_hashes: dict[str, str] | None


def extension(config: MdsConfig) -> str:
    return ".mds.zstd" if config.compression else ".mds"


def columns(dtype: str) -> tuple[Column, ...]:
    return (
        Column("input_ids", f"ndarray:{dtype}", None),
        Column("length", "int", 8),
        Column("seq_lengths", "json", None),  # a second ragged array would break ModernBERT's padded loader
    )


def _description(dtype: str, config: MdsConfig) -> dict[str, Any]:
    return {
        "column_encodings": [column.encoding for column in columns(dtype)],
        "column_names": [column.name for column in columns(dtype)],
        "column_sizes": [column.size for column in columns(dtype)],
        "compression": config.compression,
        "format": "mds",
        "hashes": list(config.hashes),
        "size_limit": None,
        "version": 2,
    }


def hashes(data: Any, names: Iterable[str]) -> dict[str, str]:
    return {
        name: getattr(xxhash if name.startswith("xxh") else hashlib, name)(data).hexdigest() for name in names
    }


def encode(rows: Rows, config: MdsConfig) -> tuple[bytes, MdsDetails]:
    parts: list[bytes | memoryview] = []
    sizes = []
    for ids, pieces in zip(rows.input_ids, rows.seq_lengths, strict=True):
        length = len(ids)
        width = (length >= 2**8) + (length >= 2**16)
        shape, boundaries = _SHAPES[width].pack(_RANK_ONE + width, length), str(pieces.tolist()).encode()
        head = _SIZES.pack(len(shape) + ids.nbytes, len(boundaries)) + shape
        tail = _LENGTH.pack(length) + boundaries
        parts += head, ids.data, tail
        sizes.append(len(head) + ids.nbytes + len(tail))
    description = json.dumps(_description(rows.input_ids.values.dtype.name, config), sort_keys=True).encode()
    offsets = offsets_of(sizes) + 4 * (len(rows) + 2) + len(description)
    # struct refuses an offset past 32 bits, where a NumPy cast would wrap it.
    raw = b"".join([struct.pack(f"<{len(rows) + 2}I", len(rows), *offsets.tolist()), description, *parts])
    if not config.compression:
        return raw, MdsDetails(len(raw), hashes(raw, config.hashes), None)
    packed = zstd.compress(raw, int(config.compression.partition(":")[2] or 3))
    return packed, MdsDetails(len(raw), hashes(raw, config.hashes), hashes(packed, config.hashes))


def index(shards: Iterable[tuple[str, int, int, MdsDetails]], dtype: str, config: MdsConfig) -> bytes:
    """index.json for shards given as (path from the index's folder, rows, file size, details)."""
    description = _description(dtype, config)
    entries = []
    for path, rows, size, details in shards:
        raw = {
            "basename": path.removesuffix(".zstd"),
            "bytes": details.raw_bytes,
            "hashes": details.raw_hashes,
        }
        packed = (
            {"basename": path, "bytes": size, "hashes": details.zip_hashes} if config.compression else None
        )
        entries.append({**description, "samples": rows, "raw_data": raw, "zip_data": packed})
    return json.dumps({"shards": entries, "version": 2}, sort_keys=True).encode()


def decode(data: bytes, details: MdsDetails, dtype: str, config: MdsConfig) -> Rows:
    """A whole shard, checked against the size and the hashes that its index gives to other readers."""
    raw = zstd.decompress(data) if config.compression else data
    zip_hashes = hashes(data, config.hashes) if config.compression else None
    if MdsDetails(len(raw), hashes(raw, config.hashes), zip_hashes) != details:
        raise ValueError("its size or hashes are not those in the index")
    (count,) = struct.unpack_from("<I", raw)
    return _rows(raw, np.frombuffer(raw, "<u4", count, 4).tolist(), np.dtype(dtype))


def _rows(data: bytes, starts: list[int], dtype: np.dtype[Any]) -> Rows:
    arrays, pieces = [], []
    for at in starts:
        ids_size, boundaries_size = _SIZES.unpack_from(data, at)
        at += _SIZES.size
        shape = _SHAPES[data[at] - _RANK_ONE]
        arrays.append(np.frombuffer(data, dtype, shape.unpack_from(data, at)[1], at + shape.size))
        at += ids_size + _LENGTH.size
        pieces.append(msgspec.json.decode(data[at : at + boundaries_size], type=list[int]))
    return Rows(Ragged.from_arrays(arrays, dtype), Ragged.from_lists(pieces, np.int32))


class MdsReader:
    """Reads ranges of rows from one of our shards. Threads may share it."""

    def __init__(self, location: Location, rows: int, dtype: str, compressed: bool) -> None:
        self._location, self._dtype = location, np.dtype(dtype)
        self._inflated = zstd.decompress(location.read()) if compressed else None
        header = np.frombuffer(self._fetch(0, 4 * (rows + 2)), "<u4")
        if header[0] != rows:
            raise ValueError(f"it says that it has {header[0]} rows, not {rows}")
        self._offsets = header[1:].astype(np.int64)

    def _fetch(self, start: int, stop: int) -> bytes:
        data = self._location.read(start, stop) if self._inflated is None else self._inflated[start:stop]
        if len(data) != stop - start:
            raise ValueError("it is cut off")
        return data

    def read(self, start: int, stop: int) -> Rows:
        offsets = self._offsets[start : stop + 1]
        data = self._fetch(int(offsets[0]), int(offsets[-1]))
        return _rows(data, (offsets[:-1] - offsets[0]).tolist(), self._dtype)
