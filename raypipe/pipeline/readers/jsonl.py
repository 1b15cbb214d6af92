"""JSON Lines: an object on each line."""

import json
from collections.abc import Callable, Iterator
from functools import cache
from operator import attrgetter
from typing import Any

import msgspec

from raypipe.pipeline.readers.base import Batch, Request
from raypipe.pipeline.readers.lines import line_batches

_REFUSED = (msgspec.MsgspecError, ValueError, RecursionError)
_JSON_NAMES = {dict: "an object", list: "an array", str: "a string", bool: "true or false"}


class _BadLineError(Exception):
    pass


@cache
def _decoder(text_field: str) -> tuple[Callable[[bytes], Any], Callable[[Any], str | None]]:
    """Decodes the text field alone and skips the rest, so that no other field's type matters."""
    keys = text_field.split(".")
    kind: Any = str | None
    for key in reversed(keys):
        kind = msgspec.defstruct("Record", [("value", kind)], rename={"value": key}, gc=False)
    return msgspec.json.Decoder(kind).decode, attrgetter(".".join(["value"] * len(keys)))


def read_jsonl(request: Request) -> Iterator[Batch]:
    decode, text_of = _decoder(request.config.text_field)
    for numbers, lines in line_batches(request):
        texts, kept = [], []
        for number, line in zip(numbers, lines, strict=True):
            try:
                texts.append(text_of(decode(line)))
            except _REFUSED:
                if not line.strip():
                    continue
                try:
                    texts.append(_read_slowly(line, request))
                except _BadLineError as cause:
                    request.reject(number, str(cause))
                    continue
            kept.append(number)
        yield Batch.of(texts, kept)


def _read_slowly(line: bytes, request: Request) -> str | None:
    """For a line that the strict decoder refused: Python writes NaN, and errors must name their cause."""
    try:
        value = json.loads(line.decode("utf-8-sig"))
    except UnicodeDecodeError:
        raise _BadLineError(request.wrong_encoding()) from None
    except json.JSONDecodeError as error:
        raise _BadLineError(f"not a JSON object on one line ({error.msg}: column {error.pos + 1}).") from None
    except (RecursionError, ValueError):
        raise _BadLineError("the JSON is nested too deeply, or holds too long a number.") from None
    if not isinstance(value, dict):
        raise _BadLineError(f"the line holds {_kind(value)}, not a JSON object.")
    prefix = ""
    for key in request.config.text_field.split("."):
        if value is None:
            return None
        if not isinstance(value, dict) or key not in value:
            found = [prefix + name for name in value] if isinstance(value, dict) else [prefix[:-1]]
            raise _BadLineError(
                request.no_field(ascii(name)[1:-1] if not name.isprintable() else name for name in found)
            )
        value, prefix = value[key], f"{prefix}{key}."
    if value is None or value != value:  # pandas writes NaN for a missing text
        return None
    if not isinstance(value, str):
        raise _BadLineError(f'the field "{request.config.text_field}" holds {_kind(value)}, not text.')
    try:
        value.encode()
    except UnicodeEncodeError as error:
        raise _BadLineError(f"the text holds a lone surrogate, U+{ord(value[error.start]):04X}.") from None
    return value


def _kind(value: Any) -> str:
    return "null" if value is None else _JSON_NAMES.get(type(value), "a number")
