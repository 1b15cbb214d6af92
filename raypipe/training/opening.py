"""From a loader's settings to its streams: what is at each place, and what it inherits."""

import contextlib
import re
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

from raypipe.config import LoaderConfig, StreamConfig, shared_options, with_overrides
from raypipe.config.loader import Origin, storable
from raypipe.dataset import Dataset, Split
from raypipe.errors import ConfigError, DeniedError
from raypipe.manifest.records import Version
from raypipe.manifest.store import Store
from raypipe.storage import Location
from raypipe.training.streams import Stream, foreign_shards, own_shards

# The paths that mosaicml-streaming is given for a raypipe dataset.
_INSIDE_DATASET = re.compile(r"(.*)/(?:mds|parquet)(?:/(\w+)(?:/([\w.-]+))?)?", re.S)


@dataclass(frozen=True)
class _Own:
    """A raypipe dataset, and what the way to it says of the split and the source."""

    store: Store
    version: Version
    split: str | None
    source: str | None = None


class Opener:
    """Streams of one dataset get the same version, even if a build publishes meanwhile."""

    def __init__(self, data: Dataset | Split | None) -> None:
        self._data = data
        self._versions: dict[tuple[str, int | None], Version | None] = {}

    def resolve(
        self, given: dict[str, Any], overrides: Sequence[tuple[str, Any]]
    ) -> tuple[list[Stream], LoaderConfig]:
        """An override of one stream's key changes the stored streams, where `streams` replaces them."""
        may_store = "streams" not in given and (self._data is not None or "remote" in given)
        first = [(key, value) for key, value in overrides if not (may_store and key.startswith("streams."))]
        stored = self._defaults(LoaderConfig.checked(with_overrides(given, first)))
        config = LoaderConfig.checked(with_overrides(stored | given, overrides))
        return self.streams(config), config

    def _defaults(self, config: LoaderConfig) -> dict[str, Any]:
        """The settings stored with the datasets that `config` names, for the keys that it does not set."""
        found: dict[str, Any] = {}
        for name, stream in _listed(config).items():
            if not (own := self._own(name, _inheriting(stream, config))):
                continue
            try:
                stored = storable(own.version.loader)
            except ValueError as error:
                raise ConfigError(f"The loader defaults of {own.store.root}: {error}") from None
            is_other_mix = config.streams or own.source or (own.split or "train") != "train"
            for key in stored.keys() - config.model_fields_set:
                if is_other_mix and key in ("streams", "epoch_size"):
                    continue
                if found.setdefault(key, stored[key]) != stored[key]:
                    raise ConfigError(f"The streams' datasets store different defaults for {key}. Set it.")
        return found

    def streams(self, config: LoaderConfig) -> list[Stream]:
        return [self._stream(name, stream, config) for name, stream in _listed(config).items()]

    def _stream(self, name: str, given: StreamConfig, loader: LoaderConfig) -> Stream:
        config = _inheriting(given, loader)
        is_open = self._data is not None and not config.remote
        cache = Location.of(config.local) if config.local else None
        if cache and not cache.is_local and (is_open or config.remote):
            raise ConfigError(f"local must be a folder on this machine, not {cache}.")
        folder = cache.path if cache and (is_open or cache != _place(name, config)) else None
        if not (own := self._own(name, config)):
            return _foreign(name, config, folder)
        source = config.source or own.source
        has_own_place = given.remote or (given.local and not (is_open or loader.remote))
        is_named_as_source = name in own.version.sources or not given.split
        if loader.streams and not (source or has_own_place) and is_named_as_source:
            source = name
        split, number = own.split or "train", own.version.number if is_open else config.version
        shards = own_shards(own.store, own.version, split, source)
        config = config.model_copy(update={"split": split, "source": source, "version": number})
        return Stream(name, config, own.store.root, shards, folder, own.version)

    def _own(self, name: str, config: StreamConfig) -> _Own | None:
        if (data := self._data) is not None and not config.remote:
            if config.version not in (None, data._version.number):
                raise ConfigError(
                    f"version is {config.version}, but the open dataset is at another. Give its URL."
                )
            return _Own(data._store, data._version, config.split)
        place = _place(name, config)
        if version := self._version(place, config.version):
            return _Own(Store(place), version, config.split)
        inside = _INSIDE_DATASET.fullmatch((place / config.split if config.split else place).path)
        if inside and (version := self._version(root := place.at(inside[1]), config.version)):
            return _Own(Store(root), version, inside[2], inside[3])
        return None

    def _version(self, root: Location, number: int | None) -> Version | None:
        if (key := (str(root), number)) not in self._versions:
            store, numbers = Store(root), []
            with contextlib.suppress(DeniedError):  # one may read another tool's MDS without a right to list
                numbers = store.version_numbers()
            self._versions[key] = store.version(number) if numbers else None
        return self._versions[key]


def _listed(config: LoaderConfig) -> dict[str, StreamConfig]:
    return config.streams or {"default": StreamConfig.checked({})}


def _inheriting(stream: StreamConfig, loader: LoaderConfig) -> StreamConfig:
    unset = [key for key in Origin.model_fields if getattr(stream, key) is None]
    inherited = {key: getattr(loader, key) for key in unset if not (key == "version" and stream.remote)}
    if stream.remote and inherited.get("storage_options"):
        inherited["storage_options"] = shared_options(stream.remote, inherited["storage_options"])
    return stream.model_copy(update=inherited)


def _place(name: str, config: StreamConfig) -> Location:
    if not (url := config.remote or config.local):
        raise ConfigError(f'No data for the stream "{name}". Give a dataset or its URL, or remote or local.')
    return Location.of(url, config.storage_options)


def _foreign(name: str, config: StreamConfig, cache: str | None) -> Stream:
    place = _place(name, config)
    for folder in [place / config.split] if config.split else [place, place / "train"]:
        # Never cached: an old index would hide what has been added since.
        if (data := (folder / "index.json").read_if_present()) is not None:
            if config.source or config.version:
                raise ConfigError(f"{folder} was not written by raypipe, so it has no sources or versions.")
            return Stream(name, config, folder, foreign_shards(folder / "index.json", data, config), cache)
    index = f"{config.split}/index.json" if config.split else "index.json"
    raise ConfigError(f"No raypipe dataset has been published at {place}, and it holds no {index} of MDS.")
