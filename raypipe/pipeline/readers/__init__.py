"""Which reader takes which file."""

from collections.abc import Callable, Iterator

from raypipe.config import ReadConfig
from raypipe.pipeline.readers.base import Batch, Records, ReadRequest
from raypipe.pipeline.readers.columnar import read_arrow, read_parquet
from raypipe.pipeline.readers.compression import CODECS
from raypipe.pipeline.readers.delimited import read_delimited
from raypipe.pipeline.readers.jsonl import read_jsonl
from raypipe.pipeline.readers.mds import read_mds
from raypipe.pipeline.readers.text import read_text

READERS: dict[str, Callable[[ReadRequest], Iterator[Batch | Records]]] = {
    "jsonl": read_jsonl,
    "json": read_jsonl,
    "parquet": read_parquet,
    "arrow": read_arrow,
    "csv": read_delimited,
    "tsv": read_delimited,
    "text": read_text,
    "mds": read_mds,
}
COLUMNAR = ("parquet", "arrow", "mds")

_EXTENSIONS = {
    **dict.fromkeys(("jsonl", "ndjson"), "jsonl"),
    "json": "json",
    **dict.fromkeys(("parquet", "pq"), "parquet"),
    **dict.fromkeys(("arrow", "feather", "ipc"), "arrow"),
    **dict.fromkeys(("txt", "text"), "text"),
    "csv": "csv",
    "tsv": "tsv",
}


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
