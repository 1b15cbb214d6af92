"""Check the finished units and make them the newest version."""

from collections.abc import Sequence

from raypipe.errors import RaypipeError
from raypipe.manifest.records import FORMAT, Counts, Recipe, StoredTokenizer, Unit, Version
from raypipe.manifest.store import STATE, Store
from raypipe.pipeline.plan import missing_file, stored_sizes
from raypipe.pipeline.unit import check_books
from raypipe.pipeline.views import write_views
from raypipe.tokenize.spec import TokenizerSpec


def store_tokenizer(store: Store, tokenizer: TokenizerSpec) -> StoredTokenizer:
    extension = ".json" if tokenizer.rules.kind == "json" else ".model"
    file = store.put(f"{STATE}/tokenizers/", extension, tokenizer.data)
    return StoredTokenizer(tokenizer.name, file, tokenizer.special_ids)


def publish(
    store: Store,
    previous: Version | None,
    recipe: Recipe,
    tokenizer: TokenizerSpec,
    units: Sequence[Unit],
    ignored_files: dict[str, str],
) -> Version | None:
    """The version that holds these units, which may be `previous`. None if another run published first."""
    _check(store, units)
    if previous and _content(previous.units) == _content(units):
        version = previous
    else:
        known = {unit.key for unit in previous.units} if previous else set()
        version = Version(
            format=FORMAT,
            number=previous.number + 1 if previous else 1,
            recipe=recipe,
            tokenizer=store_tokenizer(store, tokenizer),
            units=tuple(units),
            new_units=sum(unit.key not in known for unit in units),
            ignored_files=ignored_files,
        )
        if not store.publish(version):
            return None
    write_views(store, version)
    return version


def _content(units: Sequence[Unit]) -> list[object]:
    return [(unit.key, unit.shards) for unit in units]


def _check(store: Store, units: Sequence[Unit]) -> None:
    sizes = stored_sizes(store)
    for unit in units:
        check_books(unit)
        if lost := missing_file(unit, sizes):
            raise RaypipeError(
                f"A worker wrote {store.root / lost}, but the driver does not find it whole. "
                "The output must be on storage that all nodes share."
            )
    if not any(unit.shards for unit in units):
        counts = Counts.total(unit.counts for unit in units)
        first_bad = next(
            (f" The first bad one: {bad.cause}" for unit in units for bad in unit.bad_records), ""
        )
        raise RaypipeError(
            f"No document is left to write. Of {counts.records:,} records, {counts.bad_records:,} were bad, "
            f"{counts.null_documents + counts.empty_documents:,} empty and {counts.overflow_documents:,} "
            f"longer than a row.{first_bad}"
        )
