"""Keeps the records for which a SQL condition is true."""

import difflib
import reprlib
from collections import defaultdict
from collections.abc import Iterator, Sequence
from typing import Any

import pyarrow as pa

from raypipe.config.section import Section, Text
from raypipe.errors import ConfigError, describe
from raypipe.pipeline.readers.base import ReadRequest
from raypipe.pipeline.readers.kept_values import lookup, opened, partitions
from raypipe.pipeline.readers.values import ABSENT, BadRecordError
from raypipe.pipeline.steps.base import Record, RecordStep
from raypipe.pipeline.steps.sql.condition import Condition, Slot
from raypipe.pipeline.steps.sql.engine import BindError, SqlError, query
from raypipe.pipeline.steps.sql.shapes import NUMBERS, Shape, column, shape_of

_TRIED, _NAMED, _DEPTH = 200, 30, 4
_UNFIT = (pa.ArrowException, UnicodeError, OverflowError, RecursionError)

_Verdict = bool | str | None  # a text says why there is none


class _Settings(Section):
    condition: Text
    """A DuckDB expression on the fields of one record. The record stays if it is true. Null counts as
    false."""


class Where(RecordStep):
    Settings = _Settings
    short_form = "condition"
    fields: tuple[str, ...]

    def __init__(self, settings: _Settings, name: str, key: str) -> None:
        super().__init__(settings, name, key)
        try:
            self._condition = Condition.of(settings.condition)
        except SqlError as error:
            raise ConfigError(f"{key}: {error}") from None
        self.fields = tuple(dict.fromkeys(slot.field for slot in self._condition.slots))
        self.rule = " ".join(settings.condition.split())

    def check(self, records: Sequence[Record], request: ReadRequest) -> None:
        for field in self.fields:
            self._check_known(field, records, request)
        verdicts = [each for each in self._verdicts(records[:_TRIED], request) if each is not None]
        if verdicts and all(isinstance(each, str) for each in verdicts):
            raise ConfigError(f"{self.key} cannot judge the first records of {request.source}: {verdicts[0]}")

    def apply(self, records: list[Record], request: ReadRequest) -> list[Record | str | None]:
        return [
            record if verdict is True else f"{self.key} cannot judge it: {verdict}" if verdict else None
            for record, verdict in zip(records, self._verdicts(records, request), strict=True)
        ]

    def _check_known(self, field: str, records: Sequence[Record], request: ReadRequest) -> None:
        values = _values(field, None, records, request)
        if any(each is not ABSENT and each is not None for each in values) or ABSENT not in values:
            return
        names = dict.fromkeys(name for record in records for name in _names(record))
        if field in (names := names | partitions(request.location.path)):
            return
        if near := difflib.get_close_matches(field.lower(), names, n=1):
            advice = f' Did you mean "{near[0]}"?'
        else:
            advice = f" They have: {', '.join(name[:60] for name in list(names)[:_NAMED])}."
        if f'"{field}"' in self.settings.condition:
            advice += f" Double quotes name a field. For text, write '{field}'."
        raise ConfigError(
            f'{self.key}: the first records of {request.source} have no field "{field}".{advice}'
        )

    def _verdicts(self, records: Sequence[Record], request: ReadRequest) -> list[_Verdict]:
        if not (slots := self._condition.slots):
            return query(f"SELECT {self._condition.sql(())}") * len(records)
        wanted = {(slot.field, slot.kind) for slot in slots}
        values = {each: _values(*each, records, request) for each in wanted}
        shapes = {each: list(map(_shape, values[each])) for each in wanted}
        groups: dict[tuple[Shape, ...], list[int]] = defaultdict(list)
        for index, own in enumerate(zip(*(shapes[slot.field, slot.kind] for slot in slots), strict=True)):
            groups[own].append(index)
        verdicts: list[_Verdict] = [None] * len(records)
        for own, indices in groups.items():
            group = [
                (slot, shape, list(map(values[slot.field, slot.kind].__getitem__, indices)))
                for slot, shape in zip(slots, own, strict=True)
                if shape is not None
            ]
            for index, verdict in zip(indices, self._judged(group, len(indices)), strict=True):
                verdicts[index] = verdict
        return verdicts

    def _judged(self, group: list[tuple[Slot, Shape, list[Any]]], count: int) -> list[_Verdict]:
        """For records whose values have the same types. A failure is narrowed down by halves."""
        for slot, shape, values in group:
            if shape is BadRecordError:
                return list(map(str, values))
            if slot.is_strict and shape not in NUMBERS:
                return [f'"{slot.field}" holds {reprlib.repr(each)}, not a number.' for each in values]
        try:
            return self._run(group, count)
        except (SqlError, *_UNFIT) as error:
            cause = describe(error).rstrip(".")
            is_general = isinstance(error, BindError) or all(
                shape in ("text", "int") and len(set(values)) == 1 for _, shape, values in group
            )
        if is_general or count == 1:
            named = {slot.field: values for slot, _, values in group}
            held = (
                [f"{name} is {reprlib.repr(own[at])}" for name, own in named.items()] for at in range(count)
            )
            return [f"{cause} ({', '.join(each) or 'its fields are null'})." for each in held]
        first, second = (
            [(slot, shape, values[half]) for slot, shape, values in group]
            for half in (slice(count // 2), slice(count // 2, None))
        )
        return self._judged(first, count // 2) + self._judged(second, count - count // 2)

    def _run(self, group: list[tuple[Slot, Shape, list[Any]]], count: int) -> list[_Verdict]:
        columns = {
            slot.column: column(
                values, "float" if slot.as_float and shape in NUMBERS else shape, self._condition.keys
            )
            for slot, shape, values in group
        }
        table = pa.table(columns or {"nothing": pa.nulls(count)})
        results = query(f"SELECT {self._condition.sql(columns)} FROM records", records=table)
        if not set(map(type, results)) <= {bool, type(None)}:
            raise BindError("the condition gives something other than true or false")
        return results


def _values(field: str, kind: str | None, records: Sequence[Record], request: ReadRequest) -> list[Any]:
    """A value that cannot be read is its BadRecordError."""
    values = []
    for record in records:
        try:
            values.append(lookup(field, kind, record, request))
        except BadRecordError as error:
            values.append(error)
    return values


def _shape(value: Any) -> Shape:
    if isinstance(value, BadRecordError):
        return BadRecordError
    return None if value is ABSENT else shape_of(value)


def _names(record: Record, prefix: str = "", depth: int = _DEPTH) -> Iterator[str]:
    for key, value in record.items():
        yield f"{prefix}{key}"
        try:
            inner = opened(value) if depth else None
        except ValueError:
            continue
        if isinstance(inner, dict):
            yield from _names(inner, f"{prefix}{key}.", depth - 1)
