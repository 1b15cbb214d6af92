"""Whole numbers in proportion to weights."""

from collections.abc import Sequence
from fractions import Fraction


def apportion(total: int, weights: Sequence[float]) -> list[int]:
    """Whole numbers that add up to `total`. What rounding down leaves goes to those that lost the most."""
    whole = sum(map(Fraction, weights)) or 1
    exact = [total * Fraction(weight) / whole for weight in weights]
    counts = [int(share) for share in exact]
    for index in sorted(range(len(exact)), key=lambda at: counts[at] - exact[at])[: total - sum(counts)]:
        counts[index] += 1
    return counts


def dealt(total: int, weights: Sequence[int]) -> list[int]:
    """Like `apportion`, but no number falls as the total rises. So it tells how a sequence is dealt out."""
    counts, whole = [], sum(weights)
    for weight in weights:
        counts.append(count := (total * weight + whole // 2) // whole if whole else 0)
        total, whole = total - count, whole - weight
    return counts
