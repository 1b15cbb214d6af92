"""A stream: the shards of one split or source, whether raypipe or another tool wrote them."""

import logging
from dataclasses import dataclass
from functools import cached_property
from typing import Literal

from raypipe.config import PackingConfig, StreamConfig
from raypipe.dataset import Dataset
from raypipe.dataset.formats import is_compressed
from raypipe.errors import ConfigError, DamageError
from raypipe.formats import mds_index, mds_rows
from raypipe.formats.mds_columns import holds_integers
from raypipe.formats.mds_index import Column, File
from raypipe.hashing import fingerprint
from raypipe.manifest import records
from raypipe.manifest.store import Store
from raypipe.storage import Location

Kind = Literal["tokens", "text", "rows"]  # the first two are read in place, and rows are decoded

OWN_HASH = "xxh3_128"  # the digest in raypipe's records

TOKEN_COLUMNS = ("input_ids", "tokens", "token_ids")

log = logging.getLogger("raypipe")


@dataclass(frozen=True)
class StreamShard:
    source: str
    rows: int
    kind: Kind
    raw: File
    archive: File | None = None
    compression: str | None = None
    columns: tuple[Column, ...] = ()
    column: str = "input_ids"
    record: records.Shard | None = None  # of raypipe's own

    @property
    def stored(self) -> File:
        """The file that its writer left."""
        return self.archive or self.raw


@dataclass(frozen=True)
class Stream:
    name: str
    config: StreamConfig
    folder: Location  # where the shards' paths start
    shards: tuple[StreamShard, ...]
    cache: str | None  # the folder that keeps copies of them
    version: records.Version | None = None  # of a raypipe dataset

    @cached_property
    def rows(self) -> int:
        return sum(shard.rows for shard in self.shards)

    @cached_property
    def fingerprint(self) -> str:
        """The same for a copy in another place."""
        return fingerprint([(shard.rows, shard.raw) for shard in self.shards])

    @property
    def version_number(self) -> int | None:
        return self.version.number if self.version else None

    @property
    def is_text(self) -> bool:
        return any(shard.kind == "text" for shard in self.shards)

    @property
    def packing(self) -> PackingConfig | None:
        return self.version.recipe.packings[self.config.split or "train"] if self.version else None

    @property
    def packed_length(self) -> int | None:
        return self.packing.seq_len if self.packing and self.packing.strategy != "none" else None

    @property
    def has_labels(self) -> bool:
        return bool(self.version and self.version.recipe.columns.has_labels)


def own_shards(
    store: Store, version: records.Version, split: str, source: str | None
) -> tuple[StreamShard, ...]:
    recipe = version.recipe
    stored_shards = Dataset(store, version)[split]._shards
    if source is not None and source not in version.sources:
        raise ConfigError(f'{store.root} has no source "{source}". It has: {", ".join(version.sources)}.')
    own = recipe.columns
    columns = mds_rows.described(own)

    def described(source: str, shard: records.Shard) -> StreamShard:
        file = stored_shards.file(shard)
        raw = stored = File(file.path, file.bytes, {OWN_HASH: file.digest})
        if not isinstance(file, records.MdsFile):
            return StreamShard(source, shard.rows, "rows", stored, record=shard)
        if is_compressed(file):
            raw = File(file.path.removesuffix(".zstd"), file.details.raw_bytes, file.details.raw_hashes)
        archive, compression = (None, None) if raw is stored else (stored, "zstd")
        kind: Kind = "rows" if own.has_labels else "tokens"
        return StreamShard(source, shard.rows, kind, raw, archive, compression, columns, own.ids, shard)

    return tuple(described(name, shard) for name, shard in version.splits[split] if source in (None, name))


def foreign_shards(index: Location, data: bytes, config: StreamConfig) -> tuple[StreamShard, ...]:
    try:
        entries = [entry for entry in mds_index.parse(data) if entry.samples]
    except ValueError as error:
        raise DamageError(f"{index} is not an MDS index of version 2: {error}") from None
    layouts = {entry.columns for entry in entries}
    chosen = {columns: _column(index, columns, config.token_column) for columns in layouts}
    if any(column.name == "labels" for columns in layouts for column in columns):
        log.warning("%s has a column of labels, which is not read. Labels are made from the tokens.", index)
    shards = []
    for entry in entries:
        stored = (entry.zip_data or entry.raw_data).hashes
        if config.validate_hash and config.validate_hash not in stored:
            raise ConfigError(
                f"validate_hash: {index} has no {config.validate_hash} hash of {entry.raw_data.basename}. "
                f"It has: {', '.join(stored) or 'none'}."
            )
        column = chosen[columns := entry.columns]
        files = (entry.raw_data, entry.zip_data, entry.compression)
        is_text = column.encoding == "str"
        shards.append(
            StreamShard("", entry.samples, "text" if is_text else "tokens", *files, columns, column.name)
        )
    return tuple(shards)


def _column(index: Location, columns: tuple[Column, ...], wanted: str | None) -> Column:
    named, names = (
        {column.name: column for column in columns},
        [wanted] if wanted else [*TOKEN_COLUMNS, "text"],
    )
    column = next((named[name] for name in names if name in named), None)
    if column is None:
        raise ConfigError(
            f"{index} has no column {' or '.join(names)} (found: {', '.join(named)}). Set token_column."
        )
    if not holds_integers(column) and (column.encoding != "str" or column.name in TOKEN_COLUMNS):
        danger = ", and unpickling can run any code" * (column.encoding == "pkl")
        raise ConfigError(
            f"{index}: the column {column.name} is stored as {column.encoding}{danger}. "
            "raypipe reads tokens from an ndarray of integers or from bytes, and text from str."
        )
    return column
