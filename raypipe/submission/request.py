"""What goes to the cluster. The Jobs API shows it to anyone who can reach it, so it holds no secret."""

import os
import re
from collections.abc import Iterator
from dataclasses import dataclass
from datetime import date
from importlib import metadata
from typing import Any

from pydantic import BaseModel

from raypipe.config import Config
from raypipe.errors import ConfigError, redact
from raypipe.hashing import fingerprint

# Options that only say who we are. The nodes have credentials of their own, so these can be left out.
_CREDENTIALS = re.compile(
    r"key|secret|token|username|password|aws_(access_key_id|secret_access_key|session_token)"
    r"|account_key|sas_token|client_secret|credential"
)
# Options that may be secret and also do something else, such as choosing the key that encrypts the output.
_SENSITIVE = re.compile(r"secret|token|pass|auth|cookie|header|credential|connection_string|key$", re.I)


@dataclass(frozen=True)
class JobRequest:
    settings: dict[str, Any]
    rebuild: bool
    requirements: list[str]  # for Ray to install on each node
    withheld: list[str]  # the credentials that were left out, by key

    @property
    def name(self) -> str:
        """The same for the same build, which is how a retry finds the job that is still running."""
        return f"raypipe-{fingerprint([self.settings, self.rebuild])[:12]}"


def make_request(config: Config, rebuild: bool, install: bool) -> JobRequest:
    settings = _given(config)
    settings.get("ray", {}).pop("address", None)  # the job uses the cluster that it runs on
    withheld: list[str] = []
    for prefix, section in [("", settings), *((f"sources.{n}.", s) for n, s in settings["sources"].items())]:
        withheld += _withhold(section.get("storage_options"), f"{prefix}storage_options")
    # The job starts in a temporary folder, where a relative output would be lost.
    settings["output"] = _absolute(config.output)
    for key, value in (settings.get("tokenizer") or {}).items():
        if key in ("name", "chat_template") and value and os.path.exists(os.path.expanduser(value)):
            settings["tokenizer"][key] = _absolute(value)
    for name, source in settings["sources"].items():
        if source.get("path"):
            source["path"] = list(map(_absolute, source["path"]))
        elif not isinstance(source["dataset"], str):
            raise ConfigError(
                f"sources.{name}: a Dataset object cannot be sent. Save it where the nodes can."
            )
        elif os.path.exists(os.path.expanduser(source["dataset"])):
            source["dataset"] = _absolute(source["dataset"])
    _check_values(settings, "")
    return JobRequest(settings, rebuild, requirements() if install else [], withheld)


def requirements() -> list[str]:
    """Without Ray: a job must use the cluster's own."""
    try:
        listed = metadata.requires("raypipe") or []
    except metadata.PackageNotFoundError:
        raise ConfigError("--install needs raypipe to be installed here, to know its dependencies.") from None
    return [each for each in listed if not re.search(r"^ray\b|extra ==", each)]


def _given(value: Any) -> Any:
    """Only what was set, as plain data."""
    if isinstance(value, BaseModel):
        return {key: _given(getattr(value, key)) for key in sorted(value.model_fields_set)}
    if type(value) is dict:
        return {key: _given(item) for key, item in value.items()}
    if isinstance(value, list | tuple):
        return list(map(_given, value))
    if isinstance(value, date):
        return value.isoformat()
    if isinstance(value, os.PathLike):
        return os.fspath(value)
    return int(value) if isinstance(value, int) and not isinstance(value, bool) else value


def _absolute(path: str) -> str:
    path = path.removeprefix("file://")
    return path if "://" in path else os.path.abspath(os.path.expanduser(path))


def _withhold(options: Any, where: str) -> Iterator[str]:
    for key in list(options) if isinstance(options, dict) else ():
        if _CREDENTIALS.fullmatch(str(key)):
            del options[key]
            yield f"{where}.{key}"
        elif _SENSITIVE.search(str(key)) and isinstance(options[key], str | dict | list):
            raise ConfigError(
                f"{where}.{key} may be secret, and the Jobs API would show it. "
                "Set it on the nodes instead, in fsspec's config."
            )
        else:
            yield from _withhold(options[key], f"{where}.{key}")


def _check_values(value: Any, where: str) -> None:
    if isinstance(value, dict):
        for key, item in value.items():
            _check_values(item, f"{where}.{key}".lstrip("."))
    elif isinstance(value, list):
        for item in value:
            _check_values(item, where)
    elif not isinstance(value, str | int | float | None):
        raise ConfigError(f"{where}: a {type(value).__name__} cannot be sent to a cluster.")
    elif isinstance(value, str) and redact(value) != value:
        raise ConfigError(
            f"{where}: {redact(value)} has a password or a query that may be secret, and the Jobs API "
            "would show it. Give the nodes credentials instead."
        )
