"""The settings of a build."""

import difflib
import math
import re
from datetime import date
from typing import Annotated, Any, Literal, Self, TypeAlias

from pydantic import (
    AfterValidator,
    BeforeValidator,
    ByteSize,
    Field,
    ModelWrapValidatorHandler,
    TypeAdapter,
    WrapValidator,
    field_validator,
    model_validator,
)

from raypipe.config.curation import DecontaminateConfig, DedupConfig, Exclude
from raypipe.config.formats import OUTPUT_FORMATS, PASSAGES_SPLIT
from raypipe.config.loader import storable
from raypipe.config.packing import PackingConfig, SplitConfig
from raypipe.config.presets import PRESETS, PresetName, with_defaults
from raypipe.config.section import Count, Portion, Section, SplitName, Text, listed
from raypipe.config.sources import ReadConfig, SourceConfig
from raypipe.config.steps import Steps

_Format: TypeAlias = Literal[*OUTPUT_FORMATS]  # type: ignore[valid-type]
ColumnType = Literal["str", "int", "float", "bool"]

# Our own columns, and those that a trainer would take for its input. A `text` column outranks tokens.
_RESERVED = (
    *("input_ids", "seq_lengths", "length", "labels", "prefix_ids", "target_ids"),
    *("text", "tokens", "len", "attention_mask"),
)
_SHARE: TypeAdapter[float] = TypeAdapter(Portion)


def _distinct(values: tuple[str, ...]) -> tuple[str, ...]:
    return tuple(sorted(set(values)))


def _source_name(name: str) -> str:
    if not re.fullmatch(r"[A-Za-z0-9][\w.-]{0,99}", name, re.ASCII) or name == "index.json":
        raise ValueError(
            "a source's name is a folder name. Use up to 100 letters, digits, _, . and -, and start with a "
            "letter or digit."
        )
    return name


def _share_or_section(value: Any) -> float | SplitConfig:
    """A union would report each mistake twice."""
    is_section = isinstance(value, dict | SplitConfig)
    return SplitConfig.model_validate(value) if is_section else _SHARE.validate_python(value)


def _section(split: float | SplitConfig) -> SplitConfig:
    return split if isinstance(split, SplitConfig) else SplitConfig(share=split)


def _by_name(value: Any) -> Any:
    return value if isinstance(value, dict) else {str(name): None for name in listed(value) or ()}


def _unset_defaults(value: Any, given: Any) -> None:
    """What a preset or the job's packing filled in counts as unset, so that it follows a later override."""
    if isinstance(given, Section):
        given = {key: getattr(given, key) for key in given.model_fields_set}
    if isinstance(value, Section) and isinstance(given, dict):
        value.model_fields_set.intersection_update(given)
        value = vars(value)
    if isinstance(value, dict) and isinstance(given, dict):
        for key in value.keys() & given.keys():
            _unset_defaults(value[key], given[key])


class TokenizerConfig(Section):
    name: Text
    """A name on the Hugging Face Hub, or the path or URL of a folder, a tokenizer.json or a SentencePiece
    model."""
    revision: Text | None = None
    """A branch, tag or commit on the Hub. Without it, the main branch is read."""
    bos: bool | str = "auto"
    """The token before each document. `auto` follows the tokenizer, true adds its BOS token, false adds
    nothing, and any other text is the token to add."""
    eos: bool | str = "auto"
    """The token after each document. `auto` adds the tokenizer's closing token, or else its EOS token. The
    other values are as for `bos`."""
    special_text: Literal["plain", "token"] = "plain"
    """What the spelling of a special token, such as `</s>`, means in a document: ordinary text or that
    token."""
    engine: Literal["auto", "reference"] = "auto"
    """`auto` uses a fast engine where it gives the same ids. `reference` uses only the tokenizer's own
    library."""
    chat_template: Text | None = None
    """The path or URL of a Jinja template for conversations. Without it, the tokenizer's own is used."""
    chat_date: date | None = None
    """The date for a chat template that writes today's date, as in 2025-01-31. Such a template is refused
    without it."""

    @field_validator("bos", "eos", mode="before")
    @classmethod
    def _switch_or_token(cls, value: Any) -> bool | str:
        if not isinstance(value, bool | str):
            raise ValueError('expected auto, true, false or a token as text, in quotes like "[SEP]"')
        return value


