"""What a user must do about the damage that `verify` found. It knows the inputs' names, but not the job."""

import contextlib
from collections.abc import Set

from raypipe.display import plural
from raypipe.errors import RaypipeError
from raypipe.manifest import layout
from raypipe.manifest.inventory import Inventory
from raypipe.manifest.store import Store
from raypipe.manifest.version import Version
from raypipe.prefetch import prefetched
from raypipe.storage import Location


def remedy(store: Store, version: Version, bad: Set[str], inventory: Inventory, is_newest: bool) -> str:
    needs_input: dict[str, str] = {}  # for each input, a bad file that only it can make again
    for unit, origin in zip(version.units, version.tokenized, strict=True):
        paths = [file.path for file in unit.files if file.path in bad]
        can_repack = version.pool and not inventory.fault(origin.files)
        if paths and not (can_repack and bad.isdisjoint(file.path for file in origin.files)):
            needs_input |= {part.file: paths[0] for part in unit.parts}
    answers = prefetched(lambda name: _is_gone(store, name), needs_input, threads=16, depth=16)
    if gone := [name for name, is_gone in zip(needs_input, answers, strict=True) if is_gone]:
        others = f" The same holds for {plural(len(gone) - 1, 'more input')}." * (len(gone) > 1)
        return (
            f"No build can make {store.root / needs_input[gone[0]]} again, since its input {gone[0]} is "
            f"gone. Restore one of the two from a backup, or give up that input's rows by building with "
            f"on_deleted_input: drop.{others}"
        )
    if not is_newest and all(map(layout.JOINED.fullmatch, bad)):
        return f"An export of version {version.number} joins its shards again."
    if not is_newest:
        return (
            f"The next build repairs only what version {version.number} shares with the newest. "
            "Restore the rest from a backup."
        )
    if needs_input:
        return "The next build repairs it, if the job still has its inputs. If not, restore it from a backup."
    return "The next build repairs it."


def _is_gone(store: Store, name: str) -> bool:
    """Asks only this machine and the dataset's own store, since a record must not choose whom we call."""
    is_same_store = not store.root.is_local and name.startswith(f"{str(store.root).partition('://')[0]}://")
    if name.startswith("/") or (is_same_store and not name.startswith("http") and "::" not in name):
        with contextlib.suppress(RaypipeError):
            return Location.of(name, store.root.options).info() is None
    return False
