"""The tokens or the text in any writer's MDS shard. Other columns are never decoded, so no pickle is."""

import struct
from collections.abc import Sequence
from functools import lru_cache
from typing import Any, TypeVar

import msgspec
import numpy as np
from numpy.typing import NDArray

from raypipe.formats.mds_index import Column, ShardBytes
from raypipe.rows import Ints

At = TypeVar("At", Ints, int)

# MDS numbers a type by its bits, plus one if it is signed.
_INTEGERS = {
    bits + signed: np.dtype(f"<{'ui'[signed]}{bits // 8}") for bits in (8, 16, 32, 64) for signed in (0, 1)
}
_FORMATS: dict[int, Any] = {code: dtype.char for code, dtype in _INTEGERS.items()}
_CODES = {dtype.name: code for code, dtype in _INTEGERS.items()}
_ENTRY = struct.Struct("<5I")
_PIECES = msgspec.json.Decoder(list[int])


def holds_integers(column: Column) -> bool:
    kind, *details = column.encoding.split(":")
    return kind == "bytes" or (kind == "ndarray" and (not details or details[0] in _CODES))


def described(data: bytes) -> tuple[int, list[Column]]:
    """The rows and columns, as the shard itself gives them between its offsets and its first row."""
    rows, first = np.frombuffer(data, "<u4", 2).tolist()
    about = msgspec.json.decode(data[4 * (rows + 2) : first])
    return rows, list(map(Column, about["column_names"], about["column_encodings"], about["column_sizes"]))


class RowParser:
    """Finds the columns in rows. Positions are arrays for many rows, or plain numbers for one."""

    def __init__(self, data: ShardBytes, columns: Sequence[Column]) -> None:
        self._columns = columns
        self._head = 4 * sum(column.size is None for column in columns)
        self._words = np.ndarray(len(data) - 3, "<u4", data, strides=(1,))  # one at every byte

    def locate(self, starts: At, stops: At) -> dict[str, tuple[At, At]]:
        """Where each column's value starts and stops."""
        word: Any = self._words.item if isinstance(starts, int) else self._words.__getitem__
        is_any: Any = bool if isinstance(starts, int) else np.any
        at, places = starts + self._head, {}
        if is_any(at > stops):
            raise ValueError(f"its header leaves {_first_row(at > stops, starts)} too little room")
        sizes = starts
        for column in self._columns:
            if (size := column.size) is None:
                size, sizes = word(sizes), sizes + 4
            places[column.name] = at, (at := at + size)
        if is_any(at != stops):
            raise ValueError(f"the columns of {_first_row(at != stops, starts)} do not add up to its size")
        return places


def _first_row(is_bad: Any, starts: Ints | int) -> str:
    return f"the row at byte {starts:,}" if isinstance(starts, int) else f"row {np.argmax(is_bad)}"


