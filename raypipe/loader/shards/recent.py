"""What was made most recently, up to a limit. Threads may share it, and a pickled copy is empty."""

import threading
from collections import OrderedDict
from collections.abc import Callable, Hashable
from typing import Generic, TypeVar

Value = TypeVar("Value")


class _Entry(Generic[Value]):
    def __init__(self, weight: int) -> None:
        self.weight, self.lock = weight, threading.Lock()
        self.made: list[Value] = []


class Recent(Generic[Value]):
    def __init__(self, limit: int) -> None:
        self._limit, self._weight, self._lock = limit, 0, threading.Lock()
        self._entries: OrderedDict[Hashable, _Entry[Value]] = OrderedDict()

    def __reduce__(self) -> tuple[type, tuple[int]]:
        return Recent, (self._limit,)

    def get(self, key: Hashable, make: Callable[[], Value], weight: int = 1) -> Value:
        """A thread that asks for what another is making waits for that."""
        with self._lock:
            if (entry := self._entries.get(key)) is None:
                entry = self._entries[key] = _Entry(weight)
                self._weight += weight
                while self._weight > self._limit and len(self._entries) > 1:
                    self._weight -= self._entries.popitem(last=False)[1].weight
            self._entries.move_to_end(key)
        with entry.lock:
            if not entry.made:
                entry.made.append(make())
        return entry.made[0]
