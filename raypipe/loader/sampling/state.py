"""The state of a loader that reads whole shards, in format 1 or 2. docs/format.md describes it.

Released states must stay readable: a new field needs a default, and any other change a new format.
"""

from collections.abc import Mapping, Sequence
from dataclasses import replace
from typing import Any

from msgspec import Struct

from raypipe.errors import ConfigError
from raypipe.loader.sampling.steps import Cursor
from raypipe.loader.shards.own import own_shards
from raypipe.loader.shards.streams import Stream
from raypipe.manifest.scalars import Natural
from raypipe.manifest.store import Store


class Pin(Struct, frozen=True):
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
    streams: list[Pin]
    settings: dict[str, Any]

    @property
    def cursor(self) -> Cursor:
        return Cursor(self.epoch, self.step, self.position, self.row, self.tokens)


def pinned(pins: Sequence[Pin], streams: Sequence[Stream], may_go_back: bool = True) -> list[Stream]:
    """The streams as they were when a state was saved."""
    if len(pins) != len(streams):
        raise ConfigError(
            f"The number of streams was {len(pins)} when the state was saved, and the loader has "
            f"{len(streams)}. Give it the same streams as before."
        )
    return [_at(pin, stream, may_go_back) for pin, stream in zip(pins, streams, strict=True)]


def _at(pin: Pin, stream: Stream, may_go_back: bool) -> Stream:
    if (
        pin.fingerprint != stream.fingerprint
        and stream.version
        and pin.version not in (None, stream.version_number)
    ):
        if stream.config.version or not may_go_back:
            raise ConfigError(
                f"The state was saved on version {pin.version} of {stream.folder}, and the loader was given "
                f"version {stream.version_number}. Give it the dataset's folder or URL, with "
                f"version={pin.version}."
            )
        store = Store(stream.folder)
        version = store.version(pin.version)
        shards = own_shards(store, version, stream.config.split or "train", stream.config.source)
        stream = replace(stream, version=version, shards=shards)
    if pin.fingerprint != stream.fingerprint:
        raise ConfigError(
            f"{stream.folder} does not hold the shards that the state was saved on. "
            "Give the loader the same dataset, split and sources as before."
        )
    return stream


def check_settings(saved: Mapping[str, Any], own: Mapping[str, Any]) -> None:
    for key in {**own, **saved}:
        if saved.get(key) != own.get(key):
            raise ConfigError(
                f"The state was saved with {key} {saved.get(key)}, and the loader has {own.get(key)}. "
                "The saved position would stand for other rows, so give the loader the same settings as "
                "before."
            )
