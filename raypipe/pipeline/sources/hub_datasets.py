"""Load a dataset of the Hugging Face Hub at one commit, so that an outage cannot pass for an answer.

Left to itself, `datasets` takes a card that it cannot fetch for none, a file that it cannot list for a
missing one, and after any other error whatever its cache holds.
"""

import os
import re
from collections.abc import Callable
from typing import Any
from urllib.parse import quote

from raypipe.config import SourceConfig
from raypipe.errors import OutageError, RepositoryError, StorageError
from raypipe.storage import Location, faults, pinning_revisions

# These say which files make up a dataset, and how to read them.
_DESCRIPTIONS = ("README.md", ".huggingface.yaml", "dataset_infos.json")


def is_on_hub(url: str) -> bool:
    """Whether `datasets` would ask the Hub for this. In offline mode it asks for nothing."""
    import datasets

    is_name = re.fullmatch(r"(hf://datasets/)?\w[\w.-]*/\w[\w.-]*", url) and not os.path.isdir(url)
    return bool(is_name) and not datasets.config.HF_HUB_OFFLINE


def passing_fault(error: BaseException | None) -> BaseException | None:
    """`datasets` often raises another error in its place, with the fault only as the context."""
    chain = []
    while error is not None:
        chain.append(error)
        error = error.__context__
    is_offline = any("OfflineModeIsEnabled" in repr(each) for each in chain)  # at times only in the text
    return None if is_offline else next(filter(faults.is_transient, chain), None)


class HubDataset:
    def __init__(self, url: str, source: SourceConfig) -> None:
        from raypipe.storage.hub_cache import download

        self._url, self._source, name = url, source, url.removeprefix("hf://datasets/")
        revision = f"@{quote(source.revision, safe='')}" if source.revision else ""
        with pinning_revisions():
            self._root = Location.of(f"hf://datasets/{name}{revision}", source.storage_options)
        assert self._root.snapshot
        self._commit = self._root.snapshot.commit
        for filename in _DESCRIPTIONS:  # `datasets` then finds them in the cache, and makes no request
            download("dataset", name, self._commit, filename)

    def builder(self, empty_cache: str) -> Any:
        return self._retried(lambda: self._builder(empty_cache))

    def prepared(self) -> Any:
        """A builder with the rows in the cache of `datasets`, where a later run finds them."""

        def prepare() -> Any:
            builder = self._builder(None)
            if any(kind.__name__ == "Cache" for kind in type(builder).__mro__):
                raise ConnectionError("the Hub did not answer, and the cached copy may be another commit's")
            builder.download_and_prepare()
            return builder

        return self._retried(prepare)

    def _builder(self, cache: str | None) -> Any:
        import datasets

        try:
            return datasets.load_dataset_builder(
                self._url, self._source.name, revision=self._commit, cache_dir=cache
            )
        except FileNotFoundError as error:
            unfound = re.search(rf"Unable to find 'hf://[^']+@{self._commit}/([^'*]+)'", str(error))
            if unfound and (self._root / unfound[1]).info():
                raise ConnectionError(f"the Hub did not answer when asked for {unfound[1]}") from None
            raise

    def _retried(self, action: Callable[[], Any]) -> Any:
        from huggingface_hub import HfFileSystem

        def once() -> Any:
            try:
                return action()
            except Exception as error:
                HfFileSystem.clear_instance_cache()  # it may hold half of a listing
                if (fault := passing_fault(error)) and fault is not error:
                    raise fault from fault.__cause__
                raise

        try:
            return faults.attempt(f"Cannot load the dataset {self._url}", once)
        except (OutageError, RepositoryError):
            raise
        except StorageError as error:  # `datasets` says best what is wrong with a dataset
            raise error.__cause__ or error from None
