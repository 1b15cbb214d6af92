"""The files by which other tools find the newest version: MDS indexes, Megatron's lists and the card."""

import re
from collections import defaultdict
from collections.abc import Collection, Iterable, Iterator
from itertools import chain

from raypipe.errors import DeniedError
from raypipe.formats import mds
from raypipe.manifest import layout
from raypipe.manifest.inventory import Inventory
from raypipe.manifest.records import Recipe, Version
from raypipe.manifest.store import Store
from raypipe.pipeline import card

_STAND_IN = b"configs: [{config_name: default, data_files: raypipe-has-published-no-version-yet}]\n"
_PREFIXES = "prefixes.txt"
# How each kind of index names its shards, and what ours are called.
_LISTS = {
    "index.json": (re.compile(rb'"basename": "([ -!#-~]*)"'), "", layout.SHARD),
    _PREFIXES: (re.compile(rb"[ -~]+"), ".bin", layout.MEGATRON_TOKENS),
}


def write_stand_in(store: Store, recipe: Recipe) -> None:
    """Without a card, `datasets` would load whatever shards a first build has written so far."""
    if "parquet" in recipe.formats:
        (store.root / layout.CARD_STAND_IN).create(_STAND_IN)
        if store.version_numbers():  # an overlapping run has published meanwhile
            _withdraw(store, layout.CARD_STAND_IN)


def _withdraw(store: Store, path: str) -> None:
    try:
        (store.root / path).remove()
    except DeniedError:  # a build needs no right to delete, and an empty view serves no rows
        (store.root / path).write(b"")


def write_views(store: Store, version: Version, inventory: Inventory) -> None:
    """Brings the views up to the newest version. Those that are right already are left untouched."""
    written: set[str] = set()
    while True:
        if store.version_numbers()[-1] == version.number:
            views = set()
            for path, content in _views(version):
                views.add(path)
                if (store.root / path).read_if_present() != content:
                    (store.root / path).write(content)
            for path in _obsolete(store, views, chain(written - inventory.files.keys(), inventory.files)):
                _withdraw(store, path)
            written |= views
            # A run that overlapped with this one may have published, and had its views overwritten just now.
            if store.version_numbers()[-1] == version.number:
                return
        version, inventory = store.version(None), Inventory.of(store.root)


def wrong_views(store: Store, version: Version, inventory: Inventory) -> Iterator[str]:
    """The views that would give a reader other rows than this version's. Wording may differ."""
    indexes = dict(_indexes(version))
    for path, content in indexes.items():
        if (store.root / path).read_if_present() != content:
            yield path
    stored = (store.root / layout.CARD).read_if_present() or b""
    if card.listed_files(stored) != card.listed_files(card.render(version)):
        yield layout.CARD
    yield from _obsolete(store, indexes.keys(), inventory.files)


def _obsolete(store: Store, wanted: Collection[str], present: Iterable[str]) -> Iterator[str]:
    """The stand-in, and the index of a split or source that is gone. Other people's files are neither."""
    if (store.root / layout.CARD_STAND_IN).read_if_present() == _STAND_IN:
        yield layout.CARD_STAND_IN
    for path in present:
        folder, _, name = path.rpartition("/")
        if name in _LISTS and path not in wanted and not store.leads_elsewhere(path):
            entry, extension, pattern = _LISTS[name]
            names = entry.findall((store.root / path).read_if_present() or b"")
            if names and all(pattern.fullmatch(f"{folder}/{name.decode()}{extension}") for name in names):
                yield path


def _views(version: Version) -> Iterator[tuple[str, bytes]]:
    """One at a time, since each may be large."""
    yield from _indexes(version)
    yield layout.CARD, card.render(version)


def _indexes(version: Version) -> Iterator[tuple[str, bytes]]:
    folders = defaultdict(list)
    for split, shards in version.splits.items():
        for source, shard in shards:
            for folder in (f"mds/{split}/{source}/", f"mds/{split}/") if shard.mds else ():
                folders[folder].append(shard)
    for folder, own in folders.items():
        entries = (
            (file.path.removeprefix(folder), shard.rows, file.bytes, file.details)
            for shard in own
            if (file := shard.mds)
        )
        yield f"{folder}index.json", mds.index(entries, version.recipe.columns, version.recipe.mds)
    for split, shards in version.splits.items():
        folder = f"megatron/{split}/"
        if paths := [shard.megatron.path for _, shard in shards if shard.megatron]:
            prefixes = (path.removeprefix(folder).removesuffix(".bin") for path in paths)
            yield folder + _PREFIXES, "".join(f"{prefix}\n" for prefix in prefixes).encode()
