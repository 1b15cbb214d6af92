"""Finds the rows that have the same 128-bit hash as one of higher rank, in two rounds.

Each partition first collapses its own, so a million copies send one row to the partition of their hash.
"""

from typing import Any

import numpy as np
import pyarrow as pa
from numpy.typing import NDArray

from raypipe.pipeline.dedup.columns import Columns, Mail, is_first, run_starts, where
from raypipe.pipeline.dedup.units import Home


def as_rows(column: pa.FixedSizeBinaryArray, dtype: type) -> NDArray[Any]:
    """A view with a row for each value."""
    width = column.type.byte_width
    data = np.frombuffer(column.buffers()[1], np.uint8, len(column) * width, column.offset * width)
    return data.view(dtype).reshape(len(column), -1)


def collapse(rows: Columns, home: Home, mail: Mail, topic: str) -> Columns:
    """Gives the first row with each `hash`. The home of each other `document` is told which that is."""
    high = np.sort(rows["hash"][:, 0])
    suspects = np.flatnonzero(may_be_among(rows["hash"][:, 0], high[~is_first(high)]))
    hashes, documents = rows["hash"][suspects], rows["document"][suspects]
    order = np.lexsort((documents, hashes[:, 1], hashes[:, 0]))
    documents, firsts = documents[order], is_first(*hashes[order].T)
    pairs = {"earlier": documents[run_starts(firsts)], "later": documents}
    pairs = where(pairs, ~firsts & home.is_open(documents))
    mail.send(topic, pairs, home.partition_of(pairs["later"]))
    is_original = np.ones(len(high), bool)
    is_original[suspects[order[~firsts]]] = False
    return where(rows, is_original)


def may_be_among(hashes: NDArray[np.uint64], wanted: NDArray[np.uint64]) -> NDArray[np.bool_]:
    """True for all that are, and for a few more. It saves sorting the many that are not."""
    low = np.uint64(2 ** min(24, len(wanted).bit_length() + 5) - 1)
    table = np.zeros(int(low) + 1, bool)
    table[(wanted & low).view(np.int64)] = True
    return table[(hashes & low).view(np.int64)]
