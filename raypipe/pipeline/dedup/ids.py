"""Counts the records of one partition whose id an earlier record has, in three rounds."""

import numpy as np

from raypipe.manifest.side_files import get_ids
from raypipe.manifest.store import Store
from raypipe.pipeline.dedup.columns import Columns, Mail, concat
from raypipe.pipeline.dedup.copies import as_rows, collapse
from raypipe.pipeline.dedup.signing import hashes
from raypipe.pipeline.dedup.units import Home, RankedUnit, each, rows_of_unit


class RepeatedIds:
    """Here a number stands for a record with an id, whether or not it became a document."""

    def __init__(self, home: Home, mail: Mail) -> None:
        self._home, self._mail, self._round = home, mail, 0
        self._repeats = np.empty(0, np.int64)

    def advance(self, store: Store) -> bool:
        """Runs a round, and says whether the result is whole."""

        def read(ranked: RankedUnit) -> Columns:
            ids = get_ids(store, ranked.unit)["id"].combine_chunks()
            return {"document": ranked.numbers(np.arange(len(ids))), "hash": as_rows(hashes(ids), np.uint64)}

        self._round += 1
        if self._round == 1 and (units := [ranked for ranked in self._home.units if ranked.unit.ids]):
            rows = collapse(concat(list(each(read, units))), self._home, self._mail, "repeats")
            self._mail.send_by_hash("ids", rows, rows["hash"][:, 0])
        elif self._round == 2 and (rows := self._mail.read("ids")):
            collapse(rows, self._home, self._mail, "repeats")
        elif self._round == 3 and (repeats := self._mail.read("repeats")):
            self._repeats = np.sort(repeats["later"])
        return self._round >= 3

    def of(self, store: Store, ranked: RankedUnit) -> tuple[int, str | None]:
        """How many, and the first."""
        if not len(own := self._repeats[rows_of_unit(ranked, self._repeats)]):
            return 0, None
        return len(own), get_ids(store, ranked.unit)["id"][int(ranked.places(own)[0])].as_py()
