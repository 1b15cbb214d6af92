"""Drops the documents that share a word n-gram with an evaluation item."""

from collections.abc import Iterator, Sequence
from typing import Any

import numpy as np
import pyarrow as pa

from raypipe.config import Config
from raypipe.display import plural
from raypipe.errors import ConfigError
from raypipe.hashing import digest, fingerprint
from raypipe.pipeline.kernels.folding import folding
from raypipe.pipeline.sources.evaluation_sets import EvaluationSet, read_evaluation_set
from raypipe.pipeline.steps.base import Drops, TextStep
from raypipe.rows import Ints, Ragged, offsets_of

_EXAMPLE_CHARACTERS = 60


class Decontaminate(TextStep):
    def __init__(self, config: Config) -> None:
        given = config.decontaminate
        assert given
        super().__init__(None, "contaminated", "decontaminate")  # its settings may hold secrets and datasets
        sets = [read_evaluation_set(index, entry, config) for index, entry in enumerate(given.against)]
        from raypipe.pipeline.kernels.ngram_search import make_index, words_of

        names, by_item = map(pa.ChunkedArray.combine_chunks, pa.concat_tables(s.items for s in sets).columns)
        self._names, texts = Ragged.from_bytes_array(names), Ragged.from_bytes_array(by_item.flatten())
        self._first_texts = offsets_of(by_item.value_lengths().to_numpy())  # of each item
        self._folding, min_words = folding(), min(given.min_words, given.ngram)
        try:
            words = words_of(texts, self._folding)
        except OverflowError:
            raise ConfigError(
                "decontaminate.against: the items hold more than 4 GB of words. Use fewer or smaller sets."
            ) from None
        counts = np.diff(words.firsts)[self._first_texts[:-1]]
        unused = list(_on_unused(sets, counts, min_words))
        if counts.max() < min_words:
            raise ConfigError(f"No evaluation item can be matched. {' '.join(unused)}")
        self.notes = [*(note for each in sets for note in each.notes), *unused]
        self._index = make_index(words, given.ngram, min_words)
        arrays = (texts.values, texts.offsets, self._first_texts, self._names.values, self._names.offsets)
        content = fingerprint([digest(array.data) for array in arrays])
        self._recorded = {"ngram": given.ngram, "min_words": min_words, "items": content}

    def recorded(self) -> dict[str, Any]:
        return self._recorded

    def drops(self, texts: pa.LargeStringArray) -> Drops:
        from raypipe.pipeline.kernels.ngram_search import first_matches

        found = first_matches(Ragged.from_bytes_array(texts), self._folding, self._index)
        indices = np.flatnonzero(found >= 0)
        items = np.searchsorted(self._first_texts, found[indices], side="right") - 1
        names, offsets = self._names.values, self._names.offsets
        matches = [names[offsets[item] : offsets[item + 1]].tobytes().decode() for item in items.tolist()]
        return Drops(indices, matches=matches)


def _on_unused(sets: Sequence[EvaluationSet], counts: Ints, min_words: int) -> Iterator[str]:
    """`counts` has the number of words in each item."""
    ends = np.cumsum([len(each.items) for each in sets])
    for each, own in zip(sets, np.split(counts, ends[:-1]), strict=True):
        too_short = f"too short, with fewer than {min_words} words (decontaminate.min_words)"
        for cause, mask in (("no words", own == 0), (too_short, (own > 0) & (own < min_words))):
            if mask.any():
                name, texts = (column[int(mask.argmax())].as_py() for column in each.items.columns)
                yield (
                    f"{each.key}: {mask.sum():,} of {plural(len(own), 'item')} cannot be matched: {cause}. "
                    f"One is {name}, {texts[0][:_EXAMPLE_CHARACTERS]!r}."
                )
