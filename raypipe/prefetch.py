"""Work done ahead by threads, delivered in order."""

from collections import deque
from collections.abc import Callable, Generator, Iterable
from concurrent.futures import ThreadPoolExecutor
from itertools import islice
from typing import TypeVar

Item = TypeVar("Item")
Result = TypeVar("Result")


def prefetched(
    work: Callable[[Item], Result],
    items: Iterable[Item],
    threads: int,
    depth: int,
    timeout: float | None = None,
) -> Generator[Result, None, None]:
    """`map(work, items)` with at most `depth` results under way or waiting. Errors reach the caller.

    A wait of more than `timeout` seconds raises TimeoutError.
    """
    items = iter(items)
    pool = ThreadPoolExecutor(threads, thread_name_prefix="raypipe")
    try:
        ahead = deque(pool.submit(work, item) for item in islice(items, depth))
        while ahead:
            result = ahead.popleft().result(timeout)
            ahead.extend(pool.submit(work, item) for item in islice(items, 1))
            yield result
    finally:
        pool.shutdown(wait=False, cancel_futures=True)
