"""The input files of a source, as a plan sees them."""

from collections.abc import Callable, Iterable
from dataclasses import dataclass, field

from raypipe.errors import ConfigError
from raypipe.manifest.recipe import Recipe
from raypipe.manifest.records import Shard
from raypipe.manifest.store import Store
from raypipe.storage import Info, Location, file_fingerprint

COPY = "dataset "  # how the name of an input starts if it is a copy of something that is no file
_COMPRESSION_RATIO = 3


@dataclass(frozen=True)
class StoredShard:
    """A shard of a raypipe dataset that is an input."""

    store: Store
    recipe: Recipe
    shard: Shard
    split: str | None  # if its documents stay in theirs


@dataclass(slots=True, unsafe_hash=True)  # never changed, but a frozen one takes five times as long to make
class InputFile:
    name: str  # identifies the file from run to run; holds no secret
    label: str  # its path below the source's root, which is the same wherever the source is kept
    location: Location
    size: int
    fingerprint: str
    format: str
    codec: str | None = None
    decompressed_size: int | None = None  # where an index gives it
    is_copy: bool = False  # made for this build, and so its fingerprint is a hash and it cannot change
    staged_from: str | None = None  # a file on the driver that must be copied to `location` first
    stored: StoredShard | None = None

    @property
    def expansion(self) -> int:
        """About how many bytes of text one byte of the file holds."""
        return _COMPRESSION_RATIO if self.codec or self.format == "parquet" else 1

    @property
    def on_driver(self) -> Location:
        """Where the driver can read it before the build has begun."""
        return Location.of(self.staged_from) if self.staged_from else self.location


@dataclass
class Listing:
    files: list[InputFile] = field(default_factory=list)
    ignored: dict[str, str] = field(default_factory=dict)  # why each was passed over
    notes: list[str] = field(default_factory=list)
    # For a table or dataset. Takes the source and name of a published input: whether that was replaced.
    is_outdated: Callable[[str, str], bool] | None = None


def ignored_in(listings: Iterable[Listing]) -> dict[str, str]:
    return {file: why for each in listings for file, why in each.ignored.items()}


def input_file(
    name: str,
    label: str,
    location: Location,
    info: Info | None,
    format: str,
    codec: str | None = None,
    decompressed_size: int | None = None,
) -> InputFile:
    if info is None or info["type"] != "file":
        raise ConfigError(f"{location} is missing, a broken link or a pipe. Inputs must be ordinary files.")
    if info["size"] is None:
        raise ConfigError(f"The server does not give the size of {location}. Download the file first.")
    if codec and format == "parquet":
        raise ConfigError(f"{location} is Parquet inside a .{codec} archive. Unpack it first.")
    return InputFile(
        name, label, location, info["size"], file_fingerprint(info), format, codec, decompressed_size
    )
