"""Any fsspec filesystem, and the methods in which a store may differ from that."""

import inspect
from collections.abc import Callable, Mapping
from dataclasses import dataclass
from typing import Any, TypeAlias, TypeVar

import fsspec

from raypipe.storage import faults

Result = TypeVar("Result")
FileSystem: TypeAlias = fsspec.AbstractFileSystem


@dataclass(frozen=True)
class Backend:
    """Each method is one try, and raises what the client does. `Location` retries and words the error."""

    schemes: tuple[str, ...] = ()
    extra: str | None = None  # of raypipe's, if its client is not always installed

    def connect(self, url: str, options: Mapping[str, Any]) -> tuple[FileSystem, str]:
        """The filesystem, and the URL's path on it."""
        return fsspec.url_to_fs(url, **options)

    def look_up(
        self, fs: FileSystem, path: str, action: Callable[[], Result], if_folder: Result | None
    ) -> Result:
        """Runs an action that reads `path`."""
        return action()

    def read(self, fs: FileSystem, path: str, start: int | None, stop: int | None, **limit: float) -> bytes:
        """What a range has past the end of the file is left out."""
        try:
            return fs.cat_file(path, start=start, end=stop, **limit)
        except Exception as error:
            if faults.reply(error)[0] == 416:
                return b""
            raise

    def read_with_info(self, fs: FileSystem, path: str, size: int) -> tuple[bytes, dict[str, Any]]:
        """A small file, and its details as they were no earlier than that."""
        content = self.read(fs, path, 0, size) if size else b""
        try:
            return content, fs.info(path)
        except FileNotFoundError:
            return content, {"size": None}

    def write(self, fs: FileSystem, path: str, data: bytes | memoryview) -> None:
        fs.pipe_file(path, bytes(data))

    def create(self, fs: FileSystem, path: str, data: bytes) -> bool:
        """Writes a whole file in one step, or else gives False because there is one."""
        # fsspec's own way is to look and then write, in which two writers can both find nothing.
        if getattr(fs.pipe_file, "__func__", None) is FileSystem.pipe_file:
            raise faults.Unsupported(f"{type(fs).__name__} has no create-only write")
        if "mode" not in inspect.signature(FileSystem.pipe_file).parameters:  # it would overwrite the file
            raise faults.Unsupported(
                f"fsspec {fsspec.__version__} has no create-only write. "
                "Upgrade fsspec, and s3fs with it, to 2025.3 or later"
            )
        try:
            fs.pipe_file(path, data, mode="create")
        except Exception as error:
            status, code = faults.reply(error)
            # MinIO's reply lacks the field by which s3fs recognises a refused conditional write.
            if isinstance(error, FileExistsError) or code == "PreconditionFailed":
                return False
            if isinstance(error, NotImplementedError) or status == 501 or code == "NotImplemented":
                raise faults.Unsupported("the store does not implement create-only writes") from error
            raise
        return True


def check_encoding(path: str, content_encoding: str | None) -> None:
    """For a range of a file, which holds the bytes as stored. Readers decompress by a file's name."""
    if content_encoding == "gzip" and not path.lower().endswith((".gz", ".gzip")):
        raise OSError("it is stored with Content-Encoding: gzip. Add .gz to its name, or upload it as it is.")
