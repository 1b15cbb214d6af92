"""Documents to ids, and the one layer that adds special tokens."""

from functools import cached_property, lru_cache

import numpy as np
import pyarrow as pa

from raypipe.rows import Ints, Ragged, offsets_of
from raypipe.tokenize.fast import UnsupportedError
from raypipe.tokenize.guard import GuardedEngine
from raypipe.tokenize.reference import JsonReference, encode, load_reference
from raypipe.tokenize.spec import TokenizerSpec, TokenRules


class Encoder:
    def __init__(self, spec: TokenizerSpec, fast: bool) -> None:
        self._spec = spec
        self._reference = load_reference(spec.rules.kind, spec.data, spec.rules.special_text)
        self._guarded: GuardedEngine | None = None
        self.note: str | None = None  # why the fast engine was wanted and is not used
        if fast:
            try:
                self._guarded = GuardedEngine(spec, self._reference)
            except UnsupportedError as reason:
                self.note = f"gigatoken was not used for this tokenizer: {reason}"

    @property
    def engine(self) -> str:
        return self._guarded.name if self._guarded else self._reference.library

    def encode(self, texts: pa.LargeStringArray) -> tuple[Ragged, int]:
        """Ids without special tokens, and how many of the texts the guard sent to the reference."""
        if not len(texts):
            return Ragged.from_lists([], np.uint32), 0
        return self._guarded.encode(texts) if self._guarded else (encode(self._reference, texts), 0)

    def encode_chat(self, text: str) -> tuple[list[int], Ints]:
        """For a text that spells its own special tokens: the ids, and where in it each starts and stops."""
        return self._chat_reference.encode_with_spans(text)

    @cached_property
    def _chat_reference(self) -> JsonReference:
        return JsonReference(self._spec.data, plain=False)


@lru_cache(2)
def cached_encoder(spec: TokenizerSpec, fast: bool) -> Encoder:
    """Loading takes about a second and the word cache is worth keeping, so a worker's units share one."""
    return Encoder(spec, fast)


def add_special_tokens(documents: Ragged, rules: TokenRules) -> tuple[Ragged, int]:
    """The documents, none of them empty, in their stored form; and the number of tokens added."""
    count = len(documents)
    wanted = np.tile([bool(rules.prefix), True, bool(rules.suffix)], (count, 1))
    if rules.special_text == "token":  # a text that spells its own BOS or EOS does not get a second
        if len(rules.prefix) == 1:
            wanted[:, 0] = documents.values[documents.offsets[:-1]] != rules.prefix[0]
        if len(rules.suffix) == 1:
            wanted[:, 2] = documents.values[documents.offsets[1:] - 1] != rules.suffix[0]
    pool = Ragged.concat([documents, Ragged.from_lists([rules.prefix, rules.suffix], np.uint32)], rules.dtype)
    parts = np.stack([np.full(count, count), np.arange(count), np.full(count, count + 1)], axis=1)
    joined = pool.take(parts[wanted])
    added = wanted[:, 0].sum() * len(rules.prefix) + wanted[:, 2].sum() * len(rules.suffix)
    return Ragged(joined.values, joined.offsets[offsets_of(wanted.sum(axis=1))]), int(added)
