"""Masked language modelling. A token's fate depends only on the seed, the epoch and its position."""

from collections.abc import Sequence

import numpy as np

from raypipe.errors import ConfigError
from raypipe.hashing import noise, seed_of
from raypipe.loader.collate.padding import Segments
from raypipe.loader.collate.vocabulary import Vocabulary
from raypipe.rows import IGNORED, Ints, offsets_of

_COUNTERS_PER_ROW = 1 << 24


class Masker:
    def __init__(
        self, probability: float, seed: int, vocabulary: Vocabulary | None, mask_id: int | None
    ) -> None:
        if vocabulary is None:
            raise ConfigError(
                "mlm_probability needs a tokenizer, and MDS from another tool stores none. "
                "Set tokenizer to the one that made the data."
            )
        if mask_id is None:
            raise ConfigError(
                f"mlm_probability needs a mask token, and {vocabulary.spec.name} has none. "
                "Set mask_token_id to the id of the token to mask with."
            )
        self._probability, self._seed, self._mask_id = probability, seed, mask_id
        self._special = np.array(sorted({*vocabulary.special_ids(), mask_id}))
        self._ordinary = np.setdiff1d(list(vocabulary.ids.by_token.values()), self._special)

    def mask(self, segments: Segments, epoch: int, positions: Ints, lengths: Sequence[int]) -> Ints:
        """Changes the ids in place, and gives the labels. The rest describes the stored rows in them."""
        ids, firsts = segments.ids, positions * _COUNTERS_PER_ROW - offsets_of(lengths)[:-1]
        counters = np.repeat(firsts, np.array(lengths, np.int64)) + np.arange(sum(lengths))
        bits, limit = noise(counters, seed_of(self._seed, epoch, "mask")), self._probability * 2**32
        masked = np.flatnonzero(bits >> np.uint64(32) < round(limit))
        chosen, bits = np.flatnonzero(segments.attention_mask())[masked], bits[masked]
        is_ordinary = ~np.isin(ids[chosen], self._special)
        chosen, bits = chosen[is_ordinary], bits[is_ordinary]
        labels = np.full(len(ids), IGNORED)
        labels[chosen] = ids[chosen]
        chances = bits >> np.uint64(32)
        ids[chosen[chances < 0.8 * limit]] = self._mask_id
        is_random = chances >= 0.9 * limit
        ids[chosen[is_random]] = self._ordinary[bits[is_random].astype(np.uint32) % len(self._ordinary)]
        return labels
