"""The settings of a build. docs/configuration.md describes each key."""

import math
import re
from typing import Annotated, Any, Literal, Self

from pydantic import AfterValidator, BeforeValidator, ByteSize, Field, field_validator, model_validator

from raypipe.config.loader import storable
from raypipe.config.section import Count, Section, Share, Text

DEFAULT_SEQ_LEN = 2048
MAX_SEQ_LEN = 2**24  # keeps every shard far below the 4 GiB that MDS offsets can address


def _listed(value: Any) -> Any:
    return value if isinstance(value, list | tuple | None) else [value]


def _distinct(values: tuple[str, ...]) -> tuple[str, ...]:
    return tuple(sorted(set(values)))


def _source_name(name: str) -> str:
    if not re.fullmatch(r"[A-Za-z0-9][\w.-]{0,99}", name, re.ASCII) or name == "index.json":
        raise ValueError("a source's name is a folder name: start with a letter or digit, then also _ . -")
    return name


def _split_name(name: str) -> str:
    if not re.fullmatch(r"[A-Za-z0-9]\w{0,99}", name, re.ASCII) or name == "all":
        raise ValueError('`datasets` takes only letters, digits and _ in a split\'s name, and not "all"')
    return name


class ReadConfig(Section):
    """How a source's files become documents."""

    text_field: Text = "text"
    format: Literal["jsonl", "parquet", "arrow", "csv", "tsv", "text", "mds"] | None = None
    sample_by: Literal["line", "document"] = "line"
    encoding: str = "utf-8"
    delimiter: Annotated[str, Field(pattern=r'^[^\r\n"]$')] | None = None
    quoting: bool = True

    @field_validator("encoding")
    @classmethod
    def _known_encoding(cls, name: str) -> str:
        try:
            "a".encode(name)
        except LookupError:
            raise ValueError(f'unknown encoding "{name}". Try utf-8, utf-16 or cp1252.') from None
        return name


class SourceConfig(ReadConfig):
    """A named set of inputs: files (`path`), or a Hugging Face dataset (`dataset`)."""

    path: Annotated[Annotated[tuple[Text, ...], Field(min_length=1)] | None, BeforeValidator(_listed)] = None
    dataset: Any = None  # a hub name, a folder or a datasets.Dataset
    name: Text | None = None
    split: Text | None = None
    revision: Text | None = None
    storage_options: dict[str, Any] | None = Field(None, repr=False)

    @model_validator(mode="after")
    def _one_origin(self) -> Self:
        if (self.path is None) == (self.dataset is None):
            raise ValueError("give either path or dataset")
        if self.path and (self.name or self.split or self.revision):
            raise ValueError("name, split and revision go with dataset, not with path")
        return self

    @property
    def reading(self) -> ReadConfig:
        return ReadConfig(**{key: getattr(self, key) for key in ReadConfig.model_fields})


class TokenizerConfig(Section):
    name: Text
    revision: Text | None = None
    bos: bool | str = "auto"
    eos: bool | str = "auto"
    special_text: Literal["plain", "token"] = "plain"
    engine: Literal["auto", "reference"] = "auto"

    @field_validator("bos", "eos", mode="before")
    @classmethod
    def _switch_or_token(cls, value: Any) -> bool | str:
        if not isinstance(value, bool | str):
            raise ValueError('expected auto, true, false or a token as text, in quotes like "[SEP]"')
        return value


class PackingConfig(Section):
    strategy: Literal["best_fit", "concat", "none"] = "best_fit"
    seq_len: Annotated[Count, Field(le=MAX_SEQ_LEN)] | None = Field(
        default_factory=lambda given: None if given.get("strategy") == "none" else DEFAULT_SEQ_LEN
    )
    overflow: Literal["split", "truncate", "drop", "error"] = "split"

    @model_validator(mode="after")
    def _has_length(self) -> Self:
        if self.seq_len is None and self.strategy != "none":
            raise ValueError(f"{self.strategy} needs a seq_len. To keep documents whole, set strategy: none.")
        return self


class MdsConfig(Section):
    compression: str | None = None
    hashes: Annotated[
        tuple[Literal["md5", "sha1", "sha256", "xxh64", "xxh3_64", "xxh3_128"], ...],
        BeforeValidator(_listed),
        AfterValidator(_distinct),
    ] = ("sha1", "xxh64")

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


class RayConfig(Section):
    address: Text | None = None
    workers: Count | None = None


class Config(Section):
    """A whole job. Sections may be given as dicts."""

    output: Text
    sources: Annotated[dict[Annotated[str, AfterValidator(_source_name)], SourceConfig], Field(min_length=1)]
    tokenizer: TokenizerConfig
    packing: PackingConfig = PackingConfig()
    formats: Annotated[
        tuple[Literal["parquet", "mds"], ...],
        Field(min_length=1),
        BeforeValidator(_listed),
        AfterValidator(_distinct),
    ] = ("mds", "parquet")
    parquet: ParquetConfig = ParquetConfig()
    mds: MdsConfig = MdsConfig()
    splits: dict[Annotated[str, AfterValidator(_split_name)], Share] = {"train": 1.0}  # noqa: RUF012
    seed: Annotated[int, Field(ge=0, lt=2**63)] = 0
    unit_bytes: Annotated[ByteSize, Field(ge=1000)] = ByteSize(32_000_000)
    on_bad_record: Literal["fail", "skip"] = "fail"
    on_deleted_input: Literal["fail", "keep", "drop"] = "fail"
    preset: None = None
    storage_options: dict[str, Any] = Field({}, repr=False)
    ray: RayConfig = RayConfig()
    loader: Annotated[dict[str, Any], AfterValidator(storable)] = {}  # noqa: RUF012

    @field_validator("splits")
    @classmethod
    def _whole(cls, splits: dict[str, float]) -> dict[str, float]:
        if not math.isclose(total := sum(splits.values()), 1, abs_tol=1e-6):
            raise ValueError(f"the shares add up to {total:g}, and must add up to 1")
        return dict(sorted(splits.items()))

    @model_validator(mode="after")
    def _streams_are_sources(self) -> Self:
        for name, stream in (self.loader.get("streams") or {}).items():
            if (stream.get("source") or name) not in self.sources:
                raise ValueError(f"loader.streams.{name} is none of the sources: {', '.join(self.sources)}")
        return self

    def options_for(self, url: str, source: SourceConfig | None = None) -> dict[str, Any]:
        if source and source.storage_options is not None:
            return source.storage_options
        return shared_options(url, self.storage_options)


def shared_options(url: str, options: dict[str, Any]) -> dict[str, Any]:
    """A job's or a loader's storage options are for its object store; the Hub and web servers reject them."""
    return {} if url.startswith(("hf://", "http://", "https://")) else options
