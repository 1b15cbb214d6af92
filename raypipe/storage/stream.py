"""A file object over ranged reads."""

import io
from collections.abc import Callable
from typing import Any

from raypipe.errors import StorageError

_TAIL_BYTES = 1 << 16


class RangeStream(io.RawIOBase):
    """Reads exactly the ranges asked for: fsspec's own files fetch 50 MB ahead."""

    def __init__(
        self, name: str, fetch: Callable[[int, int], bytes], size: int, likely_stop: int | None
    ) -> None:
        self._name, self._fetch, self._size, self._likely_stop = name, fetch, size, likely_stop
        self._position = 0

    def readable(self) -> bool:
        return True

    def seekable(self) -> bool:
        return True

    def seek(self, offset: int, whence: int = io.SEEK_SET) -> int:
        self._position = (0, self._position, self._size)[whence] + offset
        return self._position

    def readinto(self, buffer: Any) -> int:
        wanted = len(buffer)
        if self._likely_stop is not None:
            # Past the likely stop, reads double, so that a long last line takes few requests.
            wanted = min(wanted, abs(self._likely_stop - self._position) + _TAIL_BYTES)
        stop = min(self._position + wanted, self._size)
        if stop <= self._position:
            return 0
        data = self._fetch(self._position, stop)
        if len(data) != stop - self._position:
            raise StorageError(f"Cannot read {self._name}: it is not the {self._size:,} bytes expected.")
        buffer[: len(data)] = data
        self._position = stop
        return len(data)
