"""The figures of one version, as the dict that `--json` prints."""

from collections import Counter, defaultdict
from collections.abc import Iterator, Sequence
from itertools import islice
from typing import Any

from raypipe.manifest.records import Counts, Shard, Unit, Version

_LISTED = 100


def version_stats(version: Version) -> dict[str, Any]:
    recipe, seq_len = version.recipe, version.recipe.seq_len
    by_source: dict[str, list[Unit]] = defaultdict(list)
    for unit in version.units:
        by_source[unit.source].append(unit)
    engines = Counter(unit.engine for unit in version.units)
    counts = Counts.total(unit.counts for unit in version.units)
    return {
        "version": version.number,
        **_totals(version.units, seq_len),
        "units_built": version.new_units,
        "units_reused": len(version.units) - version.new_units,
        "engine": "+".join(engine for engine, _ in engines.most_common()),
        "reference_documents": counts.reference_documents,
        "tokenizer": {
            "name": version.tokenizer.name,
            "prefix": list(recipe.tokenizer.prefix),
            "suffix": list(recipe.tokenizer.suffix),
            "dtype": recipe.tokenizer.dtype,
        },
        "packing": recipe.packing,
        "formats": list(recipe.formats),
        "sources": {source: _totals(units, seq_len) for source, units in by_source.items()},
        "splits": {
            split: _written([shard for _, shard in shards], seq_len)
            for split, shards in version.splits.items()
        },
        "bad_record_list": list(islice(_bad_records(version.units), _LISTED)),
        "ignored_files": version.ignored_files,
        "notes": sorted({unit.note for unit in version.units if unit.note}),
    }


def _written(shards: Sequence[Shard], seq_len: int | None) -> dict[str, Any]:
    rows, tokens = sum(shard.rows for shard in shards), sum(shard.tokens for shard in shards)
    return {
        "documents": sum(shard.documents for shard in shards),
        "rows": rows,
        "tokens": tokens,
        "fill": tokens / (rows * seq_len) if rows and seq_len else None,
        "shards": len(shards),
    }


def _totals(units: Sequence[Unit], seq_len: int | None) -> dict[str, Any]:
    counts = Counts.total(unit.counts for unit in units)
    return {
        **_written([shard for unit in units for shard in unit.shards], seq_len),
        "files": len({part.file for unit in units for part in unit.parts}),
        "input_bytes": sum(part.bytes for unit in units for part in unit.parts),
        "text_bytes": counts.text_bytes,
        "records": counts.records,
        "bad_records": counts.bad_records,
        "text_tokens": counts.text_tokens,
        "special_tokens": counts.special_tokens,
        "truncated_documents": counts.truncated_documents,
        "dropped_documents": {
            "null": counts.null_documents,
            "empty": counts.empty_documents,
            "overflow": counts.overflow_documents,
        },
        "dropped_tokens": {"truncated": counts.truncated_tokens, "overflow": counts.overflow_tokens},
    }


def _bad_records(units: Sequence[Unit]) -> Iterator[dict[str, Any]]:
    """A unit numbers lines from the start of its part, so those of the parts before it are added."""
    before: Counter[tuple[str, str]] = Counter()
    for unit in units:
        for bad in unit.bad_records:
            file = unit.parts[bad.part].file
            yield {"file": file, "record": before[unit.source, file] + bad.number, "cause": bad.cause}
        for part, extent in zip(unit.parts, unit.extents, strict=True):
            before[unit.source, part.file] += extent
