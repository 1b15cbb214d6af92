"""The tokens or the text in any writer's MDS shard. Other columns are never decoded, so no pickle is."""

import struct
from collections.abc import Sequence
from typing import Any

import msgspec
import numpy as np
from numpy.typing import NDArray

from raypipe.formats.mds_index import ShardBytes, Column
from raypipe.rows import Ints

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


def locate(data: ShardBytes, rows: int, columns: Sequence[Column]) -> dict[str, tuple[Ints, Ints]]:
    """Where each column's value starts and stops in every row."""
    header = np.frombuffer(data, "<u4", rows + 2).astype(np.int64)
    if header[0] != rows or header[-1] != len(data):
        raise ValueError(f"its header is not that of {rows:,} rows in {len(data):,} bytes")
    return locate_rows(data, header[1:], columns)


def locate_rows(data: ShardBytes, offsets: Ints, columns: Sequence[Column]) -> dict[str, tuple[Ints, Ints]]:
    """The same for the rows between some offsets."""
    starts, stops = offsets[:-1], offsets[1:]
    at = starts + 4 * sum(column.size is None for column in columns)
    if (at > stops).any():
        raise ValueError(f"its header leaves row {np.argmax(at > stops)} too little room")
    words = np.ndarray(len(data) - 3, "<u4", data, strides=(1,))  # one at every byte
    places = {}
    for column in columns:
        if column.size is None:
            places[column.name] = at, at + words[starts]
            starts = starts + 4
        else:
            places[column.name] = at, at + column.size
        at = places[column.name][1]
    if (at != stops).any():
        raise ValueError(f"the columns of row {np.argmax(at != stops)} do not add up to its size")
    return places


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
            rank, width = np.divmod(octets[starts].astype(np.int64), 4)
            starts = starts + 1 + (rank << width)
        self.lengths, left = np.divmod(stops - starts, codes // 8)
        self.data, self.starts, self.codes = data, starts, codes
        self.is_whole = not (left.any() or (self.lengths < 0).any())

    def __getitem__(self, row: int) -> NDArray[Any]:
        dtype = _INTEGERS[self.codes.item(row)]
        return np.frombuffer(self.data, dtype, self.lengths.item(row), self.starts.item(row))


class TokenShard:
    """Rows by number. Where an `attention_mask` is stored, they come without their padding."""

    def __init__(self, data: ShardBytes, rows: int, columns: Sequence[Column], name: str, assumed: str) -> None:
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
        ids = self._data[start:stop].cast(
            _FORMATS[code]
        )  # several times as fast to make and join as an array
        if json_start:
            if json_start == json_stop and ids:
                return ids, [len(ids)]
            pieces = _PIECES.decode(self._data[json_start:json_stop])
        elif self._piece_arrays:
            pieces = self._piece_arrays[number].tolist()
        else:
            return ids, None
        if sum(pieces) != len(ids) or min(pieces, default=1) < 1:
            raise ValueError(f"the seq_lengths of row {number} do not add up to its {len(ids):,} tokens")
        return ids, pieces


class TextShard:
    def __init__(self, data: ShardBytes, rows: int, columns: Sequence[Column], name: str) -> None:
        self._data = data
        self._starts, self._stops = locate(data, rows, columns)[name]

    def __getitem__(self, number: int) -> bytes:
        return self._data[self._starts.item(number) : self._stops.item(number)]
