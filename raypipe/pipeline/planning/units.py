"""Divide a source's files into units. They depend on the files and the settings, never on the cluster."""

from collections.abc import Iterator, Sequence
from itertools import pairwise

from raypipe.config import Config, ReadConfig
from raypipe.errors import RaypipeError, describe
from raypipe.manifest.recipe import Recipe
from raypipe.manifest.records import Part
from raypipe.pipeline.readers import has_raw_records, json_items
from raypipe.pipeline.readers.base import is_utf8
from raypipe.pipeline.readers.columnar import row_groups
from raypipe.pipeline.sources.inputs import InputFile
from raypipe.pipeline.tasks import DecompressTask, DocumentsTask, Inputs, InputTask
from raypipe.prefetch import prefetched

_MAX_FILES = 10_000  # each costs a request, however small it is
# A reader that starts inside a row group must decode it from its top, so a group is divided only so often.
_MAX_PARTS_PER_GROUP = 8
# Decompressing into chunks costs a write and a read. It pays if a file would otherwise keep the other workers
# waiting, being a large part of its source, or would lose much work in a kill.
_MIN_CHUNKS, _MAX_STREAMS, _MAX_UNITS_PER_STREAM = 2, 64, 128


def first_tasks(
    recipe: Recipe, config: Config, source: str, files: Sequence[InputFile]
) -> Iterator[InputTask]:
    """A task for each unit, or for each large file whose units are known only once it is decompressed."""
    reading = config.reading(source)
    needs_numbers = config.split_by == "id" and not (reading.id_field or config.sources[source].into)
    for inputs in divide(files, reading, config.unit_bytes, needs_numbers):
        yield (DecompressTask if inputs[0][0].records else DocumentsTask).of(recipe, source, inputs)


def divide(
    files: Sequence[InputFile], config: ReadConfig, unit_bytes: int, needs_numbers: bool = False
) -> Iterator[Inputs]:
    """The parts of each unit, in the order of the files: small files bundled, large ones split.

    A range of bytes does not know the number of its first record, so `needs_numbers` rules those out.
    """

    def parts_of(file: InputFile) -> list[Part]:
        if file.format == "parquet":
            return _row_ranges(file, config, unit_bytes)
        if not needs_numbers and splits_by_bytes(file, config):
            ranges = _even_ranges(file.size, -(-file.size // unit_bytes))
            return [Part(file.name, file.fingerprint, stop - start, start, stop) for start, stop in ranges]
        in_chunks = has_raw_records(file.format, config) and _weight(file) > largest_stream
        return [Part(file.name, file.fingerprint, file.size, records=in_chunks)]

    share = sum(map(_weight, files)) // _MAX_STREAMS
    largest_stream = max(_MIN_CHUNKS * unit_bytes, min(share, _MAX_UNITS_PER_STREAM * unit_bytes))
    large = [file for file in files if _weight(file) > unit_bytes]
    must_look = any(file.format in ("parquet", "json") for file in large)
    parts = prefetched(parts_of, large, threads=16, depth=64) if must_look else map(parts_of, large)
    bundle: list[tuple[Part, InputFile]] = []
    weight = 0
    for file in files:
        if bundle and (weight + _weight(file) > unit_bytes or len(bundle) == _MAX_FILES):
            yield bundle
            bundle, weight = [], 0
        if _weight(file) > unit_bytes:
            yield from ([(part, file)] for part in next(parts))
        else:
            bundle.append((Part(file.name, file.fingerprint, file.size), file))
            weight += _weight(file)
    if bundle:
        yield bundle


def splits_by_bytes(file: InputFile, config: ReadConfig) -> bool:
    """Whether any LF byte ends a record."""
    if file.codec or not (has_raw_records(file.format, config) and is_utf8(config)):
        return False
    return file.format != "json" or not json_items.opening(file.on_driver.read(0, json_items.HEAD_BYTES))


def _weight(file: InputFile) -> int:
    return file.size * file.expansion


def _even_ranges(total: int, count: int) -> Iterator[tuple[int, int]]:
    return pairwise(total * index // count for index in range(count + 1))


def _row_ranges(file: InputFile, config: ReadConfig, unit_bytes: int) -> list[Part]:
    try:
        groups = row_groups(file.on_driver, file.size, config.text_field)
    except RaypipeError:
        raise
    except Exception as error:
        raise RaypipeError(f"{file.name}: it is not a whole Parquet file: {describe(error)}") from error
    bounds, row, held = {0}, 0, 0
    for rows, size in groups:
        if held + size > unit_bytes:
            count = max(1, min(-(-size // unit_bytes), _MAX_PARTS_PER_GROUP))
            bounds.update(row + start for start, _ in _even_ranges(rows, count))
            held = 0
        row, held = row + rows, held + size
    return [
        Part(file.name, file.fingerprint, file.size * stop // row - file.size * start // row, start, stop)
        for start, stop in pairwise(sorted(bounds | {row}))
    ] or [Part(file.name, file.fingerprint, file.size)]
