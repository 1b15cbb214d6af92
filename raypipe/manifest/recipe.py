"""The stored settings of a version. As in `records`, a new field needs a default."""

from collections.abc import Collection, Mapping
from functools import cached_property
from typing import Any, Literal

import msgspec
from msgspec import Struct, field

from raypipe.config import MdsConfig, PackingConfig, ReadConfig
from raypipe.formats.columns import Columns
from raypipe.manifest.scalars import Name, Natural
from raypipe.tokenize.spec import TokenRules

FIRST_PACKING_KEYS = {"strategy", "seq_len", "overflow"}  # every release stores these
_CURATION_KEYS = {"id_field", "into", "steps"}  # of a source


class Quota(Struct, frozen=True):
    """What is sampled from a split."""

    measure: Literal["rows", "tokens"]
    amount: Natural
    weights: dict[str, float]  # by source; with none, each gives in proportion to what it has


class Dedup(Struct, frozen=True, omit_defaults=True):
    mode: Literal["exact", "near"]
    ngram: Natural = 0  # these two are for `near`
    threshold: float = 0.0
    prefer: tuple[str, ...] = ()

    @property
    def signing(self) -> "Dedup":
        """What the signatures in the pool depend on."""
        return Dedup(self.mode, self.ngram)


class Recipe(Struct, frozen=True, dict=True, omit_defaults=True):
    """Every setting that changes the output. Sections are kept as they appear in a config."""

    tokenizer: TokenRules
    packing: dict[str, Any]
    formats: dict[str, dict[str, Any]]  # each format's settings
    splits: dict[Name, float]
    seed: int
    sources: dict[str, dict[str, Any]]  # how each is read, with its `into` and `steps`, but not where it is
    split_packing: dict[str, dict[str, Any]] = {}  # where it differs from `packing`
    quotas: dict[str, Quota] = {}  # by split
    own_columns: Columns | None = field(default=None, name="columns")  # None for the plain three
    chat_template: str | None = None  # its fingerprint
    preset: str | None = None
    rebuilds: Natural = 0  # so far. It is in each unit's key, so that a rebuild reuses nothing from before it
    split_by: Literal["text", "id"] = "text"
    dedup: Dedup | None = None
    exclude: str | None = None  # the fingerprint of the ids

    def reading(self, source: str) -> ReadConfig:
        return reading_of(self.sources[source])

    def for_documents(self, splits: Collection[str | None]) -> "Recipe":
        """Without what may change while stored documents stay, and the splits of no share but `splits`."""
        kept = {name: share for name, share in self.splits.items() if share or name in splits}
        return msgspec.structs.replace(
            self,
            splits=kept,
            split_packing={name: own for name, own in self.split_packing.items() if name in kept},
            dedup=self.dedup and self.dedup.signing,
            exclude=None,
        )

    def step_names(self, source: str) -> list[str]:
        return list(dict.fromkeys(step["name"] for step in self.sources.get(source, {}).get("steps", ())))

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
        return bool(self.quotas or self.dedup)

    @property
    def format(self) -> int:
        """The lowest that holds it, so that earlier releases read what they can and refuse the rest."""
        is_curated = self.dedup or self.exclude or self.split_by != "text" or not all(self.splits.values())
        if is_curated or any(_CURATION_KEYS & own.keys() for own in self.sources.values()):
            return 3
        is_plain = self.packing.keys() == FIRST_PACKING_KEYS and self.formats.keys() <= {"parquet", "mds"}
        additions = (self.split_packing, self.quotas, self.own_columns, self.preset)
        return 1 if is_plain and not any(additions) else 2

    @property
    def mds(self) -> MdsConfig:
        return MdsConfig.checked(self.formats["mds"])


def reading_of(settings: Mapping[str, Any]) -> ReadConfig:
    """From a source's entry in a recipe."""
    return ReadConfig.checked({key: value for key, value in settings.items() if key not in ("into", "steps")})
