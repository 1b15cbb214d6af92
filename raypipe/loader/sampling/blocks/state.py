"""The state of a loader with blocks. docs/format.md describes it.

Released states must stay readable: a new field needs a default, and any other change a new format.
"""

from collections.abc import Mapping
from typing import Any

import msgspec
from msgspec import Struct

from raypipe.errors import ConfigError
from raypipe.loader.sampling.blocks.layout import Layout
from raypipe.loader.sampling.state import Pin, State
from raypipe.loader.sampling.steps import Cursor
from raypipe.loader.shards.streams import Stream
from raypipe.manifest.scalars import Natural

FORMAT = 3  # the highest that this release reads


class Place(Pin, frozen=True):
    """With what it takes to open the stream again: its keys, without credentials."""

    name: str
    keys: dict[str, str]

    @classmethod
    def of(cls, stream: Stream) -> "Place":
        config = stream.config
        keys = {"split": config.split, "source": config.source} if stream.version else {}
        keys |= {"token_column": config.token_column, "token_encoding_type": config.token_encoding_type}
        given = {key: value for key, value in keys.items() if value}
        return cls(
            stream.version_number, stream.fingerprint, stream.name, {"remote": str(stream.folder), **given}
        )


class BlockState(Struct, frozen=True):
    format: int
    epoch: Natural
    step: Natural
    position: Natural
    row: Natural
    world_size: Natural | None  # only with max_tokens, where a step is a batch for each rank
    streams: list[Place]
    settings: dict[str, Any]
    layout: Layout

    def __post_init__(self) -> None:
        layout = self.layout
        counts = {
            len(self.streams),
            len(layout.streams),
            *(len(each.shares) for each in layout.first + layout.later),
        }
        if len(counts) > 1 or not (layout.first and layout.later):
            raise ConfigError("its layout and its list of streams do not match")

    @property
    def cursor(self) -> Cursor:
        return Cursor(self.epoch, self.step, self.position, self.row)


def parse(given: Any) -> State | BlockState:
    """A state of any format."""
    found = given.get("format") if isinstance(given, Mapping) else None
    if isinstance(found, int) and found > FORMAT:
        raise ConfigError(
            f"The state is in format {found}, and this raypipe reads up to {FORMAT}. Upgrade raypipe."
        )
    try:
        return msgspec.convert(given, BlockState) if found == FORMAT else msgspec.convert(given, State)
    except msgspec.ValidationError as error:
        raise ConfigError(
            f"This is not the state of a raypipe loader: {error}. Give what loader.state_dict() returned."
        ) from None
