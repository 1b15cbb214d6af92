"""Copies of shards on a node's disk, shared by its ranks.

There is nothing to clean up after a kill: files appear whole, and the system releases the locks.
"""

import contextlib
import mmap
import os
from collections.abc import Callable, Collection
from pathlib import Path

from filelock import FileLock

from raypipe.errors import ConfigError, describe
from raypipe.formats.mds_index import ShardBytes
from raypipe.loader.shards.streams import log

_FOLDER = ".raypipe-cache"  # eviction must never meet a user's own files
_MIN_MAPPED = 1 << 20  # each mapping keeps a file open


def mapped(path: str | Path) -> ShardBytes:
    """Ranks that map a file share its memory."""
    with open(path, "rb") as file:
        if os.fstat(file.fileno()).st_size < _MIN_MAPPED:
            return file.read()
        return mmap.mmap(file.fileno(), 0, access=mmap.ACCESS_READ)


def remembered(name: str, size: int | None, find: Callable[[], bytes]) -> bytes:
    """What takes time to find is found once a node, if its home can be written to.

    Names that begin alike share a lock. So if `find` calls this too, the two kinds must begin differently.
    """
    folder = os.path.join(
        os.environ.get("XDG_CACHE_HOME") or os.path.expanduser("~/.cache"), "raypipe/lengths"
    )
    cache = None
    with contextlib.ExitStack() as stack:
        with contextlib.suppress(ConfigError, OSError):
            stack.enter_context((kept := Cache([folder], None)).claim(folder, name))
            cache = kept
        data = cache.read(folder, name) if cache else None
        if data is not None and (len(data) > 0 if size is None else len(data) == size):
            return bytes(data)
        found = find()
        if cache:
            cache.keep(folder, name, found)
        return found


class Cache:
    """One limit holds for all of `folders` together. Names must change whenever the content does."""

    def __init__(self, folders: Collection[str], limit: int | None) -> None:
        self._folders, self._limit = sorted({Path(folder, _FOLDER) for folder in folders}), limit
        self._has_warned = False
        for folder in self._folders:
            try:
                (folder / "locks").mkdir(parents=True, exist_ok=True)
            except OSError as error:
                raise ConfigError(
                    f"Cannot keep a cache in {folder.parent}: {error.strerror}. "
                    "Set local to a folder that you can write to, or leave it out."
                ) from None

    def claim(self, folder: str, name: str) -> FileLock:
        """Held while a file is fetched, so that the other ranks wait for it rather than fetch it too."""
        return FileLock(Path(folder, _FOLDER, "locks", name[:3]))

    def read(self, folder: str, name: str) -> ShardBytes | None:
        path = Path(folder, _FOLDER, name)
        try:
            if self._limit is None:
                return mapped(path)
            with contextlib.suppress(PermissionError):
                os.utime(path)
            return path.read_bytes()  # a mapped file would take up its room after its eviction
        except FileNotFoundError:
            return None

    def keep(self, folder: str, name: str, data: ShardBytes) -> None:
        path = Path(folder, _FOLDER, name)
        draft = path.with_name("draft")  # one name, under the lock, so a kill leaves at most one behind
        try:
            with FileLock(self._folders[0] / "locks/all"), FileLock(path.parent / "locks/draft"):
                try:
                    self._make_room(len(data))
                    draft.write_bytes(data)
                    draft.replace(path)
                finally:
                    draft.unlink(missing_ok=True)
        except OSError as error:
            has_warned, self._has_warned = self._has_warned, True  # first: logging lets other threads run
            if not has_warned:
                log.warning(
                    "Cannot add to the cache in %s: %s. The loader goes on, but may have to fetch the same "
                    "data again. Check the free space and the permissions of that folder.",
                    *(folder, describe(error)),
                )

    def _make_room(self, size: int) -> None:
        if self._limit is None:
            return
        files = []
        for path in (path for folder in self._folders for path in folder.iterdir() if path.name != "locks"):
            with contextlib.suppress(FileNotFoundError):
                status = path.stat()
                files.append((status.st_mtime_ns, status.st_size, path))
        used = size + sum(size for _, size, _ in files)
        for _, size, path in sorted(files):
            if used > self._limit:
                path.unlink(missing_ok=True)
                used -= size
