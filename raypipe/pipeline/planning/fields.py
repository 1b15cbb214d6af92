"""Finds a misspelled field before any work, from the first records of a source."""

import contextlib
import copy
from collections.abc import Callable, Sequence
from dataclasses import replace
from functools import partial

from raypipe.config import ReadConfig
from raypipe.errors import ConfigError
from raypipe.pipeline.readers.base import ALL_FIELDS, ReadRequest, Records, wanted_fields
from raypipe.pipeline.readers.kept_values import lookup
from raypipe.pipeline.readers.values import ABSENT, BadRecordError, find
from raypipe.pipeline.sources.first_records import first_records
from raypipe.pipeline.sources.inputs import InputFile
from raypipe.pipeline.steps import fields_of
from raypipe.pipeline.steps.base import Record, RecordStep, Step, StepError

_Check = Callable[[Records, ReadRequest], None]
_NAMED, _TRIED = 30, 200


def check_fields(source: str, config: ReadConfig, steps: Sequence[Step], files: Sequence[InputFile]) -> None:
    """A check fails only if it fails on each of the first files, since not all need have every field."""
    checks: list[_Check] = [partial(_check_id, config.id_field)] if config.id_field else []
    for at, step in enumerate(steps):
        if isinstance(step, RecordStep) and step.fields is not None:
            checks.append(partial(_check_step, step, steps[:at]))
    if not checks:
        return
    errors: dict[_Check, ConfigError] = {}
    fields = wanted_fields(config, [*fields_of(steps), ALL_FIELDS])  # all, so that an error can name them
    for records, request in first_records(files, source, config, fields):
        for check in list(checks):
            try:
                check(records, request)
                checks.remove(check)
            except ConfigError as error:
                errors.setdefault(check, error)
        if not checks:
            return
    for check in (check for check in checks if check in errors):
        raise errors[check]


def adds_fields(steps: Sequence[Step]) -> bool:
    return ALL_FIELDS in fields_of(steps)


def tried(steps: Sequence[Step], records: Records, request: ReadRequest) -> list[Record]:
    """What the steps make of a few records. If one fails there are none, and its unit will say why."""
    few = replace(records, values=copy.deepcopy(records.values[:_TRIED]), numbers=records.numbers[:_TRIED])
    values, config = few.editable(request.config).values, request.config
    for step in (step for step in steps if isinstance(step, RecordStep)):
        if config.kind == "text":
            values = [each for each in values if find(each, config.text_field) not in (None, "")]
        try:
            values = values and [each for each in step.apply(values, request) if isinstance(each, dict)]
        except StepError:
            return []
    return values


def _check_step(step: RecordStep, before: Sequence[Step], records: Records, request: ReadRequest) -> None:
    """A user's function runs here only if the input itself does not suit a step that follows it."""
    try:
        step.check(records.values, request)
    except ConfigError:
        if not adds_fields(before):
            raise
        try:
            if values := tried(before, records, request):
                step.check(values, request)
        except ConfigError as error:
            advice = "If a function adds a field, it should set it in every record, if only to None."
            raise ConfigError(f"{error} {advice}") from None


def _check_id(field: str, records: Records, request: ReadRequest) -> None:
    with contextlib.suppress(BadRecordError):  # its unit will name the record
        if all(lookup(field, None, record, request) is ABSENT for record in records.values):
            found = ", ".join(name[:60] for name in list(records.values[0])[:_NAMED])
            raise ConfigError(
                f'{request.setting("id_field")}: the first records have no field "{field}" (found: {found}).'
            )
