"""The functions that show what a dataset holds, and what it left out."""

from __future__ import annotations

import json
from collections.abc import Iterable, Mapping
from typing import Any, overload

from raypipe.api.arguments import located, opened
from raypipe.config import shared_options
from raypipe.dataset import Dataset, Split
from raypipe.dataset.finding import find_ids
from raypipe.dataset.removals import Removals
from raypipe.display.progress import Progress
from raypipe.errors import ArgumentError, ConfigError, describe
from raypipe.options import Path
from raypipe.results import FindResult, InspectResult, RemovedResult, ReportResult, StepResult
from raypipe.storage import Location


@overload
def inspect(
    output: Path | Dataset,
    version: int | None = None,
    *,
    row: int | None = None,
    split: str | None = None,
    storage_options: Mapping[str, Any] | None = None,
) -> InspectResult: ...


@overload
def inspect(
    output: Path | None = None, *, state: Path | Mapping[str, Any], step: int, epoch: int | None = None
) -> StepResult: ...


def inspect(
    output: Path | Dataset | None = None,
    version: int | None = None,
    *,
    row: int | None = None,
    split: str | None = None,
    state: Path | Mapping[str, Any] | None = None,
    step: int | None = None,
    epoch: int | None = None,
    storage_options: Mapping[str, Any] | None = None,
) -> InspectResult | StepResult:
    """Show the summary of a dataset, the text of one row, or the text of one step of a training run.

    Args:
        output: The dataset: its folder, its URL, or the result of `open` or `build`. With `state`, give a
            folder or URL only if the dataset has moved. Default: where the state says it is.
        version: The version to describe. Default: that of an open dataset, or else the newest.
        row: A row to decode and trace to its input records, counted from 0. Default: none.
        split: The split in which `row` is counted. Default: `train`, or else the first split.
        state: The `state_dict()` of a loader with `shuffle="blocks"`, or a JSON file of it. Default: none.
        step: With `state`, the step whose documents to decode. Default: none.
        epoch: The epoch of `step`. Default: the epoch in which the state was saved.
        storage_options: Options for fsspec, such as `endpoint_url`. They do not go with `state`.

    Returns:
        With `state`, the rows of that step. Otherwise the summary, with the `row` if you asked for one.

    Raises:
        ConfigError: There is no such dataset, version, row or step, or the arguments do not go together.

    Example:
        ```python
        print(raypipe.inspect("tokens", row=0))
        print(raypipe.inspect(state=loader.state_dict(), step=5210))
        ```
    """
    if (state, step, epoch) != (None, None, None):
        if state is None or step is None:
            raise ArgumentError("`state` and `step` go together, and `epoch` goes with them. Give both.")
        others = {"row": row, "split": split, "version": version}
        for name in (name for name, value in others.items() if value is not None):
            raise ArgumentError(
                f"`{name}` does not go with `state`, because the state says what the run reads. Leave it out."
            )
        if storage_options:
            raise ConfigError(
                "storage_options do not go with state. Put the store's credentials in the environment."
            )
        return _step(state, output.url if isinstance(output, Dataset) else output, step, epoch)
    if output is None:
        raise ArgumentError("inspect needs the dataset's folder or URL, or else `state` and `step`.")
    if isinstance(output, Split):
        raise ConfigError(f'inspect takes a whole dataset. Pass that, with split="{output._name}".')
    data = opened(output, version, storage_options)
    result = InspectResult(data.stats)._at(data.url)
    if row is not None:
        from raypipe.dataset.tracing import Tracer

        result["row"] = Tracer(data).row(split, row)
    elif split is not None and list(data) != [split]:
        raise ArgumentError(
            f"`split` {split} goes with `row`. Give a row too, or leave out the split to get the summary of "
            f"all splits: {', '.join(data)}."
        )
    return result


def _step(state: Path | Mapping[str, Any], output: Path | None, step: int, epoch: int | None) -> StepResult:
    from raypipe.loader import replay

    if not isinstance(state, Mapping):
        file = Location.of(state)
        try:
            state = json.loads(file.read())
        except ValueError as error:
            raise ConfigError(
                f"{file} is not JSON: {describe(error)}. Write it with json.dump(loader.state_dict(), file)."
            ) from None
    return StepResult(replay.step_text(state, None if output is None else str(output), step, epoch))


