"""Documents as columns, between a reader and the tokenizer."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
import pyarrow as pa
from numpy.typing import NDArray

from raypipe.rows import Ints

Mask = NDArray[np.bool_]

# Beside the kept fields in a batch, under names that no input has. All are null for plain text.
PROMPT = "\0prompt"  # the start of the text, which is not to be learned
ANSWERS = "\0answers"  # in a conversation's text, the start and the stop of each
PLAIN = "\0plain"  # in a conversation's text, where a special token starts that is to stay text
SPECIAL_TEXT_MESSAGES = "\0special_text_messages"  # how many of its messages spell a special token
ID = "\0id"  # if the source has an id field


@dataclass(frozen=True)
class Documents:
    """A few MB of documents on their way from a reader to the tokenizer, or one larger one."""

    texts: pa.LargeStringArray  # a conversation is rendered by its template already
    origins: Ints  # see formats.origins
    fields: Mapping[str, pa.Array]

    def __len__(self) -> int:
        return len(self.texts)

    def text(self, index: int) -> str:
        return self.texts[index].as_py()

    def _each(self, change: Callable[[Any], Any]) -> "Documents":
        fields = {name: change(values) for name, values in self.fields.items()}
        return Documents(change(self.texts), change(self.origins), fields)

    def take(self, indices: Ints) -> "Documents":
        return self._each(lambda values: values.take(indices))

    def where(self, mask: Mask) -> "Documents":
        return self if mask.all() else self.take(np.flatnonzero(mask))

    def slice(self, start: int, stop: int) -> "Documents":
        return self._each(lambda values: values[start:stop])

    @staticmethod
    def concat(batches: Sequence["Documents"]) -> "Documents":
        if len(batches) == 1:
            return batches[0]
        return Documents(
            pa.concat_arrays([batch.texts for batch in batches]),
            np.concatenate([batch.origins for batch in batches]),
            {name: pa.concat_arrays([batch.fields[name] for batch in batches]) for name in batches[0].fields},
        )