def skip_shape(starts: At, first_bytes: At) -> At:
    """Where an array's values start. Its first byte gives its rank and the width of each dimension."""
    return starts + 1 + (first_bytes // 4 << first_bytes % 4)


def _row_offsets(data: ShardBytes, rows: int) -> NDArray[np.uint32]:
    header = np.frombuffer(data, "<u4", rows + 2)
    if header[0] != rows or header[-1] != len(data):
        raise ValueError(f"its header is not that of {rows:,} rows in {len(data):,} bytes")
    return header[1:]


def locate(data: ShardBytes, rows: int, columns: Sequence[Column]) -> dict[str, tuple[Ints, Ints]]:
    """Where each column's value starts and stops in every row of a shard."""
    offsets = _row_offsets(data, rows).astype(np.int64)
    return RowParser(data, columns).locate(offsets[:-1], offsets[1:])


def _with_pieces(ids: memoryview, pieces: list[int], number: int) -> tuple[memoryview, list[int]]:
    if sum(pieces) != len(ids) or min(pieces, default=1) < 1:
        raise ValueError(f"the seq_lengths of row {number} do not add up to its {len(ids):,} tokens")
    return ids, pieces


class _Arrays:
    """A column of integer arrays. `assumed` is the type in a `bytes` column, which does not say."""

    def __init__(self, data: ShardBytes, column: Column, starts: Ints, stops: Ints, assumed: str) -> None:
        kind, *details = column.encoding.split(":")
        octets = np.frombuffer(data, np.uint8)
        if kind == "ndarray" and not details:
            codes, starts = octets[starts].astype(np.int64), starts + 1
            if not np.isin(codes, list(_INTEGERS)).all():
                raise ValueError(f"the column {column.name} holds other numbers than integers")
        else:
            codes = np.full(len(starts), _CODES[details[0] if details else assumed])
        if kind == "ndarray" and len(details) < 2:
            starts = skip_shape(starts, octets[starts].astype(np.int64))
        self.lengths, left = np.divmod(stops - starts, codes // 8)
        self.data, self.starts, self.codes = data, starts, codes
        self.is_whole = not (left.any() or (self.lengths < 0).any())

    def __getitem__(self, row: int) -> NDArray[Any]:
        dtype = _INTEGERS[self.codes.item(row)]
        return np.frombuffer(self.data, dtype, self.lengths.item(row), self.starts.item(row))


class TokenShard:
    """Rows by number. Where an `attention_mask` is stored, they come without their padding."""

    def __init__(
        self, data: ShardBytes, rows: int, columns: Sequence[Column], name: str, assumed: str
    ) -> None:
        places, named = locate(data, rows, columns), {column.name: column for column in columns}

        def arrays(name: str, assumed: str = "int64") -> _Arrays | None:
            if name in named and holds_integers(named[name]):
                return _Arrays(data, named[name], *places[name], assumed)
            return None

        self._data = memoryview(data)
        ids = _Arrays(data, named[name], *places[name], assumed)
        # Narrow ids that are read as wide ones come out huge.
        sample = (ids[row].astype(np.uint64) for row in range(min(rows, 4)))
        if not ids.is_whole or any((values >= 2**24).any() for values in sample):
            advice = " Set token_encoding_type to the type that it was written in."
            is_bytes = named[name].encoding == "bytes"
            raise ValueError(f"{name} does not hold {f'{assumed} ' * is_bytes}token ids.{advice * is_bytes}")
        if mask := arrays("attention_mask"):
            self._unpad(ids, mask)
        self._piece_arrays = arrays("seq_lengths", "int32")
        self.lengths = ids.lengths.astype(np.uint32)
        starts = stops = np.zeros(rows, np.int64)
        if "seq_lengths" in named and named["seq_lengths"].encoding == "json":
            starts, stops = places["seq_lengths"]
            # Most rows hold one document. Then the JSON is as short as it can be, and need not be parsed.
            digits = np.searchsorted(10 ** np.arange(10), ids.lengths, side="right")
            stops = np.where((stops - starts == digits + 2) & (digits > 0), starts, stops)
        # Side by side, since reading rows at random is mostly cache misses.
        entries = [ids.starts, ids.starts + ids.lengths * (ids.codes // 8), ids.codes, starts, stops]
        self._entries = np.stack(entries, axis=1).astype("<u4").tobytes()

    def _unpad(self, ids: _Arrays, mask: _Arrays) -> None:
        octets = np.frombuffer(self._data, np.uint8)
        if not np.array_equal(mask.lengths, ids.lengths):
            raise ValueError("attention_mask and the tokens differ in length")
        rows = np.flatnonzero(ids.lengths)
        lasts = mask.starts + (mask.lengths - 1) * (mask.codes // 8)
        ids.starts = ids.starts.copy()
        for row in rows[(octets[mask.starts[rows]] == 0) | (octets[lasts[rows]] == 0)].tolist():
            real = np.flatnonzero(mask[row])
            first, stop = (real[0], real[-1] + 1) if len(real) else (0, 0)
            ids.starts[row] += first * (ids.codes[row] // 8)
            ids.lengths[row] = stop - first

    def row(self, number: int) -> tuple[memoryview, list[int] | None]:
        """The ids, and the lengths of the documents in them if those are stored."""
        start, stop, code, json_start, json_stop = _ENTRY.unpack_from(self._entries, number * _ENTRY.size)
        # A view is several times as fast to make and join as an array.
        ids = self._data[start:stop].cast(_FORMATS[code])
        if json_start:
            if json_start == json_stop and ids:
                return ids, [len(ids)]
            pieces = _PIECES.decode(self._data[json_start:json_stop])
        elif self._piece_arrays:
            pieces = self._piece_arrays[number].tolist()
        else:
            return ids, None
        return _with_pieces(ids, pieces, number)


class LazyShard:
    """One of our own, without TokenShard's table: for a million short rows that costs more than the rows."""

    def __init__(self, data: ShardBytes, rows: int, columns: Sequence[Column], name: str) -> None:
        self._data, self._name = memoryview(data), name
        self._offsets, self._parser = _row_offsets(data, rows), RowParser(data, columns)
        (encoding,) = (column.encoding for column in columns if column.name == name)
        self._format = _FORMATS[_CODES[encoding.removeprefix("ndarray:")]]

    def row(self, number: int) -> tuple[memoryview, list[int] | None]:
        data, offsets = self._data, self._offsets
        places = self._parser.locate(offsets.item(number), min(offsets.item(number + 1), len(data)))
        start, stop = places[self._name]
        ids = data[skip_shape(start, data[start]) : stop].cast(self._format)
        return _with_pieces(ids, _PIECES.decode(data[slice(*places["seq_lengths"])]), number)


class CheckedRows:
    """Some rows of one of our own, whose checksums have shown them to be as they were written.

    `offsets` are those of the rows in `data`, and `tokens` the number before each, with one more for the end.
    """

    __slots__ = ("_data", "_layout", "_offsets", "_tokens")

    def __init__(
        self, data: bytes, offsets: list[int], tokens: list[int], columns: tuple[Column, ...], name: str
    ) -> None:
        self._data, self._offsets, self._tokens = memoryview(data), offsets, tokens
        self._layout = _layout(columns, name)

    def row(self, number: int) -> tuple[memoryview, list[int] | None]:
        data, at = self._data, self._offsets[number]
        unpack, format, ids_index, ids_fixed, json_index, json_fixed = self._layout
        sizes = unpack(data, at)
        start = at + ids_fixed + sum(sizes[:ids_index])
        ids = data[start + 1 + (1 << data[start] % 4) : start + sizes[ids_index]].cast(format)
        if len(ids) != self._tokens[number + 1] - self._tokens[number]:
            raise ValueError("its checksums file has other lengths than its rows")
        start = at + json_fixed + sum(sizes[:json_index])
        return ids, _PIECES.decode(data[start : start + sizes[json_index]])


@lru_cache
def _layout(columns: tuple[Column, ...], name: str) -> tuple[Any, ...]:
    """For the ids and the seq_lengths: the columns of varying size before them, and the fixed bytes."""
    names, varying = [column.name for column in columns], sum(column.size is None for column in columns)
    encoding = columns[names.index(name)].encoding.removeprefix("ndarray:")
    found: list[Any] = [struct.Struct(f"<{varying}I").unpack_from, _FORMATS[_CODES[encoding]]]
    for before in (columns[: names.index(each)] for each in (name, "seq_lengths")):
        found += [
            sum(each.size is None for each in before),
            4 * varying + sum(each.size or 0 for each in before),
        ]
    return tuple(found)


class TextShard:
    def __init__(self, data: ShardBytes, rows: int, columns: Sequence[Column], name: str) -> None:
        self._data = data
        self._starts, self._stops = locate(data, rows, columns)[name]

    def __getitem__(self, number: int) -> bytes:
        return self._data[self._starts.item(number) : self._stops.item(number)]
