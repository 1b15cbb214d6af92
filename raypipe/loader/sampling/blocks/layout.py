"""A run as plain numbers. With a position, they say which rows have been seen and which come next.

A state stores the layout, which is made anew only at a change. Seeds stay below 2^53, for JSON's sake.
"""

from typing import Annotated

from msgspec import Meta, Struct

from raypipe.hashing import seed_of
from raypipe.manifest.scalars import Natural

Count = Annotated[int, Meta(gt=0)]


def stored_seed(*parts: int | str) -> int:
    return seed_of(*parts) % 2**53


class ShardSet(Struct, frozen=True, omit_defaults=True):
    """Shards that joined a pass together. Their rows are lined up and cut into blocks, which are shuffled."""

    size: Natural  # of the line, as it was then
    block: Count
    seed: Natural
    runs: list[
        tuple[Natural, Natural, int]
    ]  # start and stop in that line, and the shift to the source's today
    left: Natural  # the rows that are still there and not done
    done: str = ""  # Intervals in the shuffled line
    first: Natural = 0  # where in the shuffled line its order starts, to go round from there
    taken: str = ""  # Intervals among those that are left, seen since. Only a removed source has any


class SourceLayout(Struct, frozen=True, omit_defaults=True):
    stream: str
    name: str
    url: str
    split: str | None
    version: Natural | None
    shards: Natural
    fingerprint: str  # of their content
    size: Natural  # of its line
    rows: Natural  # in a whole pass; packed ones, under packing
    row_tokens: float  # roughly
    block: Count
    seed: Natural
    sets: list[ShardSet]  # what is left of its current pass
    keeps_whole: bool = False  # see PackedRows
    given: Natural = 0  # rows before the layout starts
    drawn: Natural = 0  # those of them in the epoch that it starts in


class Phase(Struct, frozen=True):
    rows: Natural | None  # None if it is open-ended
    global_batch: Count
    shares: list[Natural]  # by stream


class Start(Struct, frozen=True, omit_defaults=True):
    epoch: Natural = 0
    step: Natural = 0
    position: Natural = 0
    earlier_steps: Natural = 0  # in the epochs before


class Layout(Struct, frozen=True, omit_defaults=True):
    start: Start
    seed: Natural
    lanes: Count  # at least, in a window
    lane_rows: Count
    streams: list[list[SourceLayout]]
    first: list[Phase]  # the rest of the epoch that it starts in
    later: list[Phase]  # each epoch after that
    removed: list[SourceLayout] = []  # kept, so that one that comes back goes on where it was
