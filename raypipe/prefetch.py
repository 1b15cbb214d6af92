"""Work done ahead by threads, delivered in order."""

import threading
import time
from collections import deque
from collections.abc import Callable, Generator, Iterable
from concurrent.futures import Future, ThreadPoolExecutor
from typing import Any, TypeVar

Item = TypeVar("Item")
Result = TypeVar("Result")

_END = object()
_MIN_SLEEP = 2e-4


def prefetched(
    work: Callable[[Item], Result],
    items: Iterable[Item],
    threads: int,
    depth: int,
    timeout: float | None = None,
    head_start: float = 0,
) -> Generator[Result, None, None]:
    """`map(work, items)` with at most `depth` results under way or waiting. Errors reach the caller.

    One more thread takes the items, so the caller only collects. A wait of more than `timeout` seconds
    raises TimeoutError. After each result the caller has the interpreter to itself for `head_start`
    seconds, or for a tenth of its own step if that is less.
    """
    items, taker, workers = (
        iter(items),
        ThreadPoolExecutor(1, "raypipe"),
        ThreadPoolExecutor(threads, "raypipe"),
    )

    timeout = timeout and min(timeout, threading.TIMEOUT_MAX / 2)

    def work_unless_end(item: Any) -> Any:
        return item if item is _END else work(item)

    def take(delay: float) -> Future[Any]:
        if delay > _MIN_SLEEP:
            time.sleep(delay)
        return workers.submit(work_unless_end, next(items, _END))

    def next_result() -> Any:
        # No future gets a name here. Its error would hold this frame, and the cycle would keep `items` open.
        end = time.monotonic() + (timeout or 0)
        return ahead.popleft().result(timeout).result(timeout and end - time.monotonic())

    try:
        ahead, step = deque(taker.submit(take, 0) for _ in range(depth)), 0.0
        while (result := next_result()) is not _END:
            ahead.append(taker.submit(take, min(head_start, step / 10)))
            left_at = time.perf_counter()
            yield result
            step = time.perf_counter() - left_at
    finally:
        for pool in (taker, workers):
            pool.shutdown(wait=False, cancel_futures=True)
