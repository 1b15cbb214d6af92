"""Unparsed records of a large input, kept for the unit that will tokenize them."""

import msgspec

from raypipe.formats.zstd import zstd
from raypipe.pipeline.readers.base import Raw
from raypipe.storage import Location

# Written once and read once, so speed matters more than size.
_OPTIONS: dict[int, int] = {
    zstd.CompressionParameter.compression_level: -3,
    zstd.CompressionParameter.checksum_flag: 1,
}


def write(location: Location, is_array: bool, records: Raw) -> None:
    location.write(zstd.compress(msgspec.msgpack.encode((is_array, records)), options=_OPTIONS))


def read(location: Location) -> tuple[bool, Raw] | None:
    """None if it is gone or damaged."""
    try:
        return msgspec.msgpack.decode(
            zstd.decompress(location.read_if_present() or b""), type=tuple[bool, Raw]
        )
    except (zstd.ZstdError, msgspec.MsgspecError):
        return None