class MdsConfig(Section):
    compression: str | None = None
    """`zstd`, or with a level from 1 to 22, as in `zstd:7`. Without it, shards are uncompressed, which some
    MDS readers require and the block shuffle reads fastest."""
    hashes: Annotated[
        tuple[Literal["md5", "sha1", "sha256", "xxh64", "xxh3_64", "xxh3_128"], ...],
        BeforeValidator(listed),
        AfterValidator(_distinct),
    ] = ("sha1", "xxh64")
    """The hashes of each shard that are written into `index.json`."""

    @field_validator("compression")
    @classmethod
    def _zstd(cls, value: str | None) -> str | None:
        if value in (None, "none"):
            return None
        if not re.fullmatch(r"zstd(:([1-9]|1[0-9]|2[0-2]))?", value):
            raise ValueError("expected null, zstd, or zstd with a level from 1 to 22, such as zstd:7")
        return value


class ParquetConfig(Section):
    compression: Literal["zstd", "snappy", "none"] = "zstd"
    """How Parquet shards are compressed."""


class RayConfig(Section):
    address: Text | None = None
    """The cluster, as `host:port`, or `local` to start a Ray for this build. Without it, the build uses
    `RAY_ADDRESS` or a Ray that is running, and otherwise starts one."""
    workers: Count | None = None
    """The most units that are built at once. Without it, the build uses every CPU of the cluster."""


