"""Work done ahead by threads, delivered in order."""

import atexit
import contextlib
import threading
import time
import weakref
from collections import deque
from collections.abc import Callable, Generator, Iterable, Iterator
from concurrent.futures import ThreadPoolExecutor
from queue import Empty, SimpleQueue
from typing import Any, TypeVar

Item = TypeVar("Item")
Result = TypeVar("Result")

# It gets one result at a time. The caller's time counts, and this takes a fraction of that of a Future.
_Slot = SimpleQueue[Any]

_END = object()
_MIN_SLEEP = 2e-4
_EXIT_SECONDS = 2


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
    slots, feeder = deque(_Slot() for _ in range(depth)), _Feeder(threads, head_start)
    orders, timeout = feeder.orders, timeout and min(timeout, threading.TIMEOUT_MAX / 2)
    orders.extend((slot, 0.0, 0.0, None) for slot in slots)
    thread = threading.Thread(target=feeder.run, args=[work, iter(items)], name="raypipe_items", daemon=True)
    thread.start()
    _running[thread] = weakref.ref(feeder)
    step, earlier = 0.0, None
    try:
        while True:
            if orders:
                feeder.alarm.put(None)
            if (result := slots[0].get(True, timeout)) is _END:
                return
            if type(result) is _Failure:
                raise result.errors.pop()
            orders.append((slots[0], left_at := time.perf_counter(), step, earlier))
            if feeder.is_idle:
                feeder.alarm.put(None)
            slots.rotate(-1)
            earlier = result if head_start else None
            yield result
            step = time.perf_counter() - left_at
    except Empty:
        raise TimeoutError from None
    finally:
        feeder.close()


class _Feeder:
    """Has a slot filled again for each order: the slot, the time, the caller's last step and its last result.

    That result is freed here, and a caller with a head start need not even wake this thread, which wakes by
    itself when the next order is due. Each of the two would cost a trainer as much as the rest of its wait.
    """

    def __init__(self, threads: int, head_start: float) -> None:
        self.orders: deque[tuple[_Slot, float, float, Any]] = deque()
        self.alarm, self.is_idle, self._is_closed = _Slot(), False, False
        self._workers, self._head_start = ThreadPoolExecutor(threads, "raypipe"), head_start

    def run(self, work: Callable[[Any], Any], items: Iterator[Any]) -> None:
        due = 0.0
        while self._wait(due):
            slot, ordered_at, step = self.orders[0][:3]
            delay = min(self._head_start, step / 10)
            if (left := ordered_at + delay - time.perf_counter()) > _MIN_SLEEP:
                time.sleep(left)
            self.orders.popleft()
            due = ordered_at + step + delay if delay > _MIN_SLEEP else 0
            if self._is_closed or not self._feed(slot, work, items):
                return

    def _wait(self, due: float) -> bool:
        """For an order. False if none will come."""
        while not (self.orders or self._is_closed):
            self.is_idle = (left := due - time.perf_counter()) <= 0
            if not self.orders:  # one may have come before the caller could see that this thread is idle
                with contextlib.suppress(Empty):
                    self.alarm.get(timeout=None if self.is_idle else left)
        self.is_idle = False
        return not self._is_closed

    def _feed(self, slot: _Slot, work: Callable[[Any], Any], items: Iterator[Any]) -> bool:
        try:
            if (item := next(items, _END)) is not _END:
                self._workers.submit(_fill, slot, work, item)
                return True
            slot.put(_END)
        except BaseException as error:
            slot.put(_Failure(error))
        return False

    def close(self) -> None:
        self._is_closed = True
        self.alarm.put(None)
        self._workers.shutdown(wait=False, cancel_futures=True)


_running = weakref.WeakKeyDictionary[threading.Thread, weakref.ref[_Feeder]]()


@atexit.register
def _stop_feeders() -> None:
    """Python ends a daemon thread wherever it stands. In the middle of freeing a tensor, that aborts."""
    deadline = time.monotonic() + _EXIT_SECONDS  # one may be waiting for a download
    for thread in threading.enumerate():
        if thread in _running:
            if feeder := _running[thread]():
                feeder.close()
            thread.join(max(0, deadline - time.monotonic()))


def _fill(slot: _Slot, work: Callable[[Any], Any], item: Any) -> None:
    try:
        slot.put(work(item))
    except BaseException as error:
        slot.put(_Failure(error))
