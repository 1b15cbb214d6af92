"""The value that a record gives to a kept column."""

import json
import math
from typing import Any

import msgspec

from raypipe.pipeline.readers.base import Request
from raypipe.pipeline.readers.values import ABSENT, BadRecordError, encodable, find, kind_of


def type_of(value: Any) -> str:
    """Of the column that a value needs."""
    if isinstance(value, int) and not -(2**63) <= value < 2**63:
        return "str"
    return {bool: "bool", int: "int", float: "float"}.get(type(value), "str")


def kept_value(name: str, kind: str | None, record: dict[str, Any], request: Request) -> Any:
    value = find(record, name)
    if value is None or value is ABSENT or (isinstance(value, float) and not math.isfinite(value)):
        return None
    if kind == "str":
        value = value if isinstance(value, str) else msgspec.to_builtins(value, enc_hook=str)
        return encodable(value if isinstance(value, str) else json.dumps(value, ensure_ascii=False))
    if type_of(value) == kind or (kind == "float" and type_of(value) == "int" and abs(value) <= 2**53):
        return value
    raise BadRecordError(
        f'the field "{name}" holds {kind_of(value)}, which does not fit its column of {kind}. '
        "Give its type in keep_columns: str takes any value."
    )
