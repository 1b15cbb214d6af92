from typing import Any

import pyarrow as pa

from raypipe.config import ParquetConfig
from raypipe.dataset.formats.base import Reader, ShardFormat
from raypipe.formats import parquet
from raypipe.manifest.records import Shard, StoredFile
from raypipe.rows import Rows


class Parquet(ShardFormat):
    example = "datasets.load_dataset(PATH, split={split!r})"

    def write(self, stem: str, rows: Rows, table: pa.Table) -> StoredFile:
        settings = ParquetConfig.checked(self.recipe.formats["parquet"])
        return self.store.put(stem, ".parquet", parquet.encode(table, settings))

    def decode(self, shard: Shard, file: StoredFile, raw: Any) -> Rows:
        return parquet.decode(raw, self.recipe.columns)

    def open(self, shard: Shard, file: StoredFile) -> Reader:
        return parquet.ParquetReader(self.store.root / file.path, file.bytes, self.recipe.columns).read
