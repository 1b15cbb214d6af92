"""The files below a folder or matching a glob, by full path. Listings are always fresh."""

import contextlib
import fnmatch
import os
import re
from collections.abc import Iterator

from fsspec.utils import glob_translate

from raypipe.errors import MissingFileError, redact
from raypipe.storage.location import Info, Location

_BROKEN_LINK = {"type": "other", "size": 0}
_WILDCARD = re.compile(r"[*?\[]")


def files_below(folder: Location) -> dict[str, Info]:
    """Follows links. A folder that does not exist has no files."""
    if folder.is_local:
        return dict(_walk(folder, frozenset()))
    with contextlib.suppress(MissingFileError):
        listing = folder.look_up("list", lambda fs: fs.find(folder.path, detail=True))
        return {path: info for path, info in listing.items() if not path.endswith("/")}
    return {}


def _walk(folder: Location, ancestors: frozenset[str]) -> Iterator[tuple[str, Info]]:
    # fsspec's walk silently passes over linked folders, and over those that it may not read.
    if (real := os.path.realpath(folder.path)) in ancestors:
        return
    for name in folder.children():
        child = folder / name
        info = child.info()
        if info and info["type"] == "directory":
            yield from _walk(child, ancestors | {real})
        elif info or os.path.islink(child.path):
            yield child.path, info or _BROKEN_LINK


def matching(location: Location) -> tuple[Location, dict[str, Info]]:
    """The root of a file, folder or glob, and its files. A name that exists is never read as a glob."""
    info = location.info()
    if info and info["type"] == "directory":
        return location, files_below(location)
    if info or not _WILDCARD.search(redact(location.path)):
        return location.parent, {location.path: info} if info else {}
    root = location.at(_WILDCARD.split(location.path)[0]).parent
    if "**" not in location.path:
        return root, dict(_shallow_glob(root, location.path.removeprefix(root.path).strip("/").split("/")))
    # In `**.jsonl` people mean any depth, as older releases of fsspec did.
    pattern = re.compile(glob_translate(re.sub(r"\*\*+(?=[^/*])", "**/*", location.path)))
    return root, {path: info for path, info in files_below(root).items() if pattern.match(path)}


def _entries(folder: Location) -> dict[str, Info]:
    if folder.is_local:
        return {(folder / name).path: (folder / name).info() or _BROKEN_LINK for name in folder.children()}
    with contextlib.suppress(MissingFileError):
        listing = folder.attempt("list", lambda fs: fs.ls(folder.path, detail=True))
        return {path: info for info in listing if (path := info["name"].rstrip("/")) != folder.path}
    return {}


def _shallow_glob(folder: Location, patterns: list[str]) -> Iterator[tuple[str, Info]]:
    """A folder that matches gives all that it holds."""
    # Level by level, since the libraries' globs take a listing that fails for an empty one.
    pattern, *deeper = patterns
    if deeper and not _WILDCARD.search(pattern):
        if (info := (folder / pattern).info()) and info["type"] == "directory":
            yield from _shallow_glob(folder / pattern, deeper)
        return
    for path, info in _entries(folder).items():
        if not fnmatch.fnmatchcase(path.rpartition("/")[2], pattern):
            continue
        if info["type"] == "directory":
            inner = folder.at(path)
            yield from _shallow_glob(inner, deeper) if deeper else files_below(inner).items()
        elif not deeper:
            yield path, info
