"""A stored shard to rows, in whichever format."""

from raypipe.errors import RaypipeError
from raypipe.formats import mds, megatron, parquet
from raypipe.formats.mds_index import ShardBytes
from raypipe.formats.zstd import zstd
from raypipe.manifest.records import MdsFile, MegatronFile, Recipe, Shard, StoredFile
from raypipe.manifest.store import Store
from raypipe.rows import Rows

Reader = mds.MdsReader | parquet.ParquetReader | megatron.MegatronReader


def is_compressed(file: StoredFile) -> bool:
    return file.path.endswith(".zstd")


def cheapest(store: Store, shard: Shard) -> StoredFile:
    """Plain MDS is the cheapest to read a few rows from, and compressed MDS dear. Megatron's has only ids."""
    plain_mds = None if shard.mds and is_compressed(shard.mds) else shard.mds
    if (file := plain_mds or shard.parquet or shard.mds or shard.megatron) is None:
        raise RaypipeError(f"The version record of {store.root} is damaged: a shard has no file.")
    return file


def boundaries(store: Store, shard: Shard, file: MegatronFile) -> megatron.Boundaries:
    return megatron.Boundaries(store.get(shard.lengths), store.get(file.pieces))


def open_reader(store: Store, recipe: Recipe, shard: Shard) -> Reader:
    file = cheapest(store, shard)
    location, columns = store.root / file.path, recipe.columns
    if isinstance(file, MdsFile):
        return mds.MdsReader(location, shard.rows, columns, is_compressed(file))
    if isinstance(file, MegatronFile):
        return megatron.MegatronReader(location, boundaries(store, shard, file), columns.dtype)
    return parquet.ParquetReader(location, file.bytes, columns)


def decode(store: Store, recipe: Recipe, shard: Shard, file: StoredFile, raw: ShardBytes) -> Rows:
    """`raw` is the whole of one of the shard's files, inflated."""
    if isinstance(file, MdsFile):
        return mds.decode(raw, recipe.columns)
    if isinstance(file, MegatronFile):
        return boundaries(store, shard, file).rows(raw, recipe.columns.dtype)
    return parquet.decode(raw, recipe.columns)


def decompressed(file: StoredFile, data: bytes) -> bytes:
    return zstd.decompress(data) if is_compressed(file) else data
