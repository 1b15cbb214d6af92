"""The settings of one source."""

import os
from collections.abc import Mapping
from typing import Annotated, Any, Literal, Self

from pydantic import BaseModel, BeforeValidator, ByteSize, Field, field_validator, model_validator

from raypipe.config.formats import INPUT_FORMATS
from raypipe.config.section import Count, Natural, Quantity, Section, SplitName, Text, listed
from raypipe.config.steps import Steps

Kind = Literal["text", "messages", "prompt_completion", "auto"]

_FIELDS = {
    "text": ("text_field",),
    "messages": ("messages_field",),
    "prompt_completion": ("prompt_field", "completion_field"),
}


def is_data(value: Any) -> bool:
    """Whether a value holds records itself, as a table or a generator does, and is no path or section."""
    libraries = {kind.__module__.partition(".")[0] for kind in type(value).__mro__}
    if isinstance(value, str | bytes | os.PathLike | BaseModel) or "omegaconf" in libraries:
        return False
    if isinstance(value, list | tuple):
        return any(isinstance(each, Mapping) or hasattr(each, "__arrow_c_stream__") for each in value)
    if isinstance(value, Mapping):
        return bool(libraries & {"datasets", "raypipe"})  # their datasets map names to splits
    protocols = ("__iter__", "__getitem__", "__arrow_c_stream__")
    return (
        callable(value)
        or bool(libraries & {"pyarrow", "ray"})
        or any(hasattr(type(value), each) for each in protocols)
    )


class ReadConfig(Section):
    """How a source's files become documents."""

    kind: Kind = "text"
    """What a record holds: a text, a conversation, or a prompt and its completion. `auto` decides for each
    record. Setting a key such as `messages_field` also sets the kind."""
    text_field: Text = "text"
    """The field that holds the text. `a.b` reaches a nested field."""
    messages_field: Text = "messages"
    """The field that holds the messages of a conversation."""
    prompt_field: Text = "prompt"
    """The field that holds the prompt."""
    completion_field: Text = "completion"
    """The field that holds the completion."""
    id_field: Text | None = None
    """The field that holds a record's id, a string or an integer. Without it, the id is `FILE:RECORD`."""
    format: Literal[*INPUT_FORMATS] | None = None  # type: ignore[valid-type]
    """The format of the files. Without it, each file's extension decides."""
    sample_by: Literal["line", "document"] = "line"
    """For text files: whether each line or each whole file is one document."""
    encoding: str = "utf-8"
    """The encoding of JSON, CSV, TSV and text files."""
    delimiter: Annotated[str, Field(pattern=r'^[^\r\n"]$')] | None = None
    """The character between cells. Without it, CSV has commas and TSV has tabs."""
    quoting: bool = True
    """For CSV and TSV: set it to false if quotation marks are ordinary text."""
    skip_lines: Natural = 0
    """For CSV and TSV: the number of lines above the header."""
    max_record_bytes: Annotated[ByteSize, Field(ge=1000, le=2_000_000_000)] = ByteSize(256_000_000)
    """The size of the largest record. A larger one is a bad record, and in CSV it fails the build."""
    max_stretch_bytes: Annotated[ByteSize, Field(ge=1000)] = ByteSize(24_000_000)
    """The longest run of text that the tokenizer must take in one piece, such as text without spaces. A
    record with a longer run is a bad record."""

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
    """A named set of inputs: files or a raypipe dataset (`path`), or a Hugging Face dataset or a Python
    object (`dataset`)."""

    path: Annotated[Annotated[tuple[Text, ...], Field(min_length=1)] | None, BeforeValidator(listed)] = None
    """A file, folder, glob or URL, a list of them, or the folder of a raypipe dataset. Give either `path` or
    `dataset`."""
    dataset: Any = None
    """A Hugging Face dataset, by its name on the Hub or its saved folder. In Python, also any object that
    `build` takes as `inputs`."""
    name: Text | None = None
    """With `dataset`: the configuration to load, as in `load_dataset`."""
    split: Text | None = None
    """The split to read from a Hugging Face dataset, which needs it if it has several, or from a raypipe
    dataset."""
    revision: Text | None = None
    """With `dataset`: a branch, tag or commit on the Hub."""
    source: Text | None = None
    """With a raypipe dataset: the source to read. Without it, the source of the same name is read if there is
    one, and otherwise all sources."""
    version: Count | None = None
    """With a raypipe dataset: the version to read. Without it, each build reads the newest."""
    into: SplitName | None = None
    """The split that gets all documents of this source. Without it, the job's `splits` divide them."""
    steps: Steps = ()
    """Filters and transforms for this source. They run in order, before the job's `steps`."""
    weight: Quantity | None = None
    """This source's part of each split's quota, relative to the other sources. Without weights, each source
    contributes in proportion to its size."""
    storage_options: dict[str, Any] | None = Field(None, repr=False)
    """Options for fsspec, which replace the job's `storage_options` for this source."""

    @model_validator(mode="before")
    @classmethod
    def _data_as_dataset(cls, given: Any) -> Any:
        """An object may stand wherever a path may."""
        if is_data(given):
            return {"dataset": given}
        if isinstance(given, dict) and given.get("dataset") is None and is_data(given.get("path")):
            return given | {"path": None, "dataset": given["path"]}
        return given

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
