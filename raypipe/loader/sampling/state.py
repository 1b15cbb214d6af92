"""A loader's state as small JSON. docs/format.md describes it.

Released states must stay readable: a new field needs a default, and any other change a new FORMAT.
"""

from collections.abc import Mapping, Sequence
from dataclasses import replace
from typing import Any

import msgspec
from msgspec import Struct

from raypipe.errors import ConfigError
from raypipe.loader.sampling.plan import SamplingPlan
from raypipe.loader.sampling.steps import Cursor
from raypipe.loader.shards.streams import Stream, log, own_shards
from raypipe.manifest.scalars import Natural
from raypipe.manifest.store import Store

FORMAT = 2  # the highest that this release reads. Only grouping needs more than 1


class _Pin(Struct, frozen=True):
    version: Natural | None
    fingerprint: str


class State(Struct, frozen=True):
    format: int
    epoch: Natural
    step: Natural
    position: Natural
    row: Natural
    tokens: Natural | None
    global_batch: Natural
    streams: list[_Pin]
    settings: dict[str, Any]

    @property
    def cursor(self) -> Cursor:
        return Cursor(self.epoch, self.step, self.position, self.row, self.tokens)


def dump(cursor: Cursor, plan: SamplingPlan) -> dict[str, Any]:
    pins = [_Pin(stream.version_number, stream.fingerprint) for stream in plan.streams]
    format = 2 if "group_by_length" in plan.settings else 1
    return msgspec.to_builtins(State(format, *cursor, plan.global_batch, pins, plan.settings))


def parse(given: Any) -> State:
    if isinstance(given, Mapping) and isinstance(found := given.get("format"), int) and found > FORMAT:
        raise ConfigError(
            f"The state is in format {found}, and this raypipe reads up to {FORMAT}. Upgrade raypipe."
        )
    try:
        return msgspec.convert(given, State)
    except msgspec.ValidationError as error:
        raise ConfigError(f"This is not the state of a raypipe loader: {error}") from None


def pinned(state: State, streams: Sequence[Stream]) -> list[Stream]:
    """The streams as they were when the state was saved."""
    if len(state.streams) != len(streams):
        raise ConfigError(f"The state is of {len(state.streams)} streams, and the loader has {len(streams)}.")
    return [_at(pin, stream) for pin, stream in zip(state.streams, streams, strict=True)]


def _at(pin: _Pin, stream: Stream) -> Stream:
    if (
        pin.fingerprint != stream.fingerprint
        and stream.version
        and pin.version not in (None, stream.version_number)
    ):
        if stream.config.version:
            raise ConfigError(
                f"The state is of version {pin.version} of {stream.folder}, and the loader was given version "
                f"{stream.config.version}. Give it that version, or a URL without one."
            )
        store = Store(stream.folder)
        version = store.version(pin.version)
        shards = own_shards(store, version, stream.config.split or "train", stream.config.source)
        stream = replace(stream, version=version, shards=shards)
    if pin.fingerprint != stream.fingerprint:
        raise ConfigError(f"{stream.folder} does not hold the shards that the state was saved on.")
    return stream


def check(state: State, plan: SamplingPlan) -> None:
    for key in plan.settings | state.settings:
        if state.settings.get(key) != (value := plan.settings.get(key)):
            raise ConfigError(
                f"The state was saved with {key} {state.settings.get(key)}, and the loader has {value}. "
                "Its position would stand for other rows."
            )
    if state.position > plan.order.size:
        raise ConfigError(f"The state is damaged: its position is past the epoch's {plan.order.size:,} rows.")
    if state.global_batch != plan.global_batch:
        log.warning(
            "The global batch was %d when the state was saved, and is now %d.",
            state.global_batch,
            plan.global_batch,
        )
