"""Values in a decoded record, and what to say when one is wrong."""

from typing import Any

from raypipe.pipeline.readers.base import ReadRequest

ABSENT = object()
CUT_OFF = "the file ends in the middle of a record, so it seems to be cut off. Download or write it again."

_JSON_NAMES = {dict: "an object", list: "an array", str: "a string", bool: "true or false", bytes: "bytes"}


class BadRecordError(Exception):
    """The message gives the cause."""


def undecodable(error: UnicodeError, request: ReadRequest) -> str:
    """The cause. Only at the end of a file can a character lack its last bytes with nothing following."""
    is_cut = getattr(error, "reason", "") in ("unexpected end of data", "truncated data")
    return CUT_OFF if is_cut else request.wrong_encoding()


def kind_of(value: Any) -> str:
    return "null" if value is None else _JSON_NAMES.get(type(value), "a number")


def find(record: dict[str, Any], name: str) -> Any:
    """`a.b` reaches a nested field."""
    value: Any = record
    for key in [name] if name in record else name.split("."):
        if not isinstance(value, dict):
            return None if value is None else ABSENT
        value = value.get(key, ABSENT)
    if hasattr(value, "tolist"):  # a user's function may give NumPy's or torch's values
        value = value.tolist()
    return None if value != value else value  # pandas writes NaN for what is missing


def missing(record: dict[str, Any], request: ReadRequest) -> str:
    """Names the fields at the depth where the way to the wanted one ends."""
    value, prefix = record, ""
    for key in [*request.config.layouts.values()][-1][0].split(".")[:-1]:
        if not isinstance(value.get(key), dict):
            break
        value, prefix = value[key], f"{prefix}{key}."
    return request.no_field(prefix + (name if name.isprintable() else ascii(name)[1:-1]) for name in value)


def encodable(text: str) -> str:
    try:
        text.encode()
    except UnicodeEncodeError as error:
        raise BadRecordError(f"the text holds a lone surrogate, U+{ord(text[error.start]):04X}.") from None
    return text


def as_text(name: str, value: Any) -> str | None:
    if isinstance(value, bytes):
        try:
            return value.decode()
        except UnicodeDecodeError:
            raise BadRecordError("the text is not UTF-8.") from None
    if not isinstance(value, str | None):
        raise BadRecordError(f'the field "{name}" holds {kind_of(value)}, not text.')
    return value and encodable(value)
