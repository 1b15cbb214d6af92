"""A look at the top of a source's files, for what the driver must know or check before any work."""

import contextlib
from collections.abc import Iterator, Sequence

from raypipe.config import ReadConfig
from raypipe.pipeline.readers import read
from raypipe.pipeline.readers.base import ReadRequest, Records
from raypipe.pipeline.sources.inputs import InputFile

_FILES_TRIED = 10


def whole_file(file: InputFile, source: str, config: ReadConfig, fields: tuple[str, ...]) -> ReadRequest:
    """For the driver. It passes over bad records, unless the caller sets `reject`."""
    place = (file.on_driver, file.size, file.format, file.codec, 0, None, source, config)
    return ReadRequest(*place, lambda *_: None, fields, decompressed_size=file.decompressed_size)


def first_records(
    files: Sequence[InputFile], source: str, config: ReadConfig, fields: tuple[str, ...]
) -> Iterator[tuple[Records, ReadRequest]]:
    """The first batch of each of the first files. One that cannot be read is left to its unit to explain."""
    for file in files[:_FILES_TRIED]:
        request, batch = whole_file(file, source, config, fields), None
        with contextlib.suppress(Exception):
            batch = next(read(request))
        if isinstance(batch, Records) and batch.values:
            yield batch, request
