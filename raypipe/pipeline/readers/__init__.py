"""Which reader takes which file."""

from collections.abc import Iterator
from pkgutil import resolve_name

from raypipe.config import ReadConfig
from raypipe.config.formats import INPUT_FORMATS
from raypipe.pipeline.readers.base import Batch, ReadRequest, Records
from raypipe.pipeline.readers.compression import CODECS

COLUMNAR = [name for name, format in INPUT_FORMATS.items() if format.is_columnar]

_EXTENSIONS = {extension: name for name, format in INPUT_FORMATS.items() for extension in format.extensions}


def read(request: ReadRequest) -> Iterator[Batch | Records]:
    return resolve_name(f"{__name__}.{INPUT_FORMATS[request.format].reader}")(request)


def format_and_codec(path: str) -> tuple[str | None, str | None]:
    """a.jsonl.gz gives ("jsonl", "gz")."""
    extensions = path.rpartition("/")[2].lower().split(".")[1:]
    codec = extensions.pop() if extensions and extensions[-1] in CODECS else None
    return _EXTENSIONS.get(extensions[-1]) if extensions else None, codec


def without_codec(path: str) -> str:
    return path.rpartition(".")[0] if format_and_codec(path)[1] else path


def has_raw_records(format: str, config: ReadConfig) -> bool:
    """Whether records can be told apart without parsing them. In CSV, an LF may be inside quotes."""
    return format in ("jsonl", "json") or (format == "text" and config.sample_by == "line")
