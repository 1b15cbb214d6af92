"""Faults of earlier releases that could give wrong rows, and the units that each may have touched.

Such a unit is built again. If its rows come out the same, the published version stays.
"""

from collections.abc import Callable
from dataclasses import dataclass

from raypipe.manifest.recipe import Recipe
from raypipe.manifest.records import Unit
from raypipe.pipeline.readers.kept_values import partitions


@dataclass(frozen=True)
class _Correction:
    revision: int  # the first that is free of the fault
    reason: str
    applies: Callable[[Unit, Recipe], bool]


def _has_conversations(unit: Unit, recipe: Recipe) -> bool:
    return bool(recipe.chat_template) and recipe.sources.get(unit.source, {}).get("kind", "text") != "text"


def _may_lack_kept_values(unit: Unit, recipe: Recipe) -> bool:
    return any(
        "." in name or any(name in partitions(part.file) for part in unit.parts)
        for name in recipe.columns.kept
    )


def _may_have_skipped_numbers(unit: Unit, recipe: Recipe) -> bool:
    return bool(unit.counts.bad_records) and any(kind != "str" for kind in recipe.columns.kept.values())


_CORRECTIONS = (
    _Correction(
        1,
        "an earlier raypipe could lose or mislabel parts of a conversation",
        _has_conversations,
    ),
    _Correction(
        1,
        "an earlier raypipe gave null for a kept column in a partition's folder name or in a JSON string",
        _may_lack_kept_values,
    ),
    _Correction(
        1,
        "an earlier raypipe skipped a record whose kept number was a CSV cell or was written as 1.0",
        _may_have_skipped_numbers,
    ),
)

REVISION = max(each.revision for each in _CORRECTIONS)


def correction(unit: Unit, recipe: Recipe) -> str | None:
    """Why a unit's rows may be wrong. A repacked unit follows its dataset, and so is corrected with it."""
    pending = (each for each in _CORRECTIONS if unit.revision < each.revision and not unit.is_repacked)
    return next((each.reason for each in pending if each.applies(unit, recipe)), None)
