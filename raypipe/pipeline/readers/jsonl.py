"""JSON objects: one on each line, or the items of an array."""

import codecs
import io
import json
import re
from collections.abc import Callable, Iterator, Sequence
from functools import cache
from operator import attrgetter
from typing import Any

import msgspec

from raypipe.pipeline.readers.base import CR_ALONE, Batch, ReadRequest, Records, UnreadableError
from raypipe.pipeline.readers.json_items import Scanner, count_values
from raypipe.pipeline.readers.raw import raw_batches
from raypipe.pipeline.readers.values import (
    ABSENT,
    CUT_OFF,
    BadRecordError,
    as_text,
    find,
    kind_of,
    missing,
    undecodable,
)

_REFUSED = (msgspec.MsgspecError, ValueError, RecursionError)
_MAX_VALUES = 5_000_000  # where a record is parsed whole, each takes up to 100 bytes
_LONG_LINE_BYTES = 4 << 20
_SPACE = re.compile(b" ")
_OBJECTS = msgspec.json.Decoder(dict[str, Any])


@cache
def _decoder(text_field: str, kind: Any = str | None) -> tuple[Callable[[bytes], Any], Callable[[Any], Any]]:
    """Decodes the text field alone and skips the rest, so that no other field's type matters."""
    keys = text_field.split(".")
    for key in reversed(keys):
        kind = msgspec.defstruct("Record", [("value", kind)], rename={"value": key}, gc=False)
    return msgspec.json.Decoder(kind).decode, attrgetter(".".join(["value"] * len(keys)))


def read_jsonl(request: ReadRequest) -> Iterator[Batch | Records]:
    for numbers, lines in raw_batches(request):
        if (
            len(lines) > 1 and len(lines[-1]) > _LONG_LINE_BYTES
        ):  # a batch ends with the line that overfills it
            yield _decoded(numbers[:-1], lines[:-1], request)
            numbers, lines[:-1] = numbers[-1:], []
        yield _decoded(numbers, lines, request)


def _decoded(numbers: Sequence[int], lines: list[bytes], request: ReadRequest) -> Batch | Records:
    decode, value_of = (_whole, dict) if request.fields else _decoder(request.config.text_field)
    values: list[Any] = []
    kept = []
    for number, line in zip(numbers, lines, strict=True):
        try:
            is_long = len(line) > _LONG_LINE_BYTES and not request.fields
            values.append(_long_text(line, request) if is_long else value_of(decode(line)))
        except _REFUSED:
            if not line.removeprefix(codecs.BOM_UTF8).strip():
                continue
            try:
                record = _parse_slowly(line, number, request)
                values.append(record if request.fields else _text(record, request))
            except BadRecordError as cause:
                request.reject(number, str(cause))
                continue
        kept.append(number)
    lines.clear()
    return Records(values, kept) if request.fields else Batch.of(values, kept)


def _long_text(line: bytes, request: ReadRequest) -> bytes:
    """The text as UTF-8, decoded a part at a time: with one emoji, a whole str takes 4 bytes a character."""
    decode, value_of = _decoder(request.config.text_field, msgspec.Raw)
    if (quoted := memoryview(value_of(decode(line))))[0] != ord('"'):
        raise ValueError
    text, start, end = io.BytesIO(), 1, len(quoted) - 1
    while start < end:
        space = _SPACE.search(quoted, start + _LONG_LINE_BYTES)  # never inside an escape or a character
        stop = space.start() if space else end
        text.write(msgspec.json.decode(b'"%b"' % bytes(quoted[start:stop])).encode())
        start = stop
    return text.getvalue()


def _has_too_many_values(line: bytes) -> bool:
    return len(line) > _MAX_VALUES and count_values(line) > _MAX_VALUES


def _whole(line: bytes) -> dict[str, Any]:
    if _has_too_many_values(line):
        raise ValueError
    return _OBJECTS.decode(line)


def _parse_slowly(line: bytes, number: int, request: ReadRequest) -> dict[str, Any]:
    """For a line that the strict decoder refused: Python writes NaN, and errors must name their cause."""
    if _has_too_many_values(line):
        raise BadRecordError(f"the record holds more than {_MAX_VALUES:,} values.")
    try:
        value = json.loads(line.decode("utf-8-sig"))
    except UnicodeDecodeError as error:
        raise BadRecordError(undecodable(error, request)) from None
    except json.JSONDecodeError as error:
        if request.is_array:  # nobody can tell how many records it has swallowed, so it is never skipped
            raise UnreadableError(
                f"the JSON is not valid ({error.msg}). Correct the file. This item cannot be skipped, "
                "because it may have run into the items after it.",
                number,
            ) from None
        if error.msg == "Extra data" and error.doc[error.pos - 1] == "\r":
            raise UnreadableError(CR_ALONE) from None
        if line.startswith(b"{") and not line.endswith(b"\n") and _is_unfinished(line):
            raise BadRecordError(CUT_OFF) from None
        advice = f" For one array, set {request.setting('format')} to json." * line.startswith(b"[")
        raise BadRecordError(
            f"not a JSON object on one line ({error.msg}: column {error.pos + 1}).{advice}"
        ) from None
    except (RecursionError, ValueError):
        raise BadRecordError("the JSON is nested too deeply, or holds too long a number.") from None
    if isinstance(value, dict):
        return value
    if request.is_array:
        raise BadRecordError(f"the item is {kind_of(value)}, not a JSON object.")
    advice = f" For one array, set {request.setting('format')} to json." * isinstance(value, list)
    raise BadRecordError(f"the line holds {kind_of(value)}, not a JSON object.{advice}")


def _is_unfinished(line: bytes) -> bool:
    scanner = Scanner()
    scanner.marks(line)
    return scanner.depth > 0


def _text(record: dict[str, Any], request: ReadRequest) -> str | None:
    if (value := find(record, request.config.text_field)) is ABSENT:
        raise BadRecordError(missing(record, request))
    return as_text(request.config.text_field, value)
