"""The shards of all of a loader's streams, by number: their rows, and the lengths of those."""

from bisect import bisect_right
from collections.abc import Iterable, Sequence
from concurrent.futures import ThreadPoolExecutor
from dataclasses import replace
from functools import lru_cache
from typing import Any

import numpy as np
from numpy.typing import NDArray

from raypipe.config import LoaderConfig
from raypipe.errors import ConfigError
from raypipe.formats import lengths as lengths_file
from raypipe.formats.mds_columns import TokenShard
from raypipe.formats.mds_index import ShardBytes
from raypipe.hashing import fingerprint
from raypipe.loader.shards.cache import Cache, remembered
from raypipe.loader.shards.fetching import OpenShard, identity, naming, open_shard, shard_bytes
from raypipe.loader.shards.listed import StreamShard
from raypipe.loader.shards.streams import Stream
from raypipe.manifest.records import OWN_HASH
from raypipe.manifest.store import Store
from raypipe.prefetch import prefetched
from raypipe.rows import Ints, offsets_of

_KEPT_LENGTHS, _KEPT_SHARDS = 256, 4096
_SAMPLED_SHARDS = 32
_THREADS = 8


class Catalog:
    """Threads may share it, and it can be pickled."""

    def __init__(self, streams: Sequence[Stream], config: LoaderConfig) -> None:
        self.streams, self.decodes, cache_limit = streams, bool(config.columns), config.cache_limit
        self.first_shards = offsets_of([len(stream.shards) for stream in streams])
        self._firsts: list[int] = self.first_shards.tolist()
        if cache_limit is not None and cache_limit < (least := self._largest_fetched()):
            raise ConfigError(
                f"cache_limit is {cache_limit:,} bytes, and the largest shard needs {least:,}. "
                "Raise cache_limit to at least that."
            )
        self._cache = Cache([stream.cache for stream in streams if stream.cache], cache_limit)
        self.__setstate__({})

    def _largest_fetched(self) -> int:
        fetched = (stream for stream in self.streams if stream.cache or not stream.folder.is_local)
        return max((int(stream.shards.column("bytes").max(initial=0)) for stream in fetched), default=0)

    def __getstate__(self) -> dict[str, Any]:
        return {key: value for key, value in vars(self).items() if key not in ("shard", "shard_lengths")}

    def __setstate__(self, state: dict[str, Any]) -> None:
        vars(self).update(state)
        self.shard_lengths = lru_cache(_KEPT_LENGTHS)(self.read_lengths)
        self.shard = lru_cache(_KEPT_SHARDS)(self._read_shard)

    def stream_number(self, number: int) -> int:
        return bisect_right(self._firsts, number) - 1

    def place(self, number: int) -> tuple[Stream, int]:
        """A shard's stream, and its number in that."""
        stream = self.stream_number(number)
        return self.streams[stream], number - self._firsts[stream]

    def size(self, number: int) -> tuple[int, int]:
        """A shard's rows and bytes. Unlike `shard`, it never waits for the storage."""
        stream, at = self.place(number)
        return stream.shards.size(at)

    def _read_shard(self, number: int) -> tuple[Stream, StreamShard]:
        stream, at = self.place(number)
        return stream, stream.shards[at]

    def open(self, number: int) -> OpenShard:
        return open_shard(*self.shard(number), self._cache, self.decodes)

    def checked_bytes(self, number: int) -> ShardBytes:
        """A whole shard, decompressed. One of our own is checked against its hash even on a local disk."""
        stream, shard = self.shard(number)
        if stream.version:
            stream = replace(stream, config=stream.config.model_copy(update={"validate_hash": OWN_HASH}))
        return shard_bytes(stream, shard, self._cache)

    def describe(self, number: int, row: int) -> dict[str, Any]:
        stream, shard = self.shard(number)
        file = stream.folder / shard.stored.basename
        return {"stream": stream.name, "source": shard.source or None, "shard": str(file), "row": row}

    def lengths(self, shards: Ints, rows: Ints) -> Ints:
        """The tokens in some rows."""
        order = np.argsort(shards)
        numbers, starts = np.unique(shards[order], return_index=True)
        result = np.empty(len(rows), np.int64)
        for found, chosen in zip(
            self._all_lengths(numbers.tolist()), np.split(order, starts[1:]), strict=True
        ):
            result[chosen] = found[rows[chosen]]
        return result

    def longest(self, limit: int | None) -> tuple[int, int]:
        """The shard and the row of the first among the longest rows, once they are cut at `limit`."""
        caps = [
            min(limit or 2**32, (stream.packing and stream.packing.seq_len) or 2**32)
            for stream in self.streams
        ]
        best, place = 0, (0, 0)
        for number, own in enumerate(
            prefetched(self.shard_lengths, range(self._firsts[-1]), _THREADS, _THREADS)
        ):
            row = int(np.argmax(own >= min(int(own.max()), limit or 2**32)))
            if (length := min(int(own[row]), limit or 2**32)) > best:
                best, place = length, (number, row)
            if best >= max(caps):
                break
        return place

    def mean_length(self, stream: int, limit: int | None) -> float:
        """Of rows that are cut at `limit`. It is exact if the records tell, or the shards are few."""
        own = self.streams[stream]
        longest = own.packing and own.packing.seq_len
        if own.version and (limit is None or (longest and longest <= limit)):
            return int(own.shards.column("tokens").sum()) / own.rows
        numbers = range(self.first_shards[stream], self.first_shards[stream + 1])
        sample = np.concatenate(self._all_lengths(numbers[:: -(-len(numbers) // _SAMPLED_SHARDS)]))
        return float(sample.clip(None, limit or 2**31).mean())

    def _all_lengths(self, numbers: Iterable[int]) -> list[NDArray[np.uint32]]:
        with ThreadPoolExecutor(_THREADS, "raypipe-lengths") as pool:
            return list(pool.map(self.shard_lengths, numbers))

    def read_lengths(self, number: int) -> NDArray[np.uint32]:
        stream, shard = self.shard(number)
        with naming(stream, shard):
            if shard.record:
                return lengths_file.decode(Store(stream.folder).get(shard.record.lengths))
            return self._scanned_lengths(number)

    def _scanned_lengths(self, number: int) -> NDArray[np.uint32]:
        """Other tools store no lengths, so a shard is read for them."""
        stream, shard = self.shard(number)
        name = fingerprint([identity(stream, shard), shard.column, stream.config.token_encoding_type])

        def scan() -> bytes:
            opened = self.open(number)
            assert isinstance(opened, TokenShard)
            return opened.lengths.tobytes()

        return lengths_file.decode(remembered(name, 4 * shard.rows, scan))
