"""Steps that are planned from lengths alone, a buffer at a time, alike on every rank.

A buffer depends only on the position at which it starts, so a state needs no more than that to resume.
It is divided into groups of samples: packed rows, or batches under a budget of tokens.
"""

from abc import ABC, abstractmethod
from collections import deque
from collections.abc import Iterator
from dataclasses import dataclass
from itertools import count, islice, takewhile

import numpy as np

from raypipe.config import LoaderConfig
from raypipe.loader.sampling.steps import Cursor, TrainingStep
from raypipe.prefetch import prefetched
from raypipe.rows import Ints


@dataclass(frozen=True)
class Buffer:
    start: int
    samples: Ints  # by group
    bounds: list[int]  # of the groups, in the samples
    tokens: list[int]  # in each group


_Group = tuple[Buffer, int]


class BufferedSchedule(ABC):
    """`size` is the number of positions in an epoch."""

    def __init__(self, size: int, config: LoaderConfig, world_size: int) -> None:
        self._size, self._config, self._world_size = size, config, world_size

    @abstractmethod
    def _buffer(self, epoch: int, start: int) -> Buffer: ...

    @abstractmethod
    def _counts(self, groups: list[Ints]) -> list[int]:
        """The samples in each row of the batch that these groups make."""

    def _tokens_before(self, start: Cursor) -> int | None:
        """Only if the size of a step depends on them."""
        return None

    def _groups_per_rank(self, tokens: int | None) -> int:
        return 1

    def left(self, start: Cursor) -> int:
        return sum(1 for _ in self._global_steps(start))

    def at(self, start: Cursor, skip: int) -> list[TrainingStep]:
        found = islice(self._global_steps(start), skip, skip + 1)
        return [self._share(*step, rank) for step in found for rank in range(self._world_size)]

    def steps(self, start: Cursor, rank: int) -> Iterator[TrainingStep]:
        return (self._share(*step, rank) for step in self._global_steps(start))

    def all_samples(self, start: Cursor) -> Iterator[Ints]:
        """Those of each step, over all ranks."""
        for groups, *_ in self._global_steps(start):
            yield np.concatenate([own.samples[own.bounds[at] : own.bounds[at + 1]] for own, at in groups])

    def handed_out(self, cursor: Cursor) -> Ints:
        """The samples of a cursor's buffer that lie before it."""
        buffer = self._buffer(cursor.epoch, cursor.position)
        return buffer.samples[: buffer.bounds[cursor.row]]

    def _share(self, groups: list[_Group], size: int, after: Cursor, rank: int) -> TrainingStep:
        parts = [buffer.samples[buffer.bounds[at] : buffer.bounds[at + 1]] for buffer, at in groups]
        while len(parts) < size * self._world_size:  # the last step: its documents are spread out
            counts = list(map(len, parts))
            at = counts.index(max(counts))
            parts[at : at + 1] = np.array_split(parts[at], 2)
        own = parts[rank * size : (rank + 1) * size]
        return TrainingStep(np.concatenate(own), self._counts(own), groups[0][0].start, after)

    def _global_steps(self, start: Cursor) -> Iterator[tuple[list[_Group], int, Cursor]]:
        """Each step's groups, how many a rank takes in it, and the cursor after it."""
        tokens, groups = self._tokens_before(start), self._groups(start)
        ahead: deque[_Group] = deque(islice(groups, 1))
        for step in takewhile(lambda _: ahead, count(start.step + 1)):
            size = self._groups_per_rank(tokens)
            ahead.extend(islice(groups, size * self._world_size))
            taken = [ahead.popleft() for _ in range(min(len(ahead), size * self._world_size))]
            if tokens is not None:
                tokens += sum(buffer.tokens[at] for buffer, at in taken)
            place = (
                (start.epoch, step, ahead[0][0].start, ahead[0][1]) if ahead else (start.epoch + 1, 0, 0, 0)
            )
            yield taken, size, Cursor(*place, tokens)

    def _groups(self, start: Cursor) -> Iterator[_Group]:
        for buffer in prefetched(lambda each: each, self._buffers(start), 1, 1, self._config.timeout or None):
            first = start.row if buffer.start == start.position else 0
            yield from ((buffer, at) for at in range(first, len(buffer.tokens)))

    def _buffers(self, start: Cursor) -> Iterator[Buffer]:
        position = start.position
        while position < self._size:
            yield (buffer := self._buffer(start.epoch, position))
            position += len(buffer.samples)
