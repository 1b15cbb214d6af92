"""Keeps the deleting of files apart from the making of references to them.

Object stores have no conditional delete, so `gc` could otherwise remove a file just as a new version or
pin comes to need it. Each side puts up a flag and then looks for the other's: at least one sees the other.
Holders on the same side do not exclude each other. The flag of a killed process expires.
"""

import contextlib
import random
import threading
import time
import uuid
from collections.abc import Callable, Iterator
from typing import Literal

from raypipe.errors import RaypipeError, StorageError
from raypipe.manifest import layout
from raypipe.storage import Location, files_below, modified

EXPIRY_SECONDS = 60.0

Side = Literal["publish", "gc"]


class Lock:
    def __init__(self, flag: Location) -> None:
        self._flag = flag
        self._lapsed = False
        self._renewed = time.time()  # not monotonic, which stands still while a machine sleeps

    def check(self) -> None:
        """Call before each step that relies on the lock."""
        self._lapsed |= time.time() - self._renewed > EXPIRY_SECONDS / 2
        if self._lapsed:
            raise RaypipeError(f"{self._flag} could not be renewed in time. Run the command again.")

    def renew_until(self, released: threading.Event) -> None:
        with contextlib.suppress(RaypipeError):
            while not released.wait(EXPIRY_SECONDS / 12):
                started = time.time()
                self._flag.write(b"held")
                self.check()
                self._renewed = started


@contextlib.contextmanager
def locked(root: Location, side: Side, say: Callable[[str], None]) -> Iterator[Lock]:
    flag = root / f"{layout.LOCKS}/{side}-{uuid.uuid4().hex}"
    released = threading.Event()
    renewing = None
    try:
        lock = _acquire(flag, side, say)
        renewing = threading.Thread(target=lock.renew_until, args=[released], daemon=True)
        renewing.start()
        yield lock
    finally:
        released.set()
        if renewing:
            renewing.join()
        with contextlib.suppress(StorageError):
            flag.remove()


def _acquire(flag: Location, side: Side, say: Callable[[str], None]) -> Lock:
    other, waited = "gc" if side == "publish" else "publish", False
    while True:
        lock = Lock(flag)
        flag.write(b"held")
        flags = {path: modified(info) for path, info in files_below(flag.parent).items()}
        # Ages are counted from our own flag, so that only the storage's clock matters.
        if (now := flags.get(flag.path)) is None:
            raise RaypipeError(f"{flag} is not listed once written. The output needs consistent listings.")
        expired = {path for path, written in flags.items() if now - written > EXPIRY_SECONDS}
        if not any(path.startswith((flag.parent / other).path) for path in flags.keys() - expired):
            for path in expired:
                with contextlib.suppress(StorageError):  # a build needs no right to delete
                    flag.at(path).remove()
            return lock
        if side == "gc":  # one side must give way
            flag.remove()
        if not waited:
            say("Waiting for a gc to finish" if other == "gc" else "Waiting for a build to publish")
        waited = True
        time.sleep(random.uniform(0.5, 1) * EXPIRY_SECONDS / 60)


def wait_for_gc(root: Location, flag: Location, say: Callable[[str], None]) -> bool:
    """For one whose own `flag` is up. True if a gc was running, which may not have seen that flag."""
    folder, has_waited = root / layout.LOCKS, False
    while flags := [
        info for path, info in files_below(folder).items() if path.startswith(f"{folder.path}/gc-")
    ]:
        flag.write(b"held")  # to learn the time by the storage's clock
        if modified(flag.info() or {}) - max(map(modified, flags)) > EXPIRY_SECONDS:
            break
        if not has_waited:
            say("Waiting for a gc to finish")
        has_waited = True
        time.sleep(random.uniform(0.5, 1) * EXPIRY_SECONDS / 60)
    return has_waited
