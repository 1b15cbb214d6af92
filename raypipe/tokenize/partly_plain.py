"""Tokenizing a text in which some spellings of special tokens are tokens, and the others are text."""

import secrets
from typing import Any

import numpy as np

from raypipe.rows import Ints
from raypipe.tokenize.reference import JsonReference


class PartlyPlain:
    """A tokenizer that takes special tokens as text, and has an alias for each that no text can spell.

    The text is still tokenized whole, so what depends on a token's neighbours stays as it is: a space
    that is put only before the first word, or whitespace that a special token swallows.
    """

    def __init__(self, data: bytes, special_tokens: dict[int, Any]) -> None:
        self._reference, secret = JsonReference(data, plain=True), secrets.randbits(64)
        self._spellings = {id_: token.content for id_, token in special_tokens.items()}
        self._aliases = {id_: f"<{secret}-{id_}>" for id_ in special_tokens}
        added = self._reference.add_aliases(
            {self._aliases[id_]: each for id_, each in special_tokens.items()}
        )
        self._real_ids = dict(zip(added, special_tokens, strict=True))

    def encode_again(
        self, text: str, ids: list[int], spans: Ints, plain: list[int]
    ) -> tuple[list[int], Ints]:
        """`ids` and `spans` take every special token as one. Those that start at `plain` become text."""
        fragments, done, is_plain = [], 0, set(plain)
        alias_stops, growth = [], [0]
        for id_, (start, stop) in zip(ids, spans.tolist(), strict=True):
            if id_ not in self._spellings:
                continue
            spelling, alias = self._spellings[id_], self._aliases[id_]
            # A span may include whitespace, and that of an unknown word does not spell its token.
            if (at := text.find(spelling, start, stop)) >= 0 and at not in is_plain:
                fragments += [text[done:at], alias]
                done = at + len(spelling)
                growth.append(growth[-1] + len(alias) - len(spelling))
                alias_stops.append(done + growth[-1])
        ids, spans = self._reference.encode_with_spans("".join(fragments) + text[done:])
        moved = np.array(growth)[np.searchsorted(alias_stops, spans, side="right")]
        return [self._real_ids.get(id_, id_) for id_ in ids], spans - moved
