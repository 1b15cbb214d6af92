"""The shards of a raypipe dataset."""

from collections.abc import Iterator
from typing import Literal

from raypipe.dataset import Dataset
from raypipe.dataset.formats import is_compressed
from raypipe.errors import ConfigError
from raypipe.formats import mds_rows
from raypipe.formats.columns import Columns
from raypipe.formats.mds_index import File
from raypipe.loader.shards.listed import Kind, StreamShard
from raypipe.manifest.records import OWN_HASH, MdsFile, Shard
from raypipe.manifest.shard_list import Purpose, ShardList, identity
from raypipe.manifest.store import Store
from raypipe.manifest.version import Version
from raypipe.rows import Ints


class OwnShards:
    def __init__(self, records: ShardList, columns: Columns) -> None:
        self.records, self._columns, self._described = records, columns, mds_rows.described(columns)

    def __len__(self) -> int:
        return len(self.records)

    def __getitem__(self, at: int) -> StreamShard:
        return self._shard(at, self.records[at])

    def __iter__(self) -> Iterator[StreamShard]:
        return (self._shard(*each) for each in enumerate(self.records))

    def _shard(self, at: int, record: Shard) -> StreamShard:
        file, source = record.cheapest, self.records.source(at)
        if not isinstance(file, MdsFile):
            return StreamShard(source, record.rows, "rows", record.raw, record=record)
        archive = File(file.path, file.bytes, {OWN_HASH: file.digest}) if is_compressed(file) else None
        kind: Kind = "rows" if self._columns.has_labels else "tokens"
        files = (record.raw, archive, "zstd" if archive else None)
        return StreamShard(source, record.rows, kind, *files, self._described, self._columns.ids, record)

    def column(self, name: Literal["rows", "tokens", "longest", "bytes"]) -> Ints:
        return self.records.column(name)

    def size(self, at: int) -> tuple[int, int]:
        return self.records.size(at)

    @property
    def by_source(self) -> dict[str, Ints]:
        return self.records.by_source

    def of_source(self, source: str) -> "OwnShards":
        return OwnShards(self.records.of_source(source), self._columns)

    def take(self, places: Ints) -> "OwnShards":
        return OwnShards(self.records.take(places), self._columns)

    def fingerprint(self, purpose: Purpose) -> str:
        return self.records.fingerprint(purpose)

    def identities(self, is_packed: bool) -> list[str]:
        return [identity(record, is_packed) for record in self.records]


def own_shards(store: Store, version: Version, split: str, source: str | None) -> OwnShards:
    shards = OwnShards(Dataset(store, version)[split]._shards.shards, version.recipe.columns)
    if source is None:
        return shards
    if source not in version.sources:
        raise ConfigError(
            f'{store.root} has no source "{source}". It has: {", ".join(version.sources)}. '
            "Name the stream after one of them, or set the stream's source."
        )
    return shards.of_source(source)
