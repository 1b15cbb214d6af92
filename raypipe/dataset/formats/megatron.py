from typing import Any

import pyarrow as pa

from raypipe.dataset.formats.base import Reader, ShardFormat
from raypipe.formats import lengths, megatron
from raypipe.hashing import digest
from raypipe.manifest import layout
from raypipe.manifest.records import MegatronFile, Shard
from raypipe.rows import Rows


class Megatron(ShardFormat):
    example = 'open(PATH + "/megatron/" + {split!r} + "/prefixes.txt")  # of the .bin and .idx files'
    copies = 2  # once in shards, and once joined into prefixes

    def write(self, stem: str, rows: Rows, table: pa.Table) -> MegatronFile:
        tokens, index = megatron.encode(rows.input_ids, self.recipe.columns.dtype)
        file = self.store.put(f"{stem}{digest(index)[:16]}-", ".bin", tokens)
        index_file = self.store.put(stem, f"-{file.digest[:16]}.idx", index)
        pieces = self.store.put(f"{layout.LENGTHS}/", ".u32", lengths.encode(rows.seq_lengths.values))
        return MegatronFile(file.path, file.bytes, file.digest, index_file, pieces)

    def decode(self, shard: Shard, file: MegatronFile, raw: Any) -> Rows:
        return self._boundaries(shard, file).rows(raw, self.recipe.columns.dtype)

    def open(self, shard: Shard, file: MegatronFile) -> Reader:
        location = self.store.root / file.path
        return megatron.MegatronReader(
            location, self._boundaries(shard, file), self.recipe.columns.dtype
        ).read

    def _boundaries(self, shard: Shard, file: MegatronFile) -> megatron.Boundaries:
        return megatron.Boundaries(self.store.get(shard.lengths), self.store.get(file.pieces))
