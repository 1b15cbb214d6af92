"""Reads the ids that the setting `exclude` lists."""

from raypipe.config import Config
from raypipe.errors import ConfigError, StorageError
from raypipe.manifest.id_list import IdList
from raypipe.storage import Location


def excluded_ids(config: Config) -> IdList:
    if not isinstance(url := config.exclude, str):
        return IdList(url)
    file = Location.of(url, config.options_for(url))
    try:
        text = file.read().decode()
    except StorageError as error:
        raise ConfigError(f"exclude names a file of ids, and one id goes in a list: [ID]. {error}") from None
    except UnicodeDecodeError:
        text = "\0"
    if "\0" in text:
        raise ConfigError(f"exclude: {file} is not text in UTF-8. Save it as that, with an id on each line.")
    lines = (line.lstrip("\ufeff").strip() for line in text.replace("\r", "\n").split("\n"))
    return IdList(filter(None, lines))
