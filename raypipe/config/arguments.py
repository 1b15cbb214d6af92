"""The arguments of a build above its config. The stronger wins, and none is ignored."""

import os
from collections.abc import Sequence
from typing import Any

from raypipe.config.load import Base, Override, load_config, with_job_overrides
from raypipe.config.schema import Config
from raypipe.config.section import listed
from raypipe.errors import ConfigError

Argument = tuple[str, str, Any]  # its name in the call, the dotted key that it sets, and its value


def job_config(base: Base, arguments: Sequence[Argument], overrides: Sequence[Override] = ()) -> Config:
    """`overrides` outrank `arguments`, which outrank `base` and must agree with each other."""
    layers = [_agreeing(arguments), overrides]
    config = load_config(base, [each for layer in layers for each in layer])
    _check_splits_follow(layers, config)
    return config


def _agreeing(arguments: Sequence[Argument]) -> list[Override]:
    """Whole sections come first, so that they do not replace a key that another argument sets in them."""
    arguments = sorted(arguments, key=lambda argument: argument[1].count("."))
    for at, (name, dotted, value) in enumerate(arguments):
        for other, key, section in arguments[:at]:
            held: Any = with_job_overrides({}, [(key, section)])
            for part in dotted.split("."):
                held = held.get(part) if isinstance(held, dict) else None
            if held is not None and _comparable(held) != _comparable(value):
                raise ConfigError(f"The arguments {name} and {other} disagree on {dotted}. Give it once.")
    return [(dotted, value) for _, dotted, value in arguments]


def _comparable(value: Any) -> list[Any]:
    """`in/` is the same input as `[Path("in")]`."""
    return [
        os.path.abspath(str(each)) if isinstance(each, str | os.PathLike | int) else each
        for each in listed(value) or ()
    ]


def _check_splits_follow(layers: Sequence[Sequence[Override]], config: Config) -> None:
    """A split's own packing outranks the job's. That must not leave a stronger argument without effect."""
    asked: set[str] = set()
    for layer in layers:
        packing = with_job_overrides({}, layer).get("packing")
        asked |= set(packing) if isinstance(packing, dict) else set()
        for dotted, _ in layer:
            parts = dotted.split(".")
            if parts[0] == "splits" and parts[2:3] in ([], ["packing"]):
                asked -= set(parts[3:]) or asked
    for key in sorted(asked & config.packing.model_fields_set):
        value = getattr(config.packing, key)
        if all(getattr(own, key) != value for own in config.packings.values()):
            raise ConfigError(
                f"No split would get packing.{key}, {value}, since each has a packing of its own. "
                f"Set splits.{next(iter(config.packings))}.packing.{key} instead."
            )
