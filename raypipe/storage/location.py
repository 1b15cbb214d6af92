"""One file or folder: whole writes, and errors that name it."""

import contextlib
import io
import os
import posixpath
import time
from collections.abc import Callable, Mapping
from dataclasses import dataclass, field, replace
from datetime import datetime
from typing import Any, Self, TypeVar

import fsspec
from fsspec.implementations.local import LocalFileSystem

from raypipe.errors import ConfigError, MissingFileError, describe, redact
from raypipe.libraries import needing
from raypipe.storage import faults
from raypipe.storage.at_exit import allow_requests_at_exit
from raypipe.storage.backends import Backend, backend_of, options_of
from raypipe.storage.snapshots import HubPath, Snapshot, pinned
from raypipe.storage.stream import RangeStream

Info = dict[str, Any]
Result = TypeVar("Result")

_READ_BYTES = 8 << 20
# The first of these that a filesystem reports stands for a file's content.
_STAMP_KEYS = ("ETag", "etag", "blob_id", "mtime", "last_modified", "updated", "created")
_TIME_KEYS = ("LastModified", "mtime", "last_modified", "created")


def file_fingerprint(info: Info) -> str:
    """Changes whenever the file does."""
    marker = next(filter(None, map(info.get, _STAMP_KEYS)), "")
    return f"{info['size']}:" + str(marker).strip('"')


def modified(info: Info) -> float:
    """When a file was written, by the storage's clock. A filesystem that does not say gives the present."""
    moment = next(filter(None, map(info.get, _TIME_KEYS)), None) or time.time()
    return moment.timestamp() if isinstance(moment, datetime) else float(moment)


def _is_on_hub(url: str) -> bool:
    return url.startswith("hf://") and "::" not in url


def _connect(
    url: str, options: Mapping[str, Any], snapshot: Snapshot | None = None
) -> tuple[fsspec.AbstractFileSystem, str]:
    options = options_of(url, options)
    if _is_on_hub(url):
        with needing("huggingface-hub>=1.0", "the Hugging Face Hub"):
            from raypipe.storage.hub import HubFileSystem

        HubPath.parse(url)
        hub = HubFileSystem(**options)
        hub.snapshot = snapshot
        return hub, url.removeprefix("hf://")
    # A cached listing hides other writers' files.
    fs, path = backend_of(url).connect(url, {"use_listings_cache": False, **options})
    if loop := getattr(fs, "loop", None):
        allow_requests_at_exit(loop)
    return fs, path


