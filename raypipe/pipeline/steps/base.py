"""Texts on their way from a reader to the tokenizer."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
import pyarrow as pa

from raypipe.rows import Ints


@dataclass(frozen=True)
class Documents:
    """A few MB of documents, or one larger one. None is null."""

    texts: pa.LargeStringArray
    origins: Ints  # see formats.origins
    fields: Mapping[str, pa.Array]

    def _each(self, change: Callable[[Any], Any]) -> "Chunk":
        fields = {name: change(values) for name, values in self.fields.items()}
        return Documents(change(self.texts), change(self.origins), fields)

    def take(self, indices: Ints) -> "Chunk":
        return self._each(lambda values: values.take(indices))

    def slice(self, start: int, stop: int) -> "Chunk":
        return self._each(lambda values: values[start:stop])


def joined(chunks: Sequence[Documents]) -> Documents:
    if len(chunks) == 1:
        return chunks[0]
    return Documents(
        pa.concat_arrays([chunk.texts for chunk in chunks]),
        np.concatenate([chunk.origins for chunk in chunks]),
        {name: pa.concat_arrays([chunk.fields[name] for chunk in chunks]) for name in chunks[0].fields},
    )
