"""The reference libraries, `tokenizers` and `sentencepiece`, behind one interface."""

import json
import re
from collections.abc import Sequence
from functools import cached_property
from itertools import groupby, pairwise
from typing import Any, Protocol

import numpy as np
import pyarrow as pa

from raypipe.rows import Ints, Ragged
from raypipe.tokenize.spec import Kind

# The libraries spend over 100 bytes a token on their results, so they get little text at a time.
_BATCH_BYTES = 1 << 19


class Reference(Protocol):
    library: str

    def encode_some(self, texts: list[str]) -> Sequence[Sequence[int]]:
        """Ids with no special token added."""

    def decode(self, ids: list[int]) -> str: ...

    def token_id(self, token: str) -> int | None: ...

    def largest_id(self) -> int: ...

    def vocabulary(self) -> dict[str, int]: ...

    def markers(self) -> set[int]:
        """The ids of the tokens that stand for no text."""

    def template(self) -> tuple[tuple[int, ...], tuple[int, ...]]:
        """The ids that the tokenizer itself puts before and after a text."""

    def special_ids(self) -> dict[str, int]:
        """The roles (bos, eos, pad) that the file itself defines."""


def load_reference(kind: Kind, data: bytes, special_text: str = "token") -> Reference:
    return (JsonReference if kind == "json" else SentencePieceReference)(data, special_text == "plain")


def encode(reference: Reference, texts: pa.LargeStringArray) -> Ragged:
    batch_of = Ragged.from_bytes_array(texts).offsets[:-1] // _BATCH_BYTES
    bounds = [0, *(np.flatnonzero(np.diff(batch_of)) + 1), len(texts)]
    batches = (reference.encode_some(texts[start:stop].to_pylist()) for start, stop in pairwise(bounds))
    return Ragged.concat([Ragged.from_lists(batch, np.uint32) for batch in batches])


class JsonReference:
    library = "tokenizers"

    def __init__(self, data: bytes, plain: bool) -> None:
        from tokenizers import Tokenizer, models

        self._tokenizer = Tokenizer.from_str(data.decode("utf-8-sig"))
        # Files carry settings meant for inference or training that would cut, pad or randomise ids.
        self._tokenizer.no_truncation()
        self._tokenizer.no_padding()
        if isinstance(self._tokenizer.model, models.BPE):
            self._tokenizer.model.dropout = None
        self._encoder = self._tokenizer
        if plain and not isinstance(self._tokenizer.model, models.BPE):
            self._encoder = Tokenizer.from_str(json.dumps(_hide_special_tokens(self.definition())))
        self._encoder.encode_special_tokens = plain

    def definition(self) -> dict[str, Any]:
        """tokenizer.json with every default spelled out."""
        return json.loads(self._tokenizer.to_str())

    def encode_some(self, texts: list[str]) -> Sequence[Sequence[int]]:
        return [result.ids for result in self._encoder.encode_batch_fast(texts, add_special_tokens=False)]

    def encode_with_spans(self, text: str) -> tuple[list[int], Ints]:
        """The ids, and the characters at which each starts and stops."""
        result = self._encoder.encode(text, add_special_tokens=False)
        return result.ids, np.array(result.offsets, np.int64).reshape(-1, 2)

    def decode(self, ids: list[int]) -> str:
        return self._tokenizer.decode(ids, skip_special_tokens=False)

    def token_id(self, token: str) -> int | None:
        return self._tokenizer.token_to_id(token)

    def largest_id(self) -> int:
        return max(self.vocabulary().values())

    def vocabulary(self) -> dict[str, int]:
        return self._tokenizer.get_vocab(with_added_tokens=True)

    def markers(self) -> set[int]:
        return {id_ for id_, token in self._tokenizer.get_added_tokens_decoder().items() if token.special}

    def template(self) -> tuple[tuple[int, ...], tuple[int, ...]]:
        # One made-up token stands for the text, since a tokenizer may have no token for any given word.
        from tokenizers import Tokenizer, models

        stand_in = Tokenizer(models.WordLevel({"a": 0}, unk_token="a")).encode("a")
        result = self._tokenizer.post_process(stand_in)
        at = result.special_tokens_mask.index(0)
        return tuple(result.ids[:at]), tuple(result.ids[at + 1 :])

    def special_ids(self) -> dict[str, int]:
        return {}


def _hide_special_tokens(definition: dict[str, Any]) -> dict[str, Any]:
    """Respell special tokens so that no text matches them.

    A unigram or word model finds "</s>" in its own vocabulary even when told to treat it as text.
    """
    added, model = definition["added_tokens"], definition["model"]
    hidden = {token["content"]: f"\0special {token['id']}\0" for token in added if token["special"]}
    for token in added:
        token["content"] = hidden.get(token["content"], token["content"])
    if isinstance(model["vocab"], dict):
        model["vocab"] = {hidden.get(token, token): id_ for token, id_ in model["vocab"].items()}
        model["unk_token"] = hidden.get(model["unk_token"], model["unk_token"])
    else:
        model["vocab"] = [(hidden.get(piece, piece), score) for piece, score in model["vocab"]]
    return definition


class SentencePieceReference:
    library = "sentencepiece"

    def __init__(self, data: bytes, plain: bool) -> None:
        from sentencepiece import SentencePieceProcessor

        self.processor = SentencePieceProcessor(num_threads=1)
        self.processor.load_from_serialized_proto(data)  # the constructor would accept an empty file
        self._plain = plain

    @cached_property
    def control_tokens(self) -> dict[str, int]:
        ids = filter(self.processor.is_control, range(self.processor.vocab_size()))
        return {self.processor.id_to_piece(id_): id_ for id_ in ids}

    @cached_property
    def _control_pattern(self) -> re.Pattern[str]:
        longest_first = sorted(self.control_tokens, key=len, reverse=True)
        return re.compile(f"({'|'.join(map(re.escape, longest_first))})")

    def encode_some(self, texts: list[str]) -> Sequence[Sequence[int]]:
        if self._plain or not self.control_tokens:
            return self.processor.encode(texts)
        return [self._encode_around_controls(text) for text in texts]

    def _encode_around_controls(self, text: str) -> list[int]:
        """sentencepiece never reads a control token in text, so it gets the stretches between them."""
        ids: list[int] = []
        for index, stretch in enumerate(self._control_pattern.split(text)):
            ids += [self.control_tokens[stretch]] if index % 2 else self.processor.encode(stretch)
        return ids

    def decode(self, ids: list[int]) -> str:
        return "".join(
            "".join(map(self.processor.id_to_piece, run)) if control else self.processor.decode(list(run))
            for control, run in groupby(ids, self.processor.is_control)
        )

    def token_id(self, token: str) -> int | None:
        id_ = self.processor.piece_to_id(token)
        return id_ if self.processor.id_to_piece(id_) == token else None

    def largest_id(self) -> int:
        return self.processor.vocab_size() - 1

    def vocabulary(self) -> dict[str, int]:
        return {self.processor.id_to_piece(id_): id_ for id_ in range(self.processor.vocab_size())}

    def markers(self) -> set[int]:
        return {*self.control_tokens.values(), self.processor.unk_id()}

    def template(self) -> tuple[tuple[int, ...], tuple[int, ...]]:
        ids = self.special_ids()
        return (ids["bos"],) if "bos" in ids else (), (ids["eos"],) if "eos" in ids else ()

    def special_ids(self) -> dict[str, int]:
        ids = {"bos": self.processor.bos_id(), "eos": self.processor.eos_id(), "pad": self.processor.pad_id()}
        return {role: id_ for role, id_ in ids.items() if id_ >= 0}
