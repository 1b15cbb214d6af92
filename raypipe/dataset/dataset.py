"""One version of a dataset."""

import warnings
from collections.abc import Iterator, Mapping
from functools import cached_property
from typing import Any

import pyarrow as pa

from raypipe.dataset.removals import Removals
from raypipe.dataset.split import Split
from raypipe.display import html_summary
from raypipe.errors import ConfigError
from raypipe.manifest.store import Store
from raypipe.manifest.version import Version
from raypipe.results import Summary
from raypipe.stats import version_stats


class NoSuchSplitError(ConfigError, KeyError):
    """The dataset has no split of that name. It is a `KeyError` too, so that `in` and `get` work."""

    __str__ = ConfigError.__str__  # KeyError would print the message in quotes


class Dataset(Mapping[str, Split]):
    """One published version of a dataset, as a read-only mapping from split names to splits.

    Get one from `raypipe.open` or `raypipe.build`, and do not call the constructor. It stays on its version
    when a build publishes a later one. `data["train"]` gives a `Split`, and `list(data)` gives the names of
    the splits. An unknown name raises an error that is both a `KeyError` and a `ConfigError`.

    Examples:
        ```python
        data = raypipe.open("tokens")
        print(data.version, data.stats["tokens"], len(data["train"]))
        ```
    """

    def __init__(
        self,
        store: Store,
        version: Version,
        run: Mapping[str, Any] | None = None,
        *,
        is_version_chosen: bool = False,
    ) -> None:
        self._store, self._version, self._run = store, version, run or {}
        self._is_version_chosen = is_version_chosen  # by its number, and not for being the newest
        self._splits: dict[str, Split] = {}

    @property
    def url(self) -> str:
        """The dataset's folder, as an absolute path or as a URL without credentials."""
        return str(self._store.root)

    @property
    def version(self) -> int:
        """The number of this version. The first version of a dataset is 1."""
        return self._version.number

    @cached_property
    def stats(self) -> Summary:
        """The counts of records, documents, rows and tokens, in total and by split and source.

        These are the keys that `raypipe inspect --json` prints. A dataset that `raypipe.build` returned also
        has the keys that describe that build, such as `units_built` and `run`.
        """
        return Summary(version_stats(self._version), **self._run)._at(self.url)

    def removed(self, reason: str | None = None, source: str | None = None) -> pa.Table:
        """List the documents that the build left out, and why.

        The whole list is read into memory. For a very long list, use `raypipe.removed`, which reads it as you
        iterate.

        Args:
            reason: List only the documents removed for this reason, such as `"duplicate"`, `"contaminated"`
                or the name of a step.
            source: List only the documents of this source.

        Returns:
            An Arrow table with one row for each document, in the order of the inputs. Its columns are `id`,
                `source`, `file`, `record` (the line or row in the file, counted from 1), `reason`, `detail`
                (such as the rule that a filter applied) and `match` (the id of the copy that was kept, or
                the evaluation item).

        Raises:
            ConfigError: The dataset has no such reason or source.
        """
        removals = Removals(self._store, self._version, reason, source)
        table = removals.table()
        if removals.warning:
            warnings.warn(removals.warning, stacklevel=2)
        return table

    def __getitem__(self, split: str) -> Split:
        if split not in self._version.recipe.splits:
            raise NoSuchSplitError(f'{self.url} has no split "{split}". It has: {", ".join(self)}.')
        if split not in self._splits:
            self._splits[split] = Split(self._store, self._version, split, self._is_version_chosen)
        return self._splits[split]

    def __iter__(self) -> Iterator[str]:
        return iter(self._version.recipe.splits)

    def __len__(self) -> int:
        return len(self._version.recipe.splits)

    def __repr__(self) -> str:
        rows = {name: len(split) for name, split in self.items()}
        return f"Dataset({self.url!r}, version={self.version}, rows={rows})"

    def _repr_html_(self) -> str:
        lengths = {name: split._shards.sampled_lengths() for name, split in self.items() if len(split)}
        return html_summary(self.url, self.stats, lengths)
