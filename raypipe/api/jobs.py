"""The arguments of a build, as a config."""

from collections.abc import Mapping, Sequence
from typing import Any

from raypipe.config import Config, job_config, parse_overrides
from raypipe.config.arguments import Argument
from raypipe.config.load import Base
from raypipe.config.sources import is_data
from raypipe.errors import ConfigError
from raypipe.options import Path
from raypipe.storage.configs import fetch_config


def config_of_job(
    config: Base,
    inputs: Any,
    output: Path | None,
    tokenizer: Any,
    seq_len: int | None,
    settings: Mapping[str, Any],
    overrides: Sequence[str],
) -> Config:
    """What the arguments of `build`, `plan` or `submit` come to."""
    is_dataset = is_data(inputs)
    if isinstance(inputs, Mapping) and not is_dataset:
        raise ConfigError(
            "inputs cannot be a dict. Pass named sources as sources=, and columns as a table, "
            "as in pyarrow.table(columns)."
        )
    common: list[Argument] = [
        ("output", "output", output),
        ("tokenizer", "tokenizer" if isinstance(tokenizer, Mapping) else "tokenizer.name", tokenizer),
        ("seq_len", "packing.seq_len", seq_len),
    ]
    arguments = [(key, key, value) for key, value in settings.items()]
    arguments += [each for each in common if each[2] is not None]
    if inputs is not None:
        arguments.append(("inputs", "sources.default.path", None if is_dataset else inputs))
        arguments.append(("inputs", "sources.default.dataset", inputs if is_dataset else None))
    return job_config(fetch_config(config), arguments, parse_overrides(overrides))
