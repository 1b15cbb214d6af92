"""The types of the kept columns. All shards must agree on them, so the driver settles them first."""

import contextlib
from collections.abc import Iterable, Iterator, Mapping
from typing import Any

from raypipe.config import Config
from raypipe.errors import ConfigError
from raypipe.pipeline.readers import read
from raypipe.pipeline.readers.base import ReadRequest, Records, wanted_fields
from raypipe.pipeline.readers.kept_values import lookup, type_of
from raypipe.pipeline.readers.values import ABSENT, BadRecordError
from raypipe.pipeline.sources.inputs import Listing

_FILES_TRIED = 10


def settle_types(
    kept: Mapping[str, str | None], config: Config, listings: Mapping[str, Listing]
) -> dict[str, str | None]:
    """Those that are open come from the first records of each source."""
    if all(kept.values()):
        return dict(kept)
    found: dict[str, set[str]] = {name: set() for name in kept}
    present: set[str] = set()
    has_seen_all = True  # otherwise a unit will say what is wrong with a file, which is the likelier cause
    for source, listing in listings.items():
        if listing.files and (stored := listing.files[0].stored):
            for name in kept:
                found[name].add(stored.recipe.columns.kept[name] or "str")
            present |= kept.keys()
            continue
        records = _first_values(source, config, listing)
        has_seen_all &= bool(records or not listing.files)
        for values in records:
            present |= values.keys()
            for name, value in values.items():
                found[name] |= set() if value is None else {type_of(value)}
    for name in (name for name, kind in kept.items() if not kind and name not in present and has_seen_all):
        raise ConfigError(
            f'keep_columns: no source has a field "{name}" in its first records. '
            "If only later ones have it, give its type, as in keep_columns: {id: str}."
        )
    return {name: kind or _common(found[name]) for name, kind in kept.items()}


def _common(types: set[str]) -> str:
    return "float" if types == {"int", "float"} else min(types) if len(types) == 1 else "str"


def _first_values(source: str, config: Config, listing: Listing) -> list[dict[str, Any]]:
    """The kept fields that each of the first records has."""
    reading = config.reading(source)
    for file in listing.files[:_FILES_TRIED]:
        place = (file.on_driver, file.size, file.format, file.codec, 0, None, source, reading)
        request = ReadRequest(
            *place,
            reject=lambda *_: None,
            fields=wanted_fields(reading, config.keep_columns),
            decompressed_size=file.decompressed_size,
        )
        with contextlib.suppress(Exception):  # left to the file's unit, which explains it
            if isinstance(records := next(read(request)), Records) and records.values:
                return [dict(_present(config.keep_columns, record, request)) for record in records.values]
    return []


def _present(names: Iterable[str], record: dict[str, Any], request: ReadRequest) -> Iterator[tuple[str, Any]]:
    for name in names:
        try:
            value = lookup(name, None, record, request)
        except BadRecordError:  # its unit will name the record
            value = None
        if value is not ABSENT:
            yield name, value
