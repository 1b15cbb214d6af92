"""What each consumer needs of a dataset. docs/presets.md gives the reasons."""

import contextlib
from dataclasses import dataclass, field
from typing import Any, Literal

from pydantic import BaseModel

from raypipe.config.sources import Kind

PresetName = Literal["modernbert", "llm-foundry", "cepe", "trl", "megatron"]


@dataclass(frozen=True)
class Preset:
    format: str
    strategies: tuple[str, ...]  # those that the consumer can read, the default first
    packing: dict[str, Any] = field(default_factory=dict)
    columns: dict[str, Any] = field(default_factory=dict)  # as in formats.columns
    kind: Kind = "text"


PRESETS: dict[str | None, Preset] = {
    "modernbert": Preset(
        "mds", ("none",), {"seq_len": 1024, "repeat_special_tokens": True}, {"dtype": "int64"}
    ),
    "llm-foundry": Preset("mds", ("concat", "window"), {"tail": "drop"}, {"ids": "tokens", "dtype": "int32"}),
    "cepe": Preset(
        "mds",
        ("window",),
        {"seq_len": 8192},
        {"ids": "token_ids", "prefix": "prev_token_ids", "source": "domain", "dtype": "int32"},
    ),
    "trl": Preset("parquet", ("best_fit", "none"), columns={"labels": True}, kind="auto"),
    "megatron": Preset("megatron", ("none",)),
}


def _as_dict(section: Any) -> Any:
    return section.model_dump(exclude_unset=True) if isinstance(section, BaseModel) else section


def with_defaults(given: dict[str, Any]) -> dict[str, Any]:
    """Fills in a job's unchecked settings: a split's packing from the job's, and both from the preset."""
    name, packing = given.get("preset"), _as_dict(given.get("packing", {}))
    preset = PRESETS.get(name) if isinstance(name, str) else None
    if not isinstance(packing, dict):
        return given
    strategy = packing.get("strategy", preset.strategies[0] if preset else "best_fit")

    def completed(own: dict[str, Any]) -> dict[str, Any]:
        if not preset or own.get("strategy", strategy) not in preset.strategies:
            return own
        own = {"strategy": strategy, **preset.packing, **own}
        if "prefix" in preset.columns:
            with contextlib.suppress(TypeError, ValueError, OverflowError):  # its validation says why
                own.setdefault("prefix_len", int(own["seq_len"]) // 2)
        return own

    def inheriting(split: Any) -> Any:
        split = _as_dict(split)
        if not (isinstance(split, dict) and isinstance(own := split.get("packing"), dict)):
            return split
        base = packing if own.get("strategy", strategy) == strategy else {}
        return split | {"packing": completed(base | own)}

    result = {"formats": preset.format, **given, "packing": completed(packing)} if preset else dict(given)
    if isinstance(splits := given.get("splits"), dict):
        result["splits"] = {key: inheriting(split) for key, split in splits.items()}
    return result
