"""index.json as any writer of MDS makes it, and the compression that it names."""

import mmap
import posixpath
from typing import Annotated, Literal

import msgspec
import pyarrow as pa
from msgspec import Meta, Struct

ShardBytes = bytes | mmap.mmap
Size = Annotated[int, Meta(ge=0, le=2**32)]  # a shard's offsets have 32 bits

_CODECS = {"br": "brotli", "bz2": "bz2", "gz": "gzip", "snappy": "snappy", "zstd": "zstd"}


class File(Struct, frozen=True):
    basename: str
    bytes: Size
    hashes: dict[str, str] = {}

    def __post_init__(self) -> None:
        if posixpath.isabs(self.basename) or ".." in self.basename.replace("\\", "/").split("/"):
            raise ValueError(f"{self.basename} lies outside the folder of the index")


class Column(Struct, frozen=True):
    name: str
    encoding: str
    size: int | None  # None if it varies


class IndexEntry(Struct, frozen=True):
    """One shard."""

    format: Literal["mds"]
    samples: Size
    column_names: tuple[str, ...]
    column_encodings: tuple[str, ...]
    column_sizes: tuple[Size | None, ...]
    raw_data: File
    zip_data: File | None = None
    compression: str | None = None

    def __post_init__(self) -> None:
        if not len(self.column_names) == len(self.column_encodings) == len(self.column_sizes):
            raise ValueError("the lists of columns differ in length")
        if self.zip_data and (self.compression or "").partition(":")[0] not in _CODECS:
            raise ValueError(f"unknown compression {self.compression}")
        if 4 * self.samples > self.raw_data.bytes:
            raise ValueError(f"{self.raw_data.basename} is too small for {self.samples:,} rows")

    @property
    def columns(self) -> tuple[Column, ...]:
        return tuple(map(Column, self.column_names, self.column_encodings, self.column_sizes))


class _Index(Struct):
    version: Literal[2]
    shards: list[IndexEntry]


def parse(data: bytes) -> list[IndexEntry]:
    """Raises ValueError, with the place of the fault."""
    try:
        return msgspec.json.decode(data.decode("utf-8-sig"), type=_Index).shards
    except (msgspec.MsgspecError, RecursionError) as error:
        raise ValueError(str(error)) from None


def decompress(data: ShardBytes, compression: str, size: int | None = None) -> bytes:
    """Gives at most a byte more than `size`, whatever the archive holds."""
    codec = _CODECS[compression.partition(":")[0]]
    if codec == "snappy":  # it has no streaming form, and opens with its size in groups of 7 bits
        groups = next((count for count, byte in enumerate(data[:5], 1) if byte < 128), 0)
        stated = sum(byte % 128 << 7 * at for at, byte in enumerate(data[:groups]))
        return pa.decompress(pa.py_buffer(data), min(stated, size or stated), codec, asbytes=True)
    return pa.input_stream(pa.py_buffer(data), codec).read(size and size + 1)
