from functools import lru_cache
from typing import Any

import pyarrow as pa

from raypipe.config.formats import PASSAGES_SPLIT
from raypipe.dataset.formats.base import ShardFormat
from raypipe.formats import passages
from raypipe.hashing import digest, fingerprint
from raypipe.manifest.records import Shard, StoredFile
from raypipe.rows import Rows
from raypipe.tokenize.reference import Reference, load_reference
from raypipe.tokenize.spec import TokenizerSpec


@lru_cache(1)
def _reference(spec: TokenizerSpec) -> Reference:
    return load_reference(spec.rules.kind, spec.data)


class Passages(ShardFormat):
    example = 'glob.glob(PATH + "/passages/*/*/*.jsonl")  # after `raypipe gc --keep 1`, or in an export'

    def holds(self, split: str) -> bool:
        return split == PASSAGES_SPLIT

    def write(self, stem: str, rows: Rows, table: pa.Table) -> StoredFile:
        """Ids hold a hash of the shard's place and tokens, so an id means one passage in every version."""
        assert self.tokenizer
        source, tokens = stem.split("/")[-2], rows.input_ids
        name = fingerprint([stem, digest(tokens.values.astype("<u4").data), tokens.lengths.tolist()])[:16]
        text = _reference(self.tokenizer).plain_text
        data = passages.encode(table, self.recipe.columns, f"{source}_{name}", text)
        return self.store.put(stem, ".jsonl", data)

    def decode(self, shard: Shard, file: StoredFile, raw: Any) -> Rows:
        return passages.decode(raw, self.recipe.columns)
