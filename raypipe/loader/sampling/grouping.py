"""Batches of rows of like length, for the sampler and the loader alike.

Rows are taken at random, a window at a time, and sorted only within it, so each epoch has other groups.
The window's batches are then shuffled, since a run from long to short makes the loss swing.

Stored states hold positions in this order, so it must never change.
"""

import numpy as np

from raypipe.hashing import permutation, seed_of
from raypipe.rows import Ints, positions_within

_BATCHES_IN_WINDOW = 100  # twice Trainer's, for less padding
MIN_WINDOWS = 3  # with one, a small dataset would have the same groups in every epoch


def window_size(rows: int, batch_size: int) -> int:
    batches = -(-rows // batch_size)
    return batch_size * max(1, min(_BATCHES_IN_WINDOW, -(-batches // MIN_WINDOWS)))


def longest_first(lengths: Ints) -> Ints:
    return np.argsort(-lengths.astype(np.int64), kind="stable")


def batch_order(count: int, seed: int, is_first: bool) -> Ints:
    """In an epoch's first window the longest batch leads, so that too little memory shows at once."""
    order = permutation(count, seed)
    return np.append(0, order[order > 0]) if is_first and count else order


def grouped(lengths: Ints, batch_size: int, seed: int, is_first: bool) -> Ints:
    """A window's rows in the order of their batches. A short batch comes last."""
    full, rest = divmod(len(lengths), batch_size)
    # It is cut from anywhere in the sorted rows, so that `drop_last` does not always take the shortest.
    gap = is_first + seed_of(seed, "rest") % (full + 1 - is_first) if full else 0
    batches = batch_order(full, seed, is_first)
    starts = np.append(batches * batch_size + rest * (batches >= gap), gap * batch_size)
    sizes = np.append(np.full(full, batch_size), rest)
    return longest_first(lengths)[np.repeat(starts, sizes) + positions_within(sizes)]
