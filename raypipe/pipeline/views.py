"""The files by which other tools find the newest version: MDS indexes and the dataset card."""

import re
from collections import defaultdict
from collections.abc import Collection, Iterable, Iterator

import yaml

from raypipe.display import table_rows
from raypipe.errors import DeniedError
from raypipe.formats import mds
from raypipe.hashing import fingerprint
from raypipe.manifest import layout
from raypipe.manifest.inventory import Inventory
from raypipe.manifest.records import Recipe, Version
from raypipe.manifest.store import Store
from raypipe.stats import version_stats
from raypipe.storage import Location

_CARD = """\
---
{front_matter}---

# Tokenized text, version {version}

Written by raypipe, which replaces this file with each version.

- Tokenizer: {tokenizer}. A document is {prefix} + its text + {suffix}.
- Packing: {packing}.
- Columns: `input_ids` ({dtype}, unpadded), `seq_lengths` (the documents or pieces in the row), `length`.

{sources}

{splits}

With `PATH` as this folder:

```python
{examples}
```
"""
_EXAMPLES = {
    None: "raypipe.dataloader(PATH, split={split!r}, batch_size=8)",
    "parquet": "datasets.load_dataset(PATH, split={split!r})",
    "mds": 'streaming.StreamingDataset(remote=PATH + "/mds", split={split!r}, batch_size=8)',
}
_SIGNATURE = b"Written by raypipe"
_STAND_IN = b"configs: [{config_name: default, data_files: raypipe-has-published-no-version-yet}]\n"
_LISTED = re.compile(rb"- (parquet/\S+)")
_BASENAME = re.compile(rb'"basename": "([ -!#-~]*)"')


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


def is_our_card(file: Location) -> bool:
    return _SIGNATURE in (file.read_if_present() or b"")


def write_views(store: Store, version: Version, inventory: Inventory) -> None:
    """Brings the views up to the newest version. Those that are right already are left untouched."""
    written: set[str] = set()
    while True:
        if store.version_numbers()[-1] == version.number:
            views = {**dict(_indexes(version)), layout.CARD: _card(version)}
            for path, content in views.items():
                if (store.root / path).read_if_present() != content:
                    (store.root / path).write(content)
            for path in _obsolete(store, views.keys(), written | inventory.files.keys()):
                _withdraw(store, path)
            written |= views.keys()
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
    card = (store.root / layout.CARD).read_if_present() or b""
    if _LISTED.findall(card) != _LISTED.findall(_card(version)):
        yield layout.CARD
    yield from _obsolete(store, indexes.keys(), inventory.files)


def _obsolete(store: Store, wanted: Collection[str], present: Iterable[str]) -> Iterator[str]:
    """The stand-in, and the index of a split or source that is gone. Other people's files are neither."""
    if (store.root / layout.CARD_STAND_IN).read_if_present() == _STAND_IN:
        yield layout.CARD_STAND_IN
    for path in present:
        folder, _, name = path.rpartition("/")
        if name == "index.json" and path not in wanted:
            names = _BASENAME.findall((store.root / path).read_if_present() or b"")
            if names and all(layout.SHARD.fullmatch(f"{folder}/{name.decode()}") for name in names):
                yield path


def _indexes(version: Version) -> Iterator[tuple[str, bytes]]:
    folders = defaultdict(list)
    for split, shards in version.splits.items():
        for source, shard in shards:
            if file := shard.mds:
                for folder in (f"mds/{split}/{source}/", f"mds/{split}/"):
                    folders[folder].append(
                        (file.path.removeprefix(folder), shard.rows, file.bytes, file.details)
                    )
    for folder, entries in folders.items():
        yield f"{folder}index.json", mds.index(entries, version.recipe.tokenizer.dtype, version.recipe.mds)


def _card(version: Version) -> bytes:
    stats = version_stats(version)
    front_matter: dict[str, object] = {"tags": ["raypipe"]}
    # Files are named one by one: a glob would also match unpublished and superseded shards.
    data_files = [
        {"split": split, "path": paths}
        for split, shards in version.splits.items()
        if (paths := [shard.parquet.path for _, shard in shards if shard.parquet])
    ]
    if data_files:
        # The `datasets` cache takes no notice of changed files, only of a changed description.
        description = f"raypipe {fingerprint(data_files)}"
        front_matter["configs"] = [
            {"config_name": "default", "description": description, "data_files": data_files}
        ]
    split = max(stats["splits"], key=lambda name: stats["splits"][name]["rows"])
    return _CARD.format(
        front_matter=yaml.safe_dump(front_matter, sort_keys=False),
        version=version.number,
        tokenizer=_as_text(version.tokenizer.name),
        **{key: f"`{stats['tokenizer'][key]}`" for key in ("prefix", "suffix", "dtype")},
        packing=", ".join(f"{key} `{value}`" for key, value in stats["packing"].items() if value),
        sources=_table(table_rows("source", stats["sources"])),
        splits=_table(table_rows("split", stats["splits"])),
        examples="\n".join(_EXAMPLES[format] for format in (None, *stats["formats"])).format(split=split),
    ).encode()


def _as_text(text: str) -> str:
    """Users' text with everything that Markdown or HTML might act on spelled as an entity."""
    return "".join(c if c.isalnum() or c in " ,./-" else f"&#{ord(c)};" for c in text)


def _table(rows: list[list[str]]) -> str:
    lines = [" | ".join(map(_as_text, row[:1])) + " | " + " | ".join(row[1:]) for row in rows]
    lines.insert(1, " | ".join(["---", *["--:"] * (len(rows[0]) - 1)]))
    return "\n".join(f"| {line} |" for line in lines)
