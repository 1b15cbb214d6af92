"""The loops of dedup over pairs of documents. A document with a lower number outranks one with a higher."""

from typing import Any

import numpy as np

from raypipe.pipeline.kernels.base import kernel

UNDECIDED, KEPT, REMOVED = 0, 1, 2
EXACT = 2.0  # in place of a similarity, for the same text

# A document is paired with all before it in a bucket. Far down a large bucket, that would take quadratic
# time, so there it is paired with the first few and with the one before it.
_ALL_PAIRS, _LEADERS = 16, 4


@kernel
def pairs_in_buckets(documents: Any, starts: Any, order: Any) -> tuple[Any, Any]:
    """Each (earlier, later) once. The rows are by bucket and then by document, and `starts` has the first
    row of each one's bucket. `order` has the rows to pair with earlier ones, by document."""
    most = 0
    for row in order:
        most += row - starts[row] if row - starts[row] <= _ALL_PAIRS else _LEADERS + 1
    earlier, later, count, first = np.empty(most, np.int64), np.empty(most, np.int64), 0, 0
    for row in order:
        if count and later[count - 1] != documents[row]:
            first = count
        before = row - starts[row]
        for step in range(before if before <= _ALL_PAIRS else _LEADERS + 1):
            other = documents[row - 1 if not step else starts[row] + step - 1]
            at = first
            while at < count and earlier[at] != other:
                at += 1
            if at == count and other != documents[row]:
                earlier[count], later[count] = other, documents[row]
                count += 1
    return earlier[:count], later[:count]


@kernel
def settle(
    bounds: Any, earlier: Any, alike: Any, own: Any, fates: Any, matches: Any, similarity: Any
) -> None:
    """Decides each document in `own`, in order, unless it must wait for one that is decided elsewhere.

    The edges of own[i] lie between bounds[i] and bounds[i + 1], in order of rank. A document goes for the
    first neighbour that stays. An exact copy goes in any case, for whatever stands for its original.
    """
    for at in range(len(own)):
        document = own[at]
        if fates[document] != UNDECIDED:
            continue
        fates[document] = KEPT
        for edge in range(bounds[at], bounds[at + 1]):
            other = earlier[edge]
            if fates[other] == UNDECIDED:
                fates[document] = UNDECIDED
                break
            if fates[other] == KEPT or alike[edge] == EXACT:
                fates[document], matches[document] = REMOVED, matches[other]
                similarity[document] = alike[edge] if fates[other] == KEPT else similarity[other]
                break
