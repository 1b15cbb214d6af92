"""How many rows each stream gives in an epoch."""

import shlex

from raypipe.config import LoaderConfig
from raypipe.config.loader import RELATIVE_WEIGHTS
from raypipe.errors import ConfigError
from raypipe.loader.shards.catalog import Catalog
from raypipe.loader.shards.streams import Stream, log
from raypipe.shares import apportion


def require_lengths(stream: Stream, feature: str, seq_len: int | None) -> None:
    if shard := stream.text_shard:
        command = ["raypipe", "build", str(stream.folder), "-o", "OUTPUT", "--tokenizer", "TOKENIZER"]
        command += ["--set", "sources.default.format=mds"]
        command += ["--set", "packing.strategy=none", *["--seq-len", str(seq_len)] * bool(seq_len)]
        command += ["--set", f"sources.default.text_field={shard.column}"] * (shard.column != "text")
        raise ConfigError(
            f"{stream.folder} holds text, and {feature} needs the lengths of its tokens. "
            f"Tokenize it first, and read OUTPUT instead: {shlex.join(command)}"
        )


def epoch_rows(catalog: Catalog, config: LoaderConfig) -> list[int]:
    streams = catalog.streams
    kinds = {kind for stream in streams for kind in stream.config.weights or [""]}
    if kinds & set(RELATIVE_WEIGHTS) and len(kinds) > 1:
        share = min(kinds & set(RELATIVE_WEIGHTS))
        raise ConfigError(
            f"If one stream has a {share}, each needs one. Give every stream a {share}, or weight them "
            "with repeat, choose or choose_tokens instead."
        )
    weights = [_weight(catalog, number, config) for number in range(len(streams))]
    if not any(weights) and (kinds != {""} or config.epoch_size):
        raise ConfigError(
            "No stream gives any row: each is empty or has a weight of 0. "
            "Give a weight above 0 to a stream that has rows."
        )
    if kinds <= {"", *RELATIVE_WEIGHTS}:
        counts = apportion(config.epoch_size or sum(stream.rows for stream in streams), weights)
    elif config.epoch_size:
        raise ConfigError(
            f"epoch_size cannot be combined with a stream's {max(kinds)}, which sets the size of an epoch "
            "itself. Leave out epoch_size, or weight the streams with proportion."
        )
    else:
        counts = [int(weight) for weight in weights]
    for stream, weight, count in zip(streams, weights, counts, strict=True):
        if weight and not count:
            log.warning(
                'The weight of the stream "%s" comes to less than a row in an epoch, so it gives no rows. '
                "Raise its weight.",
                stream.name,
            )
    return counts


def _weight(catalog: Catalog, number: int, config: LoaderConfig) -> float:
    """In rows, or in proportion to them."""
    stream = catalog.streams[number]
    if not stream.config.weights:
        return stream.rows
    (kind,) = stream.config.weights
    if not (weight := getattr(stream.config, kind)):
        return 0
    if kind == "repeat":
        return weight * stream.rows
    if not stream.rows:
        raise ConfigError(
            f'The stream "{stream.name}" has no rows, so its {kind} cannot be met. '
            "Check its split and source, or remove the stream."
        )
    if "token" not in kind:
        return weight
    require_lengths(stream, kind, config.max_seq_len)
    rows = weight / max(1, catalog.mean_length(number, config.max_seq_len))
    return round(rows) if kind == "choose_tokens" else rows
