"""Fit tokenized documents into rows of at most `seq_len` tokens."""

from bisect import bisect_left, insort
from collections import defaultdict
from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np
import xxhash

from raypipe.config import PackingConfig
from raypipe.hashing import permutation
from raypipe.rows import Ints, Ragged, Rows, offsets_of, positions_within


@dataclass(frozen=True)
class Packed:
    rows: Rows
    documents: int  # counted in the rows, so that the books can be checked against it


def truncate(documents: Ragged, seq_len: int, closing: int) -> Ragged:
    """Shorten long documents to `seq_len`, keeping the last `closing` tokens of each."""
    starts, stops = documents.offsets[:-1], documents.offsets[1:]
    long = documents.lengths > seq_len
    cut_starts = np.where(long, starts + seq_len - closing, stops)
    cut_stops = np.where(long, stops - closing, stops)
    bounds = np.append(np.stack([starts, cut_starts, cut_stops], axis=1), documents.offsets[-1])
    heads_and_tails = np.flatnonzero(np.arange(3 * len(documents)) % 3 != 1)
    kept = Ragged(documents.values, bounds).take(heads_and_tails)
    return Ragged(kept.values, kept.offsets[::2].copy())


def pack(documents: Ragged, packing: PackingConfig, seed: int) -> Packed:
    """Every token lands in one row: a document longer than a row is split. None may be empty."""
    seq_len = packing.seq_len or int(documents.lengths.max())
    if packing.strategy == "concat":
        row_starts = np.arange(0, len(documents.values), seq_len)
        pieces = Ragged(documents.values, np.union1d(documents.offsets, row_starts))
        row_bounds = np.append(np.searchsorted(pieces.offsets, row_starts), len(pieces))
    else:
        counts = -(-documents.lengths // seq_len)
        starts = np.repeat(documents.offsets[:-1], counts) + positions_within(counts) * seq_len
        pieces = Ragged(documents.values, np.append(starts, documents.offsets[-1]))
        row_bounds = np.arange(len(pieces) + 1)
    opens_document = np.isin(pieces.offsets[:-1], documents.offsets)
    if packing.strategy == "best_fit":
        row_of = best_fit(pieces.lengths, seq_len)
        # Best fit makes rows in order of length. The seed comes from the content, not from its path.
        shuffle = permutation(int(row_of.max()) + 1, xxhash.xxh3_64_intdigest(pieces.offsets.data, seed))
        order = np.argsort(shuffle[row_of], kind="stable")
        pieces, opens_document = pieces.take(order), opens_document[order]
        row_bounds = offsets_of(np.bincount(shuffle[row_of]))
    rows = Rows(
        input_ids=Ragged(pieces.values, pieces.offsets[row_bounds]),
        seq_lengths=Ragged(pieces.lengths.astype(np.int32), row_bounds),
    )
    return Packed(rows, int(opens_document.sum()))


def best_fit(lengths: Ints, seq_len: int, begun: Sequence[int] = ()) -> Ints:
    """The row of each piece: longest first, each into the fullest row that has room for it.

    `begun` gives the free room in rows that exist already.
    """
    rooms = sorted(set(begun))  # the distinct amounts of free room, ascending
    rows_with: dict[int, list[int]] = defaultdict(list)
    for row, room in enumerate(begun):
        rows_with[room].append(row)
    rows, runs, row_count = [], [], len(begun)
    distinct, counts = np.unique(lengths, return_counts=True)
    for length, left in zip(distinct[::-1].tolist(), counts[::-1].tolist(), strict=True):
        while left:
            at = bisect_left(rooms, length)
            if at == len(rooms):
                room, row, row_count = seq_len, row_count, row_count + 1
            else:
                room = rooms[at]
                row = rows_with[room].pop()
                if not rows_with[room]:
                    del rooms[at]
            # The row that takes one piece stays the best fit for the next of the same length.
            run = min(left, room // length)
            rows.append(row)
            runs.append(run)
            left -= run
            if room := room - run * length:
                if not rows_with[room]:
                    insort(rooms, room)
                rows_with[room].append(row)
    row_of = np.empty(len(lengths), np.int64)
    row_of[np.argsort(-lengths, kind="stable")] = np.repeat(rows, np.array(runs, np.int64))
    return row_of
