"""Which units of the newest version the next one holds too. This is where `on_deleted_input` applies."""

from collections.abc import Mapping
from typing import Any

from msgspec.structs import replace

from raypipe.config import Config
from raypipe.display import plural
from raypipe.errors import RaypipeError
from raypipe.manifest.records import Fate, Unit
from raypipe.pipeline.planning.input_changes import (
    FileKey,
    InputChanges,
    built_with,
    files_of,
    source_settings,
)
from raypipe.pipeline.planning.recipe import has_other_steps, unit_changes
from raypipe.pipeline.planning.reuse import Reuse
from raypipe.pipeline.sources.inputs import InputFile, Listing

_NAMED = 5
_OTHER_SETTINGS = "an earlier raypipe kept rows that were built with other settings of their source"


class CarryOver:
    """Raises RaypipeError where rows would be lost or doubled against the policy."""

    def __init__(
        self,
        reuse: Reuse,
        config: Config,
        listings: Mapping[str, Listing],
        files: Mapping[FileKey, InputFile],
    ) -> None:
        self.units: list[Unit] = []
        self.fates: dict[FileKey, Fate] = {}
        self.reasons: dict[FileKey, str] = {}  # why the files of the other units are built again
        self.source_settings: dict[str, dict[str, Any]] = {}  # of the sources in `units`
        self.notes: list[str] = []
        if not (previous := reuse.previous):
            return
        self._recipe, self._is_rebuild = reuse.recipe, reuse.is_rebuild
        self._policy, self._previous = config.on_deleted_input, previous
        settings = source_settings(reuse.store, previous, reuse.recipe)
        changes = InputChanges(previous, settings, reuse.recipe, listings, files)
        self.fates, self._lookalikes = changes.fates, changes.lookalikes
        self.units = list(filter(self._stays, {unit.key: unit for unit in previous.tokenized}.values()))
        self.source_settings = {u.source: settings[u.source] for u in self.units if u.source in settings}
        if kept := [unit for unit in self.units if self._having("deleted", [unit])]:
            self._check_kept(kept, settings)
            self._warn_of_doubles(changes.successors)
        self._explain(files)

    def _having(self, fate: Fate, units: list[Unit]) -> list[str]:
        return [name for source, name in files_of(units) if self.fates.get((source, name)) == fate]

    def _stays(self, unit: Unit) -> bool:
        own = {name: fate for source, name in files_of([unit]) if (fate := self.fates.get((source, name)))}
        if "deleted" in own.values() and self._policy != "drop":
            self._check_keepable(unit, own)
            return True
        if own:
            reason = f"shared a unit with a {min(own.values())} file"
        elif self._is_rebuild:
            reason = "--rebuild"
        elif has_other_steps(self._previous.recipe.sources.get(unit.source, {}), self._recipe, unit.source):
            reason = "the steps have changed"
        elif not unit.revision and not built_with(unit, self._recipe, self._recipe.sources[unit.source]):
            reason = _OTHER_SETTINGS
        else:
            return True
        self.reasons.update((key, self.fates.get(key, reason)) for key in files_of([unit]))
        return False

    def _check_keepable(self, unit: Unit, fates: dict[str, Fate]) -> None:
        gone = self._having("deleted", [unit])
        if self._policy == "fail":
            raise RaypipeError(
                f"{gone[0]} is in version {self._previous.number} but no longer in the source {unit.source}. "
                "Set on_deleted_input to keep or drop its rows."
            )
        for name, fate in fates.items():
            if twin := self._lookalikes.get((unit.source, name)):
                raise RaypipeError(
                    f"{name} seems to have been renamed to {twin}, which has its size and time, so keeping "
                    "its rows would double them. Give it its old name, or set on_deleted_input to drop for "
                    "one build. If it is another file, change its time with touch."
                )
            if fate != "deleted":
                raise RaypipeError(
                    f"{name} has {'changed' if fate == 'changed' else 'a new name or source'}, and it shares "
                    f"rows with {gone[0]}, which is gone and so cannot be kept. Restore that file, or set "
                    "on_deleted_input to drop."
                )

    def _check_kept(self, kept: list[Unit], settings: dict[str, dict[str, Any]]) -> None:
        """For the units that have lost an input."""
        gone = self._having("deleted", kept)
        named = ", ".join(gone[:_NAMED]) + f" and {len(gone) - _NAMED:,} more" * (len(gone) > _NAMED)
        old, sources = replace(self._previous.recipe, sources=settings), {unit.source for unit in kept}
        if changed := unit_changes(old, self._recipe, sources):
            raise RaypipeError(
                f"The rows of {named} cannot be built with the new settings, since their input is gone: "
                f"{'; '.join(changed)}. Restore the input, build into another output, or set "
                "on_deleted_input to drop."
            )
        if self._is_rebuild:
            others = len(files_of(kept)) - len(gone)
            more = f" So are those of {plural(others, 'other file')} in the same units." * bool(others)
            self.notes.append(f"the rows of {named} are kept as they were, since their input is gone.{more}")

    def _warn_of_doubles(self, successors: Mapping[FileKey, str]) -> None:
        if successors:
            (_, gone), new = next(iter(successors.items()))
            self.notes.append(
                f"the rows of {plural(len(successors), 'deleted file')}, such as {gone}, are kept beside "
                f"those of new ones, such as {new}. If the input was only moved or converted, its documents "
                "are now doubled, and a build with on_deleted_input: drop removes all kept rows."
            )

    def _explain(self, files: Mapping[FileKey, InputFile]) -> None:
        if renamed := self._having("renamed", list(self._previous.tokenized)):
            self.notes.append(
                f"the rows of {plural(len(renamed), 'file')}, such as {renamed[0]}, are left out, since the "
                "same input is read under another name or in another source."
            )
        if outdated := [key[1] for key, fate in self.fates.items() if fate == "changed" and key not in files]:
            self.notes.append(
                f"the rows of {plural(len(outdated), 'file')}, such as {outdated[0]}, are left out, since "
                "such a file is no longer current in its table or dataset."
            )
        for source in sorted({key[0] for key, reason in self.reasons.items() if reason == _OTHER_SETTINGS}):
            self.notes.append(f"{_OTHER_SETTINGS}, so those of {source} are built again.")
