"""Text in an MDS shard, which is read whole."""

from collections.abc import Iterator

from raypipe.formats.mds_columns import TextShard, described
from raypipe.formats.mds_index import inflate
from raypipe.pipeline.readers.base import BATCH_BYTES, Batch, Request, UnreadableError


def read_mds(request: Request) -> Iterator[Batch]:
    data, field = request.location.read(), request.config.text_field
    if request.codec:
        data = inflate(data, request.codec)
    rows, columns = described(data)
    encodings = {column.name: column.encoding for column in columns}
    if field not in encodings:
        raise UnreadableError(request.no_field(encodings))
    if encodings[field] != "str":
        raise UnreadableError(
            f'the field "{field}" holds {encodings[field]}, not text. Set {request.setting("text_field")}.'
        )
    shard, texts, numbers, size = TextShard(data, rows, columns, field), [], [], 0
    for request.extent in range(1, rows + 1):
        try:
            texts.append(shard[request.extent - 1].decode())
            numbers.append(request.extent)
            size += len(texts[-1])
        except UnicodeDecodeError:
            request.reject(request.extent, "the text is not UTF-8.")
        if size >= BATCH_BYTES or request.extent == rows:
            request.line_bytes = request.size * request.extent // rows
            yield Batch.of(texts, numbers)
            texts, numbers, size = [], [], 0
