"""The recipe of a job, and how it differs from a published one."""

from collections.abc import Collection, Iterator, Mapping, Sequence
from typing import Any, Literal

import msgspec
from msgspec.structs import replace

from raypipe.config import Config, PackingConfig
from raypipe.config.presets import PRESETS
from raypipe.errors import ConfigError
from raypipe.formats.columns import Columns
from raypipe.hashing import fingerprint
from raypipe.manifest.id_list import IdList
from raypipe.manifest.recipe import Dedup, Quota, Recipe
from raypipe.pipeline.sources.raypipe_dataset import InputDataset
from raypipe.pipeline.steps import recorded
from raypipe.pipeline.steps.base import Step
from raypipe.tokenize.spec import TokenizerSpec

# The names that users know for what a recipe stores in resolved form.
_SETTINGS = {
    "tokenizer.digest": "the tokenizer's file",
    "tokenizer.prefix": "tokenizer.bos",
    "tokenizer.suffix": "tokenizer.eos",
    "chat_template": "the chat template",
}
_MEASURES: tuple[Literal["rows", "tokens"], ...] = ("rows", "tokens")


def make_recipe(
    config: Config,
    tokenizer: TokenizerSpec,
    datasets: Mapping[str, InputDataset],
    steps: Mapping[str, Sequence[Step]],
    exclude: IdList,
    kept: Recipe | None,
) -> Recipe:
    """`kept` is the published recipe, if rows stay that no source of the job accounts for."""
    readings = {name: config.reading(name) for name in sorted(config.sources) if name not in datasets}
    has_answers = any(reading.kind != "text" for reading in readings.values()) or any(
        dataset.version.recipe.columns.labels for dataset in datasets.values()
    )
    has_answers |= bool(kept and kept.columns.labels)
    columns = _columns(config, tokenizer.rules.dtype, has_answers)
    for packing in config.packings.values():
        _check(packing, columns, config, len(tokenizer.rules.prefix) + len(tokenizer.rules.suffix))
    packings = {name: packing.recorded() for name, packing in config.packings.items()}
    return Recipe(
        tokenizer=tokenizer.rules,
        packing=config.packing.recorded(),
        formats={
            name: getattr(config, name).model_dump(mode="json") if name in Config.model_fields else {}
            for name in config.formats
        },
        splits={name: split.share for name, split in config.split_sections.items()},
        seed=config.seed,
        sources={
            name: _source(config, name, steps[name]) if name in readings else {}
            for name in sorted(config.sources)
        },
        split_packing={name: own for name, own in packings.items() if own != config.packing.recorded()},
        quotas={
            name: Quota(measure, amount, config.weights(name))
            for name, split in config.split_sections.items()
            for measure in _MEASURES
            if (amount := getattr(split, measure)) is not None
        },
        own_columns=None if columns == Columns(tokenizer.rules.dtype) else columns,
        chat_template=fingerprint(tokenizer.chat) if tokenizer.chat else None,
        preset=config.preset,
        split_by=config.split_by,
        dedup=_dedup(config),
        exclude=exclude.fingerprint,
    )


def _source(config: Config, name: str, steps: Sequence[Step]) -> dict[str, Any]:
    own = {"into": config.sources[name].into, "steps": recorded(steps)}
    reading = config.reading(name).model_dump(mode="json", exclude_defaults=True)
    return reading | {key: value for key, value in own.items() if value}


def _dedup(config: Config) -> Dedup | None:
    own = config.dedup
    if own.mode == "near":
        return Dedup("near", own.ngram, own.threshold, own.prefer)
    return Dedup("exact", prefer=own.prefer) if own.mode == "exact" else None


def _columns(config: Config, dtype: str, has_answers: bool) -> Columns:
    settings: dict[str, Any] = {"dtype": dtype, "labels": has_answers, "kept": config.keep_columns}
    preset = PRESETS.get(config.preset)
    if any(packing.prefix_len for packing in config.packings.values()):
        settings |= {"prefix": "prefix_ids", "ids": "target_ids"}
    if preset and (has_answers or "prefix" in settings) and not {"labels", "prefix"} & preset.columns.keys():
        raise ConfigError(
            f"The preset {config.preset} trains on whole rows, so it takes no conversation or prefix_len. "
            "Leave out the preset, or choose trl for conversations."
        )
    return Columns(**settings | (preset.columns if preset else {}))


