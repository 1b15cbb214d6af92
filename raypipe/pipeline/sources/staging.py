"""Copies of inputs that are not files, kept for the length of a build."""

import contextlib
import hashlib
import os
import tempfile
from collections.abc import Callable

from raypipe.errors import StorageError
from raypipe.manifest import layout
from raypipe.pipeline.sources.copies import copy_format
from raypipe.pipeline.sources.inputs import COPY, InputFile, Listing
from raypipe.storage import Location


class Staging(contextlib.ExitStack):
    """`connect` gets a Ray for the build. A plan has none, since it may write nothing to the output."""

    def __init__(self, output: Location, connect: Callable[[], None] | None = None) -> None:
        super().__init__()
        self.connect = connect
        self.folder = self.enter_context(tempfile.TemporaryDirectory(prefix="raypipe-"))  # on the driver
        self.listings: dict[str, Listing] = {}  # a build that plans again cannot read a generator again
        self._shared = output / layout.STAGING

    def prefix(self, source: str) -> Location:
        """Of this run's own, so that a run which overlaps with it does not delete its files."""
        return self._shared / f"{os.path.basename(self.folder)}-{source}"

    def local_copy(self, source: str, path: str) -> Listing:
        """A file in `folder`. The runner uploads it if a task needs it."""
        with open(path, "rb") as file:
            content = hashlib.file_digest(file, "sha256").hexdigest()[:32]
        return self._listing(
            source, {source: (f".{copy_format(path)}", os.path.getsize(path), content)}, path
        )

    def blocks(self, source: str, files: list[tuple[str, int, str]]) -> Listing:
        """Files that workers wrote, each as the end of its name, its size and its hash."""
        return self._listing(source, {f"{source}/block-{at}": each for at, each in enumerate(files)}, None)

    def _listing(self, source: str, files: dict[str, tuple[str, int, str]], local: str | None) -> Listing:
        prefix = self.prefix(source)
        self.listings[source] = listing = Listing(
            is_outdated=lambda _, name: name.partition("/")[0] == COPY + source
        )
        for label, (ending, size, content) in files.items():
            place = (COPY + label, label, prefix.at(prefix.path + ending), size, f"{size}:{content}")
            listing.files.append(InputFile(*place, copy_format(ending), is_copy=True, staged_from=local))
        return listing

    def remove_blocks(self) -> None:
        own = f"{os.path.basename(self.folder)}-"
        with contextlib.suppress(StorageError):  # a build needs no right to delete, and gc removes them
            for name in self._shared.children():
                if name.startswith(own):
                    (self._shared / name).remove()
