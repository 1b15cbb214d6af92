"""The settings of one source. docs/configuration.md describes each key."""

from typing import Annotated, Any, Literal, Self

from pydantic import BeforeValidator, ByteSize, Field, field_validator, model_validator

from raypipe.config.formats import INPUT_FORMATS
from raypipe.config.section import Count, Natural, Quantity, Section, SplitName, Text, listed
from raypipe.config.steps import Steps

Kind = Literal["text", "messages", "prompt_completion", "auto"]

_FIELDS = {
    "text": ("text_field",),
    "messages": ("messages_field",),
    "prompt_completion": ("prompt_field", "completion_field"),
}


class ReadConfig(Section):
    """How a source's files become documents."""

    kind: Kind = "text"
    text_field: Text = "text"
    messages_field: Text = "messages"
    prompt_field: Text = "prompt"
    completion_field: Text = "completion"
    id_field: Text | None = None
    format: Literal[*INPUT_FORMATS] | None = None  # type: ignore[valid-type]
    sample_by: Literal["line", "document"] = "line"
    encoding: str = "utf-8"
    delimiter: Annotated[str, Field(pattern=r'^[^\r\n"]$')] | None = None
    quoting: bool = True
    skip_lines: Natural = 0
    max_record_bytes: Annotated[ByteSize, Field(ge=1000, le=2_000_000_000)] = ByteSize(256_000_000)
    max_stretch_bytes: Annotated[ByteSize, Field(ge=1000)] = ByteSize(24_000_000)

    @field_validator("encoding")
    @classmethod
    def _known_encoding(cls, name: str) -> str:
        try:
            "a".encode(name)
        except LookupError:
            raise ValueError(f'unknown encoding "{name}". Try utf-8, utf-16 or cp1252.') from None
        return name

    @property
    def layouts(self) -> dict[str, tuple[str, ...]]:
        """The kinds that a record may be, each with its fields. The first that it has decides."""
        kinds = ("prompt_completion", "messages", "text") if self.kind == "auto" else (self.kind,)
        layouts = {kind: tuple(getattr(self, key) for key in _FIELDS[kind]) for kind in kinds}
        if layouts.get("messages") == ("messages",):
            layouts["sharegpt"] = ("conversations",)
        return layouts


class SourceConfig(ReadConfig):
    """A named set of inputs: files or a raypipe dataset (`path`), or a Hugging Face dataset (`dataset`)."""

    path: Annotated[Annotated[tuple[Text, ...], Field(min_length=1)] | None, BeforeValidator(listed)] = None
    dataset: Any = None  # a hub name, a folder, a datasets.Dataset, or an open dataset of ours
    name: Text | None = None
    split: Text | None = None
    revision: Text | None = None
    source: Text | None = None
    version: Count | None = None
    into: SplitName | None = None
    steps: Steps = ()
    weight: Quantity | None = None
    storage_options: dict[str, Any] | None = Field(None, repr=False)

    @model_validator(mode="after")
    def _one_origin(self) -> Self:
        if (self.path is None) == (self.dataset is None):
            raise ValueError("give either path or dataset")
        if self.path and (self.name or self.revision):
            raise ValueError("name and revision go with dataset, not with path")
        if len(self._named_kinds) > 1 and "kind" not in self.model_fields_set:
            raise ValueError(f"fields are named for {' and '.join(self._named_kinds)}. Set kind.")
        return self

    @property
    def _named_kinds(self) -> list[str]:
        return [kind for kind, keys in _FIELDS.items() if self.model_fields_set.intersection(keys)]

    def reading(self, kind: Kind) -> ReadConfig:
        """`kind` applies if the source neither sets one nor names the fields of one."""
        settings = {key: getattr(self, key) for key in ReadConfig.model_fields}
        if "kind" not in self.model_fields_set:
            settings["kind"] = next(iter(self._named_kinds), kind)
        return ReadConfig(**settings)
