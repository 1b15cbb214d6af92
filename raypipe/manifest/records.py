"""The stored records. docs/format.md describes them.

Released records must stay readable: a new field needs a default, and any other change a new FORMAT.
They hold no time and no secret, so equal builds give equal bytes.
"""

from collections.abc import Iterable, Iterator, Mapping
from functools import cached_property
from typing import Annotated, Any, Literal, Self

import msgspec
from msgspec import Meta, Struct, field

from raypipe.config import MdsConfig, PackingConfig, ParquetConfig
from raypipe.errors import RaypipeError
from raypipe.formats.columns import Columns
from raypipe.formats.mds import MdsDetails
from raypipe.manifest.layout import FORMAT_FOLDERS
from raypipe.tokenize.spec import TokenRules

FORMAT = 2  # the highest that this release reads

_FIRST_PACKING_KEYS = {"strategy", "seq_len", "overflow"}  # every release stores these

Natural = Annotated[int, Meta(ge=0, le=2**63 - 1)]
# No part may be empty or "..", so a record cannot point outside its dataset.
InnerPath = Annotated[str, Meta(pattern=r"\A\.?\w[\w.-]*(/\w[\w.-]*)*\Z")]
Name = Annotated[str, Meta(pattern=r"\A\w[\w.-]*\Z")]  # becomes a folder
# What became of a published input. One that is renamed is still read, by another name or in another source.
Fate = Literal["deleted", "changed", "renamed"]


class Quota(Struct, frozen=True):
    """What is sampled from a split."""

    measure: Literal["rows", "tokens"]
    amount: Natural
    weights: dict[str, float]  # by source; with none, each gives in proportion to what it has


class Recipe(Struct, frozen=True, dict=True, omit_defaults=True):
    """Every setting that changes the output. Sections are kept as they appear in a config."""

    tokenizer: TokenRules
    packing: dict[str, Any]
    formats: dict[str, dict[str, Any]]  # each format's settings
    splits: dict[Name, float]
    seed: int
    sources: dict[str, dict[str, Any]]  # how each is read, not where it is
    split_packing: dict[str, dict[str, Any]] = {}  # where it differs from `packing`
    quotas: dict[str, Quota] = {}  # by split
    own_columns: Columns | None = field(default=None, name="columns")  # None for the plain three
    chat_template: str | None = None  # its fingerprint
    preset: str | None = None
    rebuilds: Natural = 0  # so far. It is in each unit's key, so that a rebuild reuses nothing from before it

    @cached_property
    def packings(self) -> dict[str, PackingConfig]:
        """By split."""
        return {
            name: PackingConfig.checked(self.split_packing.get(name, self.packing)) for name in self.splits
        }

    @property
    def columns(self) -> Columns:
        return self.own_columns or Columns(self.tokenizer.dtype)

    @property
    def needs_selection(self) -> bool:
        """Whether some setting must see all documents before any row can be written."""
        return bool(self.quotas)

    @property
    def format(self) -> int:
        """The lowest that holds it, so that earlier releases read what they can and refuse the rest."""
        is_plain = self.packing.keys() == _FIRST_PACKING_KEYS and self.formats.keys() <= {"parquet", "mds"}
        additions = (self.split_packing, self.quotas, self.own_columns, self.preset)
        return 1 if is_plain and not any(additions) else 2

    @property
    def mds(self) -> MdsConfig:
        return MdsConfig.checked(self.formats["mds"])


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
    """Some rows, once in each format. In a pool, the rows that can be sampled from some documents."""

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
        """What stays the same if a shard that was stored without origins is built again."""
        return msgspec.structs.replace(self, origins=None)

    @property
    def files(self) -> list[StoredFile]:
        side_files = (self.megatron.index, self.megatron.pieces) if self.megatron else ()
        files = (self.lengths, *self.formats.values(), *side_files, self.pool, self.origins)
        return list({file.path: file for file in files if file}.values())


class Counts(Struct, omit_defaults=True, gc=False):
    """What went in and what was left out. What was written is counted in the shards."""

    records: Natural = 0
    bad_records: Natural = 0
    null_documents: Natural = 0
    empty_documents: Natural = 0
    overflow_documents: Natural = 0
    truncated_documents: Natural = 0
    reference_documents: Natural = 0  # sent past the fast engine by its guard
    text_bytes: Natural = 0
    text_tokens: Natural = 0
    special_tokens: Natural = 0
    overflow_tokens: Natural = 0
    truncated_tokens: Natural = 0
    short_documents: Natural = 0
    short_tokens: Natural = 0
    tail_documents: Natural = 0
    tail_tokens: Natural = 0
    unsampled_documents: Natural = 0
    unsampled_tokens: Natural = 0
    repeated_tokens: Natural = 0  # the second and later copies, where windows overlap
    special_text_messages: Natural = 0  # messages of conversations that spell a special token
    dropped: dict[str, Natural] = {}  # documents, by the reasons of steps that have no field above

    def drop(self, reason: str, documents: int) -> None:
        """Counts documents that are left out before they have tokens."""
        if reason == "null":
            self.null_documents += documents
        elif reason == "empty":
            self.empty_documents += documents
        elif documents:
            self.dropped[reason] = self.dropped.get(reason, 0) + documents

    @property
    def dropped_documents(self) -> dict[str, int]:
        always = {
            "null": self.null_documents,
            "empty": self.empty_documents,
            "overflow": self.overflow_documents,
        }
        own = always | self._dropped_if_asked("documents")
        return own | {reason: own.get(reason, 0) + count for reason, count in self.dropped.items()}

    @property
    def dropped_tokens(self) -> dict[str, int]:
        always = {"truncated": self.truncated_tokens, "overflow": self.overflow_tokens}
        return always | self._dropped_if_asked("tokens")

    def _dropped_if_asked(self, what: str) -> dict[str, int]:
        counts = {reason: getattr(self, f"{reason}_{what}") for reason in ("short", "tail", "unsampled")}
        return {reason: count for reason, count in counts.items() if count}

    @classmethod
    def total(cls, counts: Iterable[Self]) -> Self:
        counts = list(counts)
        columns = zip(*(msgspec.structs.astuple(each)[:-1] for each in counts), strict=True)
        sums: list[Any] = list(map(sum, columns))
        total = cls(*sums)
        for reason, documents in sorted(pair for each in counts for pair in each.dropped.items()):
            total.drop(reason, documents)
        return total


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

    @property
    def is_repacked(self) -> bool:
        return self.engine == "none"

    @property
    def files(self) -> list[StoredFile]:
        return [file for shard in self.shards for file in shard.files]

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
    pool: tuple[
        Unit, ...
    ] = ()  # with quotas, the units that `units` were sampled from. Only builds read them
    selection: Selection | None = None  # what was taken from the pool
    superseded: dict[str, Natural] = {}  # documents of the version before, by the Fate of their inputs

    def check(self) -> None:
        """Raises ValueError where the parts of a decoded record do not fit together."""
        recipe, splits = self.recipe, self.recipe.packings
        for name in recipe.formats.keys() - FORMAT_FOLDERS:
            raise RaypipeError(f"This raypipe does not know the dataset's format {name!r}. Upgrade raypipe.")
        if not (splits and recipe.formats):
            raise ValueError("it has no split, or no format")
        if not all(
            each.keys() >= _FIRST_PACKING_KEYS for each in (recipe.packing, *recipe.split_packing.values())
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
