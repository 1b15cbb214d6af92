"""What became of some documents."""

from collections.abc import Iterator
from itertools import islice
from typing import TYPE_CHECKING, Any, Literal, TypedDict

import pyarrow as pa

from raypipe.display import notebook, printable
from raypipe.display.removals import found_text, removed_text
from raypipe.display.steps import step_text
from raypipe.results.base import Result

if TYPE_CHECKING:
    from raypipe.dataset.removals import Removals


_SHOWN_REMOVALS = 10


class _Finding(TypedDict):
    id: str
    status: Literal["kept", "removed", "bad", "unknown", "not_found"]
    source: str | None
    file: str | None
    record: int | None
    split: str | None
    rows: list[int] | None
    reason: str | None
    detail: str | None
    match: str | None


class FindResult(Result):
    """What became of the records that `find` looked for.

    Attributes:
        output: The dataset's folder or URL.
        version: The version that was searched.
        records: An entry for each record that has one of the ids, and for each id that no record has. Its
            `status` is `kept`, `removed`, `bad`, `unknown` or `not_found`. It has the `id` and the record's
            `source`, `file` and `record`; the `split` and `rows` of a kept record; and the `reason`,
            `detail` and `match` of a removed one.
    """

    output: str
    version: int
    records: list[_Finding]

    def _text(self) -> str:
        return found_text(self["records"])

    def _html(self) -> str:
        return notebook.findings(self["records"])


class StepResult(Result):
    """One step of a training run, with its text.

    Attributes:
        epoch: The step's epoch.
        step: The step's number in that epoch.
        rows: The stored rows of all ranks, as from `Loader.explain`. Each of their `documents` also has its
            `text`.
    """

    epoch: int
    step: int
    rows: list[dict[str, Any]]

    def _text(self) -> str:
        return step_text(self)

    def _html(self) -> str:
        return notebook.passage(self._text())


class RemovedResult:
    """The documents that a version left out. There may be more than fit in memory, so this is not a dict.

    Iterate over it to get a dict for each document, in the order of the inputs. Each has the keys `id`,
    `source`, `file`, `record` (counted from 1), `reason`, `detail` (such as the rule that a filter applied)
    and `match` (the id of the copy that was kept, or the evaluation item).

    Attributes:
        output: The dataset's folder or URL.
        version: The version that is read.
    """

    def __init__(self, output: str, version: int, removals: "Removals") -> None:
        self.output: str = output
        self.version: int = version
        self._removals = removals

    def __iter__(self) -> Iterator[dict[str, Any]]:
        return (
            row for table in self._removals for part in table.to_batches(4096) for row in part.to_pylist()
        )

    def to_arrow(self) -> pa.Table:
        """Read all of them into one Arrow table."""
        return self._removals.table()

    @property
    def warnings(self) -> list[str]:
        """After you have read them all, a warning if the build counted documents that it did not list."""
        return list(filter(None, [self._removals.warning]))

    def _first(self) -> tuple[str, list[dict[str, Any]]]:
        """A heading, and the documents to show below it."""
        first = list(islice(self, _SHOWN_REMOVALS + 1))
        count = f"the first {_SHOWN_REMOVALS}" if len(first) > _SHOWN_REMOVALS else len(first)
        return f"Removed from {self.output}, version {self.version}: {count}", first[:_SHOWN_REMOVALS]

    def __repr__(self) -> str:
        heading, first = self._first()
        return printable("\n".join([heading, *removed_text(self._removals.columns, first)]))

    def _repr_html_(self) -> str:
        heading, first = self._first()
        return notebook.removals(heading, self._removals.columns, first)
