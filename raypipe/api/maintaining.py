"""The functions that check, copy and clean a dataset."""

from __future__ import annotations

from collections.abc import Mapping
from typing import Any

from raypipe.api.arguments import located
from raypipe.config import shared_options
from raypipe.dataset import Dataset
from raypipe.display.progress import Progress
from raypipe.errors import ConfigError
from raypipe.options import Path
from raypipe.results import ExportResult, GcResult, PinResult, UnpinResult, VerifyResult

DEFAULT_KEEP = 3


def verify(
    output: Path | Dataset,
    version: int | None = None,
    *,
    storage_options: Mapping[str, Any] | None = None,
    progress: bool = False,
) -> VerifyResult:
    """Read every shard of a version, and check it against what the build recorded.

    Damage is returned, not raised. Damaged shards are marked, so that the next build repairs them.

    Args:
        output: The dataset: its folder, its URL, or the result of `open` or `build`.
        version: The version to check. Default: that of an open dataset, or else the newest.
        storage_options: Options for fsspec, such as `endpoint_url`. Default: none.
        progress: Whether to show progress on standard error. Default: false.

    Returns:
        What was read and found. Its `ok` is true if there are no problems.

    Raises:
        ConfigError: There is no such dataset or version.

    Example:
        ```python
        result = raypipe.verify("tokens")
        assert result.ok, result
        ```
    """
    from raypipe.maintenance import verify

    with Progress(progress) as shown:
        return VerifyResult(verify.verify(*located(output, version, storage_options), shown))


def gc(
    output: Path | Dataset,
    *,
    keep: int = DEFAULT_KEEP,
    yes: bool = False,
    storage_options: Mapping[str, Any] | None = None,
    progress: bool = False,
) -> GcResult:
    """Delete old versions, and the files that only they need. Without `yes=True`, this is a dry run.

    Pinned versions stay, and so do versions that a loader is reading and the files of an unfinished build.

    Args:
        output: The dataset: its folder, its URL, or the result of `open` or `build`.
        keep: How many of the newest versions to keep, at least 1. Default: 3.
        yes: Whether to delete. Default: false, which only lists what would be deleted.
        storage_options: Options for fsspec, such as `endpoint_url`. Default: none.
        progress: Whether to show progress on standard error. Default: false.

    Returns:
        The versions and files that were deleted, or would be, and the versions that stay.

    Raises:
        ConfigError: `output` is not a dataset, or `keep` is below 1.

    Example:
        ```python
        print(raypipe.gc("tokens", keep=1))
        raypipe.gc("tokens", keep=1, yes=True)
        ```
    """
    from raypipe.maintenance.gc import collect

    if yes not in (True, False):  # "no" and "false" are true to Python
        raise ConfigError(f"yes must be True or False, not {yes!r}. Nothing was deleted.")
    store, _ = located(output, None, storage_options)
    with Progress(progress) as shown:
        return GcResult(collect(store, keep, bool(yes), shown))


def pin(
    output: Path | Dataset,
    version: int | None = None,
    *,
    name: str = "default",
    storage_options: Mapping[str, Any] | None = None,
    progress: bool = False,
) -> PinResult:
    """Protect a version from `gc` until you unpin it.

    Args:
        output: The dataset: its folder, its URL, or the result of `open` or `build`.
        version: The version to pin. Default: that of an open dataset, or else the newest.
        name: A name for the pin, so that several people can pin the same version. Default: `"default"`.
        storage_options: Options for fsspec, such as `endpoint_url`. Default: none.
        progress: Whether to say on standard error that it waits for a running `gc`. Default: false.

    Returns:
        The pin's name and version.

    Raises:
        ConfigError: There is no such dataset or version, or the name has characters that a pin cannot have.

    Example:
        ```python
        raypipe.pin("tokens", name="run-7")
        ```
    """
    from raypipe.maintenance import pins

    return PinResult(pins.pin(*located(output, version, storage_options), name, Progress(progress).say))


def unpin(
    output: Path | Dataset,
    version: int | None = None,
    *,
    name: str = "default",
    storage_options: Mapping[str, Any] | None = None,
) -> UnpinResult:
    """Remove a pin, so that `gc` may delete its version.

    Args:
        output: The dataset: its folder, its URL, or the result of `open` or `build`.
        version: The version to unpin. Default: that of an open dataset, or else every version with this pin.
        name: The name that was given to `pin`. Default: `"default"`.
        storage_options: Options for fsspec, such as `endpoint_url`. Default: none.

    Returns:
        The pin's name, and the versions that had it.

    Raises:
        ConfigError: There is no such pin. The message lists those that exist.

    Example:
        ```python
        raypipe.unpin("tokens", name="run-7")
        ```
    """
    from raypipe.maintenance import pins

    return UnpinResult(pins.unpin(*located(output, version, storage_options), name))


def export(
    output: Path | Dataset,
    destination: Path,
    *,
    version: int | None = None,
    storage_options: Mapping[str, Any] | None = None,
    destination_options: Mapping[str, Any] | None = None,
    progress: bool = False,
) -> ExportResult:
    """Copy one version to a folder of its own, in which a glob finds exactly that version's shards.

    Call it again to finish an export that was interrupted, or to repair a damaged copy.

    Args:
        output: The dataset: its folder, its URL, or the result of `open` or `build`.
        destination: A new or empty folder or URL, outside the dataset.
        version: The version to copy. Default: that of an open dataset, or else the newest.
        storage_options: Options for fsspec, such as `endpoint_url`. Default: none.
        destination_options: Options for fsspec at the destination. Default: those of the dataset.
        progress: Whether to show progress on standard error. Default: false.

    Returns:
        The version that was copied, with the number and size of its files.

    Raises:
        ConfigError: There is no such dataset or version, or the destination holds something else.

    Example:
        ```python
        raypipe.export("tokens", "tokens-v2", version=2)
        ```
    """
    from raypipe.maintenance import export

    store, number = located(output, version, storage_options)
    if destination_options is None:
        destination_options = shared_options(str(destination), dict(storage_options or store.root.options))
    copy, _ = located(destination, None, destination_options)
    with Progress(progress) as shown:
        return ExportResult(export.export(store, copy, number, shown))
