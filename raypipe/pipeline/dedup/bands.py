"""MinHash bands. Documents that agree on a whole band are only proposed as a pair: a check decides."""

import numpy as np

from raypipe.formats.signatures import MINHASHES
from raypipe.pipeline.dedup.columns import Columns, is_first, run_starts
from raypipe.pipeline.dedup.copies import may_be_among
from raypipe.pipeline.dedup.units import Home

_MISSED = 0.001


def rows_a_band(threshold: float) -> int:
    """The most with which hardly a pair is missed that lies halfway between the threshold and 1."""
    sure = (1 + threshold) / 2
    return max(rows for rows in range(1, MINHASHES + 1) if (1 - sure**rows) ** (MINHASHES // rows) <= _MISSED)


def proposed_pairs(bands: Columns, home: Home) -> Columns:
    """A document's partners depend only on those that outrank it, so new input changes no old result."""
    from raypipe.pipeline.kernels.graph import pairs_in_buckets

    keys, documents = bands["key"], bands["document"]
    if not (is_open := home.is_open(documents)).all():
        is_near = may_be_among(keys, keys[is_open])
        keys, documents = keys[is_near], documents[is_near]
    ordered = np.sort(keys)
    is_shared = may_be_among(keys, ordered[~is_first(ordered)])
    keys, documents = keys[is_shared], documents[is_shared]
    order = np.lexsort((documents, keys))
    documents, firsts = documents[order], is_first(keys[order])
    rows = np.flatnonzero(~firsts & home.is_open(documents))
    earlier, later = pairs_in_buckets(documents, run_starts(firsts), rows[np.argsort(documents[rows])])
    return {"earlier": earlier, "later": later}
