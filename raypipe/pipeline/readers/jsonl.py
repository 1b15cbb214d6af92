"""JSON Lines: an object on each line."""

import json
from collections.abc import Callable, Iterator
from functools import cache
from operator import attrgetter
from typing import Any

import msgspec

from raypipe.pipeline.readers.base import Batch, Records, Request
from raypipe.pipeline.readers.lines import line_batches
from raypipe.pipeline.readers.values import ABSENT, BadRecordError, as_text, find, kind_of, missing

_REFUSED = (msgspec.MsgspecError, ValueError, RecursionError)
_OBJECTS = msgspec.json.Decoder(dict[str, Any])


@cache
def _decoder(text_field: str) -> tuple[Callable[[bytes], Any], Callable[[Any], str | None]]:
    """Decodes the text field alone and skips the rest, so that no other field's type matters."""
    keys = text_field.split(".")
    kind: Any = str | None
    for key in reversed(keys):
        kind = msgspec.defstruct("Record", [("value", kind)], rename={"value": key}, gc=False)
    return msgspec.json.Decoder(kind).decode, attrgetter(".".join(["value"] * len(keys)))


def read_jsonl(request: Request) -> Iterator[Batch | Records]:
    decode, value_of = (_OBJECTS.decode, dict) if request.fields else _decoder(request.config.text_field)
    for numbers, lines in line_batches(request):
        values: list[Any] = []
        kept = []
        for number, line in zip(numbers, lines, strict=True):
            try:
                values.append(value_of(decode(line)))
            except _REFUSED:
                if not line.strip():
                    continue
                try:
                    record = _parse_slowly(line, request)
                    values.append(record if request.fields else _text(record, request))
                except BadRecordError as cause:
                    request.reject(number, str(cause))
                    continue
            kept.append(number)
        yield Records(values, kept) if request.fields else Batch.of(values, kept)


def _parse_slowly(line: bytes, request: Request) -> dict[str, Any]:
    """For a line that the strict decoder refused: Python writes NaN, and errors must name their cause."""
    try:
        value = json.loads(line.decode("utf-8-sig"))
    except UnicodeDecodeError:
        raise BadRecordError(request.wrong_encoding()) from None
    except json.JSONDecodeError as error:
        raise BadRecordError(
            f"not a JSON object on one line ({error.msg}: column {error.pos + 1})."
        ) from None
    except (RecursionError, ValueError):
        raise BadRecordError("the JSON is nested too deeply, or holds too long a number.") from None
    if not isinstance(value, dict):
        raise BadRecordError(f"the line holds {kind_of(value)}, not a JSON object.")
    return value


def _text(record: dict[str, Any], request: Request) -> str | None:
    if (value := find(record, request.config.text_field)) is ABSENT:
        raise BadRecordError(missing(record, request))
    return as_text(request.config.text_field, value)
