"""The value that a record gives to a kept column, or as its id."""

import json
import math
import uuid
from decimal import Decimal
from functools import lru_cache
from typing import Any
from urllib.parse import unquote

import msgspec

from raypipe.pipeline.readers.base import ReadRequest
from raypipe.pipeline.readers.values import ABSENT, BadRecordError, as_text, encodable, find, kind_of

_NULL_PARTITION = "__HIVE_DEFAULT_PARTITION__"
_TYPES: dict[str, Any] = {"int": int | float, "float": float, "bool": bool}  # 1.0 is checked as a float


def type_of(value: Any) -> str:
    """Of the column that a value needs."""
    if isinstance(value, int) and not -(2**63) <= value < 2**63:
        return "str"
    return {bool: "bool", int: "int", float: "float"}.get(type(value), "str")


@lru_cache(64)
def partitions(path: str) -> dict[str, str | None]:
    """The fields that Hive's folder names, such as lang=en, give to all the records of a file."""
    pairs = (folder.split("=", 1) for folder in path.split("/")[:-1] if "=" in folder)
    return {unquote(name): None if value == _NULL_PARTITION else unquote(value) for name, value in pairs}


def lookup(name: str, kind: str | None, record: dict[str, Any], request: ReadRequest) -> Any:
    """ABSENT if neither the record nor its file's path has the field."""
    if (value := find(record, name)) is ABSENT:
        value = _nested(record, name)
    if value is ABSENT:
        return _parsed(partitions(request.location.path).get(name, ABSENT), kind)
    return _parsed(value, kind) if request.format in ("csv", "tsv") else value


def _parsed(text: Any, kind: str | None) -> Any:
    """A folder's name and a cell are text whatever they mean, so the column's type decides."""
    if kind not in _TYPES or not isinstance(text, str):
        return text
    try:
        return msgspec.convert(text.strip(), _TYPES[kind], strict=False) if text.strip() else None
    except msgspec.ValidationError:
        return text


def opened(value: Any) -> Any:
    """Tables often hold an object as JSON in a string, and Arrow gives a map as a list of pairs."""
    if isinstance(value, str | bytes) and value.lstrip()[:1] in ("{", b"{"):
        try:
            return json.loads(value)
        except RecursionError:
            raise ValueError("it is nested too deeply") from None
    is_map = isinstance(value, list) and all(isinstance(pair, tuple) for pair in value)
    return dict(value) if is_map else value


def _nested(record: dict[str, Any], name: str) -> Any:
    value: Any = record
    for key in name.split("."):
        try:
            value = opened(value)
        except ValueError:
            raise BadRecordError(f'"{name}" lies in a string that is not valid JSON.') from None
        if not isinstance(value, dict):
            return None if value is None else ABSENT
        value = value.get(key, ABSENT)
    return value


def kept_value(name: str, kind: str | None, record: dict[str, Any], request: ReadRequest) -> Any:
    value = lookup(name, kind, record, request)
    if value is None or value is ABSENT or (isinstance(value, float) and not math.isfinite(value)):
        return None
    if kind == "str":
        value = value if isinstance(value, str) else msgspec.to_builtins(value, enc_hook=str)
        return encodable(value if isinstance(value, str) else json.dumps(value, ensure_ascii=False))
    if type_of(value) == kind or (kind == "float" and type_of(value) == "int" and abs(value) <= 2**53):
        return value
    if kind == "int" and isinstance(value, float) and value.is_integer() and abs(value) < 2**53:
        return int(value)  # pandas makes floats of a column of integers that has a gap
    raise BadRecordError(
        f'the field "{name}" holds {kind_of(value)}, which does not fit its column of {kind}. '
        "Give its type in keep_columns: str takes any value."
    )


def id_of(field: str, record: dict[str, Any], request: ReadRequest) -> str:
    value = lookup(field, None, record, request)
    if isinstance(value, float) and value.is_integer() and abs(value) < 2**53:
        value = int(value)  # pandas makes floats of a column of integers that has a gap
    if isinstance(value, Decimal) and value == value.to_integral_value():
        value = int(value)
    if type(value) is int or isinstance(value, uuid.UUID):
        return str(value)
    if isinstance(value, str | bytes) and (text := as_text(field, value)):
        return text
    if value is ABSENT or value is None or isinstance(value, str | bytes):
        raise BadRecordError(f'the record has no id in the field "{field}" ({request.setting("id_field")}).')
    raise BadRecordError(f'the id field "{field}" holds {kind_of(value)}, not a string or an integer.')
