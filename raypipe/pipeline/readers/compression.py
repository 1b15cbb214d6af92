"""Compressed inputs. A file may hold several streams, and each is read or the file is refused."""

import bz2
import gzip
import io
import lzma
from collections.abc import Callable
from functools import partial
from typing import Any, BinaryIO

from raypipe.formats.zstd import zstd

_READ_BYTES = 1 << 16
_LONG_WINDOWS: dict[int, int] = {zstd.DecompressionParameter.window_log_max: 31}


class _Streams(io.RawIOBase):
    """`bz2.open` and `lzma.open` stop in silence at a later stream that is damaged or follows padding."""

    def __init__(self, decompressor: Callable[[], Any], file: BinaryIO) -> None:
        self._new, self._file = decompressor, file
        self._stream, self._position = decompressor(), 0

    def readable(self) -> bool:
        return True

    def seekable(self) -> bool:
        return True

    def readinto(self, buffer: Any) -> int:
        while len(buffer) and (data := self._input()) is not None:
            if decompressed := self._stream.decompress(data, len(buffer)):
                buffer[: len(decompressed)] = decompressed
                self._position += len(decompressed)
                return len(decompressed)
        return 0

    def _input(self) -> bytes | None:
        """None after the last stream."""
        if not self._stream.eof:
            data = self._file.read(_READ_BYTES) if self._stream.needs_input else b""
            if self._stream.needs_input and not data:
                raise EOFError("the file ends inside a compressed stream")
            return data
        data = self._stream.unused_data
        while not (data := data.lstrip(b"\0")):
            if not (data := self._file.read(_READ_BYTES)):
                return None
        self._stream = self._new()
        return data

    def seek(self, offset: int, whence: int = io.SEEK_SET) -> int:
        """By decompressing up to there. An Arrow file has its index at the end."""
        while whence == io.SEEK_END and self.read(_READ_BYTES):
            pass
        if (target := offset + (0 if whence == io.SEEK_SET else self._position)) < self._position:
            self._file.seek(0)
            self._stream, self._position = self._new(), 0
        while self.read(min(_READ_BYTES, target - self._position)):
            pass
        return self._position


CODECS: dict[str, Callable[[BinaryIO], Any]] = {
    "gz": gzip.open,
    "gzip": gzip.open,
    "bz2": partial(_Streams, bz2.BZ2Decompressor),
    "xz": partial(_Streams, lzma.LZMADecompressor),
    **dict.fromkeys(("zst", "zstd"), partial(zstd.open, options=_LONG_WINDOWS)),
}
