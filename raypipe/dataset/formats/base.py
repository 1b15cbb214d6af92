"""What an output format must do."""

from abc import ABC, abstractmethod
from collections.abc import Callable, Collection
from dataclasses import dataclass
from typing import Any, ClassVar

import pyarrow as pa

from raypipe.manifest.recipe import Recipe
from raypipe.manifest.records import Shard, StoredFile
from raypipe.manifest.store import Store
from raypipe.rows import Rows
from raypipe.tokenize.spec import TokenizerSpec

Reader = Callable[[int, int], Rows]  # gives a shard's rows from start to stop. Threads may share it


@dataclass(frozen=True)
class ShardFormat(ABC):
    store: Store
    recipe: Recipe
    # Gives the digests of the files that the unit being written had, if it was built before.
    earlier: Callable[[], Collection[str]] = tuple
    tokenizer: TokenizerSpec | None = None  # given for writing, since a format may hold text

    example: ClassVar[str] = ""  # a line for the dataset card that opens {split} under PATH
    copies: ClassVar[int] = 1  # how often a dataset holds what `write` writes

    def holds(self, split: str) -> bool:
        """Whether the rows of a split are written in this format."""
        return True

    @abstractmethod
    def write(self, stem: str, rows: Rows, table: pa.Table) -> StoredFile:
        """`table` is the rows in their stored columns. The path is `stem`, a hash and the format's name."""

    def write_with_bytes(
        self, stem: str, rows: Rows, table: pa.Table
    ) -> tuple[StoredFile, memoryview | None]:
        """`write`, and the file's bytes if it is plain MDS, whose rows get their checksums from those."""
        return self.write(stem, rows, table), None

    @abstractmethod
    def decode(self, shard: Shard, file: Any, raw: Any) -> Rows:
        """`file` is what `write` gave, and `raw` all its bytes, decompressed."""

    def open(self, shard: Shard, file: Any) -> Reader:
        """A format that can read some rows without the rest does better than this."""
        return self.decode(shard, file, self.store.get(file)).slice
