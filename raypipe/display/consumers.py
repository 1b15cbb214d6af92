"""The config to paste into the trainer that a preset is for."""

import json
from collections.abc import Callable, Mapping
from typing import Any

import yaml

from raypipe.display import megatron

Stats = Mapping[str, Any]

_HELD_OUT = ("validation", "valid", "val", "dev", "eval", "test")


def consumer_config(place: str, stats: Stats) -> tuple[str, str] | None:
    """Where it goes, and the config itself."""
    if stats.get("preset") not in _CONSUMERS:
        return None
    filled = [name for name, split in stats["splits"].items() if split["rows"]]
    train = "train" if "train" in filled else filled[0]
    held_out = next((name for name in _HELD_OUT if name in filled and name != train), None)
    where, make = _CONSUMERS[stats["preset"]]
    return where, make(place, stats, train, held_out).rstrip("\n")


def _packing(stats: Stats, split: str) -> Mapping[str, Any]:
    return stats["split_packing"].get(split, stats["packing"])


def _yaml(settings: Mapping[str, Any]) -> str:
    return yaml.safe_dump(settings, sort_keys=False, width=10_000)


def _loaders(place: str, stats: Stats, train: str, held_out: str | None, more: Callable[[bool], Any]) -> Any:
    """ModernBERT and llm-foundry share this part of their configs."""

    def loader(split: str) -> dict[str, Any]:
        # mosaicml-streaming never refreshes its cache, so each version gets its own.
        cache = f"cache/{place.rpartition('/')[2]}-{stats['version']}"
        origin = {"remote": f"{place}/mds", "local": cache} if "://" in place else {"local": f"{place}/mds"}
        rows = {"split": split, "max_seq_len": _packing(stats, split)["seq_len"], "shuffle": split == train}
        dataset = origin | rows | more("://" in place)
        return {"name": "text", "dataset": dataset, "drop_last": split == train, "num_workers": 4}

    return {"train_loader": loader(train), **({"eval_loader": loader(held_out)} if held_out else {})}


def _modernbert(place: str, stats: Stats, train: str, held_out: str | None) -> str:
    loaders = _loaders(place, stats, train, held_out, lambda far: {"streaming": far, "mlm_probability": 0.3})
    loaders["train_loader"]["sequence_packing"] = "://" not in place  # its packer reads only local data
    top = {"tokenizer_name": stats["tokenizer"]["name"], "max_seq_len": _packing(stats, train)["seq_len"]}
    return _yaml(top | loaders)


def _llm_foundry(place: str, stats: Stats, train: str, held_out: str | None) -> str:
    top = {
        "max_seq_len": _packing(stats, train)["seq_len"],
        "tokenizer": {"name": stats["tokenizer"]["name"]},
    }
    return _yaml(top | _loaders(place, stats, train, held_out, lambda _: {}))


def _cepe(place: str, stats: Stats, train: str, held_out: str | None) -> str:
    settings: dict[str, Any] = {}
    for role, split in (("train", train), ("validation", held_out)):
        if split:
            settings[f"{role}_file"] = f"{place}/mds/{split}"
            settings[f"{role}_domains"] = ",".join(stats["mix"][split])
    packing = _packing(stats, train)
    context = min(256, packing["prefix_len"])
    sizes = {"context_size": context, "num_context": packing["prefix_len"] // context}
    return _yaml(settings | {"chunk_size": packing["seq_len"] - packing["prefix_len"]} | sizes)


def _trl(place: str, stats: Stats, train: str, held_out: str | None) -> str:
    splits = {"train_dataset": train, "eval_dataset": held_out}
    lines = [
        f"data = raypipe.open({place!r}, version={stats['version']})",
        'stored = {"max_length": None, "packing": False, "dataset_kwargs": {"skip_prepare_dataset": True}}',
        "trainer = SFTTrainer(",
        "    model,",
        '    SFTConfig("run", **stored),',
        *(f"    {key}=data[{json.dumps(split)}].to_hf()," for key, split in splits.items() if split),
        f"    processing_class=AutoTokenizer.from_pretrained({stats['tokenizer']['name']!r}),",
        ")",
    ]
    return "\n".join(lines)


_CONSUMERS: dict[str, tuple[str, Callable[[str, Stats, str, str | None], str]]] = {
    "modernbert": ("ModernBERT's YAML", _modernbert),
    "llm-foundry": ("llm-foundry's YAML", _llm_foundry),
    "cepe": ("CEPE's YAML", _cepe),
    "trl": ("a TRL script", _trl),
    "megatron": ("Megatron's arguments", megatron.arguments),
}
