"""Work done ahead by threads, delivered in order."""

import threading
import time
from collections import deque
from collections.abc import Callable, Generator, Iterable, Iterator
from concurrent.futures import ThreadPoolExecutor
from queue import Empty, SimpleQueue
from typing import Any, TypeVar

Item = TypeVar("Item")
Result = TypeVar("Result")

# It gets one result. The caller's time counts, and this takes a fraction of that of a Future.
_Slot = SimpleQueue[Any]

_END = object()
_MIN_SLEEP = 2e-4


class _Failure:
    def __init__(self, error: BaseException) -> None:
        # Taken out to be raised, or a cycle with the caller's frame would keep `items` open.
        self.errors = [error]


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
    orders: SimpleQueue[tuple[_Slot, float] | None] = SimpleQueue()
    workers, closed = ThreadPoolExecutor(threads, "raypipe"), threading.Event()
    slots, step = deque(_Slot() for _ in range(depth)), 0.0
    timeout = timeout and min(timeout, threading.TIMEOUT_MAX / 2)
    for slot in slots:
        orders.put((slot, 0))
    arguments = [work, iter(items), orders, workers, closed]
    threading.Thread(target=_take, args=arguments, name="raypipe_items", daemon=True).start()
    try:
        while (result := slots[0].get(True, timeout)) is not _END:
            if type(result) is _Failure:
                raise result.errors.pop()
            orders.put((slots[0], step / 10 if step < 10 * head_start else head_start))
            slots.rotate(-1)
            left_at = time.perf_counter()
            yield result
            step = time.perf_counter() - left_at
    except Empty:
        raise TimeoutError from None
    finally:
        closed.set()
        orders.put(None)
        workers.shutdown(wait=False, cancel_futures=True)


def _take(
    work: Callable[[Any], Any],
    items: Iterator[Any],
    orders: "SimpleQueue[tuple[_Slot, float] | None]",
    workers: ThreadPoolExecutor,
    closed: threading.Event,
) -> None:
    while order := orders.get():
        slot, delay = order
        if delay > _MIN_SLEEP:
            time.sleep(delay)
        if closed.is_set():
            return
        try:
            if (item := next(items, _END)) is _END:
                slot.put(_END)
                return
            workers.submit(_fill, slot, work, item)
        except BaseException as error:
            slot.put(_Failure(error))
            return
        del item


def _fill(slot: _Slot, work: Callable[[Any], Any], item: Any) -> None:
    try:
        slot.put(work(item))
    except BaseException as error:
        slot.put(_Failure(error))
