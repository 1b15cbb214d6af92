"""Seconds spent, by stage."""

import contextlib
import time
from collections import defaultdict
from collections.abc import Iterable, Iterator, Mapping
from typing import TypeVar

Item = TypeVar("Item")


class Stopwatch:
    def __init__(self) -> None:
        self.seconds: dict[str, float] = defaultdict(float)

    @contextlib.contextmanager
    def __call__(self, stage: str) -> Iterator[None]:
        started = time.monotonic()
        try:
            yield
        finally:
            self.seconds[stage] += time.monotonic() - started

    @contextlib.contextmanager
    def instead(self, stage: str, outer: str) -> Iterator[None]:
        """For a stage that runs inside another."""
        before = self.seconds[stage]
        with self(stage):
            yield
        self.seconds[outer] -= self.seconds[stage] - before

    def each(self, stage: str, items: Iterable[Item]) -> Iterator[Item]:
        """Times the making of the items, and not what the caller does between them."""
        started = time.monotonic()
        for item in items:
            self.seconds[stage] += time.monotonic() - started
            yield item
            started = time.monotonic()
        self.seconds[stage] += time.monotonic() - started

    def add(self, seconds: Mapping[str, float]) -> None:
        for stage, spent in seconds.items():
            self.seconds[stage] += spent

    def rounded(self) -> dict[str, float]:
        return {stage: round(spent, 3) for stage, spent in self.seconds.items()}