def _check(packing: PackingConfig, columns: Columns, config: Config, special_tokens: int) -> None:
    seq_len = packing.seq_len
    keeps_ends = packing.overflow == "truncate" or packing.repeat_special_tokens
    problems = {
        f"packing.seq_len: {seq_len} leaves no room for text beside {special_tokens} special tokens.": (
            keeps_ends and seq_len and seq_len <= special_tokens
        ),
        "A conversation is never split, so packing.strategy must be best_fit or none.": (
            columns.labels and not packing.keeps_pieces_whole
        ),
        "All splits have the same columns, so each needs a prefix_len if one has.": (
            columns.prefix and not packing.prefix_len
        ),
        "Megatron's format has no labels or prefix, so it trains on whole rows. Leave it out of formats.": (
            columns.has_labels and "megatron" in config.formats
        ),
        "keep_columns needs one document a row: packing.strategy none, or window inside documents.": (
            columns.kept and (packing.strategy == "best_fit" or packing.crosses_documents)
        ),
        "Megatron's format has no room for keep_columns. Add parquet or mds to formats.": (
            columns.kept and config.formats == ("megatron",)
        ),
    }
    for message, applies in problems.items():
        if applies:
            raise ConfigError(message)


def with_kept_types(recipe: Recipe, types: Mapping[str, str | None]) -> Recipe:
    """Fills in those that the config left open."""
    if not recipe.own_columns:
        return recipe
    kept = {name: kind or types.get(name) for name, kind in recipe.own_columns.kept.items()}
    return replace(recipe, own_columns=replace(recipe.own_columns, kept=kept))


def changes(old: Recipe, new: Recipe) -> list[str]:
    """What a rerun may not change.

    Sources may come and go, as files do, and with them the splits that only they fill. Steps, exclusions and
    the choice among duplicates may change too.
    """
    new = replace(with_kept_types(new, old.columns.kept), rebuilds=old.rebuilds)
    shared, splits = old.sources.keys() & new.sources.keys(), old.splits.keys() & new.splits.keys()

    def fixed(recipe: Recipe) -> dict[str, Any]:
        sources = {name: recipe.sources[name] | {"steps": None} for name in shared}
        return msgspec.to_builtins(replace(recipe.for_documents(splits), sources=sources))

    before, after = fixed(old), fixed(new)
    if old.formats.keys() != new.formats.keys():
        before["formats"], after["formats"] = list(old.formats), list(new.formats)
    return list(_differences("", before, after))


def unit_changes(old: Recipe, new: Recipe, sources: Collection[str]) -> list[str]:
    """The changes under which the units of some sources no longer hold. A pool serves any quota or format."""
    if old.needs_selection and new.needs_selection:
        new = replace(new, quotas=old.quotas, formats=old.formats)
    own = {name: old.sources[name] for name in sorted(old.sources.keys() & sources)}
    edited = [
        f"the steps or evaluation sets for {name} have changed"
        for name in own
        if has_other_steps(own[name], new, name)
    ]
    return changes(replace(old, sources=own), new) + edited


def has_other_steps(settings: Mapping[str, Any], recipe: Recipe, source: str) -> bool:
    """`settings` are the source's entry in an earlier recipe."""
    return settings.get("steps") != recipe.sources.get(source, settings).get("steps")


def _differences(key: str, old: Any, new: Any) -> Iterator[str]:
    if isinstance(old, dict) and isinstance(new, dict):
        for inner in sorted(old.keys() | new.keys()):
            yield from _differences(f"{key}.{inner}".lstrip("."), old.get(inner), new.get(inner))
    elif old != new:
        was, now = ("unset" if value is None else msgspec.json.encode(value).decode() for value in (old, new))
        yield f"{_SETTINGS.get(key, key.removeprefix('formats.'))} was {was} and is now {now}"
