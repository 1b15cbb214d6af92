"""Work done ahead by threads, delivered in order."""

import threading
import time
from collections import deque
from collections.abc import Callable, Generator, Iterable
from concurrent.futures import ThreadPoolExecutor
from queue import Empty, SimpleQueue
from typing import Any, TypeVar

Item = TypeVar("Item")
Result = TypeVar("Result")

_END = object()
_SHORTEST_SLEEP = 2e-4


def prefetched(
    work: Callable[[Item], Result],
    items: Iterable[Item],
    threads: int,
    depth: int,
    timeout: float | None = None,
    head_start: float = 0,
) -> Generator[Result, None, None]:
    """`map(work, items)` with at most `depth` results under way or waiting. Errors reach the caller.

    The threads also draw the items, one at a time, so the caller only collects.
    A wait of more than `timeout` seconds raises TimeoutError. After each result the caller has the
    interpreter to itself for `head_start` seconds, or for a tenth of its own step if that is less.
    """
    items, drawing = iter(items), threading.Lock()
    ahead: deque[SimpleQueue[tuple[Any, BaseException | None]]] = deque()
    unclaimed = ahead.copy()
    pool = ThreadPoolExecutor(threads, thread_name_prefix="raypipe")

    def fill(delay: float) -> None:
        if delay > _SHORTEST_SLEEP:
            time.sleep(delay)
        try:
            with drawing:
                box = unclaimed.popleft()
                item: Any = next(items, _END)
            box.put((item if item is _END else work(item), None))
        except BaseException as error:
            box.put((None, error))
            del box  # the error holds this frame, and the cycle would keep `items` from closing

    def order(delay: float) -> None:
        ahead.append(SimpleQueue())
        unclaimed.append(ahead[-1])
        pool.submit(fill, delay)

    try:
        for _ in range(depth):
            order(0)
        step = 0.0
        while True:
            try:
                result, error = ahead.popleft().get(timeout=timeout)
            except Empty:
                raise TimeoutError from None
            if error:
                raise error
            if result is _END:
                return
            order(min(head_start, step / 10))
            left_at = time.perf_counter()
            yield result
            step = time.perf_counter() - left_at
    finally:
        error = None  # likewise
        pool.shutdown(wait=False, cancel_futures=True)
