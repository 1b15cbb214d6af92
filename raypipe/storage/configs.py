"""A config at a URL, fetched with the retries that any other file gets."""

import os

import fsspec

from raypipe.config.load import MAX_READ_BYTES, Base, parse_config
from raypipe.errors import ConfigError, DeniedError, MissingFileError, StorageError
from raypipe.storage.location import Location


def fetch_config(config: Base) -> Base:
    """The settings at a URL. Any other config is passed on as it is.

    An outage is a StorageError, so that a scheduler tries the run again. A missing config is a ConfigError.
    """
    if not (isinstance(config, str | os.PathLike) and "://" in os.fspath(config)):
        return config
    location = Location.of(config)

    def read(fs: fsspec.AbstractFileSystem) -> bytes:
        with fs.open(location.path, "rb") as file:
            return file.read(MAX_READ_BYTES)

    try:
        data = location.attempt("read the config", read)
    except StorageError as error:
        if location.is_local or isinstance(error, MissingFileError | DeniedError):
            raise ConfigError(str(error)) from None
        raise
    if not data and (location.info() or {}).get("type") == "directory":  # S3 reads one as an empty file
        raise ConfigError(f"Cannot read the config {location}: it is a folder. Name the YAML file in it.")
    return parse_config(str(location), data)
