"""A request that takes far longer than those before it is sent again, and the first answer counts.

An object store answers a few requests in a hundred very late, and a batch of many reads would wait for those.
"""

import os
import queue
import statistics
import threading
import time
from collections import deque
from collections.abc import Callable
from concurrent.futures import Future, ThreadPoolExecutor
from functools import cache
from typing import TypeVar

Result = TypeVar("Result")

_TIMES_THE_MEDIAN, _MORE_SECONDS = 1.25, 0.06  # after which a request is late
_MAX_SHARE, _FREE = 0.04, 8  # of the requests that may be sent twice, and how many besides
_THREADS = 128


class Hedging:
    """Threads may share it, and a pickled copy starts afresh."""

    def __init__(self) -> None:
        self._seconds: deque[float] = deque(maxlen=64)
        self._requests = self._repeats = 0
        self._lock = threading.Lock()

    def __reduce__(self) -> tuple[type["Hedging"], tuple[()]]:
        return Hedging, ()

    def run(self, request: Callable[[], Result]) -> Result:
        """`request` must be safe to make twice."""
        answers: queue.SimpleQueue[Future[Result]] = queue.SimpleQueue()
        pool, started, is_repeated = _pool(os.getpid()), time.monotonic(), False
        pool.submit(request).add_done_callback(answers.put)
        while True:
            try:
                answer = answers.get(timeout=None if is_repeated else _MORE_SECONDS / 2)
                break
            except queue.Empty:
                if is_repeated := self._may_repeat(time.monotonic() - started):
                    pool.submit(request).add_done_callback(answers.put)
        with self._lock:
            self._requests += 1
            self._seconds.append(time.monotonic() - started)
        return answer.result()

    def _may_repeat(self, seconds: float) -> bool:
        with self._lock:
            usual = statistics.median(self._seconds) if self._seconds else float("inf")
            is_late = seconds > _TIMES_THE_MEDIAN * usual + _MORE_SECONDS
            may = is_late and self._repeats < _FREE + _MAX_SHARE * self._requests
            self._repeats += may
            return may


@cache
def _pool(process: int) -> ThreadPoolExecutor:
    """One for each process, since a fork keeps no threads."""
    return ThreadPoolExecutor(_THREADS, "raypipe-request")
