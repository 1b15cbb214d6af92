"""The settings that decide which documents stay."""

import os
from collections.abc import Mapping
from typing import Annotated, Any, Literal

from pydantic import AfterValidator, BeforeValidator, Field, model_validator

from raypipe.config.section import Count, Section, Share, Text, listed
from raypipe.config.sources import SourceConfig


class DedupConfig(Section):
    mode: Literal["none", "exact", "near"]
    """`exact` removes a document whose text equals another's. `near` also removes a document that is similar
    to one that stays."""
    threshold: Annotated[Share, Field(ge=0.5)] = 0.8
    """With `near`: the Jaccard similarity of n-grams, from 0.5 to 1, at which a document is a duplicate."""
    ngram: Annotated[Count, Field(le=64)] = 5
    """With `near`: the words in an n-gram, up to 64."""
    prefer: Annotated[tuple[Text, ...], BeforeValidator(lambda names: listed(names) or ())] = ()
    """The sources whose copy of a duplicate stays, the best first."""

    @model_validator(mode="before")
    @classmethod
    def _short_form(cls, given: Any) -> Any:
        if not isinstance(given, str | Mapping | cls):
            raise ValueError("expected none, exact or near, or a section with one of them as its mode")
        return {"mode": given} if isinstance(given, str) else given


def _as_sources(entries: Any) -> Any:
    is_whole = (dict, SourceConfig)
    return [
        each if type(each) in is_whole else {"path" if _is_path(each) else "dataset": each}
        for each in listed(entries) or ()
    ]


def _is_path(value: Any) -> bool:
    return isinstance(value, str | os.PathLike | list | tuple)


def _only_read(entry: SourceConfig) -> SourceConfig:
    for key in ("into", "steps", "weight", "source", "version", "max_stretch_bytes"):
        if getattr(entry, key) != SourceConfig.model_fields[key].default:
            raise ValueError(f"{key} does not apply to an evaluation set. Leave it out.")
    if entry.path and entry.split:
        raise ValueError("split goes with dataset, not with path")
    return entry


class DecontaminateConfig(Section):
    against: Annotated[
        tuple[Annotated[SourceConfig, AfterValidator(_only_read)], ...],
        Field(min_length=1),
        BeforeValidator(_as_sources),
    ]
    """The evaluation sets. Each is a path, or a section with the keys of a source that say where it is and
    how to read it."""
    ngram: Annotated[Count, Field(le=64)] = 13
    """How many consecutive words a document must share with an item to be dropped, up to 64."""
    min_words: Count = 5
    """An item with fewer words than this, and fewer than `ngram`, is not used, because it would match too
    much."""

    @model_validator(mode="before")
    @classmethod
    def _has_sets(cls, given: Any) -> Any:
        against = given.get("against") if isinstance(given, Mapping) else ()
        if not isinstance(given, cls) and isinstance(against, list | tuple) and not against:
            raise ValueError("list the evaluation sets under against, as in {against: [questions.jsonl]}")
        return given


def _file_or_ids(value: Any) -> str | tuple[str, ...]:
    if isinstance(value, str | os.PathLike):
        return os.fspath(value)
    if hasattr(value, "tolist"):  # a column of NumPy or pandas
        value = value.tolist()
    if not isinstance(value, list | tuple | set | frozenset):
        raise ValueError("expected the path of a file with an id on each line, or a list of ids")
    for each in value:
        if isinstance(each, bool) or not (isinstance(each, str) or hasattr(each, "__index__")):
            raise ValueError(f"an id is a string or an integer, and {each!r} is neither. Put it in quotes.")
    return tuple(sorted(set(map(str, value))))


def _not_blank(value: Any) -> Any:
    if value == "":
        raise ValueError("expected the path of a file, not an empty string")
    return value


Exclude = Annotated[str | tuple[str, ...], BeforeValidator(_file_or_ids), AfterValidator(_not_blank)]
