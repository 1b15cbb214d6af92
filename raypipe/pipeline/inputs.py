"""List the files of a source that is given by paths."""

import re
from collections.abc import Collection
from dataclasses import dataclass, field

from raypipe.config import Config, SourceConfig
from raypipe.errors import ConfigError, redact
from raypipe.manifest import layout
from raypipe.manifest.records import Recipe, Shard
from raypipe.manifest.store import Store
from raypipe.pipeline.mds_inputs import indexed_shards
from raypipe.pipeline.readers.registry import READERS, format_and_codec
from raypipe.storage import Info, Location, matching, stamp

# What other tools leave beside their data: hidden files, work in progress, markers and paperwork.
_NOT_DATA = re.compile(
    r"(^|/)(\.|(_temporary|_delta_log|__MACOSX)/)"
    r"|(^|/)(_[^./]*|(README|LICEN[SC]E)(\.(md|txt))?|dataset_infos?\.json)$"
    r"|\.(crc|md5|sha1|sha256)$"
)


@dataclass(frozen=True)
class StoredShard:
    """A shard of a raypipe dataset that is an input."""

    store: Store
    recipe: Recipe
    shard: Shard
    split: str | None  # if its documents stay in theirs


@dataclass(frozen=True, slots=True)
class InputFile:
    name: str  # identifies the file from run to run; holds no secret
    label: str  # its path below the source's root, which is the same wherever the source is kept
    location: Location
    size: int
    stamp: str
    format: str
    codec: str | None = None
    inflated_size: int | None = None  # where an index gives it
    staged_from: str | None = None  # a file on the driver that must be copied to `location` first
    stored: StoredShard | None = None

    @property
    def on_driver(self) -> Location:
        """Where the driver can read it before the build has begun."""
        return Location.of(self.staged_from) if self.staged_from else self.location


@dataclass
class Listing:
    files: list[InputFile] = field(default_factory=list)
    ignored: dict[str, str] = field(default_factory=dict)  # why each was passed over


def list_paths(
    name: str, source: SourceConfig, config: Config, output: Location, published: Collection[str] | None
) -> Listing:
    """Each file once, in order of name within each path.

    `published` names the source's files in the newest version, and is None for a new source. A path that
    gives no file is an error, unless its files were deleted and `on_deleted_input` allows that.
    """
    files: dict[str, InputFile] = {}
    ignored: dict[str, str] = {}
    paths = source.path or ()
    for index, url in enumerate(paths):
        location = Location.of(url, config.options_for(url, source))
        root, matches = matching(location)
        if f"{root.path}/dataset_dict.json" in matches:
            raise ConfigError(
                f"{root} holds a saved DatasetDict. Give it as sources.{name}.dataset with a split, "
                "or name the folder of one split."
            )
        if len(paths) > 1 and any(path.startswith(f"{root.path}/{layout.VERSIONS}/") for path in matches):
            raise ConfigError(f"sources.{name}: {root} is a raypipe dataset. Make it a source of its own.")
        usable = 0
        shards = indexed_shards(location, matches) if source.format == "mds" else None
        for path, info in sorted(matches.items()):
            file = location.at(path)
            if str(file).startswith(f"{output}/"):
                continue
            below = path.removeprefix(root.path).lstrip("/")
            format, codec = format_and_codec(redact(path))
            format, inflated_size = source.format or format, None
            is_data = path == location.path or not (
                _NOT_DATA.search(below) or _describes_saved_dataset(path, matches)
            )
            if shards is not None:
                is_data, (codec, inflated_size) = path in shards, shards.get(path, (None, None))
            if not is_data:
                ignored[str(file)] = "not data"
            elif format is None:
                ignored[str(file)] = f"unknown extension; sources.{name}.format would read it"
            else:
                label = f"{index}/{below}" if len(paths) > 1 else below
                found = input_file(str(file), label, file, info, format, codec, inflated_size)
                first = files.setdefault(found.name, found)
                if first.location.path != path:
                    raise ConfigError(
                        f"sources.{name}: two URLs for {file} differ only in their query, which is not "
                        "recorded since it may be secret. Put them in separate sources."
                    )
                usable += 1
        if not usable and (config.on_deleted_input == "fail" or not _was_emptied(location, published)):
            raise ConfigError(_nothing_found(name, location, ignored if matches else {}))
    return Listing(list(files.values()), {file: why for file, why in ignored.items() if file not in files})


def _was_emptied(location: Location, published: Collection[str] | None) -> bool:
    """As opposed to misspelt. A source whose rows have all been dropped may stay empty."""
    stem = re.split(r"[*?\[]", str(location))[0]
    below = stem if stem != str(location) else f"{stem}/"
    return published is not None and (
        not published or any(file == str(location) or file.startswith(below) for file in published)
    )


def input_file(
    name: str,
    label: str,
    location: Location,
    info: Info | None,
    format: str,
    codec: str | None = None,
    inflated_size: int | None = None,
) -> InputFile:
    if info is None or info["type"] != "file":
        raise ConfigError(f"{location} is missing, a broken link or a pipe. Inputs must be ordinary files.")
    if info["size"] is None:
        raise ConfigError(f"The server does not give the size of {location}. Download the file first.")
    if codec and format == "parquet":
        raise ConfigError(f"{location} is Parquet inside a .{codec} archive. Unpack it first.")
    return InputFile(name, label, location, info["size"], stamp(info), format, codec, inflated_size)


def _describes_saved_dataset(path: str, matches: dict[str, Info]) -> bool:
    folder, _, filename = path.rpartition("/")
    return filename == "state.json" and f"{folder}/dataset_info.json" in matches


def _nothing_found(name: str, location: Location, ignored: dict[str, str]) -> str:
    if not ignored:
        return f"sources.{name}: no file matches {location}."
    return (
        f"sources.{name}: nothing at {location} is known as data (found {next(iter(ignored))}). "
        f"Set sources.{name}.format to one of: {', '.join(READERS)}."
    )
