"""A lease keeps a version from `gc` while a loader reads it. It expires once it is no longer renewed.

It is a flag in the sense of `locks`: the loader writes it and then looks for a gc's, and gc does the reverse.
"""

import contextlib
import logging
import os
import threading
import time
import uuid
import weakref

from raypipe.errors import StorageError
from raypipe.manifest import layout
from raypipe.manifest.inventory import Inventory
from raypipe.manifest.locks import wait_for_gc
from raypipe.manifest.store import Store
from raypipe.storage import Location

EXPIRY_SECONDS = 6 * 3600.0  # outlasts an outage of the storage, or a job's wait for its restart
_RENEWALS = 36  # in that time

log = logging.getLogger("raypipe")
_warned: set[tuple[str, int]] = set()


class Lease:
    """Held until it is garbage or the process ends. A pickled copy takes one of its own."""

    def __init__(self, store: Store, number: int) -> None:
        self._store, self._number = store, number
        file = store.root / layout.lease(number, uuid.uuid4().hex)
        try:
            if store.root.origin.startswith(("hf://", "http://", "https://")):  # a write could be a commit
                raise StorageError("it is read-only")
            file.write(b"held")
            released = threading.Event()
            weakref.finalize(self, _release, file, released, os.getpid())
            threading.Thread(target=_renew, args=[store, number, file, released], daemon=True).start()
            has_waited = wait_for_gc(store.root, file, log.warning)
        except StorageError as error:
            _warn(store, number, error)
        else:
            if has_waited or not (store.root / layout.version(number)).info():
                store.version(number)  # says so if gc has taken it

    def __reduce__(self) -> tuple[type["Lease"], tuple[Store, int]]:
        return Lease, (self._store, self._number)


def _warn(store: Store, number: int, error: StorageError) -> None:
    if (key := (str(store.root), number)) not in _warned:
        _warned.add(key)
        log.warning(
            "Version %d of %s is not protected from gc, since the loader cannot write a lease there (%s). "
            "To keep it, have its owner run: raypipe pin %s --version %d",
            *(number, store.root, str(error).rstrip("."), store.root, number),
        )


def _renew(store: Store, number: int, file: Location, released: threading.Event) -> None:
    renewed = time.time()
    while not released.wait(EXPIRY_SECONDS / _RENEWALS):
        try:
            if (store.root / layout.version(number)).info():  # or a deleted dataset's folder would come back
                file.write(b"held")
            renewed = time.time()
        except StorageError as error:
            if time.time() - renewed > EXPIRY_SECONDS / 2:
                _warn(store, number, error)


def _release(file: Location, released: threading.Event, owner: int) -> None:
    """A forked child must not end its parent's lease."""
    if os.getpid() != owner:
        return
    released.set()

    def remove() -> None:
        with contextlib.suppress(StorageError):
            file.attempt("delete", lambda fs: fs.rm_file(file.path), attempts=1)

    if file.is_local or threading.current_thread() is threading.main_thread():
        remove()
    else:  # garbage may be collected on the very thread that serves the storage's requests
        threading.Thread(target=remove).start()


def leases_of(inventory: Inventory, now: float) -> tuple[set[int], list[str]]:
    """The versions that are held, and the files of the leases that have expired."""
    held, expired = set(), []
    for match in inventory.matching(layout.LEASE):
        if now - inventory.written(match[0]) > EXPIRY_SECONDS:
            expired.append(match[0])
        else:
            held.add(int(match[1]))
    return held & set(inventory.versions), expired
