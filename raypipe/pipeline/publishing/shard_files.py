"""A unit's rows to files in each format."""

from collections.abc import Iterator
from dataclasses import replace
from functools import cached_property
from typing import Any

import numpy as np
import pyarrow as pa

from raypipe.dataset.formats import format_class
from raypipe.formats import checksums, lengths, origins, signatures
from raypipe.manifest import layout
from raypipe.manifest.recipe import Recipe
from raypipe.manifest.records import Shard, StoredFile, Unit
from raypipe.manifest.side_files import pool_origins
from raypipe.manifest.store import Store
from raypipe.packing import RowSpans
from raypipe.rows import Ints, Ragged, Rows
from raypipe.tokenize.spec import TokenizerSpec

# Bounds a worker's memory, and keeps a shard near the 64 MiB that MDS readers expect.
SHARD_TOKENS = 32_000_000
_LONG_DOCUMENT_TOKENS = 8_000_000


def shard_tokens(recipe: Recipe) -> int:
    """Labels and ids of 64 bits take more room."""
    return SHARD_TOKENS // 4 if recipe.columns.labels or recipe.columns.dtype == "int64" else SHARD_TOKENS


class ShardFiles:
    """`tag` tells this unit's shards from those of others. `key` and `tokenizer` are for writing rows."""

    def __init__(
        self,
        store: Store,
        recipe: Recipe,
        source: str,
        tag: str,
        key: str = "",
        tokenizer: TokenizerSpec | None = None,
    ) -> None:
        self._store, self.recipe, self._source, self._tag, self._key = store, recipe, source, tag, key
        self._tokenizer = tokenizer
        self.shards: list[Shard] = []

    @cached_property
    def _earlier(self) -> set[str]:
        unit = self._store.record(layout.unit(self._key), Unit)
        return {file.digest for file in unit.files} if unit else set()

    @property
    def _name(self) -> str:
        return f"{self._tag}-{len(self.shards):03}-"

    def _put_lengths(self, values: Ints) -> StoredFile:
        return self._store.put(f"{layout.LENGTHS}/", ".u32", lengths.encode(values))

    def _put_origins(self, rows: Rows) -> StoredFile | None:
        if rows.origins is None:
            return None
        return self._store.put(f"{layout.STATE}/origins/", ".zst", origins.encode(rows.origins))

    def write(self, split: str, rows: Rows, documents: int) -> None:
        store, recipe, stem = self._store, self.recipe, f"{split}/{self._source}/{self._name}"
        table = recipe.columns.to_table(rows, self._source, recipe.packings[split].prefix_len)
        files, sums = {}, None
        for name in recipe.formats:
            format_ = format_class(name)(store, recipe, lambda: self._earlier, self._tokenizer)
            if not format_.holds(split):
                continue
            files[name], plain = format_.write_with_bytes(f"{name}/{stem}", rows, table)
            if plain:
                sums, plain = checksums.encode(rows, recipe.columns.dtype, plain), None
        sums = sums or checksums.encode(rows, recipe.columns.dtype, None)
        counts = (len(rows), int(rows.seq_lengths.values.sum(dtype=np.int64)), documents)
        shard = Shard(
            split,
            *counts,
            self._put_lengths(rows.input_ids.lengths),
            origins=self._put_origins(rows),
            checksums=store.put(f"{layout.CHECKSUMS}/", ".u32", sums),
            longest=int(rows.input_ids.lengths.max()),
        )
        self.shards.append(shard.with_formats(files))

    def write_pool(self, split: str, documents: Rows, rows: RowSpans) -> None:
        """Stores the documents, and describes the rows that they would make."""
        own = {name: values for name, values in documents.kept.items() if name in self.recipe.columns.kept}
        sink, table = pa.BufferOutputStream(), replace(documents, kept=own).to_table()
        with pa.ipc.new_stream(sink, table.schema) as writer:
            writer.write_table(table)
        file = self._store.put(f"{layout.POOL}/{self._name}", ".arrow", memoryview(sink.getvalue()))
        counts = (len(rows), int(rows.lengths.sum()), len(np.unique(rows.documents)))
        lengths_file = self._put_lengths(rows.lengths)
        origins_file, signed = self._put_origins(documents), self._put_signatures(documents)
        self.shards.append(Shard(split, *counts, lengths_file, pool=file, origins=origins_file, **signed))

    def _put_signatures(self, documents: Rows) -> dict[str, Any]:
        return {
            name: self._store.put(f"{layout.SIGNATURES}/", ".arrow", signatures.encode(table))
            for name, table in signatures.tables(documents.kept).items()
        }


def read_pool(store: Store, shard: Shard, recipe: Recipe) -> Rows:
    assert shard.pool
    table = pa.ipc.open_stream(store.get(shard.pool)).read_all()
    found = {name: table[name].combine_chunks() for name in table.column_names}
    labels = Ragged.from_lists_array(found["labels"]) if recipe.columns.labels else None
    kept = {name: found[name] for name in recipe.columns.kept}
    documents = Rows.of_documents(Ragged.from_lists_array(found["input_ids"]), labels, kept)
    return documents.with_origins(pool_origins(store, shard)) if shard.origins else documents


def in_portions(rows: RowSpans, documents: Rows, max_tokens: int) -> Iterator[tuple[Rows, int]]:
    """The rows, with the number of documents that first appear in them.

    Windows that overlap may come to many times their documents, so they are made a portion at a time.
    So is a very long document, since writing takes several copies.
    """
    has_long = documents.input_ids.lengths.max(initial=0) > _LONG_DOCUMENT_TOKENS
    size = _LONG_DOCUMENT_TOKENS if has_long else max(max_tokens, len(documents.input_ids.values))
    count = min(len(rows), -(-int(rows.lengths.sum()) // size))
    is_seen = np.zeros(len(documents), bool)
    for numbers in np.array_split(np.arange(len(rows)), count) if count else ():
        portion, before = rows if count == 1 else rows.take(numbers), int(is_seen.sum())
        is_seen[portion.documents] = True
        yield portion.rows(documents), int(is_seen.sum()) - before
