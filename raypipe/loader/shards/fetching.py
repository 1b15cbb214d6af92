"""One shard, from wherever it is to rows in memory: download, check, decompress, cache and parse."""

import contextlib
import os
from collections.abc import Iterator
from typing import Any

from raypipe.dataset.formats import format_of
from raypipe.errors import DamageError, MissingFileError, RaypipeError, describe
from raypipe.formats import mds
from raypipe.formats.mds_columns import CheckedRows, LazyShard, TextShard, TokenShard
from raypipe.formats.mds_index import File, ShardBytes, decompress
from raypipe.hashing import fingerprint
from raypipe.loader.shards.cache import Cache, mapped
from raypipe.loader.shards.listed import StreamShard
from raypipe.loader.shards.streams import Stream
from raypipe.manifest.records import OWN_HASH
from raypipe.manifest.store import Store
from raypipe.rows import Rows
from raypipe.storage import file_fingerprint

_MAX_TABLED_ROWS = 100_000
_IF_COLLECTED = (
    ". If raypipe gc deleted it, restore it from a backup or read a newer version. "
    "To keep gc from deleting a version that a run needs, pin the version."
)


class DecodedShard:
    def __init__(self, rows: Rows) -> None:
        self._rows = rows

    def row(self, number: int) -> tuple[memoryview, list[int] | None]:
        return self._rows.input_ids[number].data, self._rows.seq_lengths[number].tolist()

    def labels(self, number: int) -> memoryview:
        return (self._rows.input_ids if self._rows.labels is None else self._rows.labels)[number].data

    def kept(self, name: str, number: int) -> Any:
        return self._rows.kept[name][number].as_py() if name in self._rows.kept else None


OpenShard = TokenShard | LazyShard | CheckedRows | DecodedShard | TextShard


@contextlib.contextmanager
def naming(stream: Stream, shard: StreamShard) -> Iterator[None]:
    try:
        yield
    except MissingFileError as error:
        advice = _IF_COLLECTED * bool(stream.version)
        raise MissingFileError(str(error).removesuffix(advice) + advice) from error
    except (RaypipeError, MemoryError):
        raise
    except Exception as error:
        file = stream.folder / shard.stored.basename
        raise DamageError(f"Cannot read {file}: {describe(error).rstrip('.')}. {_repair(stream)}") from error


def damaged(stream: Stream, file: File, cause: str) -> DamageError:
    return DamageError(f"{stream.folder / file.basename} is damaged: {cause}. {_repair(stream)}")


def _repair(stream: Stream) -> str:
    if stream.version:
        return f"To find all the damage and see how to repair it, run: raypipe verify {stream.folder}"
    return "If the file does not match its index.json, copy or write both again."


def shard_bytes(stream: Stream, shard: StreamShard, cache: Cache) -> ShardBytes:
    return _cached(stream, shard, cache, stream.cache) if stream.cache else _in_place(stream, shard)


def open_shard(stream: Stream, shard: StreamShard, cache: Cache, decodes: bool) -> OpenShard:
    """With `decodes`, all the columns of our own shards are read."""
    with naming(stream, shard):
        data = shard_bytes(stream, shard, cache)
        if (decodes or shard.kind == "rows") and stream.version and (record := shard.record):
            store, file = Store(stream.folder), record.cheapest
            return DecodedShard(format_of(store, stream.version.recipe, file).decode(record, file, data))
        if stream.version and shard.rows > _MAX_TABLED_ROWS:
            return LazyShard(data, shard.rows, shard.columns, shard.column)
        return parse_mds(stream, shard, data, shard.rows)


def parse_mds(stream: Stream, shard: StreamShard, data: ShardBytes, rows: int) -> TokenShard | TextShard:
    if shard.kind == "text":
        return TextShard(data, rows, shard.columns, shard.column)
    return TokenShard(data, rows, shard.columns, shard.column, stream.config.token_encoding_type or "int64")


def identity(stream: Stream, shard: StreamShard) -> str:
    """Changes with the content. Without a hash, only the storage can tell of a shard that was rewritten."""
    file = shard.stored
    if file.hashes:
        return fingerprint(file)
    location = stream.folder / _present(stream, shard).basename
    return fingerprint([str(location), file_fingerprint(location.info() or {"size": None})])


def _present(stream: Stream, shard: StreamShard) -> File:
    """mosaicml-streaming decompresses an archive in place, and may then delete it."""
    is_decompressed = stream.folder.is_local and os.path.exists((stream.folder / shard.raw.basename).path)
    return shard.raw if is_decompressed and not stream.version else shard.stored


def _fault(stream: Stream, file: File, data: ShardBytes, is_fresh: bool) -> str | None:
    if len(data) != file.bytes:
        return f"it is {'shorter' if len(data) < file.bytes else 'longer'} than {file.bytes:,} bytes"
    name = stream.config.validate_hash
    if stream.version and (name or is_fresh) and OWN_HASH in file.hashes:
        name = OWN_HASH
    if name and name in file.hashes and mds.hashes(data, [name])[name] != file.hashes[name]:
        return f"its {name} hash differs from the one that was recorded for it"
    return None


def _checked(stream: Stream, file: File, data: ShardBytes, is_fresh: bool) -> ShardBytes:
    if fault := _fault(stream, file, data, is_fresh):
        raise damaged(stream, file, fault)
    return data


def _fetch(stream: Stream, file: File) -> ShardBytes:
    location, config = stream.folder / file.basename, stream.config
    if location.is_local and not stream.cache:
        return _checked(stream, file, location.attempt("read", lambda _: mapped(location.path)), False)
    return _checked(
        stream, file, location.download(file.bytes, config.download_retry, config.download_timeout), True
    )


def _decompressed(stream: Stream, shard: StreamShard, archive: ShardBytes) -> ShardBytes:
    return _checked(stream, shard.raw, decompress(archive, shard.compression or "", shard.raw.bytes), False)


def _in_place(stream: Stream, shard: StreamShard) -> ShardBytes:
    data = _fetch(stream, file := _present(stream, shard))
    return data if file is shard.raw else _decompressed(stream, shard, data)


def _cached(stream: Stream, shard: StreamShard, cache: Cache, folder: str) -> ShardBytes:
    key = identity(stream, shard)

    def kept(name: str, file: File) -> ShardBytes | None:
        data = cache.read(folder, name)
        return None if data is None or _fault(stream, file, data, False) else data

    with cache.claim(folder, key):
        if (data := kept(key, shard.raw)) is not None:
            return data
        if (file := _present(stream, shard)) is shard.raw:
            data = _fetch(stream, file)
        else:
            if (archive := kept(f"{key}.zip", file)) is None:
                archive = _fetch(stream, file)
                if stream.config.keep_zip:
                    cache.keep(folder, f"{key}.zip", archive)
            data = _decompressed(stream, shard, archive)
        cache.keep(folder, key, data)
        return kept(key, shard.raw) or data