@dataclass(frozen=True)
class Location:
    """A file or folder. It holds no connection, so it can be pickled and used after a fork."""

    path: str  # as the filesystem spells it
    origin: str = ""  # the URL that selects the filesystem; empty if local
    options: Mapping[str, Any] = field(default_factory=dict, hash=False)
    snapshot: Snapshot | None = field(default=None, compare=False)  # on the Hub; see `pinning_revisions`

    @classmethod
    def of(cls, url: str | os.PathLike[str], options: Mapping[str, Any] | None = None) -> Self:
        url = os.fspath(url)
        if "://" not in url or url.startswith("file://"):
            return cls(os.path.abspath(os.path.expanduser(url.removeprefix("file://"))))
        try:
            _, path = _connect(url, options or {})
        except Exception as error:
            raise ConfigError(f"Cannot use {redact(url)}: {describe(error)}") from None
        location = cls(path.rstrip("/"), url, dict(options or {}))
        return location._pinned() if _is_on_hub(url) else location

    def _pinned(self) -> Self:
        place, snapshots = HubPath.parse(self.path), pinned.get()
        if snapshots is None or place.kind == "buckets":  # a bucket has no commits
            return self
        if (key := (self.fs.endpoint, place.kind, place.name, place.revision)) not in snapshots:
            snapshots[key] = Snapshot(self.attempt("reach", lambda fs: fs.commit_of(place)))
        return replace(self, snapshot=snapshots[key])

    def __getstate__(self) -> dict[str, Any]:
        return {**vars(self), "snapshot": self.snapshot and self.snapshot.narrowed(self.path)}

    @property
    def is_local(self) -> bool:
        return not self.origin

    @property
    def backend(self) -> Backend:
        return backend_of(self.origin)

    @property
    def fs(self) -> fsspec.AbstractFileSystem:
        if self.is_local:
            return LocalFileSystem(auto_mkdir=True)
        return _connect(self.origin, self.options, self.snapshot)[0]

    def __str__(self) -> str:
        if self.is_local:  # a file's name need not be UTF-8, and a record's text must be
            return os.fsencode(self.path).decode(errors="backslashreplace")
        if "://" in self.path:
            return redact(self.path)
        # Some filesystems keep the host out of the path, and an archive's paths omit the archive.
        url, chain, container = self.origin.partition("::")
        scheme, _, rest = url.partition("://")
        host = rest.partition("/")[0] if self.path.startswith("/") else ""
        return redact(f"{scheme}://{host}{self.path}") + chain + redact(container)

    def __repr__(self) -> str:
        return f"Location({str(self)!r})"

    def __truediv__(self, name: str) -> Self:
        return self.at(f"{self.path.rstrip('/')}/{name}")

    def at(self, path: str) -> Self:
        """Another place on the same filesystem."""
        return replace(self, path=path)

    @property
    def parent(self) -> Self:
        return self.at(posixpath.dirname(self.path))

    def attempt(
        self, verb: str, action: Callable[[fsspec.AbstractFileSystem], Result], attempts: int | None = None
    ) -> Result:
        """Retries passing faults, and turns whatever else goes wrong into a StorageError."""
        attempts = attempts or faults.ATTEMPTS
        try:
            if self.is_local:
                return action(self.fs)
            return faults.retried(lambda: action(self.fs), lambda: self.fs.clear_instance_cache(), attempts)
        except Exception as error:  # not only OSError: botocore and aiohttp raise classes of their own
            # A traceback would print the cause as it is, with any signature in its URL.
            holds_secret = any(redact(text) != text for text in (self.origin, self.path))
            failure = faults.explained(f"Cannot {verb} {self}", error, None if self.is_local else attempts)
            raise failure from None if holds_secret else error

    def look_up(
        self,
        verb: str,
        action: Callable[[fsspec.AbstractFileSystem], Result],
        attempts: int | None = None,
        if_folder: Result | None = None,
    ) -> Result:
        """`attempt` for an action that reads this place, where S3 may deny what is merely not there."""
        return self.attempt(
            verb, lambda fs: self.backend.look_up(fs, self.path, lambda: action(fs), if_folder), attempts
        )

    def info(self) -> Info | None:
        """The file's or folder's details, or None if there is none."""
        folder = {"name": self.path, "type": "directory", "size": 0}
        with contextlib.suppress(MissingFileError):
            return self.look_up("reach", lambda fs: fs.info(self.path), if_folder=folder)
        return None

    def children(self) -> list[str]:
        """The names directly in this folder."""
        with contextlib.suppress(MissingFileError):
            paths = (path.rstrip("/") for path in self.attempt("list", lambda fs: fs.ls(self.path, False)))
            return sorted(path.rpartition("/")[2] for path in paths if path != self.path)
        return []

    def read(self, start: int | None = None, stop: int | None = None) -> bytes:
        return self.look_up("read", lambda fs: self.backend.read(fs, self.path, start, stop))

    def download(self, size: int, retries: int | None, seconds: float | None) -> bytes:
        """A file of known size, in one request, with a byte more if it has grown."""
        return self.download_range(0, size + 1, retries, seconds)

    def download_range(self, start: int, stop: int, retries: int | None, seconds: float | None) -> bytes:
        """Only asynchronous filesystems, such as S3's, can limit the time of a try."""

        def fetch(fs: fsspec.AbstractFileSystem) -> bytes:
            if not (seconds and fs.async_impl):
                return self.backend.read(fs, self.path, start, stop)
            try:
                return self.backend.read(fs, self.path, start, stop, timeout=seconds)
            except fsspec.FSTimeoutError:
                raise TimeoutError(f"it took longer than download_timeout, {seconds:g} s") from None

        return self.look_up("read", fetch, None if retries is None else retries + 1)

    def read_with_fingerprint(self, size: int) -> tuple[bytes, str]:
        """A small file, and its fingerprint at the time."""
        content, info = self.look_up("read", lambda fs: self.backend.read_with_info(fs, self.path, size))
        return content, file_fingerprint(info)

    def read_if_present(self) -> bytes | None:
        with contextlib.suppress(MissingFileError):
            return self.read()
        return None

    def open(self, size: int, likely_stop: int | None = None) -> io.BufferedReader:
        """A stream over a file of known size. It fetches little beyond `likely_stop`."""
        return io.BufferedReader(
            RangeStream(str(self), self.read, size, likely_stop), max(1, min(size, _READ_BYTES))
        )

    def open_exact(self, size: int) -> io.RawIOBase:
        """A stream that fetches only what is asked for, for readers that know what they need."""
        return RangeStream(str(self), self.read, size, None)

    def write(self, data: bytes | memoryview) -> None:
        """Readers see all of the data or none of it."""
        self.attempt("write", lambda fs: self.backend.write(fs, self.path, data))

    def create(self, data: bytes) -> bool:
        """Write unless the file exists. True if it now holds `data`: a retry may meet its own first try."""
        return (
            self.attempt("write", lambda fs: self.backend.create(fs, self.path, data)) or self.read() == data
        )

    def upload(self, local_path: str) -> None:
        self.attempt("write", lambda fs: fs.put_file(local_path, self.path))

    def remove(self) -> None:
        with contextlib.suppress(MissingFileError):
            self.attempt("delete", lambda fs: fs.rm_file(self.path))
