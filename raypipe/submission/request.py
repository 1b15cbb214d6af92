"""What goes to the cluster. The Jobs API shows it to anyone who can reach it, so it holds no secret."""

import os
import pickle
import re
from collections.abc import Collection, Iterator, Mapping
from dataclasses import dataclass, field
from datetime import date
from importlib import metadata
from pathlib import Path
from typing import Any

from pydantic import BaseModel

from raypipe.config import Config
from raypipe.errors import ConfigError, redact
from raypipe.hashing import fingerprint
from raypipe.pipeline.steps import make_step
from raypipe.pipeline.steps.python import Python
from raypipe.storage.backends import backend_of

# Options that only say who we are. The nodes have credentials of their own, so these can be left out.
_CREDENTIALS = re.compile(
    r"key|secret|token|username|password|aws_(access_key_id|secret_access_key|session_token)"
    r"|account_key|sas_token|client_secret|credential"
)
# Options that may be secret and also do something else, such as choosing the key that encrypts the output.
_SENSITIVE = re.compile(r"secret|token|pass|auth|cookie|header|credential|connection_string|key$", re.I)
# Of a function's options, which may well be called eos_token or text_key.
_SECRET_OPTION = re.compile(
    r"(.*_)?(secret|password|credentials?|authorization|(api|access|secret|private)_?key)"
    r"|((.*_)?(hf|hub|api|auth|access|session|bearer)_)?token",
    re.I,
)


@dataclass(frozen=True)
class JobRequest:
    settings: dict[str, Any]
    rebuild: bool
    requirements: list[str]  # for Ray to install on each node
    withheld: list[str]  # the credentials that were left out, by key
    files: dict[str, bytes] = field(repr=False)  # the functions, under names that follow their code

    @property
    def name(self) -> str:
        """The same for the same build, which is how a retry finds the job that is still running."""
        return f"raypipe-{fingerprint([self.settings, self.rebuild])[:12]}"


def make_request(config: Config, rebuild: bool, install: bool) -> JobRequest:
    settings = _given(config)
    settings.get("ray", {}).pop("address", None)  # the job uses the cluster that it runs on
    withheld: list[str] = []
    for prefix, section in {"": settings, **_sources(settings)}.items():
        withheld += _withhold(section.get("storage_options"), f"{prefix}storage_options")
    # The job starts in a temporary folder, where a relative output would be lost.
    settings["output"] = _absolute(config.output)
    for key, value in (settings.get("tokenizer") or {}).items():
        if key in ("name", "chat_template") and value and os.path.exists(os.path.expanduser(value)):
            settings["tokenizer"][key] = _absolute(value)
    if isinstance(config.exclude, str):
        settings["exclude"] = _absolute(config.exclude)
    for prefix, source in _sources(settings).items():
        if source.get("path"):
            source["path"] = list(map(_absolute, source["path"]))
        elif not isinstance(source["dataset"], str):
            raise ConfigError(
                f"{prefix[:-1]}: a Python object cannot be sent to a cluster. Save it where the nodes can "
                "read it, or call build in a script that runs on the cluster."
            )
        elif os.path.exists(os.path.expanduser(source["dataset"])):
            source["dataset"] = _absolute(source["dataset"])
    files = _take_functions(settings)
    is_listed = not isinstance(config.exclude, str)  # ids are often URLs, and their queries are no secret
    _check_values(settings | ({"exclude": None} if is_listed else {}), "")
    return JobRequest(settings, rebuild, requirements(_extras(settings)) if install else [], withheld, files)


def with_functions(settings: dict[str, Any], folder: Path) -> dict[str, Any]:
    """On the cluster: the settings, with each function in place of the name of its file."""
    for _, entry in _python_steps(settings):
        entry["python"]["function"] = pickle.loads((folder / entry["python"]["function"]).read_bytes())
    return settings


def _sources(settings: dict[str, Any]) -> dict[str, dict[str, Any]]:
    """With the evaluation sets, by the start of their keys."""
    against = (settings.get("decontaminate") or {}).get("against", ())
    sources = {f"sources.{name}.": source for name, source in settings["sources"].items()}
    return sources | {f"decontaminate.against.{at}.": source for at, source in enumerate(against)}


