"""The shards of another tool's MDS, from its index."""

from collections.abc import Iterator
from dataclasses import dataclass
from typing import Literal

import numpy as np

from raypipe.config import StreamConfig
from raypipe.errors import ConfigError, DamageError
from raypipe.formats import mds_index
from raypipe.formats.mds_columns import holds_integers
from raypipe.formats.mds_index import Column
from raypipe.hashing import fingerprint
from raypipe.loader.shards.listed import StreamShard
from raypipe.loader.shards.streams import TOKEN_COLUMNS, log
from raypipe.manifest.shard_list import Purpose
from raypipe.rows import Ints
from raypipe.storage import Location


@dataclass(frozen=True)
class ForeignShards:
    """They are of one source, without a name."""

    _shards: tuple[StreamShard, ...]

    def __len__(self) -> int:
        return len(self._shards)

    def __getitem__(self, at: int) -> StreamShard:
        return self._shards[at]

    def __iter__(self) -> Iterator[StreamShard]:
        return iter(self._shards)

    def column(self, name: Literal["rows", "tokens", "longest", "bytes"]) -> Ints:
        if name in ("tokens", "longest"):
            return np.zeros(len(self), np.int64)
        return np.array([shard.rows if name == "rows" else shard.raw.bytes for shard in self], np.int64)

    def size(self, at: int) -> tuple[int, int]:
        return self[at].rows, self[at].raw.bytes

    @property
    def by_source(self) -> dict[str, Ints]:
        return {"": np.arange(len(self))} if self._shards else {}

    def of_source(self, source: str) -> "ForeignShards":
        return self

    def take(self, places: Ints) -> "ForeignShards":
        return ForeignShards(tuple(self[at] for at in places.tolist()))

    def fingerprint(self, purpose: Purpose) -> str:
        if purpose == "stream":
            return fingerprint([(shard.rows, shard.raw) for shard in self])
        return fingerprint(self.identities(purpose == "packed"))

    def identities(self, is_packed: bool) -> list[str]:
        return [fingerprint([shard.rows, shard.raw]) for shard in self]


def foreign_shards(index: Location, data: bytes, config: StreamConfig) -> ForeignShards:
    try:
        entries = [entry for entry in mds_index.parse(data) if entry.samples]
    except ValueError as error:
        raise DamageError(
            f"{index} is not an MDS index of version 2: {str(error).rstrip('.')}. "
            "Check that the folder holds MDS, and that the file was copied whole."
        ) from None
    layouts = {entry.columns for entry in entries}
    chosen = {columns: _column(index, columns, config.token_column) for columns in layouts}
    if any(column.name == "labels" for columns in layouts for column in columns):
        log.warning(
            "%s has a column of labels, which is not read. The loader makes labels from the tokens, so "
            "prompts are learned too. To learn only answers, build a dataset of conversations with raypipe.",
            index,
        )
    shards = []
    for entry in entries:
        stored = (entry.zip_data or entry.raw_data).hashes
        if config.validate_hash and config.validate_hash not in stored:
            raise ConfigError(
                f"validate_hash: {index} has no {config.validate_hash} hash of {entry.raw_data.basename}. "
                f"It has: {', '.join(stored) or 'none'}. Name a hash that it has, or leave out validate_hash."
            )
        column = chosen[columns := entry.columns]
        files = (entry.raw_data, entry.zip_data, entry.compression)
        is_text = column.encoding == "str"
        shards.append(
            StreamShard("", entry.samples, "text" if is_text else "tokens", *files, columns, column.name)
        )
    return ForeignShards(tuple(shards))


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
            "raypipe reads tokens from an ndarray of integers or from bytes, and text from str. "
            "Set token_column to such a column, or write the MDS again with one."
        )
    return column
