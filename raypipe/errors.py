"""The errors that users see. Each message names the thing, the cause and the way out."""


class RaypipeError(Exception):
    """A run failed. The command exits with status 1."""


class ConfigError(RaypipeError, ValueError):
    """The call or the config is wrong. The command exits with status 2."""


class StorageError(RaypipeError):
    """A file could not be listed, read or written."""


class MissingFileError(StorageError):
    """A file or bucket does not exist."""


def describe(error: BaseException) -> str:
    """One line that says what a library's exception is about."""
    lines = str(error).strip().splitlines()
    return lines[0] if lines else type(error).__name__
