"""What a step takes and gives. The caller removes and counts documents, so a step cannot lose one."""

from abc import ABC, abstractmethod
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any, ClassVar

import pyarrow as pa

from raypipe.config.section import Section
from raypipe.pipeline.readers.base import ReadRequest
from raypipe.rows import Ints

Record = dict[str, Any]


class StepError(Exception):
    """A step failed on the record at `index` in its batch or, with None, on the batch as a whole."""

    def __init__(self, cause: str, index: int | None = None) -> None:
        super().__init__(cause)
        self.index = index


class Step:
    """Made on the driver before any work, where it raises ConfigError, and then pickled for each task.

    What is slow to make, or cannot be pickled, belongs in a cache of the process.
    """

    Settings: ClassVar[type[Section]] = Section
    short_form: ClassVar[str | None] = None  # the setting that a plain value stands for
    build = ""  # the same for all the steps of one build, so that a cache can tell when it is out of date

    def __init__(self, settings: Any, name: str, key: str) -> None:
        self.settings = settings
        self.name = name  # the reason under which its documents are counted
        self.key = key  # in the config, such as sources.web.steps.0.where
        self.notes: list[str] = []  # for the user

    def recorded(self) -> dict[str, Any]:
        """All that decides its result, as JSON with no secret. If that changes, its sources are rebuilt."""
        return self.settings.model_dump(mode="json", exclude_defaults=True)


@dataclass(frozen=True)
class Drops:
    """The texts that a step drops. `rules` and `matches` have an entry for each."""

    indices: Ints  # ascending
    rules: Sequence[str] | None = None  # the first that it broke
    matches: Sequence[str] | None = None  # what it was found to match


class TextStep(Step, ABC):
    @abstractmethod
    def drops(self, texts: pa.LargeStringArray) -> Drops:
        """There is at least one text, and none is null or empty. A conversation is rendered already."""


class RecordStep(Step, ABC):
    """Sees records as they are in the input, and may change them."""

    fields: tuple[str, ...] | None = None  # those that it reads. With None it gets all, and may add any
    rule: str | None = None  # what is said of each record that it drops

    def check(self, records: Sequence[Record], request: ReadRequest) -> None:
        """Raises ConfigError if a source's first records show that it cannot run. It needs `fields`."""

    @abstractmethod
    def apply(self, records: list[Record], request: ReadRequest) -> Sequence[Record | str | None]:
        """One result for each: the record, None to drop it, or why it is a bad record. Raises StepError."""
