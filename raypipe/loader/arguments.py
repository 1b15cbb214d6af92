"""The arguments of `raypipe.dataloader` as one set of settings. The stronger wins, and none is ignored."""

import os
from collections.abc import Sequence
from typing import Any

from raypipe.config import LoaderConfig, Override, StreamConfig, shared_options, with_overrides
from raypipe.config.loader import named_streams
from raypipe.dataset import Dataset, Split
from raypipe.errors import ConfigError, redact
from raypipe.loader.opening import Opener, is_within
from raypipe.loader.shards.streams import Stream
from raypipe.storage import Location

Data = str | os.PathLike[str] | Dataset | Split | None
Settings = dict[str, Any]


def resolve(
    data: Data, job: Settings, config: Settings, keywords: Settings, overrides: Sequence[Override]
) -> tuple[list[Stream], LoaderConfig]:
    """`job` is what a job's config says of its output, and `config` holds the loader's own keys."""
    opened = data if isinstance(data, Dataset | Split) else None
    given = (job if opened is None else {}) | config | keywords
    first = _first_argument(data, config, keywords, given.get("storage_options"))
    given |= first
    if "streams" in given:  # so that an override can reach into a list
        given["streams"] = named_streams(given["streams"])
    opener = Opener(opened)
    settings = LoaderConfig.checked(with_overrides(_stored(opener, given, overrides) | given, overrides))
    streams = opener.streams(opener.with_phase_streams(settings))

    ways = [("the keyword", key) for key in sorted(keywords, key=lambda key: key == "streams")]
    ways += [("the first argument's", key) for key in first]
    ways += [("the override", key) for key, _ in sorted(overrides, key=lambda each: "streams" in each[0])]
    _check_streams_follow(ways, opened, settings, streams)
    return streams, settings


def _first_argument(data: Data, config: Settings, keywords: Settings, options: Any) -> Settings:
    """The settings that it stands for. `config` and keywords may repeat them, but not contradict them."""
    if data is None:
        return {}
    given = config | keywords

    def way(key: str) -> str:
        return f"the argument {key}" if key in keywords else f"{key} in config"

    if given.get("remote"):
        url = data._store.root if isinstance(data, Dataset | Split) else _location(data, options)
        if str(other := _location(given["remote"], options)) != str(url):
            raise ConfigError(
                f"The data is named twice: {url} by the first argument, and {other} by {way('remote')}. "
                "Remove one of them, or use streams to read both."
            )
    if not isinstance(data, Dataset | Split):
        return {"remote": data}
    if keywords.get("storage_options") not in (None, data._store.root.options):
        raise ConfigError(
            "storage_options cannot be changed for a dataset that is already open. Pass them to "
            "raypipe.open, or give the loader the dataset's URL."
        )
    if not isinstance(data, Split):
        return {"remote": None}
    if given.get("split") not in (None, data._name):
        raise ConfigError(
            f'The first argument is the split "{data._name}", but {way("split")} is "{given["split"]}". '
            "Pass the whole dataset, or name the split once."
        )
    return {"remote": None, "split": data._name}


def _location(url: Any, options: Any) -> Location:
    checked = LoaderConfig.checked({"remote": url, "storage_options": options})
    assert checked.remote
    return Location.of(checked.remote, shared_options(checked.remote, checked.storage_options or {}))


def _stored(opener: Opener, given: Settings, overrides: Sequence[Override]) -> Settings:
    """An override of one stream's key changes the stored streams, where `streams` replaces them."""
    whole = with_overrides(given, [each for each in overrides if not each[0].startswith("streams.")])
    if "streams" not in whole and opener.has_dataset(config := LoaderConfig.checked(whole)):
        return opener.defaults(config)
    return opener.defaults(LoaderConfig.checked(with_overrides(given, overrides)))


def _check_streams_follow(
    ways: list[tuple[str, str]], opened: Dataset | Split | None, config: LoaderConfig, streams: list[Stream]
) -> None:
    """A stream's own key outranks the loader's. That must not leave a stronger argument without effect.

    `ways` has each key that was set above `config`, weakest first, and the streams last among equals.
    """
    if not (listed := config.streams):
        return
    is_local = opened is None and not any(stream.config.remote for stream in streams)  # no mere cache
    for key in ("local" if is_local else "remote", "split", "version"):
        way, last = "", ""
        for own_way, dotted in ways:
            parts = dotted.split(".")
            if dotted == key or (parts[0] == "streams" and parts[2:] in ([], [key])):
                way, last = own_way, dotted
        asked = getattr(config, key) or (opened if key == "remote" else None)
        if last != key or asked is None:
            continue
        if not any(_follows(listed[stream.name], stream, key, asked) for stream in streams):
            if isinstance(asked, Dataset | Split):
                asked = f"version {asked._version.number} of {asked._store.root}"
            raise ConfigError(
                f"No stream would read {way} {key}, {redact(str(asked))}, since each has a {key} of its own. "
                f"Change streams.{streams[0].name}.{key}, or give other streams."
            )


def _follows(given: StreamConfig, stream: Stream, key: str, asked: Any) -> bool:
    """Whether a stream inherits the loader's value, or has one that agrees."""
    if (own := getattr(given, key)) is None:
        return True
    if isinstance(asked, Dataset | Split):
        return str(stream.folder) == str(asked._store.root) and stream.version_number == asked._version.number
    if key in ("remote", "local"):
        options = stream.config.storage_options
        return is_within(_location(own, options), _location(asked, options))
    return asked in (own, getattr(stream.config, key))
