"""Nested values of an Arrow table, as near as can be known to the JSON that they were made of.

Arrow gives a column one type. So an object gains the keys of all the others as nulls, and an integer
becomes a float if another row has one in its place. A tool's schema tells some of them from real ones.
"""

import contextlib
import json
from dataclasses import dataclass
from typing import Any

import pyarrow as pa

_NULL_IN_SCHEMAS = ("default", "const")


@dataclass(frozen=True)
class _Shape:
    """An Arrow type, in a form that is quick to walk."""

    fields: "dict[str, _Shape] | None" = None  # of a struct
    items: "_Shape | None" = None  # of a list or a map
    is_map: bool = False
    is_json: bool = False
    is_null: bool = False  # in every row, so it was written as null in some


def _shape(kind: pa.DataType) -> _Shape:
    if pa.types.is_struct(kind):
        return _Shape(fields={field.name: _shape(field.type) for field in kind})
    if pa.types.is_map(kind):
        return _Shape(items=_shape(kind.item_type), is_map=True)
    if pa.types.is_nested(kind) and not pa.types.is_union(kind):
        return _Shape(items=_shape(kind.value_type))
    return _Shape(is_json=isinstance(kind, pa.JsonType), is_null=pa.types.is_null(kind))


class Unpadding:
    def __init__(self, schema: pa.Schema) -> None:
        self._columns = {field.name: _shape(field.type) for field in schema}

    def __call__(self, record: dict[str, Any]) -> dict[str, Any]:
        tools = _restored(record["tools"], self._columns["tools"], {}, {}) if record.get("tools") else None
        parameters = _parameters(tools)
        return {
            name: tools if name == "tools" else _restored(value, self._columns[name], {}, parameters)
            for name, value in record.items()
        }


def _loaded(value: Any) -> Any:
    if isinstance(value, str):
        with contextlib.suppress(ValueError, RecursionError):  # reported where the value is used
            return json.loads(value)
    return value


def _object(value: Any) -> dict[str, Any]:
    return value if isinstance(value, dict) else {}


def _parameters(tools: Any) -> dict[str, Any]:
    """The JSON schema of each tool's arguments, by its name."""
    listed = [_object(_loaded(tool)) for tool in tools] if isinstance(tools := _loaded(tools), list) else []
    functions = [_object(tool.get("function", tool)) for tool in listed]
    return {str(function.get("name")): function.get("parameters") for function in functions}


def _restored(value: Any, shape: _Shape, schema: dict[str, Any], parameters: dict[str, Any]) -> Any:
    """`schema` is the JSON schema of this value, or empty."""
    if value is None:
        return None
    if shape.fields is not None:
        return _struct(value, shape.fields, schema, parameters)
    if shape.items and shape.is_map:
        return _struct(dict(value), dict.fromkeys(dict(value), shape.items), schema, parameters, False)
    if shape.items and isinstance(value, list):
        return [_restored(each, shape.items, _object(schema.get("items")), parameters) for each in value]
    if isinstance(value, float) and value.is_integer() and schema.get("type") == "integer":
        return int(value)
    return _loaded(value) if shape.is_json else value


def _struct(
    value: dict[str, Any],
    fields: dict[str, _Shape],
    schema: dict[str, Any],
    parameters: dict[str, Any],
    is_padded: bool = True,
) -> dict[str, Any]:
    known, required = _object(schema.get("properties")), schema.get("required")
    if "arguments" in value:  # a call
        known = {"arguments": parameters.get(str(value.get("name")))} | known
    elif value.get("type") == "integer" and not schema:  # a schema, whose bounds and choices are integers
        known = dict.fromkeys(value, {"type": "integer", "items": {"type": "integer"}})  # noqa: RUF024
    return {
        key: _restored(each, fields[key], _object(known.get(key)), parameters)
        for key, each in value.items()
        if each is not None
        or not is_padded
        or (isinstance(required, list) and key in required)
        or (fields[key].is_null and (key in _object(schema.get("properties")) or key in _NULL_IN_SCHEMAS))
    }
