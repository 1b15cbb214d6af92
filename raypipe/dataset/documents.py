"""The documents in a version's rows: their ids and the records that they came from."""

from collections.abc import Collection, Iterator, Sequence
from typing import Any, NamedTuple

from raypipe.formats import origins
from raypipe.manifest import side_files
from raypipe.manifest.id_list import IdList
from raypipe.manifest.records import Shard, Unit, Version
from raypipe.manifest.store import Store
from raypipe.prefetch import prefetched
from raypipe.rows import Ragged

_THREADS = 8


class Hit(NamedTuple):
    id: str
    shard: int  # among those that were searched
    row: int
    piece: int


class Documents:
    """Shards must be the version's own records, and not equal copies."""

    def __init__(self, store: Store, version: Version) -> None:
        self._store = store
        units = zip(version.units, side_files.records_before(version.units), strict=True)
        self._units = {id(shard): (unit, before) for unit, before in units for shard in unit.shards}

    def _origins(self, shard: Shard) -> Ragged:
        assert shard.origins
        return origins.decode(self._store.get(shard.origins), shard.rows)

    def in_rows(self, shard: Shard, rows: Sequence[int]) -> list[list[dict[str, Any]]]:
        """For each row, an entry for each document or piece. The shard must have been stored with origins."""
        (unit, before), own = self._units[id(shard)], self._origins(shard).take(rows)
        ids = side_files.ids_of(self._store, unit, before, own.values).to_pylist()
        files, records = side_files.places(unit.parts, before, own.values)
        found = iter(zip(ids, files.to_pylist(), records.tolist(), strict=True))
        keys = ("id", "file", "record")
        return [[dict(zip(keys, next(found), strict=True)) for _ in range(count)] for count in own.lengths]

    def find(self, wanted: IdList, shards: Sequence[Shard]) -> list[Hit]:
        by_unit: dict[int, list[int]] = {}
        for at, shard in enumerate(shards):
            by_unit.setdefault(id(self._units[id(shard)][0]), []).append(at)

        def search(numbers: Collection[int]) -> list[Hit]:
            own = {at: shards[at] for at in numbers}
            return list(self._in_unit(wanted, *self._units[id(shards[min(numbers)])], own))

        return [hit for hits in prefetched(search, by_unit.values(), _THREADS, _THREADS) for hit in hits]

    def _in_unit(self, wanted: IdList, unit: Unit, before: int, shards: dict[int, Shard]) -> Iterator[Hit]:
        if not len(named := wanted.in_unit(self._store, unit, before)):
            return
        ids = dict(
            zip(named.tolist(), side_files.ids_of(self._store, unit, before, named).to_pylist(), strict=True)
        )
        for at, shard in shards.items():
            found = origins.locate(self._origins(shard), named)
            yield from (Hit(ids[origin], at, row, piece) for origin, row, piece in zip(*found, strict=True))
