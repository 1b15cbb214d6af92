"""What the functions that check, copy and clean a dataset return."""

from typing import TypedDict

from raypipe.display import notebook, results
from raypipe.results.base import Result


class _Problem(TypedDict):
    file: str
    cause: str


class VerifyResult(Result):
    """What `verify` found. Test its `ok`, because the result itself is a dict and so is always true.

    Attributes:
        output: The dataset's folder or URL.
        version: The version that was read.
        shards: Its shards.
        rows: Its rows.
        tokens: Its tokens.
        bytes: The size of the files that were read.
        problems: The `file` and `cause` of each problem.
        remedy: How to repair the problems, or `None` if there are none.
    """

    output: str
    version: int
    shards: int
    rows: int
    tokens: int
    bytes: int
    problems: list[_Problem]
    remedy: str | None

    @property
    def ok(self) -> bool:
        """Whether there are no problems."""
        return not self.problems

    def _text(self) -> str:
        return results.verify_text(self)

    def _html(self) -> str:
        return notebook.verification(self)


class GcResult(Result):
    """What `gc` deleted or, in a dry run, would delete.

    Attributes:
        output: The dataset's folder or URL.
        deleted: False for a dry run.
        versions: The versions to delete.
        files: The files to delete, as paths below `output`.
        bytes: The size of those files.
        kept_versions: The versions that stay.
        pins: The names of the pins on each pinned version.
        leased_versions: The versions that stay because a loader is reading them.
        unfinished_bytes: The size of the files that stay because a running or interrupted build needs them.
    """

    output: str
    deleted: bool
    versions: list[int]
    files: list[str]
    bytes: int
    kept_versions: list[int]
    pins: dict[int, list[str]]
    leased_versions: list[int]
    unfinished_bytes: int

    def _text(self) -> str:
        return results.gc_text(self, "yes=True")

    def _html(self) -> str:
        return notebook.collection(self)


class _Pins(Result):
    output: str
    name: str
    versions: list[int]


class PinResult(_Pins):
    """The pin that was set.

    Attributes:
        output (str): The dataset's folder or URL.
        name (str): The pin's name.
        versions (list[int]): The version that was pinned, as a list of one.
    """

    def _text(self) -> str:
        return results.pin_text(self, "Pinned")


class UnpinResult(_Pins):
    """The pin that was removed.

    Attributes:
        output (str): The dataset's folder or URL.
        name (str): The pin's name.
        versions (list[int]): The versions that had the pin.
    """

    def _text(self) -> str:
        return results.pin_text(self, "Unpinned")


class ExportResult(Result):
    """The copy that `export` made.

    Attributes:
        output: The dataset's folder or URL.
        destination: The copy's folder or URL.
        version: The version that was copied.
        files: The number of its files.
        bytes: The size of those files.
    """

    output: str
    destination: str
    version: int
    files: int
    bytes: int

    def _text(self) -> str:
        return results.export_text(self)


class ReportResult(Result):
    """The page that `report` wrote.

    Attributes:
        output: The dataset's folder or URL.
        version: The version that the page describes.
        report: The page's path or URL.
        bytes: The page's size.
    """

    output: str
    version: int
    report: str
    bytes: int

    def _text(self) -> str:
        return results.report_text(self)
