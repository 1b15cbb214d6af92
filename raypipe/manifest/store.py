"""A dataset's own folder, `.raypipe/`. Versions and commit records are created once and never changed."""

import re
from dataclasses import dataclass

import msgspec

from raypipe.errors import ConfigError, MissingFileError, RaypipeError
from raypipe.hashing import digest
from raypipe.manifest.records import FORMAT, StoredFile, Unit, Version
from raypipe.storage import Location

STATE = ".raypipe"


class _Header(msgspec.Struct):
    format: int


@dataclass(frozen=True)
class Store:
    root: Location

    def _version_file(self, number: int) -> Location:
        return self.root / f"{STATE}/versions/{number}.json"

    def version_numbers(self) -> list[int]:
        names = (self.root / f"{STATE}/versions").children()
        return sorted(int(match[1]) for name in names if (match := re.fullmatch(r"([0-9]+)\.json", name)))

    def newest(self) -> Version | None:
        numbers = self.version_numbers()
        return self._read_version(numbers[-1]) if numbers else None

    def version(self, number: int | None) -> Version:
        """The version with that number, or the newest."""
        numbers = self.version_numbers()
        if not numbers:
            raise ConfigError(f"No raypipe dataset has been published at {self.root}.")
        if number is not None and number not in numbers:
            raise ConfigError(f"{self.root} has no version {number}. The newest is {numbers[-1]}.")
        return self._read_version(number or numbers[-1])

    def _read_version(self, number: int) -> Version:
        file = self._version_file(number)
        data = file.read()
        try:
            if (found := msgspec.json.decode(data, type=_Header).format) > FORMAT:
                raise RaypipeError(
                    f"{self.root} is in format {found}, and this raypipe reads up to {FORMAT}. "
                    "Upgrade raypipe."
                )
            return msgspec.json.decode(data, type=Version)
        except (msgspec.MsgspecError, ValueError, RecursionError) as error:
            raise RaypipeError(f"{file} is damaged: {error}") from error

    def publish(self, version: Version) -> bool:
        """False if another run has taken the number."""
        return self._version_file(version.number).create(msgspec.json.encode(version))

    def _unit_file(self, key: str) -> Location:
        return self.root / f"{STATE}/units/{key}.json"

    def commit(self, unit: Unit) -> None:
        self._unit_file(unit.key).create(msgspec.json.encode(unit))

    def committed_keys(self) -> set[str]:
        return {name.removesuffix(".json") for name in (self.root / f"{STATE}/units").children()}

    def committed(self, key: str) -> Unit | None:
        try:
            return msgspec.json.decode(self._unit_file(key).read(), type=Unit)
        except (MissingFileError, msgspec.MsgspecError):
            return None  # the unit is built again

    def put(self, stem: str, extension: str, data: bytes | memoryview) -> StoredFile:
        """Write a file whose name ends in a hash of its content, so that it replaces nothing else."""
        content = digest(data)
        file = StoredFile(f"{stem}{content[:16]}{extension}", len(data), content)
        (self.root / file.path).write(data)
        return file

    def get(self, file: StoredFile) -> bytes:
        data = (self.root / file.path).read()
        if digest(data) != file.digest:
            raise RaypipeError(
                f"{self.root / file.path} is damaged: its content has changed since it was written."
            )
        return data
