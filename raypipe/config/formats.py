"""The formats that a config can name. Their code is named here, and imported by the layer that runs it."""

from typing import NamedTuple


class InputFormat(NamedTuple):
    reader: str  # "module:function" in raypipe.pipeline.readers
    extensions: tuple[str, ...] = ()
    is_columnar: bool = False  # it has rows and no lines, and a file of no bytes is damaged
    divider: str | None = None  # like `reader`. It finds the ranges of a large file in the decompress pass


INPUT_FORMATS = {
    "jsonl": InputFormat("jsonl:read_jsonl", ("jsonl", "ndjson"), divider="raw:divide_raw"),
    "json": InputFormat("jsonl:read_jsonl", ("json",), divider="raw:divide_raw"),
    "parquet": InputFormat("columnar:read_parquet", ("parquet", "pq"), is_columnar=True),
    "arrow": InputFormat(
        "columnar:read_arrow",
        ("arrow", "feather", "ipc"),
        is_columnar=True,
        divider="arrow_ranges:divide_arrow",
    ),
    "csv": InputFormat("delimited:read_delimited", ("csv",), divider="csv_ranges:divide_delimited"),
    "tsv": InputFormat("delimited:read_delimited", ("tsv",), divider="csv_ranges:divide_delimited"),
    "text": InputFormat("text:read_text", ("txt", "text"), divider="raw:divide_raw"),
    "mds": InputFormat("mds:read_mds", is_columnar=True),
}

# "module:class" in raypipe.dataset.formats. The name is also that of the format's folder in a dataset.
OUTPUT_FORMATS = {
    "parquet": "parquet:Parquet",
    "mds": "mds:Mds",
    "megatron": "megatron:Megatron",
    "passages": "passages:Passages",
}
PASSAGES_SPLIT = "retrieval"  # the only one that is written as passages
