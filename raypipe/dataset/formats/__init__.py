"""Shards to files and back, in whichever format. `raypipe.formats` knows the bytes of each."""

from pkgutil import resolve_name

from raypipe.config.formats import OUTPUT_FORMATS
from raypipe.dataset.formats.base import ShardFormat
from raypipe.errors import RaypipeError
from raypipe.formats.zstd import zstd
from raypipe.manifest.recipe import Recipe
from raypipe.manifest.records import Shard, StoredFile
from raypipe.manifest.store import Store


def format_class(name: str) -> type[ShardFormat]:
    return resolve_name(f"{__name__}.{OUTPUT_FORMATS[name]}")


def format_of(store: Store, recipe: Recipe, file: StoredFile) -> ShardFormat:
    return format_class(file.path.partition("/")[0])(store, recipe)


def is_compressed(file: StoredFile) -> bool:
    return file.path.endswith(".zstd")


def decompressed(file: StoredFile, data: bytes) -> bytes:
    return zstd.decompress(data) if is_compressed(file) else data


def cheapest(store: Store, shard: Shard) -> StoredFile:
    """Plain MDS is the cheapest to read a few rows from, and compressed MDS dear. Megatron's has only ids."""
    plain_mds = None if shard.mds and is_compressed(shard.mds) else shard.mds
    file = plain_mds or shard.parquet or shard.mds or next(iter(shard.other_formats.values()), shard.megatron)
    if file is None or file.path.partition("/")[0] not in OUTPUT_FORMATS:
        raise RaypipeError(f"The version record of {store.root} is damaged: a shard has no file.")
    return file
