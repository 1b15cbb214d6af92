"""Text in an MDS shard, which is read whole."""

import json
from collections.abc import Callable, Iterator
from typing import Any

import numpy as np

from raypipe.formats.mds_columns import described, locate
from raypipe.formats.mds_index import decompress
from raypipe.pipeline.readers.base import (
    ALL_FIELDS,
    BATCH_BYTES,
    Batch,
    ReadRequest,
    Records,
    UnreadableError,
)

_NUMBERS = (
    *(f"{kind}{bits}" for kind in ("int", "uint") for bits in (8, 16, 32, 64)),
    "float16",
    "float32",
    "float64",
)


def _decoder(name: str, encoding: str, request: ReadRequest) -> Callable[[bytes], Any]:
    """Never for a pickle."""
    if encoding == "str":
        return bytes.decode
    if request.fields and encoding == "json":
        return json.loads
    if request.fields and encoding in ("int", *_NUMBERS):
        return lambda data: np.frombuffer(data, "int64" if encoding == "int" else encoding).item()
    if ALL_FIELDS in request.fields and name not in request.fields:
        return bytes
    if request.fields:
        raise UnreadableError(
            f'the field "{name}" holds {encoding}, not text, JSON or a number. '
            "Use another field, or write the MDS again with this one as str or json."
        )
    raise UnreadableError(
        f'the field "{name}" holds {encoding}, not text. Set {request.setting("text_field")}.'
    )


def read_mds(request: ReadRequest) -> Iterator[Batch | Records]:
    data, field = request.content or request.location.read(), request.config.text_field
    if request.codec:
        data = decompress(data, request.codec, request.decompressed_size)
    rows, columns = described(data)
    encodings, places = {column.name: column.encoding for column in columns}, locate(data, rows, columns)
    if not request.fields and field not in encodings:
        raise UnreadableError(request.no_field(encodings))
    names = request.columns_among(list(encodings)) if request.fields else [field]
    wanted = [(name, _decoder(name, encodings[name], request), *places[name]) for name in names]
    records, numbers, size = [], [], 0
    for row in range(rows):
        request.extent = row + 1
        try:
            records.append(
                {name: decode(data[starts[row] : stops[row]]) for name, decode, starts, stops in wanted}
            )
            numbers.append(request.extent)
            size += sum(stops[row] - starts[row] for _, _, starts, stops in wanted)
        except UnicodeDecodeError:
            request.reject(request.extent, "the text is not UTF-8.")
        if size >= BATCH_BYTES or request.extent == rows:
            request.line_bytes = request.size * request.extent // rows
            yield (
                Records(records, numbers)
                if request.fields
                else Batch.of([r[field] for r in records], numbers)
            )
            records, numbers, size = [], [], 0
