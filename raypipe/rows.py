"""Sequences held as one flat array plus offsets: the form tokens keep from tokenizer to trainer."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from itertools import chain, pairwise
from typing import Any, Self

import numpy as np
import pyarrow as pa
from numpy.typing import ArrayLike, DTypeLike, NDArray

Ints = NDArray[np.int64]


def offsets_of(lengths: ArrayLike) -> Ints:
    """0, then the running total, always in 64 bits."""
    return np.concatenate([np.zeros(1, np.int64), np.cumsum(lengths, dtype=np.int64)])


def positions_within(lengths: NDArray[Any]) -> Ints:
    """0 .. n-1 for each length n, joined."""
    offsets = offsets_of(lengths)
    return np.arange(offsets[-1]) - np.repeat(offsets[:-1], lengths)


def spans(offsets: Ints, start: int, stop: int) -> Iterator[tuple[int, int, int]]:
    """For items kept in groups that begin at `offsets`: (group, start, stop) in each that a range touches."""
    group = int(np.searchsorted(offsets, start, side="right")) - 1
    while start < stop:
        base, end = int(offsets[group]), min(stop, int(offsets[group + 1]))
        yield group, start - base, end - base
        group, start = group + 1, end


@dataclass(frozen=True)
class Ragged:
    """Sequence i is values[offsets[i]:offsets[i + 1]]. The offsets run from 0 to len(values)."""

    values: NDArray[Any]
    offsets: Ints

    @classmethod
    def from_lists(cls, lists: Sequence[Sequence[int]], dtype: DTypeLike) -> Self:
        offsets = offsets_of([len(items) for items in lists])
        return cls(np.fromiter(chain.from_iterable(lists), dtype, offsets[-1]), offsets)

    @classmethod
    def from_arrays(cls, arrays: Sequence[NDArray[Any]], dtype: DTypeLike) -> Self:
        values = np.concatenate([np.empty(0, dtype), *arrays], dtype=dtype, casting="unsafe")
        return cls(values, offsets_of([len(array) for array in arrays]))

    @classmethod
    def from_lists_array(cls, array: pa.ListArray) -> Self:
        offsets = array.offsets.to_numpy().astype(np.int64)
        return cls(array.flatten().to_numpy(), offsets - offsets[0])

    @classmethod
    def from_bytes_array(cls, array: pa.Array, dtype: DTypeLike = np.uint8) -> Self:
        """A view of a large_binary or large_string array that has no nulls."""
        _, offsets_buffer, data = array.buffers()
        offsets = np.frombuffer(offsets_buffer, np.int64, len(array) + 1, array.offset * 8)
        values = np.frombuffer(data, np.uint8)[offsets[0] : offsets[-1]].view(dtype)
        return cls(values, (offsets - offsets[0]) // values.itemsize)

    @classmethod
    def concat(cls, parts: Sequence[Self], dtype: DTypeLike | None = None) -> Self:
        values = np.concatenate([part.values for part in parts], dtype=dtype, casting="unsafe")
        return cls(values, offsets_of(np.concatenate([part.lengths for part in parts])))

    def __len__(self) -> int:
        return len(self.offsets) - 1

    def __getitem__(self, index: int) -> NDArray[Any]:
        return self.values[self.offsets[index] : self.offsets[index + 1]]

    def __iter__(self) -> Iterator[NDArray[Any]]:
        return (self.values[start:stop] for start, stop in pairwise(self.offsets.tolist()))

    @property
    def lengths(self) -> Ints:
        return np.diff(self.offsets)

    def slice(self, start: int, stop: int) -> Self:
        offsets = self.offsets[start : stop + 1]
        return type(self)(self.values[offsets[0] : offsets[-1]], offsets - offsets[0])

    def equals(self, other: Self) -> bool:
        return np.array_equal(self.offsets, other.offsets) and np.array_equal(self.values, other.values)

    def without_empty(self) -> Self:
        return type(self)(self.values, self.offsets[np.append(self.lengths > 0, True)])

    def take(self, indices: ArrayLike) -> Self:
        # As binary, Arrow copies each sequence in one piece; as a list, it would index every token.
        buffers = [None, pa.py_buffer(self.offsets * self.values.itemsize), pa.py_buffer(self.values)]
        binary = pa.Array.from_buffers(pa.large_binary(), len(self), buffers)
        return self.from_bytes_array(binary.take(np.asarray(indices, np.int64)), self.values.dtype)

    def to_lists_array(self) -> pa.ListArray:
        return pa.ListArray.from_arrays(pa.array(self.offsets, pa.int32()), self.values)


@dataclass(frozen=True)
class Rows:
    """Output records: each row's ids, and the lengths of the documents or pieces in it."""

    input_ids: Ragged
    seq_lengths: Ragged

    @classmethod
    def concat(cls, parts: Sequence[Self]) -> Self:
        return cls(
            Ragged.concat([part.input_ids for part in parts]),
            Ragged.concat([part.seq_lengths for part in parts]),
        )

    @classmethod
    def from_table(cls, table: pa.Table) -> Self:
        columns = (table[name].combine_chunks() for name in ("input_ids", "seq_lengths"))
        return cls(*map(Ragged.from_lists_array, columns))

    def __len__(self) -> int:
        return len(self.input_ids)

    def slice(self, start: int, stop: int) -> Self:
        return type(self)(self.input_ids.slice(start, stop), self.seq_lengths.slice(start, stop))

    def to_table(self) -> pa.Table:
        return pa.table(
            {
                "input_ids": self.input_ids.to_lists_array(),
                "seq_lengths": self.seq_lengths.to_lists_array(),
                "length": pa.array(self.input_ids.lengths, pa.int32()),
            }
        )
