"""Libraries that raypipe-skinny leaves out, or that are slow to import."""

import contextlib
import importlib
import sys
from collections.abc import Iterator
from importlib import metadata
from typing import Any

from raypipe.errors import ConfigError, describe


def if_imported(name: str) -> Any:
    """The module or None. Unlike `sys.modules`, this waits for an import that another thread has begun."""
    return importlib.import_module(name) if sys.modules.get(name) else None


def is_instance(value: Any, module: str, *classes: str) -> bool:
    """This imports nothing, since whoever has such a value has imported its library."""
    library = if_imported(module)
    return bool(library) and isinstance(value, tuple(getattr(library, name) for name in classes))


def _is_skinny() -> bool:
    """A cluster's node may have neither distribution, since a submitted job brings its own code."""
    whole, skinny = (any(metadata.distributions(name=name)) for name in ("raypipe", "raypipe-skinny"))
    return skinny and not whole


def require_full_install(action: str) -> None:
    """Call this before importing the pipeline, whose libraries may be absent or too old for exact tokens."""
    if _is_skinny():
        raise ConfigError(
            f"{action} needs the full raypipe package, and this environment has raypipe-skinny, which reads "
            "datasets but cannot build them. Make another environment for building, and run `pip install .` "
            "there from a clone of raypipe's repository."
        )


def extra_command(extra: str) -> str:
    """What installs an extra of the distribution in use, when it is run in a clone of the repository."""
    return f'pip install "{"./skinny" if _is_skinny() else "."}[{extra}]"'


@contextlib.contextmanager
def needing(requirement: str, action: str) -> Iterator[None]:
    """Put this around the import of a library that may be absent or too old."""
    try:
        yield
    except ImportError as error:
        raise ConfigError(
            f'{action} needs {requirement} ({describe(error)}). Run: pip install "{requirement}"'
        ) from error
