"""The documents that a version left out, read from the lists of its units."""

from collections import Counter
from collections.abc import Iterator
from itertools import groupby
from typing import Any

import pyarrow as pa
import pyarrow.compute as pc

from raypipe.display import plural
from raypipe.errors import ConfigError
from raypipe.manifest import side_files
from raypipe.manifest.counts import OWN_REASONS
from raypipe.manifest.records import Unit, records_before
from raypipe.manifest.store import Store
from raypipe.manifest.version import Version
from raypipe.prefetch import prefetched

SCHEMA = pa.schema(
    (name, pa.int64() if name == "record" else pa.large_string())
    for name in ("id", "source", "file", "record", "reason", "detail", "match")
)
_THREADS = 4


class Removals:
    """Those of one reason or source, or all. Iterating gives a table for each unit that has any."""

    columns: list[str] = SCHEMA.names

    def __init__(
        self, store: Store, version: Version, reason: str | None = None, source: str | None = None
    ) -> None:
        steps = [name for own in version.sources for name in version.recipe.step_names(own)]
        steps += [name for unit in version.units for name in unit.counts.dropped]
        _check(store, "reason", reason, list(dict.fromkeys([*steps, *OWN_REASONS])))
        _check(store, "source", source, version.sources)
        self._store, self._version, self._reason, self._source = store, version, reason, source
        self._unlisted = 0

    def __iter__(self) -> Iterator[pa.Table]:
        units, self._unlisted = self._version.units, 0
        placed = zip(units, records_before(units), strict=True)
        wanted = [(unit, before) for unit, before in placed if self._counted(unit)]
        tables = prefetched(lambda each: self._read(*each), wanted, _THREADS, _THREADS)
        for (unit, _), table in zip(wanted, tables, strict=True):
            self._unlisted += (self._counted(unit) - by_reason(table)).total()
            if len(table):
                yield table

    def table(self) -> pa.Table:
        return pa.concat_tables([SCHEMA.empty_table(), *self])

    @property
    def warning(self) -> str | None:
        """Once all are read, what is missing from them."""
        if not self._unlisted:
            return None
        return (
            f"The list lacks {plural(self._unlisted, 'removed document')}, which an earlier release of "
            "raypipe counted but did not list. To list them, build again with --rebuild."
        )

    def _counted(self, unit: Unit) -> Counter[str]:
        counts = unit.counts.dropped_documents if self._source in (None, unit.source) else {}
        return Counter({reason: n for reason, n in counts.items() if n and self._reason in (None, reason)})

    def _read(self, unit: Unit, before: int) -> pa.Table:
        stored = side_files.get_removed(self._store, unit.removed)
        if self._reason is not None:
            stored = stored.filter(pc.equal(stored["reason"], self._reason))
        return _located(self._store, unit, before, stored.sort_by("origin"))


def _located(store: Store, unit: Unit, before: int, stored: pa.Table) -> pa.Table:
    """Rows of a unit's list, as users see them."""
    if not len(stored):
        return SCHEMA.empty_table()
    origins = stored["origin"].to_numpy()
    ids = side_files.ids_of(store, unit, before, origins)
    source = pa.repeat(pa.scalar(unit.source, pa.large_string()), len(stored))
    files, records = side_files.places(unit.parts, before, origins)
    return pa.table([ids, source, files, records, *stored.select(SCHEMA.names[4:]).columns], SCHEMA)


def examples(store: Store, version: Version, count: int) -> dict[str, dict[str, list[dict[str, Any]]]]:
    """By source and reason, with excerpts where there are any. It reads one unit for each at most."""
    firsts: dict[tuple[str, str], int] = {}
    for index, unit in enumerate(version.units):
        for reason, documents in unit.counts.dropped_documents.items():
            if documents and unit.removed:
                firsts.setdefault((unit.source, reason), index)
    before = records_before(version.units)
    found: dict[str, dict[str, list[dict[str, Any]]]] = {}
    for index, wanted in groupby(firsts, firsts.__getitem__):
        stored = side_files.get_removed(store, (unit := version.units[index]).removed)
        stored = stored.take(pc.sort_indices(stored["excerpt"].is_null()))
        chosen = pa.concat_tables(stored.filter(pc.equal(stored["reason"], why))[:count] for _, why in wanted)
        rows = _located(store, unit, before[index], chosen).append_column("excerpt", chosen["excerpt"])
        for row in rows.to_pylist():
            found.setdefault(unit.source, {}).setdefault(row["reason"], []).append(row)
    return found


def by_reason(table: pa.Table) -> Counter[str]:
    return Counter({each["values"]: each["counts"] for each in pc.value_counts(table["reason"]).to_pylist()})


def _check(store: Store, kind: str, name: str | None, known: list[str]) -> None:
    if name is not None and name not in known:
        raise ConfigError(f'{store.root} has no {kind} "{name}". It has: {", ".join(known)}.')
