"""What has become of the inputs of the newest version."""

import re
from collections import defaultdict
from collections.abc import Hashable, Iterable, Iterator, Mapping
from functools import cached_property
from typing import Any

from msgspec.structs import replace

from raypipe.manifest.recipe import Recipe, reading_of
from raypipe.manifest.records import Fate, Unit
from raypipe.manifest.store import Store
from raypipe.manifest.version import Version
from raypipe.pipeline.readers import without_codec
from raypipe.pipeline.sources.inputs import COPY, InputFile, Listing
from raypipe.pipeline.sources.local_files import identity
from raypipe.pipeline.tasks import WorkerTask, input_key

FileKey = tuple[str, str]  # source and name

_CONTENT_HASH = re.compile("[0-9a-f]{32}")


def files_of(units: Iterable[Unit | WorkerTask]) -> dict[FileKey, None]:
    """As an ordered set."""
    return {(unit.source, part.file): None for unit in units for part in unit.parts}


def built_with(unit: Unit, recipe: Recipe, settings: dict[str, Any]) -> bool:
    """For a unit of revision 0. Its version may omit or misstate how its source was read, but not its key."""
    own = replace(recipe, sources={unit.source: settings}, rebuilds=0)
    return unit.key == input_key(own, unit.source, unit.parts)


def source_settings(store: Store, version: Version, recipe: Recipe) -> dict[str, dict[str, Any]]:
    """How each of the version's sources was read, as far as that can be found out."""

    def candidates() -> Iterator[dict[str, Any]]:
        yield from ({}, *recipe.sources.values())
        for number in reversed(store.version_numbers()):
            yield from store.read_version(number).recipe.sources.values()

    found = dict(version.recipe.sources)
    for source, unit in {u.source: u for u in version.tokenized if u.source not in found}.items():
        own = next((each for each in candidates() if built_with(unit, version.recipe, each)), None)
        found |= {} if own is None else {source: own}
    return found


def _second(fingerprint: str) -> str | None:
    """Of a local file's last change."""
    return match[1] if (match := re.fullmatch(r"\d+:(\d+)\.\d+", fingerprint)) else None


class InputChanges:
    """`fates` has each published input that is not as it was.

    `lookalikes` gives a new file with the size and time of a deleted one. It may be that file under a new
    name, but a time is no proof. `successors` gives one that may hold a deleted file's documents in
    another form.
    """

    def __init__(
        self,
        previous: Version,
        settings: Mapping[str, dict[str, Any]],
        recipe: Recipe,
        listings: Mapping[str, Listing],
        files: Mapping[FileKey, InputFile],
    ) -> None:
        self._previous, self._listings, self._files = previous, listings, files
        self._fields_before, self._fields_now = (
            {source: reading_of(own).layouts for source, own in each.items()}
            for each in (settings, recipe.sources)
        )
        self._fingerprints = {
            (u.source, part.file): part.fingerprint for u in previous.tokenized for part in u.parts
        }
        self._new: dict[str, list[FileKey]] = defaultdict(list)  # by fingerprint
        for key in (key for key, file in files.items() if key not in self._fingerprints and file.size):
            self._new[files[key].fingerprint].append(key)
        self.lookalikes: dict[FileKey, str] = {}
        self.successors: dict[FileKey, str] = {}
        self.fates = {key: fate for key in self._fingerprints if (fate := self._fate(*key))}

    def _fate(self, source: str, name: str) -> Fate | None:
        fingerprint, listing = self._fingerprints[source, name], self._listings.get(source)
        if file := self._files.get((source, name)):
            return None if file.fingerprint == fingerprint else "changed"
        # Another source that reads other fields of the file gives other documents.
        alike = [other for other, own in self._fields_now.items() if own == self._fields_before.get(source)]
        tests = (
            self._listings[each].is_outdated for each in ([source] if source in self._listings else alike)
        )
        if any(is_outdated and is_outdated(source, name) for is_outdated in tests):
            return "changed"
        if any(self._takes_over(key, source, alike) for key in self._names.get(identity(name), ())):
            return "renamed"
        twin = next((key for key in self._new.get(fingerprint, ()) if key[0] in (source, *alike)), None)
        if twin and _CONTENT_HASH.search(fingerprint):
            self._new[fingerprint].remove(twin)
            return "renamed"
        if twin and not fingerprint.endswith(":"):
            self.lookalikes[source, name] = twin[1]
        elif other := self._new_by_stem.get((source, without_codec(name))):
            # gzip and its kin keep a file's time.
            if (second := _second(fingerprint)) and second == _second(other.fingerprint):
                return "renamed"
            self.successors[source, name] = other.name
        elif source in self._moved_tables or (name.startswith(COPY) and listing and listing.files):
            self.successors[source, name] = self._listings[source].files[0].name
        return "deleted"

    @cached_property
    def _new_by_stem(self) -> dict[FileKey, InputFile]:
        new = (key for keys in self._new.values() for key in keys)
        return {(source, without_codec(name)): self._files[source, name] for source, name in new}

    @cached_property
    def _moved_tables(self) -> set[str]:
        """The sources that are a table or dataset of which no file has been published under its name."""
        return {
            source
            for source, listing in self._listings.items()
            if listing.is_outdated
            and listing.files
            and not any((source, file.name) in self._fingerprints for file in listing.files)
        }

    @cached_property
    def _names(self) -> dict[Hashable, list[FileKey]]:
        """Of each listed file."""
        names = defaultdict(list)
        for key in self._files:
            names[identity(key[1])].append(key)
        return names

    def _takes_over(self, listed: FileKey, source: str, alike: list[str]) -> bool:
        """Whether a listed name of the file stands for the one in `source`. Sources may also share a file."""
        # A version that lacks a source in its recipe was written by a release that kept both after a rename.
        is_new = listed not in self._fingerprints or source not in self._previous.recipe.sources
        return listed[0] == source or (listed[0] in alike and is_new)
