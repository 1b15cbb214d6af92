"""One file or folder: whole writes, and errors that name it."""

import contextlib
import io
import os
import posixpath
import re
import uuid
from collections.abc import Iterator, Mapping
from dataclasses import dataclass, field, replace
from typing import Any, Self

import fsspec
from fsspec.implementations.local import LocalFileSystem

from raypipe.errors import ConfigError, MissingFileError, RaypipeError, StorageError, describe
from raypipe.storage.stream import RangeStream

Info = dict[str, Any]

_READ_BYTES = 8 << 20
# The first of these that a filesystem reports stands for a file's content.
_STAMP_KEYS = ("ETag", "etag", "blob_id", "mtime", "last_modified", "updated", "created")


def redact(url: str) -> str:
    """A URL without its password or signature, fit for a message or a manifest."""
    url = re.sub(r"(://[^/:@]*):[^/]*@", r"\1@", url)
    return url.partition("?")[0] if url.startswith(("http://", "https://")) else url


def stamp(info: Info) -> str:
    """Changes whenever the file does."""
    marker = next((info[key] for key in _STAMP_KEYS if info.get(key)), "")
    return f"{info['size']}:" + str(marker).strip('"')


def _connect(url: str, options: Mapping[str, Any]) -> tuple[fsspec.AbstractFileSystem, str]:
    # A cached listing hides other writers' files. The Hub's filesystem cannot work without one.
    return fsspec.url_to_fs(url, **{"use_listings_cache": url.startswith("hf://"), **options})


def _already_exists(error: OSError) -> bool:
    # MinIO's reply lacks the field by which s3fs recognises a refused conditional write.
    code = getattr(error.__cause__, "response", {}).get("Error", {}).get("Code")
    return isinstance(error, FileExistsError) or code == "PreconditionFailed"


@dataclass(frozen=True)
class Location:
    """A file or folder. It holds no connection, so it can be pickled and used after a fork."""

    path: str  # as the filesystem spells it
    origin: str = field(default="", repr=False)  # the URL that selects the filesystem; empty if local
    options: Mapping[str, Any] = field(default_factory=dict, repr=False, hash=False)

    @classmethod
    def of(cls, url: str | os.PathLike[str], options: Mapping[str, Any] | None = None) -> Self:
        url = os.fspath(url)
        if "://" not in url or url.startswith("file://"):
            return cls(os.path.abspath(os.path.expanduser(url.removeprefix("file://"))))
        try:
            _, path = _connect(url, options or {})
        except Exception as error:
            raise ConfigError(f"Cannot use {redact(url)}: {describe(error)}") from error
        return cls(path.rstrip("/"), url, dict(options or {}))

    @property
    def is_local(self) -> bool:
        return not self.origin

    @property
    def fs(self) -> fsspec.AbstractFileSystem:
        return LocalFileSystem() if self.is_local else _connect(self.origin, self.options)[0]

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

    def __truediv__(self, name: str) -> Self:
        return self.at(f"{self.path.rstrip('/')}/{name}")

    def at(self, path: str) -> Self:
        """Another place on the same filesystem."""
        return replace(self, path=path)

    @property
    def parent(self) -> Self:
        return self.at(posixpath.dirname(self.path))

    @contextlib.contextmanager
    def doing(self, verb: str) -> Iterator[None]:
        """Turns whatever goes wrong inside into a StorageError."""
        # Not only OSError: botocore and aiohttp raise classes of their own.
        try:
            yield
        except RaypipeError:
            raise
        except Exception as error:
            reason = getattr(error, "strerror", None) or describe(error)
            reason = re.sub(r"\w+://[^\s'\"]+", lambda url: redact(url[0]), reason)
            if isinstance(error, FileNotFoundError):
                reason = reason if "bucket" in reason.split() else "it does not exist"
                raise MissingFileError(f"Cannot {verb} {self}: {reason}") from error
            raise StorageError(f"Cannot {verb} {self}: {reason}") from error

    def info(self) -> Info | None:
        """The file's or folder's details, or None if there is none."""
        with contextlib.suppress(MissingFileError), self.doing("reach"):
            return self.fs.info(self.path)
        return None

    def children(self) -> list[str]:
        """The names directly in this folder."""
        with contextlib.suppress(MissingFileError), self.doing("list"):
            paths = (path.rstrip("/") for path in self.fs.ls(self.path, detail=False))
            return sorted(path.rpartition("/")[2] for path in paths if path != self.path)
        return []

    def read(self, start: int | None = None, stop: int | None = None) -> bytes:
        with self.doing("read"):
            return self.fs.cat_file(self.path, start=start, end=stop)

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
        with self.doing("write"):
            if self.is_local:
                with self._local_draft(data) as draft:
                    os.replace(draft, self.path)
            else:
                self.fs.pipe_file(self.path, bytes(data))

    def create(self, data: bytes) -> bool:
        """Write unless the file exists. Of several racing callers, one gets True."""
        with self.doing("write"):
            try:
                if self.is_local:
                    with self._local_draft(data) as draft:
                        os.link(draft, self.path)
                else:
                    self.fs.pipe_file(self.path, data, mode="create")
            except OSError as error:
                if _already_exists(error) and self.info():
                    return False
                raise
        return True

    def upload(self, local_path: str) -> None:
        with self.doing("write"):
            if self.is_local:
                os.makedirs(self.parent.path, exist_ok=True)
            self.fs.put_file(local_path, self.path)

    def remove(self) -> None:
        with contextlib.suppress(MissingFileError), self.doing("delete"):
            self.fs.rm_file(self.path)

    @contextlib.contextmanager
    def _local_draft(self, data: bytes | memoryview) -> Iterator[str]:
        # A dot file, because `datasets` would load a stray x.parquet.tmp as data.
        draft = (self.parent / f".{uuid.uuid4().hex}.draft").path
        os.makedirs(self.parent.path, exist_ok=True)
        try:
            with open(draft, "wb") as file:
                file.write(data)
            yield draft
        finally:
            with contextlib.suppress(FileNotFoundError):
                os.unlink(draft)
