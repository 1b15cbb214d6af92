"""Reads and writes the records and files of one dataset."""

import contextlib
import os
from collections.abc import Iterator
from dataclasses import dataclass
from typing import TypeVar

import msgspec

from raypipe.errors import ConfigError, DamageError, InputChangedError, MissingFileError, RaypipeError
from raypipe.hashing import digest
from raypipe.manifest import layout
from raypipe.manifest.records import StoredFile
from raypipe.manifest.version import Version
from raypipe.manifest.version_record import FORMAT, VersionRecord
from raypipe.storage import Location

Record = TypeVar("Record")


class _Header(msgspec.Struct):
    format: int


@dataclass(frozen=True)
class Store:
    root: Location

    def version_numbers(self) -> list[int]:
        paths = (f"{layout.VERSIONS}/{name}" for name in (self.root / layout.VERSIONS).children())
        return sorted(int(match[1]) for match in map(layout.VERSION.fullmatch, paths) if match)

    def newest(self) -> Version | None:
        while numbers := self.version_numbers():
            try:
                return self.read_version(numbers[-1])
            except MissingFileError:  # superseded and collected since the listing
                if self.version_numbers() == numbers:
                    raise
        return None

    def version(self, number: int | None) -> Version:
        """The version with that number, or the newest."""
        if number is None and (newest := self.newest()):
            return newest
        numbers = self.version_numbers()
        if not numbers:
            raise ConfigError(
                f"No raypipe dataset has been published at {self.root}. Check the path, or finish its build."
            )
        if number is not None and number not in numbers:
            gone = (
                " Earlier ones that gc removed are gone for good." if number in range(1, numbers[-1]) else ""
            )
            raise ConfigError(f"{self.root} has no version {number!r}. The newest is {numbers[-1]}.{gone}")
        return self.read_version(number or numbers[-1])

    def read_version(self, number: int) -> Version:
        file = self.root / layout.version(number)
        data = file.read()
        try:
            if (found := msgspec.json.decode(data, type=_Header).format) > FORMAT:
                raise RaypipeError(
                    f"{self.root} is in format {found}, and this raypipe reads up to {FORMAT}. "
                    "Upgrade raypipe."
                )
            record = msgspec.json.decode(data, type=VersionRecord)
            record.check()
            return Version(self, record)
        except (msgspec.MsgspecError, ValueError, RecursionError) as error:
            raise RaypipeError(
                f"{file} is damaged: {error}. Restore it, or delete it and build again."
            ) from error

    def publish(self, version: Version) -> bool:
        """False if another run has taken the number for something else."""
        return (self.root / layout.version(version.number)).create(msgspec.json.encode(version.record))

    def record(self, path: str, kind: type[Record]) -> Record | None:
        """A commit record, or None if it is gone or damaged."""
        try:
            return msgspec.json.decode((self.root / path).read(), type=kind)
        except (MissingFileError, msgspec.MsgspecError, ValueError):
            return None

    def leads_elsewhere(self, path: str) -> bool:
        """Whether a link is on the way to this file, which may then be another dataset's."""
        top, _, rest = path.partition("/")  # a whole format may well be kept on another disk
        expected = f"{os.path.realpath((self.root / top).path)}/{rest}"
        return self.root.is_local and os.path.realpath((self.root / path).path) != expected

    def put(self, stem: str, extension: str, data: bytes | memoryview) -> StoredFile:
        """Write a file whose name ends in a hash of its content, so that it replaces nothing else."""
        file = named(stem, extension, data)
        (self.root / file.path).write(data)
        return file

    def get(self, file: StoredFile) -> bytes:
        try:
            data = (self.root / file.path).read()
            if digest(data) != file.digest:
                raise DamageError(
                    f"{self.root / file.path} is damaged: its content has changed since it was written. "
                    "`raypipe verify` says how to repair it."
                )
        except (DamageError, MissingFileError) as error:
            vars(error)["stored"] = self.root, file.path
            raise
        return data

    @contextlib.contextmanager
    def marking_damage(self) -> Iterator[None]:
        """For a build. Its next plan makes a unit again if a file of it is gone or marked."""
        try:
            yield
        except (DamageError, MissingFileError) as error:
            root, path = vars(error).get("stored", (None, ""))
            if root is not self.root:
                raise
            (self.root / layout.damage(path)).write(path.encode())
            raise InputChangedError(str(error)) from error


def named(stem: str, extension: str, data: bytes | memoryview) -> StoredFile:
    content = digest(data)
    return StoredFile(f"{stem}{content[:16]}{extension}", len(data), content)
