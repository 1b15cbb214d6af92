"""The recipe of a job, and how it differs from a published one."""

from collections.abc import Iterator
from typing import Any

import msgspec

from raypipe.config import Config
from raypipe.errors import ConfigError
from raypipe.manifest.records import Recipe
from raypipe.tokenize.spec import TokenizerSpec

# The names that users know for what a recipe stores in resolved form.
_SETTINGS = {
    "tokenizer.digest": "the tokenizer's file",
    "tokenizer.prefix": "tokenizer.bos",
    "tokenizer.suffix": "tokenizer.eos",
}


def make_recipe(config: Config, tokenizer: TokenizerSpec) -> Recipe:
    rules, seq_len = tokenizer.rules, config.packing.seq_len
    added = len(rules.prefix) + len(rules.suffix)
    if config.packing.overflow == "truncate" and seq_len and seq_len <= added:
        raise ConfigError(
            f"packing.seq_len: {seq_len} leaves no room for text beside {added} special tokens."
        )
    return Recipe(
        tokenizer=rules,
        packing=config.packing.model_dump(mode="json"),
        formats={name: getattr(config, name).model_dump(mode="json") for name in config.formats},
        splits=config.splits,
        seed=config.seed,
        sources={
            name: source.reading.model_dump(mode="json", exclude_defaults=True)
            for name, source in sorted(config.sources.items())
        },
    )


def changes(old: Recipe, new: Recipe) -> list[str]:
    """What a rerun may not change. Sources may come and go, as files do."""
    shared = old.sources.keys() & new.sources.keys()
    before, after = (
        {**msgspec.to_builtins(recipe), "sources": {name: recipe.sources[name] for name in shared}}
        for recipe in (old, new)
    )
    if old.formats.keys() != new.formats.keys():
        before["formats"], after["formats"] = list(old.formats), list(new.formats)
    return list(_differences("", before, after))


def _differences(key: str, old: Any, new: Any) -> Iterator[str]:
    if isinstance(old, dict) and isinstance(new, dict):
        for inner in sorted(old.keys() | new.keys()):
            yield from _differences(f"{key}.{inner}".lstrip("."), old.get(inner), new.get(inner))
    elif old != new:
        was, now = ("unset" if value is None else msgspec.json.encode(value).decode() for value in (old, new))
        yield f"{_SETTINGS.get(key, key.removeprefix('formats.'))} was {was} and is now {now}"
