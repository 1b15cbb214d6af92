"""A step and its open shards to a batch. This is what the workers do."""

import time
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

import numpy as np
from numpy.typing import NDArray

from raypipe.config import LoaderConfig
from raypipe.formats.mds_columns import TextShard
from raypipe.loader.collate import padding, vocabulary
from raypipe.loader.collate.masking import Masker
from raypipe.loader.collate.padding import Segments
from raypipe.loader.open_shards import PendingShard
from raypipe.loader.sampling.order import POSITION, ROW
from raypipe.loader.sampling.steps import TrainingStep
from raypipe.loader.shards.catalog import Catalog
from raypipe.loader.shards.fetching import DecodedShard, naming
from raypipe.rows import IGNORED, offsets_of

Shape = Callable[[Segments, LoaderConfig], dict[str, Any]]


@dataclass
class Tally:
    """What went into a batch."""

    rows: list[int]  # by stream
    tokens: list[int]
    truncated_tokens: int = 0
    room: int = 0  # tokens and padding
    seconds: float = 0


class Batcher:
    def __init__(self, catalog: Catalog, config: LoaderConfig, shape: Shape, world_size: int) -> None:
        self._catalog, self._config, self._shape = catalog, config, shape
        may_fill = config.pad_last or (world_size > 1 and (config.has_buffers or not config.drop_last))
        self._marks_fillers = "is_filler" in config.keys if config.keys else may_fill
        self._vocabulary, special_ids = vocabulary.resolve(catalog.streams, config)
        self._pad_id = special_ids.get("pad", special_ids.get("eos", 0))
        self._masker = None
        padding.keep_freed_memory()
        if config.mlm_probability is not None:
            self._masker = Masker(
                config.mlm_probability, config.shuffle_seed, self._vocabulary, special_ids.get("mask")
            )
        packed = [stream.packed_length or 0 for stream in catalog.streams]
        self._width = config.max_seq_len or (max(packed) if all(packed) else None)
        if config.sequence_packing:
            self._width = config.microbatch_size * (config.max_seq_len or 0)
        elif config.groups:  # to the longest in each batch, or grouping would save nothing
            self._width = None
        self._has_labels = any(stream.has_labels for stream in catalog.streams)

    def arrays(
        self, step: TrainingStep, shards: list[PendingShard], epoch: int
    ) -> tuple[dict[str, Any], Tally]:
        started, config = time.perf_counter(), self._config
        tally = Tally([0] * len(self._catalog.streams), [0] * len(self._catalog.streams))
        stored, pieces = self._read(step, shards, tally)
        lengths = list(map(len, stored))
        width = None if config.padding_free else self._width or max([1, *lengths])
        segments = padding.lay_out(stored, pieces, step.counts, width, self._pad_id)
        if self._has_labels:
            labels = [
                pending.shard.labels(row)[: len(ids)] if isinstance(pending.shard, DecodedShard) else ids
                for pending, row, ids in zip(shards, step.samples[:, ROW].tolist(), stored, strict=True)
            ]
            segments.stored_labels = padding.lay_out(labels, pieces, step.counts, width, IGNORED).ids
        if self._masker:
            segments.targets = self._masker.mask(segments, epoch, step.samples[:, POSITION], lengths)
        arrays = self._shape(segments, config)
        if self._marks_fillers:
            arrays["is_filler"] = np.logical_not([len(stored)] if config.padding_free else step.counts)
        tally.room, tally.seconds = len(segments.ids), time.perf_counter() - started
        return arrays, tally

    def _read(
        self, step: TrainingStep, shards: list[PendingShard], tally: Tally
    ) -> tuple[list[memoryview], list[list[int]]]:
        """Each stored row's ids, and the lengths of the documents in it."""
        stored, all_pieces, limit = [], [], self._config.max_seq_len
        stream_numbers = self._catalog.stream_numbers
        for pending, (number, row) in zip(shards, step.samples[:, : ROW + 1].tolist(), strict=True):
            shard = pending.shard or pending.future.result()
            try:
                if isinstance(shard, TextShard):
                    assert self._vocabulary
                    encoded, cut = self._vocabulary.encode(shard[row].decode(), limit)
                    ids = encoded.data
                    pieces: list[int] | None = [len(ids)] * bool(len(ids))
                    tally.truncated_tokens += cut
                else:
                    ids, pieces = shard.row(row)
            except ValueError:
                with naming(*self._catalog.shards[number]):
                    raise
            if pieces is None:
                pieces = self._separated(ids)
            if limit and len(ids) > limit:
                tally.truncated_tokens += len(ids) - limit
                ids, pieces = (
                    ids[:limit],
                    [limit] if pieces[0] >= limit else _between(offsets_of(pieces), limit),
                )
            tally.rows[stream := stream_numbers[number]] += 1
            tally.tokens[stream] += len(ids)
            stored.append(ids)
            all_pieces.append(pieces)
        return stored, all_pieces

    def _separated(self, ids: memoryview) -> list[int]:
        """The documents in a row that does not store their lengths."""
        if self._config.eos_token_id is not None:
            return _between(np.flatnonzero(np.equal(ids, self._config.eos_token_id)) + 1, len(ids))
        if self._config.bos_token_id is not None:
            return _between(np.flatnonzero(np.equal(ids, self._config.bos_token_id)), len(ids))
        return [len(ids)] * bool(len(ids))


def _between(boundaries: NDArray[Any], length: int) -> list[int]:
    return np.diff(np.union1d(boundaries[boundaries < length], [0, length])).tolist()
