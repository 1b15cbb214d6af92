"""From a loader's settings to its streams: what is at each place, and what it inherits."""

import contextlib
import re
from dataclasses import dataclass, replace
from typing import Any

from raypipe.config import LoaderConfig, StreamConfig, shared_options
from raypipe.config.loader import StreamStorage, storable
from raypipe.dataset import Dataset, Split
from raypipe.errors import ConfigError, DeniedError
from raypipe.loader.shards.foreign import foreign_shards
from raypipe.loader.shards.own import own_shards
from raypipe.loader.shards.streams import TOKEN_COLUMNS, Stream
from raypipe.manifest.store import Store
from raypipe.manifest.version import Version
from raypipe.storage import Location

# The paths that mosaicml-streaming is given for a raypipe dataset.
_INSIDE_DATASET = re.compile(r"(.*)/(?:mds|parquet)(?:/(\w+)(?:/([\w.-]+))?)?", re.S)


@dataclass(frozen=True)
class _Own:
    """A raypipe dataset, and what the way to it says of the version, the split and the source."""

    store: Store
    version: Version
    number: int | None  # None if any version would have done
    split: str | None = None
    source: str | None = None


class Opener:
    """Streams of one dataset get the same version, even if a build publishes meanwhile."""

    def __init__(self, data: Dataset | Split | None) -> None:
        self._data = data
        self._versions: dict[tuple[str, int | None], Version | None] = {}

    def has_dataset(self, config: LoaderConfig) -> bool:
        """Whether the loader itself names data. `local` alone may be just a cache for its streams."""
        if self._data is not None or config.remote:
            return True
        return bool(config.local and self._own("default", StreamConfig.checked({}), config))

    def defaults(self, config: LoaderConfig) -> dict[str, Any]:
        """The settings stored with the datasets that `config` names, for the keys that it does not set."""
        found: dict[str, Any] = {}
        for name, stream in _listed(config).items():
            if not (own := self._own(name, stream, config)):
                continue
            try:
                stored = storable(own.version.loader)
            except ValueError as error:
                raise ConfigError(
                    f"The loader defaults that are stored with {own.store.root} cannot be used: "
                    f"{str(error).rstrip('.')}. Upgrade raypipe if a newer release built the dataset. "
                    "Otherwise correct the loader section of its config, and build again."
                ) from None
            is_other_mix = config.streams or own.source or (own.split or "train") != "train"
            for key in stored.keys() - config.model_fields_set:
                if is_other_mix and key in ("streams", "epoch_size", "phases"):
                    continue
                if found.setdefault(key, stored[key]) != stored[key]:
                    raise ConfigError(
                        f"The streams' datasets store different defaults for {key}: {found[key]} and "
                        f"{stored[key]}. Choose one, and pass it to the loader as {key}."
                    )
        return found

    def with_phase_streams(self, config: LoaderConfig) -> LoaderConfig:
        """Without `streams`, phases that name sources make a stream of each source."""
        named = {name for phase in config.phases or () for name in phase.named}
        if config.streams or named <= {"default"}:
            return config
        if not (own := self._own("default", StreamConfig.checked({}), config)) or own.source:
            return config
        sources = own.version.sources
        if unknown := named - set(sources):
            raise ConfigError(
                f'phases: "{min(unknown)}" is not the name of a stream or source. '
                f"Use one of the sources of {own.store.root}: {', '.join(sources)}."
            )
        is_all_named = all(phase.named for phase in config.phases or ())
        streams = {name: StreamConfig.checked({}) for name in sources if name in named or not is_all_named}
        return config.model_copy(update={"streams": streams})

    def streams(self, config: LoaderConfig) -> list[Stream]:
        listed = _listed(config)
        streams = [self._stream(name, stream, config) for name, stream in listed.items()]
        has_version = any(stream.version_number == config.version for stream in streams)
        if config.version and not (has_version or all(stream.version for stream in listed.values())):
            raise ConfigError(
                f"version is {config.version}, but each stream has a remote of its own that it does not "
                "apply to. Set version on the streams that it is meant for."
            )
        for stream in streams:  # beside other tools' MDS, the loader's column is meant for that
            if listed[stream.name].token_column or all(each.version for each in streams):
                _check_column(stream)
        return streams

    def _stream(self, name: str, given: StreamConfig, loader: LoaderConfig) -> Stream:
        config = _inheriting(given, loader)
        is_open = self._data is not None and not config.remote
        cache = Location.of(config.local) if config.local else None
        if cache and not cache.is_local and (is_open or config.remote):
            raise ConfigError(
                f"local must be a folder on this machine, not {cache}, because the loader caches shards in "
                "it. Give a local path, or leave out local."
            )
        folder = cache.path if cache and (is_open or cache != _place(name, config)) else None
        if not (own := self._own(name, given, loader)):
            return _foreign(name, config, folder)
        has_own_place = given.remote or (given.local and not (is_open or loader.remote))
        source = _source(name, given, own, may_go_by_name=bool(loader.streams) and not has_own_place)
        split = own.split or "train"
        shards = own_shards(own.store, own.version, split, source)
        config = config.model_copy(update={"split": split, "source": source, "version": own.number})
        return Stream(name, config, own.store.root, shards, folder, own.version)

    def _own(self, name: str, given: StreamConfig, loader: LoaderConfig) -> _Own | None:
        config = _inheriting(given, loader)
        if (data := self._data) is not None and not config.remote:
            if config.version not in (None, number := data._version.number):
                raise ConfigError(
                    f"version is {config.version}, but the open dataset is at version {number}. Give its URL "
                    f"to the loader instead, or open it with version={config.version}."
                )
            return _Own(data._store, data._version, number, config.split)

        def at(root: Location) -> _Own | None:
            number = config.version or self._inherited_version(root, loader)
            version = self._version(root, number)
            return _Own(Store(root), version, number) if version else None

        def inside(folder: Location) -> _Own | None:
            match = _INSIDE_DATASET.fullmatch(folder.path)
            own = at(folder.at(match[1])) if match else None
            return replace(own, split=match[2], source=match[3]) if own and match else None

        place = _place(name, config)
        if own := at(place):
            return replace(own, split=config.split)
        if not config.split:
            return inside(place)
        named, below = inside(place), inside(place / config.split)
        # To mosaicml-streaming a split is any subfolder, so below a split's folder it may be a source.
        if not (named and named.split) or (below and below.source in below.version.sources):
            return below
        if config.split != named.split:
            raise ConfigError(
                f'split is "{config.split}", but {place} lies in the split "{named.split}". '
                f"Give the dataset's own URL, {named.store.root}, or leave out split."
            )
        return named

    def _inherited_version(self, root: Location, loader: LoaderConfig) -> int | None:
        """A loader's version is that of its own dataset, if it has one, and says nothing of another."""
        if not loader.version:
            return None
        if self._data is not None and not loader.remote:
            home = self._data._store.root
        elif loader.remote or (loader.local and not all(each.remote for each in _listed(loader).values())):
            home = _place("default", loader)
        else:
            return loader.version
        return loader.version if is_within(home, root) else None

    def _version(self, root: Location, number: int | None) -> Version | None:
        if (key := (str(root), number)) not in self._versions:
            store, numbers = Store(root), []
            with contextlib.suppress(DeniedError):  # one may read another tool's MDS without a right to list
                numbers = store.version_numbers()
            self._versions[key] = store.version(number) if numbers else None
        return self._versions[key]


