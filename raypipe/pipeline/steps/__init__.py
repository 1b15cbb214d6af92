"""The steps that documents go through between reading and tokenizing, one to a file."""

import uuid
from collections.abc import Iterator, Mapping, Sequence
from pkgutil import resolve_name
from typing import Any

import msgspec

from raypipe.config import Config
from raypipe.config.steps import STEPS
from raypipe.errors import ConfigError
from raypipe.manifest.counts import OWN_REASONS
from raypipe.pipeline.readers.base import ALL_FIELDS
from raypipe.pipeline.steps.base import RecordStep, Step


def make_steps(config: Config) -> dict[str, tuple[Step, ...]]:
    """For each source: its own, then the job's, then decontamination.

    A held-out source is spared that: nobody trains on it, and it may well be the evaluation set itself.
    """
    shared, last = list(_made(config.steps, "steps")), []
    if config.decontaminate:
        from raypipe.pipeline.steps.decontaminate import Decontaminate

        last = [Decontaminate(config)]
    steps = {}
    for name, source in config.sources.items():
        listed = (*_made(source.steps, f"sources.{name}.steps"), *shared)
        steps[name] = (*listed, *last) if source.into in (None, "train") else listed
    build = uuid.uuid4().hex
    for step in (step for own in steps.values() for step in own):
        step.build = build
    return steps


def recorded(steps: Sequence[Step]) -> list[dict[str, Any]]:
    """As JSON gives them back, so that they equal those of a stored recipe."""
    kinds = {entry.rpartition(":")[2]: kind for kind, entry in STEPS.items()}
    entries = [
        {"name": step.name, "kind": kinds.get(type(step).__name__, step.key), **step.recorded()}
        for step in steps
    ]
    return msgspec.json.decode(msgspec.json.encode(entries))


def fields_of(steps: Sequence[Step]) -> tuple[str, ...]:
    """Those that a reader must give for these steps."""
    own = (step.fields for step in steps if isinstance(step, RecordStep))
    return tuple(name for fields in own for name in ((ALL_FIELDS,) if fields is None else fields))


def _made(entries: Sequence[Mapping[str, Any]], section: str) -> Iterator[Step]:
    return (make_step(entry, f"{section}.{index}") for index, entry in enumerate(entries))


def make_step(entry: Mapping[str, Any], place: str) -> Step:
    """`place` is that of the entry, such as steps.0."""
    (kind,) = entry.keys() - {"name"}
    step: type[Step] = resolve_name(f"{__name__}.{STEPS[kind]}")
    key, given = f"{place}.{kind}", entry[kind]
    if not isinstance(given, Mapping | None) and not step.short_form:
        raise ConfigError(f"{key}: expected its settings, as keys with values.")
    settings = dict(given or {}) if isinstance(given, Mapping | None) else {step.short_form: given}
    name = settings.pop("name", entry.get("name"))
    if name is not None and (not isinstance(name, str) or not name.strip() or name in OWN_REASONS):
        raise ConfigError(f"{key}.name: expected text other than {', '.join(OWN_REASONS)}.")
    return step(step.Settings.checked(settings, key), name or kind, key)
