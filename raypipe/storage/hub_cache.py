"""Whole files of a repository on the Hugging Face Hub, by way of the cache that its libraries share."""

import contextlib
import logging
import re
from collections.abc import Iterable, Sequence
from pathlib import Path

import huggingface_hub as hub
from huggingface_hub import constants, errors

# Before 0.25, which raypipe-skinny may meet, `errors` lacks these two.
from huggingface_hub.utils import HfHubHTTPError, RevisionNotFoundError  # type: ignore[attr-defined]

from raypipe.errors import DeniedError, OutageError, RepositoryError, StorageError
from raypipe.storage import faults
from raypipe.storage.location import Location

log = logging.getLogger("raypipe")


def download(kind: str, name: str, commit: str, filename: str, attempts: int | None = None) -> Path | None:
    """The file's place in the cache. None only if the Hub has said that the commit has no such file."""

    def fetch() -> Path | None:
        try:
            return Path(hub.hf_hub_download(name, filename, repo_type=kind, revision=commit))
        except Exception as error:  # EntryNotFoundError is also raised when the Hub does not answer
            if faults.is_missing_on_hub(error):
                return None
            raise

    return faults.attempt(f"Cannot get {filename} of {name} from the Hugging Face Hub", fetch, attempts)


class CachedModel:
    """The files of one commit of a model: the revision's or, in an outage, the one last cached."""

    def __init__(self, name: str, revision: str | None, likely_files: Sequence[str]) -> None:
        self.name, self._revision = name, revision or "main"
        self.assumed_absent: list[str] = []  # in offline mode, the files of which the cache knows nothing
        self._ref = Location.of(constants.HF_HUB_CACHE) / f"models--{name.replace('/', '--')}/refs"
        self._ref /= self._revision
        self._fault: StorageError | None = None  # why the Hub was not heard
        self.offline = bool(constants.HF_HUB_OFFLINE)
        if re.fullmatch(r"[0-9a-f]{40}", self._revision):
            self._commit = self._revision
        elif self.offline:
            self._commit = self._cached_commit()
        else:
            self._commit = self._current_commit(likely_files)

    def _cached_commit(self) -> str:
        return (self._ref.read_if_present() or b"").decode().strip()

    def _commit_in_reply(self, filename: str) -> str | None:
        """Replies about a file name the commit, and have a higher rate limit than the API."""
        url = hub.hf_hub_url(self.name, filename, revision=self._revision)
        try:
            commit = hub.get_hf_file_metadata(url, timeout=constants.HF_HUB_ETAG_TIMEOUT).commit_hash
        except HfHubHTTPError as error:
            if faults.is_missing_on_hub(error):
                return error.response.headers.get("X-Repo-Commit")
            raise
        if not commit:
            raise ConnectionError(f"the reply from {url} is not the Hub's")
        return commit

    def _current_commit(self, filenames: Sequence[str]) -> str:
        def ask() -> str:
            return next(filter(None, map(self._commit_in_reply, filenames)), None) or self._cached_commit()

        try:
            return faults.attempt(f'Cannot get "{self.name}" from the Hugging Face Hub', ask)
        except (OutageError, DeniedError) as error:
            if isinstance(error.__cause__, RevisionNotFoundError) or not (commit := self._cached_commit()):
                raise
            log.warning("%s Trying the commit in the cache, %s.", error, commit[:12])
            self._fault = error
            return commit

    def read(self, filename: str) -> bytes | None:
        """None if the commit has no such file."""
        if not self._commit:
            return None
        cached = hub.try_to_load_from_cache(self.name, filename, revision=self._commit)
        if isinstance(cached, str):
            return Path(cached).read_bytes()
        if cached is not None or (exists := self._listed(filename)) is False:
            return None
        if self._fault:
            raise self._fault
        if not self.offline:
            path = download("model", self.name, self._commit, filename)
            return path.read_bytes() if path else None
        if exists:
            raise RepositoryError(
                f"{self.name} has a {filename}, but the cache lacks it. Build once without HF_HUB_OFFLINE."
            )
        # Few tools record which files a repository lacks, and offline there is no one to ask.
        self.assumed_absent.append(filename)
        return None

    def _listed(self, filename: str) -> bool | None:
        """Whether the commit has this file, if the cache holds its listing, as `hf download` leaves one."""
        if hasattr(hub, "get_cached_repo_tree"):  # not in early releases
            with contextlib.suppress(errors.CachedRepoTreeNotFoundError):
                return any(
                    file.path == filename
                    for file in hub.get_cached_repo_tree(self.name, revision=self._commit)
                )
        return None

    def keep(self, filenames: Iterable[str]) -> None:
        """Caches these too. Only then does the cache's revision move on, so that it is always whole."""
        if self.offline or self._fault or self._commit == self._revision:
            return
        with contextlib.suppress(StorageError):  # the build has what it needs, and a cache may be read-only
            for filename in filenames:
                if hub.try_to_load_from_cache(self.name, filename, revision=self._commit) is None:
                    download("model", self.name, self._commit, filename, attempts=1)
            if self._cached_commit() != self._commit:
                self._ref.write(self._commit.encode())
