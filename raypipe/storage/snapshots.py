"""Paths on the Hugging Face Hub, and the commit at which a repository is read."""

import contextlib
import re
from collections.abc import Iterator
from contextvars import ContextVar
from dataclasses import dataclass, field
from typing import Any, NamedTuple, Self
from urllib.parse import unquote

_PATH = re.compile(
    r"(?:(?P<kind>datasets|models|spaces|kernels|buckets)/)?+(?P<name>[^/@]+/[^/@]+)"
    r"(?:@(?P<revision>refs/(?:convert/[\w.-]+|pr/\d+)|[^/]+))?(?:/(?P<inside>.*))?",
    re.DOTALL,
)


class HubPath(NamedTuple):
    """The parts of `datasets/owner/name@revision/inside`."""

    kind: str
    name: str
    revision: str
    inside: str
    root: str  # all but `inside`, as huggingface_hub spells it in listings, and so in the names of inputs

    @classmethod
    def parse(cls, path: str) -> Self:
        if not (match := _PATH.fullmatch(path := path.removeprefix("hf://").rstrip("/"))):
            raise ValueError("a path on the Hub starts with hf://datasets/OWNER/NAME or hf://OWNER/NAME")
        inside = match["inside"] or ""
        root = path.removesuffix(inside).rstrip("/")
        root = root.removeprefix("models/") if match["kind"] else root
        return cls(
            match["kind"] or "models", match["name"], unquote(match["revision"] or "main"), inside, root
        )


@dataclass
class Snapshot:
    """A commit, and what is known of it so far. A commit never changes, so nothing here goes stale."""

    commit: str
    entries: dict[str, dict[str, Any]] = field(default_factory=dict)  # by path inside the repository
    listings: dict[tuple[str, bool], list[str]] = field(default_factory=dict)  # by folder and whether deep

    def narrowed(self, path: str) -> "Snapshot":
        """What a worker needs to read one file with no call to the Hub's API, whose rate limit is low."""
        inside = HubPath.parse(path).inside
        return Snapshot(self.commit, {inside: self.entries[inside]} if inside in self.entries else {})


# By endpoint, kind, name and revision.
pinned: ContextVar[dict[tuple[str, ...], Snapshot] | None] = ContextVar("pinned", default=None)


@contextlib.contextmanager
def pinning_revisions() -> Iterator[None]:
    """Each `hf://` Location that is made in here stays at one commit, the same for the same revision."""
    outer = pinned.get()
    token = pinned.set({} if outer is None else outer)
    try:
        yield
    finally:
        pinned.reset(token)
