"""Finds one partition's duplicates. Each method is a round, and reads what the round before it has sent."""

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from raypipe.formats import removals, signatures
from raypipe.manifest.recipe import Dedup
from raypipe.manifest.side_files import get_removed, ids_of
from raypipe.manifest.store import Store
from raypipe.pipeline.dedup.bands import proposed_pairs, rows_a_band
from raypipe.pipeline.dedup.columns import Columns, Mail, concat, is_first, take, where
from raypipe.pipeline.dedup.copies import as_rows, collapse
from raypipe.pipeline.dedup.fates import Fates
from raypipe.pipeline.dedup.units import Home, RankedUnit, each, read_signatures, rows_of_unit
from raypipe.pipeline.kernels.graph import EXACT, KEPT, REMOVED, UNDECIDED
from raypipe.pipeline.kernels.minhash import band_keys, similarities
from raypipe.rows import Ints, Ragged

_NONE = np.empty(0, np.int64)
_NO_PAIRS: Columns = {"earlier": _NONE, "later": _NONE}


class DuplicateTexts:
    def __init__(self, dedup: Dedup, home: Home, mail: Mail) -> None:
        self._dedup, self._home, self._mail = dedup, home, mail
        self._rounds = ["_announce", "_band", "_propose", "_ask", "_answer", "_check"]
        self._copies = self._pairs = _NO_PAIRS  # whose later document is ours
        self._own = _NONE  # those later documents
        self._waiting: Columns = {"document": _NONE, "asker": _NONE}  # for the fate of one of them
        self._fates: Fates | None = None
        self._removed: Columns = {}  # a report, once all are decided

    def advance(self, store: Store) -> bool:
        """Runs a round, and says whether the result is whole."""
        getattr(self, self._rounds.pop(0) if self._rounds else "_settle")(store)
        return not self._rounds and (not self._fates or bool(self._removed))

    def removed(self, ranked: RankedUnit, origins: Ints) -> pa.Table:
        """`origins` are the unit's, in order."""
        if not self._removed:
            return removals.REMOVED.empty_table()
        rows = rows_of_unit(ranked, self._removed["document"])
        own = {name: values[rows] for name, values in self._removed.items()}
        levels, level_of = np.unique(own["similarity"].round(2), return_inverse=True)
        details = pa.array(list(map(_detail, levels)), pa.large_string()).take(level_of)
        return removals.removed(origins[ranked.places(own["document"])], "duplicate", details, own["match"])

    def _announce(self, store: Store) -> None:
        """Sends each text's hash and band keys to the partition of that hash."""

        def read(ranked: RankedUnit) -> Columns:
            found = signatures.columns(read_signatures(store, [s.signatures for s in ranked.unit.shards]))
            places = np.argsort(np.argsort(ranked.origins(store)))
            rows: Columns = {
                "document": ranked.numbers(places),
                "hash": as_rows(found[signatures.HASH], np.uint64),
            }
            if self._dedup.mode == "near":
                minhashes = as_rows(found[signatures.MINHASH], np.uint16)
                rows["bands"] = band_keys(minhashes, rows_a_band(self._dedup.threshold))
                rows["has_ngrams"] = minhashes.view(np.uint64)[:, :4].any(axis=1)
            return rows

        if rows := concat(list(each(read, [ranked for ranked in self._home.units if ranked.unit.shards]))):
            rows = collapse(rows, self._home, self._mail, "copies")
            self._mail.send_by_hash("texts", rows, rows["hash"][:, 0])

    def _band(self, _: Store) -> None:
        """Sends each band key of each distinct text to the partition of that key."""
        if rows := self._mail.read("texts"):
            rows = collapse(rows, self._home, self._mail, "copies")
        if "bands" in rows:
            rows = where(rows, rows["has_ngrams"])
            bands = {
                "key": rows["bands"].ravel(),
                "document": np.repeat(rows["document"], rows["bands"].shape[1]),
            }
            self._mail.send_by_hash("bands", bands, bands["key"])

    def _propose(self, _: Store) -> None:
        """Sends each pair that shares a band to the home of its later document."""
        if bands := self._mail.read("bands"):
            pairs = proposed_pairs(bands, self._home)
            self._mail.send("pairs", pairs, self._home.partition_of(pairs["later"]))

    def _ask(self, _: Store) -> None:
        """Asks the home of each earlier document about it, once."""
        self._copies, pairs = (self._mail.read(topic) or _NO_PAIRS for topic in ("copies", "pairs"))
        pairs = take(pairs, np.lexsort((pairs["earlier"], pairs["later"])))
        self._pairs = pairs = where(pairs, is_first(pairs["earlier"], pairs["later"]))
        self._own = np.union1d(self._copies["later"], pairs["later"])
        wanted = np.union1d(self._copies["earlier"], pairs["earlier"])
        asker = np.full(len(wanted), self._home.number)
        questions = {"document": wanted, "asker": asker, "needs_sketch": np.isin(wanted, pairs["earlier"])}
        self._mail.send("questions", questions, self._home.partition_of(wanted))

    def _answer(self, store: Store) -> None:
        """Sends each one's id and sketch, and its fate if that is known."""
        if not (questions := self._mail.read("questions")):
            return
        documents, asked = np.unique(questions["document"], return_inverse=True)
        report = concat(list(self._home.by_unit(documents, lambda *own: _stored_fates(store, *own))))
        report["fate"][np.isin(documents, self._own)] = UNDECIDED
        self._mail.send("answers", report := take(report, asked), questions["asker"])
        is_waiting = (report["fate"] == UNDECIDED) & (questions["asker"] != self._home.number)
        self._waiting = where({name: questions[name] for name in self._waiting}, is_waiting)
        questions = where(questions, questions["needs_sketch"] & (questions["asker"] != self._home.number))
        documents, asked = np.unique(questions["document"], return_inverse=True)
        sketches = {"document": questions["document"], "sketch": self._sketches(store, documents).take(asked)}
        self._mail.send("sketches", sketches, questions["asker"])

    def _check(self, store: Store) -> None:
        """Compares the sketches of each pair. Only those that are alike count from here on."""
        if not len(self._own):
            return
        pairs, home = self._pairs, self._home
        own = np.union1d(pairs["later"], pairs["earlier"][home.partition_of(pairs["earlier"]) == home.number])
        received = self._mail.read("sketches")
        known = concat([{"document": own, "sketch": self._sketches(store, own)}, *filter(None, [received])])
        order = np.argsort(known["document"])
        earlier, later = (order[np.searchsorted(known["document"][order], pairs[end])] for end in _NO_PAIRS)
        similarity = similarities(Ragged.from_bytes_array(known["sketch"], np.uint32), earlier, later)
        near = where(pairs | {"similarity": similarity}, similarity >= self._dedup.threshold)
        exact = self._copies | {"similarity": np.full(len(self._copies["later"]), EXACT)}
        self._fates = Fates(self._own, concat([exact, near]), self._mail.read("answers"))
        self._copies = self._pairs = _NO_PAIRS
        self._settle(store)

    def _settle(self, _: Store) -> None:
        """Tells those who wait. Pairs point from one partition to a later one, so the waiting ends."""
        if not (fates := self._fates):
            return
        fates.learn(self._mail.read("fates"))
        is_decided = fates.is_decided(self._waiting["document"])
        told, self._waiting = where(self._waiting, is_decided), where(self._waiting, ~is_decided)
        self._mail.send("fates", fates.report(told["document"]), told["asker"])
        if fates.is_complete:
            self._removed = fates.removed()

    def _sketches(self, store: Store, documents: Ints) -> pa.Array:
        """Of our own documents, which are sorted."""

        def read(ranked: RankedUnit, places: Ints) -> pa.Array:
            table = read_signatures(store, [shard.sketches for shard in ranked.unit.shards])
            return signatures.columns(table)[signatures.SKETCH].take(
                np.argsort(ranked.origins(store))[places]
            )

        return pa.concat_arrays([pa.array([], pa.large_binary()), *self._home.by_unit(documents, read)])


def _detail(similarity: float) -> str:
    return "exact" if similarity == EXACT else f"similarity {similarity:.2f}"


def _stored_fates(store: Store, ranked: RankedUnit, places: Ints) -> Columns:
    """A report in which a document stays unless the unit's stored result has removed it."""
    origins = np.sort(ranked.origins(store))[places]
    removed = get_removed(store, ranked.settled.removed if ranked.settled else ())
    found = removed.take(pc.index_in(pa.array(origins), removed["origin"]))
    levels = pc.replace_substring(
        pc.replace_substring(found["detail"], "similarity ", ""), "exact", str(EXACT)
    )
    return {
        "document": ranked.numbers(places),
        "fate": np.where(found["origin"].is_valid(), REMOVED, KEPT).astype(np.int8),
        "similarity": levels.cast(pa.float64()).fill_null(0).to_numpy(),
        "match": pc.coalesce(
            found["match"], ids_of(store, ranked.unit, ranked.before, origins)
        ).combine_chunks(),
    }