def is_within(place: Location, folder: Location) -> bool:
    return f"{place}/".startswith(f"{folder}/")


def _listed(config: LoaderConfig) -> dict[str, StreamConfig]:
    return config.streams or {"default": StreamConfig.checked({})}


def _inheriting(stream: StreamConfig, loader: LoaderConfig) -> StreamConfig:
    unset = [key for key in StreamStorage.model_fields if getattr(stream, key) is None]
    inherited = {key: getattr(loader, key) for key in unset if not (key == "version" and stream.remote)}
    if stream.remote and inherited.get("storage_options"):
        inherited["storage_options"] = shared_options(stream.remote, inherited["storage_options"])
    return stream.model_copy(update=inherited)


def _place(name: str, config: StreamStorage) -> Location:
    if not (url := config.remote or config.local):
        raise ConfigError(
            f'No data was given for the stream "{name}". Pass a dataset, its folder or its URL as the '
            "loader's first argument, or set remote or local."
        )
    return Location.of(url, config.storage_options)


def _source(name: str, given: StreamConfig, own: _Own, may_go_by_name: bool) -> str | None:
    """The one that the stream's key, its place or its name chooses. None stands for all."""
    is_source = name in own.version.sources
    if not own.source:
        return given.source or (name if may_go_by_name and (is_source or not given.split) else None)
    asked = given.source or (name if may_go_by_name and is_source and not given.split else own.source)
    if asked != own.source:
        raise ConfigError(
            f'The stream "{name}" asks for the source "{asked}", but its place is the folder of the source '
            f'"{own.source}". Give the dataset\'s own URL, {own.store.root}.'
        )
    return asked


def _check_column(stream: Stream) -> None:
    if stream.version and (column := stream.config.token_column) not in (None, *TOKEN_COLUMNS):
        raise ConfigError(
            f'token_column is "{column}", but {stream.folder} is a raypipe dataset, whose tokens are in '
            f'"{stream.version.recipe.columns.ids}". Set token_column only for other tools\' MDS.'
        )


def _foreign(name: str, config: StreamConfig, cache: str | None) -> Stream:
    place = _place(name, config)
    for folder in [place / config.split] if config.split else [place, place / "train"]:
        # Never cached: an old index would hide what has been added since.
        if (data := (folder / "index.json").read_if_present()) is not None:
            if config.source or config.version:
                raise ConfigError(
                    f"{folder} was not written by raypipe, so it has no sources or versions. "
                    f'Leave out source and version for the stream "{name}".'
                )
            return Stream(name, config, folder, foreign_shards(folder / "index.json", data, config), cache)
    index = f"{config.split}/index.json" if config.split else "index.json"
    raise ConfigError(
        f"No raypipe dataset has been published at {place}, and it holds no {index} of MDS. Give the output "
        "of a build that has finished, or a folder of MDS."
    )