def _python_steps(settings: dict[str, Any]) -> Iterator[tuple[str, dict[str, Any]]]:
    for prefix, section in {"": settings, **_sources(settings)}.items():
        for at, entry in enumerate(section.get("steps", ())):
            if "python" in entry:
                yield f"{prefix}steps.{at}", entry


def _take_functions(settings: dict[str, Any]) -> dict[str, bytes]:
    files = {}
    for place, entry in _python_steps(settings):
        step = make_step(entry, place)
        assert isinstance(step, Python)
        if isinstance(entry["python"], Mapping):
            _check_options(entry["python"].get("options"), f"{step.key}.options")
        files[name := f"{step.package.digest}.pickle"] = pickle.dumps(step.package)
        own = step.settings.model_dump(exclude={"options"}, exclude_defaults=True)
        entry.update(name=step.name, python=own | {"function": name})
    return files


def _check_options(value: Any, where: str) -> None:
    if isinstance(value, Mapping):
        for key, item in value.items():
            _check_options(item, f"{where}.{key}")
    elif isinstance(value, str) and (
        _SECRET_OPTION.fullmatch(where.rpartition(".")[2]) or redact(value) != value
    ):
        raise ConfigError(
            f"{where} may be secret, and the Jobs API would show it. "
            "Let the function read it from the nodes' environment instead."
        )


def requirements(extras: Collection[str] = ()) -> list[str]:
    """Without Ray: a job must use the cluster's own."""
    try:
        listed = metadata.requires("raypipe") or []
    except metadata.PackageNotFoundError:
        raise ConfigError(
            "--install needs raypipe to be installed here, to know its dependencies. "
            "Run `pip install .` in a clone of its repository."
        ) from None
    of_extras = (re.fullmatch(r"(.*?) *; extra == .(\w+).", each) for each in listed)
    chosen = [match[1] for match in of_extras if match and match[2] in extras]
    return [each for each in listed if not re.search(r"^ray\b|extra ==", each)] + chosen


def _extras(value: Any) -> set[str]:
    """Those that the URLs among some settings need."""
    if isinstance(value, dict | list):
        return set().union(*map(_extras, value.values() if isinstance(value, dict) else value))
    extra = backend_of(value).extra if isinstance(value, str) and "://" in value else None
    return {extra} if extra else set()


def _given(value: Any) -> Any:
    """Only what was set, as plain data."""
    if isinstance(value, BaseModel):
        given = {key: getattr(value, key) for key in sorted(value.model_fields_set)}
        return {
            key: list(map(_step, each)) if key == "steps" else _given(each) for key, each in given.items()
        }
    if type(value) is dict:
        return {key: _given(item) for key, item in value.items()}
    if isinstance(value, list | tuple):
        return list(map(_given, value))
    if isinstance(value, date):
        return value.isoformat()
    if isinstance(value, os.PathLike):
        return os.fspath(value)
    return int(value) if isinstance(value, int) and not isinstance(value, bool) else value


def _step(entry: dict[str, Any]) -> dict[str, Any]:
    """A function's options must reach it as they are."""
    return dict(entry) if "python" in entry else _given(entry)


def _absolute(path: str) -> str:
    path = path.removeprefix("file://")
    return path if "://" in path else os.path.abspath(os.path.expanduser(path))


def _withhold(options: Any, where: str) -> Iterator[str]:
    keys = list(options) if isinstance(options, dict) else []
    # Without its secret, the name of an Azure principal would keep the nodes from using their own.
    principal = ("client_id", "tenant_id") if "client_secret" in keys else ()
    for key in keys:
        if _CREDENTIALS.fullmatch(str(key)) or key in principal:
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
        raise ConfigError(
            f"{where}: a {type(value).__name__} cannot be sent to a cluster. Use text or a number."
        )
    elif isinstance(value, str) and redact(value) != value:
        raise ConfigError(
            f"{where}: {redact(value)} has a password or a query that may be secret, and the Jobs API "
            "would show it. Give the nodes credentials instead."
        )
