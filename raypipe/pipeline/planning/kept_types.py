"""The types of the kept columns. All shards must agree on them, so the driver settles them first."""

from collections.abc import Iterable, Iterator, Mapping
from typing import Any

from raypipe.config import Config
from raypipe.errors import ConfigError
from raypipe.pipeline.planning.fields import tried
from raypipe.pipeline.readers.base import ALL_FIELDS, ReadRequest, wanted_fields
from raypipe.pipeline.readers.kept_values import lookup, type_of
from raypipe.pipeline.readers.values import ABSENT, BadRecordError
from raypipe.pipeline.sources.first_records import first_records
from raypipe.pipeline.sources.inputs import Listing
from raypipe.pipeline.steps import make_steps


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
        records = _first_values(source, config, listing, [name for name, kind in kept.items() if not kind])
        has_seen_all &= bool(records or not listing.files)
        for values in records:
            present |= values.keys()
            for name, value in values.items():
                found[name] |= set() if value is None else {type_of(value)}
    for name in (name for name, kind in kept.items() if not kind and name not in present and has_seen_all):
        raise ConfigError(
            f'keep_columns: no source has a field "{name}" in its first records. '
            "If only later ones have it or get it, give its type, as in keep_columns: {id: str}."
        )
    return {name: kind or _common(found[name]) for name, kind in kept.items()}


def _common(types: set[str]) -> str:
    return "float" if types == {"int", "float"} else min(types) if len(types) == 1 else "str"


def _first_values(source: str, config: Config, listing: Listing, untyped: list[str]) -> list[dict[str, Any]]:
    """The kept fields that each of the first records has. Functions run only if that leaves a type open."""
    reading = config.reading(source)
    has_function = any("python" in step for step in (*config.sources[source].steps, *config.steps))
    fields = wanted_fields(reading, [*config.keep_columns, *[ALL_FIELDS] * has_function])
    for records, request in first_records(listing.files, source, reading, fields):
        values = [dict(_present(config.keep_columns, record, request)) for record in records.values]
        if has_function and (
            lacking := [name for name in untyped if all(name not in each for each in values)]
        ):
            alone = config.model_copy(
                update={"sources": {source: config.sources[source]}, "decontaminate": None}
            )
            if not (made := tried(make_steps(alone)[source], records, request)):
                raise ConfigError(
                    f'keep_columns: the type of "{lacking[0]}" cannot be told, since the steps of {source} '
                    f"drop its first records or fail on them. Give it, as in {{{lacking[0]}: float}}."
                )
            values += [dict(_present(lacking, record, request)) for record in made]
        return values
    return []


def _present(names: Iterable[str], record: dict[str, Any], request: ReadRequest) -> Iterator[tuple[str, Any]]:
    for name in names:
        try:
            value = lookup(name, None, record, request)
        except BadRecordError:  # its unit will name the record
            value = None
        if value is not ABSENT:
            yield name, value
