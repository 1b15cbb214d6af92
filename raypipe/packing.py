"""Fit tokenized documents into rows of at most `seq_len` tokens.

Where rows end depends on lengths alone, so rows can be counted and sampled before any is made.
"""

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
class RowSpans:
    """Rows as spans of some documents' tokens. A span is a document or a piece of one."""

    starts: Ints
    stops: Ints
    documents: Ints  # of the spans
    bounds: Ints  # of the rows, in the spans

    def __len__(self) -> int:
        return len(self.bounds) - 1

    @property
    def lengths(self) -> Ints:
        return np.diff(offsets_of(self.stops - self.starts)[self.bounds])

    def take(self, rows: Ints) -> "RowSpans":
        spans = Ragged(np.arange(len(self.starts)), self.bounds).take(rows)
        at = spans.values
        return RowSpans(self.starts[at], self.stops[at], self.documents[at], spans.offsets)

    def rows(self, documents: Rows) -> Rows:
        def gathered(tokens: Ragged) -> Ragged:
            pieces = Ragged.gather(tokens.values, self.starts, self.stops)
            return Ragged(pieces.values, pieces.offsets[self.bounds])

        origins = documents.origins
        return Rows(
            gathered(documents.input_ids),
            Ragged((self.stops - self.starts).astype(np.int32), self.bounds),
            None if documents.labels is None else gathered(documents.labels),
            {name: values.take(self.documents[self.bounds[:-1]]) for name, values in documents.kept.items()},
            None if origins is None else Ragged(origins.values[self.documents], self.bounds),
        )


@dataclass(frozen=True)
class Leftovers:
    """Worked out apart from the rows, so that the accounts can be checked against them."""

    repeated_tokens: int
    tail_tokens: int
    tail_documents: int  # those with no token in any row


def plan_rows(offsets: Ints, packing: PackingConfig, seed: int) -> tuple[RowSpans, Leftovers]:
    """The rows of the documents that begin at `offsets`. None may be empty."""
    starts, stops, leftovers = _windows(offsets, packing)
    first, last = (np.searchsorted(offsets, at, side="right") - 1 for at in (starts, stops - 1))
    counts = last - first + 1
    documents = np.repeat(first, counts) + positions_within(counts)
    starts = np.maximum(np.repeat(starts, counts), offsets[documents])
    stops = np.minimum(np.repeat(stops, counts), offsets[documents + 1])
    if packing.strategy != "best_fit":
        return RowSpans(starts, stops, documents, offsets_of(counts)), leftovers
    row_of = best_fit(stops - starts, packing.step)
    # Best fit makes rows in order of length. The seed comes from the content, not from its path.
    seed = xxhash.xxh3_64_intdigest(np.append(starts, offsets[-1]).data, seed)
    row_of = permutation(int(row_of.max()) + 1, seed)[row_of]
    order = np.argsort(row_of, kind="stable")
    return RowSpans(starts[order], stops[order], documents[order], offsets_of(np.bincount(row_of))), leftovers


def whole(documents: Rows) -> RowSpans:
    """Each document as a row."""
    offsets = documents.input_ids.offsets
    return RowSpans(offsets[:-1], offsets[1:], np.arange(len(documents)), np.arange(len(offsets)))


def _windows(offsets: Ints, packing: PackingConfig) -> tuple[Ints, Ints, Leftovers]:
    """Every strategy slides a window: over each document, or over all of them end to end."""
    runs = offsets[[0, -1]] if packing.crosses_documents else offsets
    lengths = np.diff(runs)
    width = packing.seq_len or int(lengths.max())
    step = packing.step or width
    counts = np.where(lengths >= width, (lengths - width) // step + 1, 0)
    covered = np.where(counts > 0, (counts - 1) * step + width, 0)
    if not packing.drops_tail:
        has_tail = (covered < lengths) & (lengths - counts * step > packing.prefix_len)
        counts, covered = counts + has_tail, np.where(has_tail, lengths, covered)
    starts = np.repeat(runs[:-1], counts) + positions_within(counts) * step
    stops = np.minimum(starts + width, np.repeat(runs[1:], counts))
    is_left = offsets[:-1] >= covered[0] if packing.crosses_documents else counts == 0
    repeated = int((counts - 1).clip(0).sum()) * (width - step)
    return starts, stops, Leftovers(repeated, int((lengths - covered).sum()), int(is_left.sum()))


def truncate(documents: Ragged, seq_len: int, closing: int | Ints) -> Ragged:
    """Shorten long documents to `seq_len`, keeping the last `closing` tokens of each."""
    starts, stops = documents.offsets[:-1], documents.offsets[1:]
    long = documents.lengths > seq_len
    head_stops = np.where(long, starts + seq_len - closing, stops)
    tail_starts = np.where(long, stops - closing, stops)
    spans = (np.stack(pair, axis=1).ravel() for pair in ((starts, tail_starts), (head_stops, stops)))
    kept = Ragged.gather(documents.values, *spans)
    return Ragged(kept.values, kept.offsets[::2].copy())


def repeat_special_tokens(documents: Ragged, seq_len: int, opening: int, closing: int) -> Ragged:
    """Lays out long documents so that a split every `seq_len` tokens leaves each piece with both its ends."""
    room = seq_len - opening - closing
    counts = np.where(documents.lengths > seq_len, -(-(documents.lengths - opening - closing) // room), 1)
    starts, stops = (np.repeat(each, counts) for each in (documents.offsets[:-1], documents.offsets[1:]))
    text_stops = np.maximum(starts, stops - closing)
    text_starts = np.minimum(starts + opening, text_stops)
    lows = text_starts + positions_within(counts) * room
    spans = (
        np.stack(three, axis=1).ravel()
        for three in ((starts, lows, text_stops), (text_starts, np.minimum(lows + room, text_stops), stops))
    )
    pieces = Ragged.gather(documents.values, *spans)
    return Ragged(pieces.values, pieces.offsets[3 * offsets_of(counts)])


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
