"""Delete old versions, and the files of raypipe's that no kept version needs."""

import contextlib
import time
from dataclasses import dataclass
from numbers import Integral
from typing import Any

from raypipe.display.progress import Progress
from raypipe.errors import ArgumentError, ConfigError
from raypipe.hashing import digest
from raypipe.maintenance.pins import pins_of
from raypipe.manifest import layout
from raypipe.manifest.inventory import Inventory
from raypipe.manifest.leases import leases_of
from raypipe.manifest.locks import locked
from raypipe.manifest.prefixes import view_paths
from raypipe.manifest.records import Unit
from raypipe.manifest.store import Store
from raypipe.pipeline.publishing.views import write_views
from raypipe.prefetch import prefetched

ABANDONED_SECONDS = 7 * 24 * 3600

_THREADS = 16
_RECORDS = (layout.UNIT, layout.DUPLICATES, layout.DAMAGE)


@dataclass(frozen=True)
class _Garbage:
    versions: list[int]
    files: list[str]
    records: list[str]
    unfinished: set[str]  # spared


def collect(store: Store, keep: int, delete: bool, progress: Progress) -> dict[str, Any]:
    if isinstance(keep, bool) or not isinstance(keep, Integral) or keep < 1:
        raise ArgumentError(
            "`keep` must be a whole number of at least 1, because the newest version is never deleted. "
            f"You gave {keep!r}."
        )
    if not store.version_numbers() and not (store.root / layout.STATE).info():
        raise ConfigError(f"{store.root} is not a raypipe dataset. Name the output folder of a build.")
    progress.stage("Listing files")
    with locked(store.root, "gc", progress.say) if delete else contextlib.nullcontext() as lock:
        inventory = Inventory.of(store.root)
        # A gc that deletes has just written its lock, which tells the time by the storage's clock.
        flags = [inventory.written(path) for path in inventory.files if path.startswith(layout.LOCKS)]
        leased, expired = leases_of(inventory, max(flags) if lock and flags else time.time())
        garbage = _find(store, inventory, {*inventory.versions[-keep:], *pins_of(inventory), *leased})
        # In this order a gc that is killed leaves no version half there, and the next one finishes the job.
        steps = [list(map(layout.version, garbage.versions)), garbage.files, garbage.records + expired]
        if lock:
            progress.stage("Deleting")
            if garbage.versions:  # after a crash, they may still name an earlier version's shards
                write_views(store, store.version(None), inventory, join=False)

            def remove(path: str) -> None:
                lock.check()
                (store.root / path).remove()

            for paths in steps:
                list(prefetched(remove, paths, _THREADS, _THREADS))
    paths = [path for paths in steps for path in paths]
    return {
        "output": str(store.root),
        "deleted": delete,
        "kept_versions": [number for number in inventory.versions if number not in garbage.versions],
        "pins": pins_of(inventory),
        "leased_versions": sorted(leased),
        "versions": garbage.versions,
        "files": paths,
        "bytes": sum(inventory.files[path].size for path in paths),
        "unfinished_bytes": sum(inventory.files[path].size for path in garbage.unfinished),
    }


def _find(store: Store, inventory: Inventory, kept: set[int]) -> _Garbage:
    needed: set[str] = set()
    retired: set[str] = set()
    for number in inventory.versions:
        version = store.read_version(number)
        paths = [
            *(file.path for file in version.all_files),
            *view_paths(version),
            *(layout.unit(unit.key) for unit in version.units + version.pool),
            *(layout.duplicates(each.key) for each in version.duplicates),
        ]
        (needed if number in kept else retired).update(paths)
    needed |= set(map(layout.damage, needed))

    patterns = (*layout.HASHED, layout.JOINED, layout.BLEND, layout.SCRATCH, *_RECORDS)
    spare = {match[0] for pattern in patterns for match in inventory.matching(pattern)} - needed
    spare = {path for path in spare if not path.startswith(layout.LOCKS)}
    commits = filter(layout.UNIT.fullmatch, spare - retired)
    units = prefetched(lambda path: store.record(path, Unit), commits, _THREADS, 4 * _THREADS)
    unpublished = {unit.key: _paths(unit) for unit in units if unit}
    unfinished = _unfinished(inventory, spare - retired)
    unfinished |= {path for key in layout.unit_keys(unfinished) for path in unpublished.get(key, ())} & spare

    recorded = retired | {path for paths in unpublished.values() for path in paths}
    doomed = sorted(path for path in spare - unfinished if path in recorded or _is_ours(store, path))
    records = [path for path in doomed if any(pattern.fullmatch(path) for pattern in _RECORDS)]
    versions = [number for number in inventory.versions if number not in kept]
    return _Garbage(versions, sorted(set(doomed) - set(records)), records, unfinished)


def _paths(unit: Unit) -> list[str]:
    return [layout.unit(unit.key), *(file.path for file in unit.files)]


def _unfinished(inventory: Inventory, unpublished: set[str]) -> set[str]:
    """What a running build may publish, or the next one resume from, unless it has long been left."""
    # A build that is running may have begun before another published, and it still needs its scratch files.
    scratch = {path for path in unpublished if layout.SCRATCH.fullmatch(path)}
    work = unpublished & inventory.since_newest_version() - scratch
    horizon = time.time() - ABANDONED_SECONDS
    active = max(map(inventory.written, work), default=0) > horizon
    return (work if active else set()) | {path for path in scratch if inventory.written(path) > horizon}


def _is_ours(store: Store, path: str) -> bool:
    """For a file that no record names: it is no link to elsewhere, and a HASHED name fits its content."""
    if store.leads_elsewhere(path):
        return False
    match = next(filter(None, (pattern.fullmatch(path) for pattern in layout.HASHED)), None)
    return not match or digest((store.root / path).read_if_present() or b"").startswith(match["hash"])