class Config(Section):
    """A whole job. Sections may be given as dicts."""

    output: Text
    """The folder or URL of the dataset."""
    sources: Annotated[dict[Annotated[str, AfterValidator(_source_name)], SourceConfig], Field(min_length=1)]
    """The inputs, by name. `web: PATH` is short for `web: {path: PATH}`. A name becomes a folder, so it may
    have letters, digits, `_`, `.` and `-`."""
    tokenizer: TokenizerConfig | None = None
    """The tokenizer, by its name or as a section. It is required unless a source is a raypipe dataset, which
    has its own."""
    packing: PackingConfig = PackingConfig()
    """How documents become rows. Without it, they are packed by `best_fit` into rows of 2,048 tokens."""
    formats: Annotated[
        tuple[_Format, ...],
        Field(min_length=1),
        BeforeValidator(listed),
        AfterValidator(_distinct),
    ] = ("mds", "parquet")
    """The formats to write. `passages` adds the split `retrieval` as JSONL with decoded text."""
    parquet: ParquetConfig = ParquetConfig()
    """How Parquet is written."""
    mds: MdsConfig = MdsConfig()
    """How MDS is written."""
    splits: dict[
        SplitName,
        Annotated[float | SplitConfig, WrapValidator(lambda value, _: _share_or_section(value))],
    ] = {"train": 1.0}  # noqa: RUF012
    """Each split's share of the documents, as a number or as a section with a quota or its own packing. The
    shares must add up to 1. A name may have letters, digits and `_`."""
    split_by: Literal["text", "id"] = "text"
    """Whether a hash of a document's text or of its id chooses its split."""
    steps: Steps = ()
    """Filters and transforms for every source. They run in order, after the source's own."""
    dedup: DedupConfig = DedupConfig(mode="none")
    """Which duplicates to remove: `none`, `exact`, `near`, or a section with one of these as its `mode`.
    Without it, duplicates stay."""
    decontaminate: DecontaminateConfig | None = None
    """Drops documents that share text with evaluation sets."""
    exclude: Exclude = ()
    """The ids of documents to leave out: a list, or a file with one id on each line."""
    keep_columns: Annotated[dict[Text, ColumnType | None], BeforeValidator(_by_name)] = {}  # noqa: RUF012
    """Fields of the records to store beside the tokens: a list of names, or names with their types. Each row
    must hold one document, as under `packing.strategy: none`."""
    seed: Annotated[int, Field(ge=0, lt=2**63)] = 0
    """The seed for the order of rows under `best_fit`, and for sampling quotas."""
    unit_bytes: Annotated[ByteSize, Field(ge=1000)] = ByteSize(32_000_000)
    """The amount of input that one task builds. If you leave it out, it grows from the default with the size
    of the input, up to 2 GB. A change applies only to files that are not built yet."""
    on_bad_record: Literal["fail", "skip"] = "fail"
    """Whether a record that cannot be read fails the build, or is skipped, counted and listed."""
    max_bad_share: Portion | None = None
    """The largest share of a source's new records that may be skipped as bad, from 0 to 1. Without it, the
    limit is 10% or 100 records, whichever is more."""
    on_deleted_input: Literal["fail", "keep", "drop"] = "fail"
    """What to do when an input file of the last version is gone: fail, keep its rows, or drop them."""
    preset: PresetName | None = None
    """Writes the format, columns and packing that one trainer expects."""
    storage_options: dict[str, Any] = Field({}, repr=False)
    """Options for fsspec, such as `endpoint_url`. For several stores, group them by scheme, as in `{s3:
    {anon: true}}`. They are never stored, and never sent to `hf://` or HTTP."""
    executor: Literal["auto", "ray", "in_process"] = "auto"
    """Where units are built. `auto` uses Ray if a cluster is running or there is over 64 MB to build, and
    otherwise the calling process."""
    ray: RayConfig = RayConfig()
    """Which Ray the build uses, and how much of it."""
    loader: Annotated[dict[str, Any], AfterValidator(storable)] = {}  # noqa: RUF012
    """Defaults for `raypipe.dataloader`, which are stored with the dataset."""

    @classmethod
    def _suggest(cls, key: str) -> str:
        if key in SourceConfig.model_fields and key != "source":
            return f'It is a key of a source. Set "sources.NAME.{key}", where inputs have the name default.'
        return super()._suggest(key)

    @model_validator(mode="wrap")
    @classmethod
    def _with_defaults(cls, given: Any, validate: ModelWrapValidatorHandler[Self]) -> Self:
        if not isinstance(given, dict):
            return validate(given)
        config = validate(with_defaults(given))
        _unset_defaults(config, given)
        return config

    @field_validator("splits")
    @classmethod
    def _whole(cls, splits: dict[str, float | SplitConfig]) -> dict[str, float | SplitConfig]:
        total = sum(_section(split).share for split in splits.values())
        if not math.isclose(total, 1, abs_tol=1e-6):
            raise ValueError(f"the shares add up to {total:g}, and must add up to 1")
        return dict(sorted(splits.items()))

    @field_validator("keep_columns")
    @classmethod
    def _free_names(cls, columns: dict[str, Any]) -> dict[str, Any]:
        for name in columns.keys() & _RESERVED:
            raise ValueError(
                f'"{name}" cannot be kept, because trainers give that column a meaning of its own. '
                "Copy the field to another name in a python step, and keep that."
            )
        return dict(sorted(columns.items()))

    @model_validator(mode="after")
    def _suits_preset(self) -> Self:
        if preset := PRESETS.get(self.preset):
            needs = f"the preset {self.preset} needs"
            if any(packing.strategy not in preset.strategies for packing in self.packings.values()):
                raise ValueError(f"{needs} packing.strategy: {' or '.join(preset.strategies)}")
            if preset.format not in self.formats:
                raise ValueError(f"{needs} {preset.format} among the formats")
            if "prefix" in preset.columns and not all(each.prefix_len for each in self.packings.values()):
                raise ValueError(f"{needs} a packing.prefix_len above 0")
            if self.preset == "modernbert" and self.mds.compression:
                raise ValueError(f"{needs} MDS without compression")
            for name in self.keep_columns.keys() & preset.columns.values():
                raise ValueError(f'{needs} the column name "{name}" for itself')
        return self

    @model_validator(mode="after")
    def _suits_passages(self) -> Self:
        if "passages" in self.formats:
            alone = f"formats: passages holds only the split {PASSAGES_SPLIT}"
            if not {"mds", "parquet"} & set(self.formats):
                raise ValueError(f"{alone}. Add mds or parquet, to hold them all.")
            if PASSAGES_SPLIT not in self.split_sections:
                raise ValueError(f"{alone}, and the job has none. Add it to splits.")
        return self

    @model_validator(mode="after")
    def _weights_have_quota(self) -> Self:
        weights = [source.weight for source in self.sources.values() if source.weight is not None]
        if weights and all(
            each.rows is None and each.tokens is None for each in self.split_sections.values()
        ):
            raise ValueError("a source's weight is its part of a quota. Set one, such as splits.train.rows.")
        for name, split in self.split_sections.items():
            own = [self.sources[source].weight for source in self._sources_of(name)]
            has_quota = split.rows is not None or split.tokens is not None
            if has_quota and (None in own if any(own) else split.share and 0 in own):
                raise ValueError(
                    f"splits.{name} has a quota. If one of its sources has a weight, each needs one, and not "
                    "all may be 0. Set sources.NAME.weight for every source, or for none."
                )
        return self

    @model_validator(mode="after")
    def _names_are_known(self) -> Self:
        for name in (name for name in self.dedup.prefer if name not in self.sources):
            raise ValueError(f'dedup.prefer: "{name}" is none of the sources: {", ".join(self.sources)}')
        for name, source in self.sources.items():
            near = difflib.get_close_matches(source.into or "", self.splits, n=1, cutoff=0.8)
            if near and source.into not in self.splits:
                raise ValueError(
                    f'sources.{name}.into: did you mean "{near[0]}"? For a split of its own, list '
                    f'"{source.into}" in splits with a share of 0.'
                )
        for name, split in self.split_sections.items():
            if not split.share and all(source.into != name for source in self.sources.values()):
                raise ValueError(
                    f"splits.{name}: a share must be greater than 0, unless a source goes into it"
                )
        return self

    @property
    def split_sections(self) -> dict[str, SplitConfig]:
        """With those that only the `into` of a source names."""
        targets = {source.into: 0.0 for source in self.sources.values() if source.into}
        return {name: _section(split) for name, split in sorted((targets | self.splits).items())}

    def _sources_of(self, split: str) -> list[str]:
        """Those that can have a document in it."""
        targets = (split, None) if self.split_sections[split].share else (split,)
        return [name for name, source in sorted(self.sources.items()) if source.into in targets]

    def weights(self, split: str) -> dict[str, float]:
        """Each source's part of its quota. Empty if each gives in proportion to what it has."""
        own = {name: self.sources[name].weight or 0.0 for name in self._sources_of(split)}
        return own if any(own.values()) else {}

    @property
    def packings(self) -> dict[str, PackingConfig]:
        """By split."""
        return {name: split.packing or self.packing for name, split in self.split_sections.items()}

    def reading(self, source: str) -> ReadConfig:
        preset = PRESETS.get(self.preset)
        return self.sources[source].reading(preset.kind if preset else "text")

    def options_for(self, url: str, source: SourceConfig | None = None) -> dict[str, Any]:
        if source and source.storage_options is not None:
            return source.storage_options
        return shared_options(url, self.storage_options)


def shared_options(url: str, options: dict[str, Any]) -> dict[str, Any]:
    """A job's or a loader's storage options are for its object store; the Hub and web servers reject them."""
    return {} if url.startswith(("hf://", "http://", "https://")) else options
