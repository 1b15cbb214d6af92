"""The stored records. docs/format.md describes them.

Released records must stay readable: a new field needs a default, and any other change a new FORMAT.
They hold no time and no secret, so equal builds give equal bytes.
"""

from collections.abc import Iterator, Mapping
from functools import cached_property
from typing import Any, Literal

import msgspec
from msgspec import Struct, field

from raypipe.config import MdsConfig, ParquetConfig
from raypipe.errors import RaypipeError
from raypipe.formats.mds import MdsDetails
from raypipe.manifest.counts import Counts
from raypipe.manifest.layout import FORMAT_FOLDERS
from raypipe.manifest.recipe import FIRST_PACKING_KEYS, Recipe
from raypipe.manifest.scalars import InnerPath, Name, Natural

FORMAT = 3  # the highest that this release reads

# What became of a published input. One that is renamed is still read, by another name or in another source.
Fate = Literal["deleted", "changed", "renamed"]


class Part(Struct, frozen=True, omit_defaults=True, gc=False):
    """An input file, or a range of it: bytes for lines of text, rows for Parquet, or records."""

    file: str
    fingerprint: str = field(name="stamp")  # size and ETag or modification time
    bytes: Natural  # this part's share of the file's size
    start: Natural = 0
    stop: Natural | None = None
    records: bool = False  # the range is of the lines or items in a file that can be read only from its top


class StoredFile(Struct, frozen=True, gc=False):
    path: InnerPath  # from the dataset's root
    bytes: Natural
    digest: str


class MdsFile(StoredFile, frozen=True):
    details: MdsDetails


class MegatronFile(StoredFile, frozen=True):
    """The .bin."""

    index: StoredFile
    pieces: StoredFile  # the lengths of the documents or pieces in all rows


class Shard(Struct, frozen=True, omit_defaults=True, gc=False):
    """Some rows, once in each format. In a pool, the rows that can be sampled from some documents.

    A pool that waits for dedup counts each document as a row.
    """

    split: str
    rows: Natural
    tokens: Natural
    documents: Natural
    lengths: StoredFile
    parquet: StoredFile | None = None
    mds: MdsFile | None = None
    megatron: MegatronFile | None = None
    pool: StoredFile | None = None
    origins: StoredFile | None = None  # the record that each document or piece came from
    other_formats: dict[str, StoredFile] = {}  # those that have no field above
    signatures: StoredFile | None = None  # in a pool, for dedup
    sketches: StoredFile | None = None
    checksums: StoredFile | None = None  # of each row, for those who read ranges
    longest: Natural = 0  # the tokens in its longest row, if that was recorded

    def with_formats(self, files: Mapping[str, StoredFile]) -> "Shard":
        others = {name: file for name, file in files.items() if name not in self.__struct_fields__}
        own = {name: file for name, file in files.items() if name not in others}
        return msgspec.structs.replace(self, **own, other_formats=others)

    @property
    def formats(self) -> dict[str, StoredFile]:
        """The file that holds the rows, by format."""
        own = {"parquet": self.parquet, "mds": self.mds, "megatron": self.megatron}
        return {name: file for name, file in own.items() if file} | self.other_formats

    @property
    def content(self) -> "Shard":
        """What stays the same if a shard that was stored without origins or checksums is built again."""
        return msgspec.structs.replace(self, origins=None, checksums=None, longest=0)

    @property
    def files(self) -> list[StoredFile]:
        side_files = (self.megatron.index, self.megatron.pieces) if self.megatron else ()
        files = (self.lengths, *self.formats.values(), *side_files, self.pool, self.origins)
        files += (self.signatures, self.sketches, self.checksums)
        return list({file.path: file for file in files if file}.values())


class BadRecord(Struct, frozen=True):
    part: Natural  # an index into the unit's parts
    number: Natural  # line or row, from 1 at the start of the part
    cause: str


class Unit(Struct, frozen=True, omit_defaults=True, gc=False):
    """A finished unit. Storing this record commits it."""

    key: str
    source: Name
    parts: tuple[Part, ...]
    extents: tuple[Natural, ...]  # the lines or rows in each part
    counts: Counts
    shards: tuple[Shard, ...]
    engine: str
    note: str | None = None
    bad_records: tuple[BadRecord, ...] = ()  # the first few
    null_columns: tuple[str, ...] = ()  # the kept columns for which no document had a value
    revision: Natural = 0  # of the rules that made its rows; see pipeline.planning.corrections
    ids: tuple[StoredFile, ...] = ()  # of its records, if the source has an id field
    removed: tuple[StoredFile, ...] = ()  # they list the documents that were left out
    excluded: str = ""  # the fingerprint of the origins that the exclusion list named, if any

    @property
    def is_repacked(self) -> bool:
        return self.engine == "none"

    @property
    def files(self) -> list[StoredFile]:
        return [*(file for shard in self.shards for file in shard.files), *self.lists]

    @property
    def lists(self) -> tuple[StoredFile, ...]:
        """The files that belong to no shard."""
        return self.ids + self.removed

    @property
    def content(self) -> list[Shard]:
        return [shard.content for shard in self.shards]

    def imbalance(self) -> str | None:
        """None if every record and token that went in was either written or counted as dropped."""
        counts = self.counts
        left_out = counts.bad_records + sum(counts.dropped_documents.values())
        accounts = {
            "records": (counts.records, sum(shard.documents for shard in self.shards), left_out),
            "tokens": (
                counts.text_tokens + counts.special_tokens + counts.repeated_tokens,
                sum(shard.tokens for shard in self.shards),
                sum(counts.dropped_tokens.values()),
            ),
        }
        for what, (read, written, dropped) in accounts.items():
            if read != written + dropped:
                return f"{read:,} {what} went in, but {written:,} were written and {dropped:,} dropped"
        return None

    def check_accounts(self) -> None:
        if imbalance := self.imbalance():
            raise RaypipeError(
                f"The counts for {self.parts[0].file} do not balance: {imbalance}. Nothing was published. "
                "This is a fault in raypipe; please report it."
            )


