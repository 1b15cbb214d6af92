"""What the public functions share in taking their arguments."""

from collections.abc import Mapping
from enum import Enum
from typing import Any

from raypipe.dataset import Dataset, Split
from raypipe.errors import ConfigError
from raypipe.manifest.store import Store
from raypipe.options import Path
from raypipe.storage import Location


class _Unset(Enum):
    UNSET = "unset"

    def __repr__(self) -> str:
        return "UNSET"


# The default of an option that a config, a preset or the dataset may set too. None would override them.
UNSET: Any = _Unset.UNSET
# A value of `progress` for the command line, which prints the summary itself, on standard output.
WITHOUT_SUMMARY: Any = object()


def given(arguments: Mapping[str, Any], keys: Mapping[str, Any]) -> dict[str, Any]:
    """Of a function's `locals()`, the settings that its caller gave.

    Those in `**others` are misspelt, and go on to a check that suggests the right name, or are dotted keys.
    """
    named = {key: value for key, value in arguments.items() if key in keys and value is not UNSET}
    return named | dict(arguments["others"])


def located(
    output: Path | Dataset, version: int | None, storage_options: Mapping[str, Any] | None
) -> tuple[Store, int | None]:
    """A dataset's store and the version meant. That of an open dataset is its own, unless one is named."""
    if not isinstance(output, Dataset | Split):
        return Store(Location.of(output, storage_options)), version
    if storage_options not in (None, output._store.root.options):
        raise ConfigError("storage_options go with a URL. For an open dataset, pass them to open.")
    return output._store, output._version.number if version is None else version


def opened(output: Path | Dataset, version: int | None, storage_options: Mapping[str, Any] | None) -> Dataset:
    store, number = located(output, version, storage_options)
    return Dataset(store, store.version(number), is_version_chosen=version is not None)