def find(
    output: Path | Dataset,
    ids: str | int | Iterable[str | int],
    *,
    version: int | None = None,
    storage_options: Mapping[str, Any] | None = None,
    progress: bool = False,
) -> FindResult:
    """Say what became of some records: which rows hold them, or why they were removed.

    Args:
        output: The dataset: its folder, its URL, or the result of `open` or `build`.
        ids: One id or several. An id is a value of the source's `id_field`, or else `FILE:RECORD`.
        version: The version to search. Default: that of an open dataset, or else the newest.
        storage_options: Options for fsspec, such as `endpoint_url`. Default: none.
        progress: Whether to show progress on standard error. Default: false.

    Returns:
        An entry for each record that has one of the ids, and for each id that no record has.

    Raises:
        ConfigError: There is no such dataset or version, or an id is neither a string nor an integer.

    Example:
        ```python
        for record in raypipe.find("tokens", ["doc-17", "doc-18"]).records:
            print(record["id"], record["status"], record["reason"])
        ```
    """
    wanted = [ids] if isinstance(ids, str | bytes) or not isinstance(ids, Iterable) else list(ids)
    for each in wanted:
        if isinstance(each, bool) or not (isinstance(each, str) or hasattr(each, "__index__")):
            raise ConfigError(f"An id is a string or an integer, and {each!r} is neither. Pass it as text.")
    data = opened(output, version, storage_options)
    with Progress(progress) as shown:
        shown.stage("Searching")
        records = find_ids(data._store, data._version, list(map(str, wanted)))
    return FindResult(output=data.url, version=data.version, records=records)


def removed(
    output: Path | Dataset,
    *,
    reason: str | None = None,
    source: str | None = None,
    version: int | None = None,
    storage_options: Mapping[str, Any] | None = None,
) -> RemovedResult:
    """List the documents that a build left out, and why.

    The list is read as you iterate, so it may be larger than memory. `Dataset.removed` gives it as one table.

    Args:
        output: The dataset: its folder, its URL, or the result of `open` or `build`.
        reason: The only reason to list, such as `duplicate` or the name of a step. Default: all reasons.
        source: The only source to list. Default: all sources.
        version: The version to read. Default: that of an open dataset, or else the newest.
        storage_options: Options for fsspec, such as `endpoint_url`. Default: none.

    Returns:
        An iterable with a dict for each document.

    Raises:
        ConfigError: There is no such dataset, version, reason or source.

    Example:
        ```python
        for document in raypipe.removed("tokens", reason="duplicate"):
            print(document["id"], "is a copy of", document["match"])
        ```
    """
    data = opened(output, version, storage_options)
    return RemovedResult(data.url, data.version, Removals(data._store, data._version, reason, source))


def report(
    output: Path | Dataset,
    file: Path,
    *,
    version: int | None = None,
    storage_options: Mapping[str, Any] | None = None,
    progress: bool = False,
) -> ReportResult:
    """Write one HTML page with a version's counts, charts, decoded rows and examples of removed documents.

    It reads only a sample, however large the dataset is.

    Args:
        output: The dataset: its folder, its URL, or the result of `open` or `build`.
        file: The path or URL of the page. A file that is already there is replaced.
        version: The version to describe. Default: that of an open dataset, or else the newest.
        storage_options: Options for fsspec, for the dataset and the page. Default: none.
        progress: Whether to show progress on standard error. Default: false.

    Returns:
        The page's location and size.

    Raises:
        ConfigError: There is no such dataset or version.

    Example:
        ```python
        raypipe.report("tokens", "report.html")
        ```
    """
    from raypipe.maintenance import report

    store, number = located(output, version, storage_options)
    page = Location.of(file, shared_options(str(file), dict(storage_options or store.root.options)))
    with Progress(progress) as shown:
        shown.stage("Reading a sample")
        return ReportResult(report.report(store, number, page))