class Selection(Struct, frozen=True):
    """The result of the select pass."""

    key: str
    rows: tuple[tuple[Natural, ...], ...]  # for each unit of the pool, how many each of its shards gives


class Duplicates(Struct, frozen=True, omit_defaults=True, gc=False):
    """The result of the dedup pass for one unit: what it repeats of itself and of those that outrank it."""

    key: str
    removed: tuple[StoredFile, ...] = ()
    remaining: tuple[Shard, ...] = ()  # with quotas: each shard of the pool, with the rows that it now makes
    repeated_ids: Natural = 0
    repeated_id: str | None = None  # the first of them

    @property
    def files(self) -> list[StoredFile]:
        return [*self.removed, *(shard.lengths for shard in self.remaining)]


class StoredTokenizer(Struct, frozen=True):
    name: str
    file: StoredFile
    special_ids: dict[str, int]


class Version(Struct, frozen=True, dict=True, omit_defaults=True):
    format: int
    number: Natural
    recipe: Recipe
    tokenizer: StoredTokenizer
    units: tuple[Unit, ...]  # in row order
    new_units: Natural  # those that the version before did not have
    ignored_files: dict[str, str]  # why each was passed over
    loader: dict[str, Any] = {}  # defaults for those who read it
    pool: tuple[Unit, ...] = ()  # with quotas or dedup, what `units` were selected from. Only builds read it
    selection: Selection | None = None  # what was taken from the pool
    superseded: dict[str, Natural] = {}  # documents of the version before, by the Fate of their inputs
    duplicates: tuple[Duplicates, ...] = ()  # with dedup or an id field, one for each unit

    def check(self) -> None:
        """Raises ValueError where the parts of a decoded record do not fit together."""
        recipe, splits = self.recipe, self.recipe.packings
        for name in recipe.formats.keys() - FORMAT_FOLDERS:
            raise RaypipeError(f"This raypipe does not know the dataset's format {name!r}. Upgrade raypipe.")
        if not (splits and recipe.formats):
            raise ValueError("it has no split, or no format")
        if not all(
            each.keys() >= FIRST_PACKING_KEYS for each in (recipe.packing, *recipe.split_packing.values())
        ):
            raise ValueError("its packing is incomplete")
        MdsConfig.checked(recipe.formats.get("mds", {}))
        ParquetConfig.checked(recipe.formats.get("parquet", {}))
        for unit in (*self.units, *self.pool):
            parts = len(unit.parts)
            if not 0 < parts == len(unit.extents) or any(bad.part >= parts for bad in unit.bad_records):
                raise ValueError(f"the inputs of the unit {unit.key} do not match its records")
            if any(shard.split not in splits for shard in unit.shards):
                raise ValueError(f"the unit {unit.key} has a shard of an unknown split")

    @property
    def tokenized(self) -> tuple[Unit, ...]:
        """The units that were made from the inputs."""
        return self.pool or self.units

    @property
    def files(self) -> list[StoredFile]:
        return [self.tokenizer.file, *(file for unit in self.units for file in unit.files)]

    def repeated_shards(self) -> Iterator[tuple[str, Unit, Unit]]:
        """The path of each shard that is listed more than once, with two units that list it."""
        listed: dict[str, Unit] = {}
        for unit in self.units:
            for shard in unit.shards:
                if file := next(iter(shard.formats.values()), None):
                    if file.path in listed:
                        yield file.path, listed[file.path], unit
                    listed[file.path] = unit

    @cached_property
    def sources(self) -> list[str]:
        """Their names. A released recipe may lack one that had left the config, whose rows were kept."""
        return sorted({*self.recipe.sources, *(unit.source for unit in self.units)})

    @cached_property
    def splits(self) -> dict[str, list[tuple[str, Shard]]]:
        """Each split's (source, shard) in row order. A split that got no document has none."""
        found: dict[str, list[tuple[str, Shard]]] = {split: [] for split in self.recipe.splits}
        for unit in self.units:
            for shard in unit.shards:
                found[shard.split].append((unit.source, shard))
        return found
