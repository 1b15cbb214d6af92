"""The type of a single value. Records that run together have the same types, so none affects another."""

from collections.abc import Collection, Hashable
from datetime import UTC, date, datetime, time, timedelta
from decimal import Decimal
from typing import Any, NamedTuple

import msgspec
import pyarrow as pa

Shape = Hashable  # a name in _TYPES, a _List, an _Object, or None for null

_PLAIN: dict[type, Shape] = {str: "text", bool: "bool", type(None): None}

_TYPES = {
    "text": pa.large_string(),
    "bool": pa.bool_(),
    "int": pa.int64(),
    "huge": pa.decimal128(38),
    "float": pa.float64(),
    "bytes": pa.large_binary(),
    "timestamp": pa.timestamp("us"),
    "date": pa.date32(),
    "time": pa.time64("us"),
    "interval": pa.duration("us"),
    "mixed": pa.large_string(),
}
_CLASSES = {
    str: "text",
    Decimal: "float",
    bytes: "bytes",
    datetime: "timestamp",
    date: "date",
    time: "time",
    timedelta: "interval",
}
NUMBERS = ("int", "huge", "float")


class _List(NamedTuple):
    items: Shape


class _Object(NamedTuple):
    fields: frozenset[tuple[str, Shape]]
    is_object: bool = True  # so that it never equals a _List


def shape_of(value: Any) -> Shape:
    if type(value) in _PLAIN:
        return _PLAIN[type(value)]
    if isinstance(value, float):
        return "float" if value == value else None
    if isinstance(value, int):
        return "int" if -(2**63) <= value < 2**63 else "huge" if abs(value) < 10**38 else "float"
    if isinstance(value, dict):
        return _Object(frozenset((str(key), shape_of(each)) for key, each in value.items()))
    if isinstance(value, list | tuple | set | frozenset):
        items = None
        for each in set(map(shape_of, value)):
            items = _common(items, each)
        return _List(items)
    if hasattr(value, "tolist"):
        return shape_of(value.tolist())
    return next((shape for kind, shape in _CLASSES.items() if isinstance(value, kind)), "mixed")


def _common(one: Shape, other: Shape) -> Shape:
    if one is None or other is None or one == other:
        return other if one is None else one
    if one in NUMBERS and other in NUMBERS:
        return max(one, other, key=NUMBERS.index)
    if isinstance(one, _List) and isinstance(other, _List):
        return _List(_common(one.items, other.items))
    if isinstance(one, _Object) and isinstance(other, _Object):
        ours, theirs = dict(one.fields), dict(other.fields)
        return _Object(frozenset((key, _common(ours.get(key), theirs.get(key))) for key in ours | theirs))
    return "mixed"


def column(values: list[Any], shape: Shape, keys: Collection[str]) -> pa.Array:
    """Each object gets those of `keys` that it lacks, as nulls."""
    if shape not in ("text", "bool", "int"):
        values = [_fitted(value, shape) for value in values]
    return pa.array(values, _arrow_type(shape, keys))


def _arrow_type(shape: Shape, keys: Collection[str]) -> pa.DataType:
    if isinstance(shape, _List):
        return pa.list_(_arrow_type(shape.items, keys))
    if isinstance(shape, _Object):
        own = {key.lower() for key, _ in shape.fields}
        fields = {key: None for key in keys if key.lower() not in own} | dict(shape.fields) or {"_": None}
        return pa.struct([(key, _arrow_type(fields[key], keys)) for key in sorted(fields)])
    return _TYPES[shape] if isinstance(shape, str) else pa.null()


def _fitted(value: Any, shape: Shape) -> Any:
    value = value.tolist() if hasattr(value, "tolist") else value
    if value is None or value != value:
        return None
    if shape == "float":
        return float(value)
    if isinstance(shape, _List):
        return [_fitted(each, shape.items) for each in value]
    if isinstance(shape, _Object):
        fields = dict(shape.fields)
        return {str(key): _fitted(each, fields[str(key)]) for key, each in value.items()}
    if shape == "mixed" and not isinstance(value, str):
        return msgspec.json.encode(value, enc_hook=str).decode()
    if shape == "timestamp" and value.tzinfo:
        return value.astimezone(UTC).replace(tzinfo=None)
    return value
