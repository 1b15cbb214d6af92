"""Finds the records that have one of some ids."""

from collections import defaultdict
from collections.abc import Callable, Collection, Iterable, Mapping, Sequence
from functools import cached_property
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from raypipe.errors import ConfigError, StorageError
from raypipe.formats import origins
from raypipe.hashing import fingerprint
from raypipe.manifest.records import Part, Unit
from raypipe.manifest.side_files import get_ids
from raypipe.manifest.store import Store
from raypipe.rows import Ints
from raypipe.storage import Location

_MAX_DIGITS = 12  # of a record's number


class IdList:
    def __init__(self, ids: Iterable[str]) -> None:
        # Making an array imports pandas, which a job without a list need not wait for.
        found = sorted(set(ids))
        self.ids = pa.array(found, pa.large_string()) if found else pa.nulls(0, pa.large_string())

    def __len__(self) -> int:
        return len(self.ids)

    @cached_property
    def fingerprint(self) -> str | None:
        return fingerprint(self.ids.to_pylist()) if self else None

    @property
    def files(self) -> Collection[str]:
        """Those that ids of the form FILE:RECORD name."""
        return self._records.keys() if self else ()

    def among(self, table: pa.Table) -> Ints:
        """The origins in a table of ids."""
        return table["origin"].filter(pc.is_in(table["id"], self.ids)).to_numpy()

    def in_parts(self, parts: Sequence[Part], before: Callable[[], int]) -> Ints:
        """The origins that ids of the form FILE:RECORD name. Some may lie past the end of their part."""
        found = [np.empty(0, np.int64)]
        for index, part in enumerate(parts):
            if records := self._records.get(part.file):
                numbers = np.sort(records) - before()
                found.append(origins.of(index, numbers[numbers > 0]))
        return np.concatenate(found)

    def in_unit(self, store: Store, unit: Unit, before: int) -> Ints:
        """The origins of its records that the list names, in order."""
        if self and unit.ids:
            return self.among(get_ids(store, unit))
        return within(self.in_parts(unit.parts, lambda: before), unit.extents)

    @cached_property
    def _records(self) -> dict[str, list[int]]:
        by_file = defaultdict(list)
        is_place = pc.match_substring_regex(self.ids, f":[1-9][0-9]{{0,{_MAX_DIGITS - 1}}}$")
        for file, _, record in (each.rpartition(":") for each in self.ids.filter(is_place).to_pylist()):
            by_file[file].append(int(record))
        return by_file


def within(of: Ints, extents: Sequence[int]) -> Ints:
    """Those origins that lie inside their parts."""
    part, number = origins.part_and_number(of)
    return of[number <= np.array(extents, np.int64)[part]]


def mark(of: Ints) -> str:
    """What a unit records of the origins that an exclusion list names."""
    return fingerprint(of.tolist()) if len(of) else ""


def read_ids(url: str, options: Mapping[str, Any]) -> IdList:
    """The file that the setting `exclude` names."""
    file = Location.of(url, options)
    try:
        text = file.read().decode()
    except StorageError as error:
        raise ConfigError(f"exclude names a file of ids, and one id goes in a list: [ID]. {error}") from None
    except UnicodeDecodeError:
        text = "\0"
    if "\0" in text:
        raise ConfigError(f"exclude: {file} is not text in UTF-8. Save it as that, with an id on each line.")
    lines = (line.lstrip("\ufeff").strip() for line in text.replace("\r", "\n").split("\n"))
    return IdList(filter(None, lines))
