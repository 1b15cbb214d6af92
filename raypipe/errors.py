"""The errors that users see. Each message names the thing, the cause and the way out."""

import re


class RaypipeError(Exception):
    """The base class of raypipe's errors. The message says what failed, why, and what to do.

    Catch this class to handle any failure that raypipe foresees, such as a bad record or a store that cannot
    be reached. A build that raises it keeps its finished work, so the next build resumes. The `raypipe`
    command prints the message and exits with status 1.
    """


class ConfigError(RaypipeError, ValueError):
    """An argument or a setting is wrong, so the same call would fail again.

    It is a subclass of both `RaypipeError` and `ValueError`. The `raypipe` command prints the message and
    exits with status 2.
    """


class ArgumentError(ConfigError):
    """Its message names arguments in backticks, so that the command can name its flags in their place."""


class StorageError(RaypipeError):
    """A file could not be listed, read or written."""


class MissingFileError(StorageError):
    """A file or a bucket does not exist."""


class DeniedError(StorageError):
    """The store rejected the credentials, or the credentials do not allow the operation."""


class OutageError(StorageError):
    """A temporary fault, such as a timeout or a 5xx reply, lasted through all retries. Try again later."""


class RepositoryError(DeniedError, ConfigError):
    """A repository or revision on the Hugging Face Hub does not exist, or the token gives no access to it.

    The Hub gives the same answer for a private repository as for a missing one.
    """


class UnsafeStoreError(StorageError, ConfigError):
    """The output is on a store where a version cannot be published safely.

    Publishing needs a write that fails if the file exists, and listings that show new files at once.
    """


class DamageError(RaypipeError):
    """A file of the dataset has changed since it was written. `raypipe verify` says how to repair it."""


class InputChangedError(RaypipeError):
    """An input file changed after the build had listed it. The build handles this by planning again."""


def redact(url: str) -> str:
    """A URL without its password or signature, fit for a message or a manifest."""
    url = re.sub(r"(://[^/:@]*):[^/]*@", r"\1@", url)
    url = re.sub(r"(?s)((?:^|::)(?:az|abfss?)://[^?]*)\?(?:.*&)?sig=.*", r"\1", url)  # elsewhere, ? is a glob
    return re.sub(r"(?s)((?:^|::)https?://[^?]*)\?.*", r"\1", url)


def scrub(text: str) -> str:
    """A library's text with every URL in it redacted."""
    return re.sub(r"\w+://[^\s'\"]+", lambda url: redact(url[0]), text)


def describe(error: BaseException) -> str:
    """One line that says what a library's exception is about."""
    lines = str(error).strip().splitlines()
    return scrub(lines[0]) if lines else type(error).__name__
