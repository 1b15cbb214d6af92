"""What readers take and give."""

import bz2
import codecs
import gzip
import io
import lzma
from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass, field
from typing import Any, BinaryIO

import pyarrow as pa

from raypipe.config import ReadConfig
from raypipe.formats.zstd import zstd
from raypipe.storage import Location

BATCH_BYTES = 4 << 20

_LONG_WINDOWS: dict[int, int] = {zstd.DecompressionParameter.window_log_max: 31}
CODECS: dict[str, Callable[[BinaryIO], Any]] = {
    "gz": gzip.open,
    "gzip": gzip.open,
    "bz2": bz2.open,
    "xz": lzma.open,
    **dict.fromkeys(("zst", "zstd"), lambda file: zstd.open(file, options=_LONG_WINDOWS)),
}


class UnreadableError(Exception):
    """A whole file cannot be read as asked. The message gives the cause and the way out."""

    def __init__(self, cause: str, number: int | None = None) -> None:
        super().__init__(cause)
        self.number = number  # the line at which it showed


@dataclass(frozen=True)
class Batch:
    texts: pa.LargeStringArray  # a null text is null
    numbers: Sequence[int]  # each text's line or row, from 1 at the start of the range

    @classmethod
    def of(cls, texts: Sequence[str | None], numbers: Sequence[int]) -> "Batch":
        return cls(pa.array(texts, pa.large_string()), numbers)


@dataclass
class Request:
    """A range of one file to read."""

    location: Location
    size: int
    format: str
    codec: str | None
    start: int
    stop: int | None
    source: str
    config: ReadConfig
    reject: Callable[[int, str], None]  # takes a bad record's number and cause, and may raise
    extent: int = field(default=0, init=False)  # set by the reader: the lines or rows passed so far
    # For estimates, which must know how much of the file those took up.
    line_bytes: int = field(default=0, init=False)
    stream: BinaryIO | None = field(default=None, init=False)
    inflate_ahead: int = field(default=1 << 20, init=False)

    def setting(self, key: str) -> str:
        return f"sources.{self.source}.{key}"

    def no_field(self, found: Iterable[str]) -> str:
        names = ", ".join(name[:60] for name, _ in zip(found, range(30), strict=False)) or "nothing"
        return f'no field "{self.config.text_field}" (found: {names}). Set {self.setting("text_field")}.'

    def wrong_encoding(self) -> str:
        encoding = self.config.encoding
        return f"the text is not {encoding}. Set {self.setting('encoding')}, for example to cp1252 or utf-16."

    def open(self) -> BinaryIO:
        """The file's bytes, inflated."""
        self.stream = file = self.location.open(self.size, self.stop)
        if self.codec and self.size:
            return io.BufferedReader(CODECS[self.codec](file), self.inflate_ahead)
        return file

    def open_utf8(self) -> BinaryIO:
        if is_utf8(self.config):
            return self.open()
        return io.BufferedReader(
            pa.transcoding_input_stream(pa.PythonFile(self.open()), self.config.encoding, "utf-8")
        )


def is_utf8(config: ReadConfig) -> bool:
    return codecs.lookup(config.encoding).name in ("utf-8", "utf-8-sig")
