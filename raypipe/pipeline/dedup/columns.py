"""What partitions send each other: columns of equal length, in NumPy or Arrow."""

from collections import defaultdict
from collections.abc import Sequence
from typing import Any

import numpy as np
import pyarrow as pa
from numpy.typing import NDArray

from raypipe.rows import Ints

Columns = dict[str, Any]


def take(columns: Columns, indices: Ints) -> Columns:
    return {
        name: values[indices] if isinstance(values, np.ndarray) else values.take(indices)
        for name, values in columns.items()
    }


def where(columns: Columns, mask: NDArray[np.bool_]) -> Columns:
    return columns if mask.all() else take(columns, np.flatnonzero(mask))


def concat(parts: Sequence[Columns]) -> Columns:
    """Of no parts, it has no columns."""
    if len(parts) <= 1:
        return parts[0] if parts else {}
    return {
        name: (np.concatenate if isinstance(first, np.ndarray) else pa.concat_arrays)(
            [p[name] for p in parts]
        )
        for name, first in parts[0].items()
    }


def is_first(*sorted_columns: NDArray[Any]) -> NDArray[np.bool_]:
    """Whether each row differs from the one before it."""
    differs = np.logical_or.reduce([values[1:] != values[:-1] for values in sorted_columns])
    return np.concatenate([np.ones(min(1, len(sorted_columns[0])), bool), differs])


def run_starts(firsts: NDArray[np.bool_]) -> Ints:
    """For each row, the last first row up to it."""
    return np.flatnonzero(firsts)[np.cumsum(firsts) - 1]


class Mail:
    """One partition's messages, by topic. Those that it receives wait until it asks for them."""

    def __init__(self, partitions: int) -> None:
        self._partitions = partitions
        self._received: dict[str, list[Columns]] = defaultdict(list)
        self._outgoing: dict[int, list[tuple[str, Columns]]] = defaultdict(list)

    def send(self, topic: str, columns: Columns, to: NDArray[Any]) -> None:
        """Each row to its partition."""
        if len(to) and (to == to[0]).all():
            self._outgoing[int(to[0])].append((topic, columns))
        elif len(to):
            order = np.argsort(to.astype(np.uint16), kind="stable")
            for rows in np.split(order, np.flatnonzero(is_first(to[order]))[1:]):
                self._outgoing[int(to[rows[0]])].append((topic, take(columns, rows)))

    def send_by_hash(self, topic: str, columns: Columns, hashes: NDArray[np.uint64]) -> None:
        to = (hashes >> np.uint64(48)).astype(np.uint32) * np.uint32(self._partitions) >> np.uint32(16)
        self.send(topic, columns, to)

    def read(self, topic: str) -> Columns:
        """All that has come, in no fixed order."""
        return concat(self._received.pop(topic, []))

    def deliver(self, messages: Sequence[tuple[str, Columns]]) -> None:
        for topic, columns in messages:
            self._received[topic].append(columns)

    def collect(self) -> dict[int, list[tuple[str, Columns]]]:
        outgoing, self._outgoing = self._outgoing, defaultdict(list)
        return dict(outgoing)
