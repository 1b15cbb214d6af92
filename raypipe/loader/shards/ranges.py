"""Some rows of a shard, fetched by range reads and checked."""

import os
from collections.abc import Callable
from dataclasses import dataclass
from functools import cached_property

import numpy as np

from raypipe.dataset.formats import format_of
from raypipe.dataset.formats.base import Reader
from raypipe.errors import DamageError
from raypipe.formats import checksums, mds_rows
from raypipe.formats import lengths as lengths_file
from raypipe.formats.checksums import CHECKSUM, INDEX_STRIDE, OFFSET, TOKENS
from raypipe.formats.mds_columns import CheckedRows
from raypipe.formats.mds_index import ShardBytes
from raypipe.loader.shards.catalog import Catalog
from raypipe.loader.shards.fetching import DecodedShard, OpenShard, damaged, naming, parse_mds
from raypipe.loader.shards.listed import StreamShard
from raypipe.loader.shards.recent import Recent
from raypipe.loader.shards.streams import Stream, log
from raypipe.manifest.store import Store
from raypipe.prefetch import prefetched
from raypipe.rows import Ints, groups_of, offsets_of
from raypipe.storage import Location
from raypipe.storage.hedging import Hedging

_MAX_RUN_ROWS = 256
_MAX_BYTES_HELD, _READER_BYTES = 256 << 20, 8 << 20
_SMALL_FILE_BYTES = 1 << 16  # costs no more to fetch whole than in part
_MARGINS = (16, INDEX_STRIDE + 1)  # rows around a guess from the index: likely enough, and surely enough
_KEPT_INDEXES, _THREADS = 1024, 16


