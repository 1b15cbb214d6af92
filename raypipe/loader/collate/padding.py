"""Documents to the arrays of a batch. Padding is known by position, since pad may equal EOS."""

from collections.abc import Sequence
from dataclasses import dataclass
from itertools import chain, pairwise
from typing import Any

import numpy as np
from numpy.typing import NDArray

from raypipe.config import LoaderConfig
from raypipe.rows import IGNORED, Ints, offsets_of


@dataclass
class Segments:
    """A batch's rows end to end. Each document or piece is a segment, and so is a row's padding."""

    ids: Ints
    lengths: list[int]
    bounds: list[int]  # of the rows, in the segments
    padding: list[slice]  # in the ids
    targets: Ints | None = None  # the labels, once the ids are masked
    stored_labels: Ints | None = None
    excluded: NDArray[np.bool_] | None = None  # the tokens that get no label

    def labels(self) -> Ints:
        """A document's first token has none, since the document before must not predict it."""
        if (labels := self.targets) is None:
            labels = (self.ids if self.stored_labels is None else self.stored_labels).copy()
            labels[0] = labels[np.array(self.lengths).cumsum()[:-1]] = IGNORED
            self.fill_padding(labels, IGNORED)
        if self.excluded is not None:
            labels[self.excluded] = IGNORED
        return labels

    def attention_mask(self) -> Ints:
        return self.fill_padding(np.ones(len(self.ids), np.int64), 0)

    def position_ids(self, first: int) -> Ints:
        ramp = np.arange(first, first + max(self.lengths), dtype=np.int64).data
        return self.fill_padding(_joined([ramp[:length] for length in self.lengths], np.int64), 0)

    def sequence_id(self, bounds: Sequence[int]) -> Ints:
        return np.repeat([n for start, stop in pairwise(bounds) for n in range(stop - start)], self.lengths)

    def fill_padding(self, values: Ints, filling: int) -> Ints:
        for span in self.padding:
            values[span] = filling
        return values


def keep_freed_memory() -> None:
    """glibc hands freed arrays back to the system, and faulting them in again halves the loader's speed.

    It stops doing so for sizes below the largest that it has seen freed, up to 32 MiB.
    """
    np.empty(31 << 20, np.uint8)


def _joined(parts: Sequence[Any], dtype: Any) -> NDArray[Any]:
    """Several times as fast as np.concatenate on rows, which are short and, in MDS, unaligned."""
    return np.frombuffer(bytearray().join(parts), dtype)


def lay_out(
    stored: Sequence[memoryview],
    pieces: Sequence[list[int]],
    counts: Sequence[int],
    width: int | None,
    pad_id: int,
) -> Segments:
    """Rows of so many stored rows each, padded to `width`. Without one, only an empty batch is padded."""
    if not (width or any(pieces)):
        stored, pieces, counts, width = [], [], [0], 1
    if len({ids.format for ids in stored}) > 1:
        stored = [np.array(ids, np.int64).data for ids in stored]
    dtype = stored[0].format if stored else np.int64
    blank, padding = np.zeros(width or 0, dtype).data, []
    parts: list[memoryview] = []
    lengths: list[int] = []
    bounds, start, end = [0], 0, 0
    for count in counts:
        parts += stored[start : start + count]
        own = pieces[start] if count == 1 else list(chain.from_iterable(pieces[start : start + count]))
        lengths += own
        start, end = start + count, end + (width or 0)
        if width and (room := width - sum(own)):
            parts.append(blank[:room])
            lengths.append(room)
            padding.append(slice(end - room, end))
        bounds.append(len(lengths))
    segments = Segments(_joined(parts, dtype).astype(np.int64, copy=False), lengths, bounds, padding)
    segments.fill_padding(segments.ids, pad_id)
    return segments


def batch(segments: Segments, config: LoaderConfig) -> dict[str, Any]:
    """In the names that Hugging Face's models take."""
    bounds = [0, len(segments.lengths)] if config.padding_free else segments.bounds
    flat, keys = {"input_ids": segments.ids}, config.keys or ("attention_mask", "position_ids", "labels")
    if "attention_mask" in keys and not (config.padding_free or config.block_mask):
        flat["attention_mask"] = segments.attention_mask()
    if "position_ids" in keys:
        flat["position_ids"] = segments.position_ids(config.position_offset)
    if "labels" in keys:
        flat["labels"] = segments.labels()
    if config.sequence_id:
        flat["sequence_id"] = segments.sequence_id(bounds)
    result: dict[str, Any] = {name: values.reshape(len(bounds) - 1, -1) for name, values in flat.items()}
    if config.block_mask:
        numbers = segments.sequence_id(bounds).reshape(len(bounds) - 1, 1, -1, 1)
        same = numbers == numbers.swapaxes(2, 3)
        result["attention_mask"] = np.tril(same) if config.mlm_probability is None else same
    if config.padding_free:
        ends, longest = offsets_of(segments.lengths).astype(np.int32), max(segments.lengths)
        result |= {
            "cu_seq_lens_q": ends,
            "cu_seq_lens_k": ends,
            "max_length_q": longest,
            "max_length_k": longest,
        }
    return result
