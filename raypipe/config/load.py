"""Turn a YAML file, a dict and dotted overrides into a job's or a loader's settings."""

import os
import sys
from collections.abc import Iterable, Mapping
from typing import Any

import yaml
from pydantic import BaseModel

from raypipe.config import yaml_text
from raypipe.config.schema import Config
from raypipe.errors import ConfigError, describe

Base = str | os.PathLike[str] | Mapping[str, Any] | Config | None
Override = tuple[str, Any]  # a dotted key and its value

MAX_READ_BYTES = yaml_text.MAX_BYTES + 1  # enough to tell that a config is too large

_REQUIRED = {
    "sources": "No input. Name a file, folder, glob or URL, or set sources in the config.",
    "output": "No output. Name a folder or URL (-o OUTPUT on the command line), or set output in the config.",
}


def parse_config(name: str, data: bytes) -> dict[str, Any]:
    """The unchecked settings in a config file."""
    try:
        settings = yaml_text.parse(data) or {}
    except yaml.MarkedYAMLError as error:
        line = f", line {error.problem_mark.line + 1}" if error.problem_mark else ""
        kind = "too much for a config" if isinstance(error, yaml_text.OversizeError) else "not valid YAML"
        raise ConfigError(f"{name}{line}: {kind}: {error.problem}") from None
    except yaml.YAMLError as error:
        raise ConfigError(f"{name}: not valid YAML: {describe(error)}. Save it as UTF-8.") from None
    except Exception as error:  # such as a date that does not exist
        raise ConfigError(f"{name}: not valid YAML: {describe(error)}") from None
    if not isinstance(settings, dict):
        raise ConfigError(f"{name} holds no keys. A config is a mapping, with lines such as `key: value`.")
    return settings


def _read_file(path: str) -> dict[str, Any]:
    try:
        with open(os.path.expanduser(path), "rb") as file:
            data = file.read(MAX_READ_BYTES)
    except OSError as error:
        raise ConfigError(f"Cannot read the config {path}: {error.strerror}") from None
    return parse_config(path, data)


def plain(value: Any) -> Any:
    """A copy made of dicts, so that overrides never reach the caller's objects."""
    if isinstance(value, BaseModel):
        return {key: plain(getattr(value, key)) for key in value.model_fields_set}
    if type(value).__module__.startswith("omegaconf."):  # as trainers hold their configs
        return sys.modules["omegaconf"].OmegaConf.to_container(value, resolve=True)
    if type(value) in (list, tuple):
        return type(value)(map(plain, value))
    # Exact types only: a DatasetDict is a dict too.
    return {key: plain(item) for key, item in value.items()} if type(value) is dict else value


def _expand(settings: dict[str, Any]) -> None:
    """Spell out the short forms `tokenizer: NAME`, `dedup: MODE` and `sources: {web: PATH}`."""
    if isinstance(settings.get("dedup"), str):
        settings["dedup"] = {"mode": settings["dedup"]}
    if isinstance(settings.get("tokenizer"), str | os.PathLike):
        settings["tokenizer"] = {"name": settings["tokenizer"]}
    if isinstance(sources := settings.get("sources"), dict):
        for name, source in sources.items():
            if isinstance(source, str | os.PathLike | list | tuple):
                sources[name] = {"path": source}


def _override(settings: dict[str, Any], dotted: str, value: Any) -> None:
    *sections, last = dotted.split(".")
    for section in sections:
        if isinstance(settings.get(section), list | tuple):
            raise ConfigError(
                f'Cannot set {dotted}: "{section}" is a list, not a section. Set the whole list.'
            )
        if settings.get(section) is None:
            settings[section] = {}
        if sections[0] == "splits" and isinstance(settings[section], int | float):
            settings[section] = {"share": settings[section]}
        settings = settings[section]
        if not isinstance(settings, dict):
            raise ConfigError(f'Cannot set {dotted}: "{section}" is not a section.')
    settings[last] = plain(value)


def parse_overrides(assignments: Iterable[str]) -> list[Override]:
    """`packing.seq_len=512` gives ("packing.seq_len", 512). A value is YAML or, failing that, text."""
    overrides = []
    for assignment in [assignments] if isinstance(assignments, str) else assignments:
        key, equals, text = assignment.partition("=")
        if not (key.strip() and equals):
            raise ConfigError(f'An override is dotted.key=value, not "{assignment}".')
        try:
            value = yaml_text.parse(text, key.strip())
        except yaml_text.OversizeError as error:
            raise ConfigError(f"{key}: too much for a setting: {error.problem}") from None
        except (yaml.YAMLError, ValueError):
            value = text
        overrides.append((key.strip(), value))
    return overrides


def _read(base: Base) -> Any:
    given = _read_file(os.fspath(base)) if isinstance(base, str | os.PathLike) else base
    return plain(dict(given) if isinstance(given, Mapping) else given or {})


def loader_settings(base: Base) -> tuple[Any, Any]:
    """Unchecked settings, and what a job's config says of where its output is."""
    settings = _read(base)
    if not isinstance(settings, dict):
        raise ConfigError("A loader's config is a mapping, with keys such as batch_size.")
    if not {"output", "sources", "loader"} & settings.keys():
        return settings, {}
    if unknown := settings.keys() - Config.model_fields.keys():
        raise ConfigError(
            f'"{min(map(str, unknown))}" is not a key of a job, and this config is a job because it has '
            'output, sources or loader. Put the loader\'s settings under "loader".'
        )
    origin = {"remote": settings.get("output"), "storage_options": settings.get("storage_options")}
    return _read(settings.get("loader")), {key: value for key, value in origin.items() if value}


def with_overrides(settings: dict[str, Any], overrides: Iterable[Override]) -> dict[str, Any]:
    settings = plain(settings)
    for key, value in overrides:
        _override(settings, key, value)
    return settings


def with_job_overrides(settings: dict[str, Any], overrides: Iterable[Override]) -> dict[str, Any]:
    """The same for a job, whose short forms are spelled out so that an override can reach into them."""
    _expand(settings := plain(settings))
    for key, value in overrides:
        _override(settings, key, value)
        _expand(settings)
    return settings


def load_config(base: Base, overrides: Iterable[Override] = ()) -> Config:
    """Each override replaces the value at its dotted key, in order. A path is that of a local file."""
    settings = _read(base)
    if not isinstance(settings, dict):
        raise ConfigError("A config is a mapping with the keys output, sources and tokenizer.")
    settings = with_job_overrides(settings, overrides)
    # A section whose lines are all commented out is null in YAML.
    settings = {key: value for key, value in settings.items() if value is not None}
    if settings.keys() <= Config.model_fields.keys():
        for key, message in _REQUIRED.items():
            if key not in settings:
                raise ConfigError(message)
    return Config.checked(settings)