def runs_of(shards: Ints, rows: Ints) -> tuple[Ints, Ints, Ints, Ints]:
    """Some rows as runs of neighbours: the shard, start and stop of each, and the run of each row."""
    order = np.argsort(keys := shards << 33 | rows)
    keys = keys[order]
    opens = np.diff(keys, prepend=-2) > 1
    firsts = keys[opens][np.cumsum(opens) - 1]
    opens |= np.diff((keys - firsts) // _MAX_RUN_ROWS, prepend=0) > 0
    run_of = np.empty(len(keys), np.int64)
    run_of[order] = np.cumsum(opens) - 1
    return shards[order[opens]], rows[order[opens]], rows[order[np.roll(opens, -1)]] + 1, run_of


@dataclass(frozen=True)
class RowTable:
    """What is known of some rows before they are read. Each array has one more entry, for their end."""

    first: int
    tokens: Ints  # before each row, in its shard
    entries: Ints | None  # from the shard's checksums

    @cached_property
    def lengths(self) -> Ints:
        return np.diff(self.tokens)

    def cut(self, low: int, high: int) -> "RowTable":
        own = slice(low - self.first, high - self.first + 1)
        return RowTable(low, self.tokens[own], None if self.entries is None else self.entries[own])


class RangeReader:
    """Shards go by their numbers in the catalog. Threads may share it, and it can be pickled."""

    def __init__(self, catalog: Catalog) -> None:
        self.catalog, self._hedging = catalog, Hedging()
        self._held, self._readers = Recent[ShardBytes](_MAX_BYTES_HELD), Recent[Reader](_MAX_BYTES_HELD)
        self._indexes = Recent[Ints](_KEPT_INDEXES)

    def bytes_in(self, number: int, rows: int) -> int:
        all_rows, size = self.catalog.size(number)
        return size * rows // all_rows

    def table(self, number: int, low: int, high: int) -> RowTable:
        stream, shard = self.catalog.shard(number)
        if not (file := shard.record and shard.record.checksums):
            return RowTable(0, offsets_of(self.catalog.shard_lengths(number)), None).cut(low, high)
        entries = checksums.decode_entries(
            self._read(stream, shard, file.path, *checksums.entry_span(shard.rows, low, high))
        )
        return RowTable(low, entries[:, TOKENS], entries)

    def table_of_tokens(self, number: int, start: int, stop: int | None) -> RowTable:
        """Of the rows that begin in a range of the shard's tokens."""
        stream, shard = self.catalog.shard(number)
        assert shard.record
        tokens, spans = shard.record.tokens, [(0, shard.rows)]
        stop = tokens if stop is None else stop
        if file := shard.record.checksums:

            def read() -> Ints:
                data = self._read(stream, shard, file.path, 0, checksums.index_bytes(shard.rows))
                return np.append(np.frombuffer(data, "<u4"), tokens).astype(np.int64)

            rows = np.append(np.arange(0, shard.rows, INDEX_STRIDE), shard.rows)
            guess = np.interp([start, stop], self._indexes.get(number, read), rows).astype(np.int64)
            spans = [
                tuple((guess + np.array([-margin, margin])).clip(0, shard.rows).tolist())
                for margin in _MARGINS
            ]
        for low, high in spans:
            table = self.table(number, low, max(low, high))
            if table.tokens[0] <= start < stop <= table.tokens[-1] and (table.lengths > 0).all():
                return table.cut(*(low + np.searchsorted(table.tokens, [start, stop])).tolist())
        raise _damaged(stream, shard, "its checksums file does not add up to its tokens")

    def lengths(self, shards: Ints, rows: Ints) -> Ints:
        """The tokens in some rows. Of a large file of lengths, only their part is read."""
        numbers, lows, highs, run_of = runs_of(shards, rows)
        found = [np.empty(0, np.uint32)] * len(numbers)

        def read(run: int) -> None:
            stream, shard = self.catalog.shard(int(numbers[run]))
            if shard.record and shard.record.lengths.bytes > _SMALL_FILE_BYTES // 64:
                data = self._read(
                    stream, shard, shard.record.lengths.path, 4 * int(lows[run]), 4 * int(highs[run])
                )
                found[run] = lengths_file.decode(data)
            else:
                found[run] = self.catalog.shard_lengths(int(numbers[run]))[lows[run] : highs[run]]

        def read_all(runs: Ints) -> None:
            for run in runs.tolist():
                read(run)

        parts = [chosen for _, chosen in groups_of(np.arange(len(numbers)) % _THREADS)]
        list(prefetched(read_all, parts, _THREADS, _THREADS))
        return np.concatenate(found).astype(np.int64)[offsets_of(highs - lows)[run_of] + rows - lows[run_of]]

    def open(self, number: int, low: int, high: int, table: RowTable | None = None) -> OpenShard:
        """Its row 0 is the shard's row `low`. `table` may hold more rows than these."""
        stream, shard = self.catalog.shard(number)
        with naming(stream, shard):
            entries = None
            if shard.record and shard.record.checksums and not shard.archive:
                entries = (table.cut(low, high) if table else self.table(number, low, high)).entries
            if shard.columns:
                return self._from_mds(number, low, high, entries)
            return self._from_other_format(number, low, high, entries)

    def _from_mds(self, number: int, low: int, high: int, entries: Ints | None) -> OpenShard:
        stream, shard = self.catalog.shard(number)
        read = self._bytes_of(number)
        if entries is None:
            offsets = np.frombuffer(read(4 * (low + 1), 4 * (high + 2)), "<u4").astype(np.int64)
        else:
            offsets = entries[:, OFFSET]
        start, stop = offsets.item(0), offsets.item(-1)
        if not 4 * (shard.rows + 2) <= start <= stop <= shard.raw.bytes:
            raise _damaged(stream, shard, f"the offsets of rows {low:,} to {high - 1:,} lie outside it")
        data, offsets = read(start, stop), offsets - start
        if entries is not None:
            _compare(stream, shard, checksums.of_bytes(data, bounds := offsets.tolist(), low), entries, low)
        if stream.version and (shard.kind == "rows" or self.catalog.decodes):
            rows = mds_rows.decode(data, offsets, stream.version.recipe.columns)
            return DecodedShard(rows)
        if entries is not None:
            return CheckedRows(data, bounds, entries[:, TOKENS].tolist(), shard.columns, shard.column)
        header = np.append(high - low, offsets + 4 * (high - low + 2)).astype("<u4")
        return parse_mds(stream, shard, header.tobytes() + data, high - low)

    def _from_other_format(self, number: int, low: int, high: int, entries: Ints | None) -> OpenShard:
        stream, shard = self.catalog.shard(number)
        assert stream.version and shard.record
        record, recipe = shard.record, stream.version.recipe

        def reader() -> Reader:
            form = format_of(Store(stream.folder), recipe, file := record.cheapest)
            if _is_read_whole(stream, shard):
                return form.decode(record, file, self.catalog.checked_bytes(number)).slice
            return form.open(record, file)

        weight = (
            min(_READER_BYTES, 4 * record.tokens) if not _is_read_whole(stream, shard) else 4 * record.tokens
        )
        rows = self._readers.get(number, reader, weight)(low, high).take(np.arange(high - low))
        if entries is not None:
            _compare(stream, shard, checksums.of_content(rows, recipe.columns.dtype, low), entries, low)
        return DecodedShard(rows)

    def _bytes_of(self, number: int) -> Callable[[int, int], bytes]:
        stream, shard = self.catalog.shard(number)
        if not _is_read_whole(stream, shard):
            return lambda start, stop: self._read(stream, shard, shard.raw.basename, start, stop)
        data = self._held.get(number, lambda: self.catalog.checked_bytes(number), shard.raw.bytes)
        return lambda start, stop: data[start:stop]

    def _read(self, stream: Stream, shard: StreamShard, path: str, start: int, stop: int) -> bytes:
        config, folder = stream.config, stream.folder
        if folder.is_local:
            data = _read_local(folder, path, start, stop)
        else:
            data = self._hedging.run(
                lambda: (folder / path).download_range(
                    start, stop, config.download_retry, config.download_timeout
                )
            )
        if len(data) > stop - start:  # a web server may answer with the whole file
            data = data[start:stop]
        if len(data) != stop - start:
            raise _damaged(
                stream, shard, "it is cut off" if path == shard.raw.basename else f"{path} is cut off"
            )
        return data


def _read_local(folder: Location, path: str, start: int, stop: int) -> bytes:
    try:
        file = os.open(f"{folder.path}/{path}", os.O_RDONLY)
        try:
            return os.pread(file, stop - start, start)
        finally:
            os.close(file)
    except OSError:
        return (folder / path).read(start, stop)  # which words the error


def _is_read_whole(stream: Stream, shard: StreamShard) -> bool:
    """An archive must be. So is a shard without checksums, if its hash is asked for or costs little."""
    if shard.archive:
        return True
    if shard.record and shard.record.checksums:
        return False
    return bool(stream.config.validate_hash or (shard.record and shard.raw.bytes <= _SMALL_FILE_BYTES))


def _compare(stream: Stream, shard: StreamShard, found: list[int], entries: Ints, first: int) -> None:
    if found != (stored := entries[:-1, CHECKSUM].tolist()):
        row = first + next(
            (at for at, pair in enumerate(zip(found, stored, strict=False)) if pair[0] != pair[1]), 0
        )
        raise _damaged(stream, shard, f"row {row:,} does not have the checksum that it was stored with")


def _damaged(stream: Stream, shard: StreamShard, cause: str) -> DamageError:
    return damaged(stream, shard.stored, cause)


def warn_of_costs(stream: Stream) -> None:
    """Says what range reads cannot do for a stream's shards."""
    if stream.version:  # its shards differ only in size and in whether they have `longest` and checksums
        sizes, is_old = stream.shards.column("bytes"), stream.shards.column("longest") == 0
        shards = [stream.shards[int((sizes * own).argmax())] for own in (is_old, ~is_old) if own.any()]
    else:
        shards = list(stream.shards)
    large = [shard for shard in shards if shard.raw.bytes > _SMALL_FILE_BYTES]
    if any(shard.archive or shard.raw.basename.endswith(".parquet") for shard in large):
        log.warning(
            '%s has only Parquet or compressed MDS, so shuffle="blocks" reads many times the bytes that it '
            "trains on. Build it with uncompressed MDS too.",
            stream.folder,
        )
    if any(shard.record and not (shard.record.checksums or _is_read_whole(stream, shard)) for shard in large):
        log.warning(
            "%s has shards that were stored without checksums, so the loader checks only that their rows "
            "are well formed. raypipe verify checks them in full, and a build with --rebuild adds the "
            "checksums.",
            stream.folder,
        )
