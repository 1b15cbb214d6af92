"""The reference libraries, `tokenizers` and `sentencepiece`, behind one interface."""

import json
import re
from collections.abc import Iterator
from functools import cached_property
from itertools import groupby, pairwise
from typing import Any, Protocol

import numpy as np
import pyarrow as pa

from raypipe.errors import ConfigError, describe
from raypipe.libraries import needing
from raypipe.rows import Ints, Ragged
from raypipe.tokenize.definition import Definition, hide_special_tokens, parse, steps
from raypipe.tokenize.spec import Kind

# The libraries spend over 100 bytes a token on their results, so they get little text at a time.
_BATCH_BYTES = 1 << 19
# Never inside a run of letters or digits, which a pre-tokenizer may count from its start.
_WORD_EDGE = r"[ \n]|(?<=\n).|(?<=[0-9A-Za-z])[!-/:-@\[-`{-~]|、|。|，".encode()


class Reference(Protocol):
    library: str

    def encode_some(self, texts: list[str]) -> Ragged:
        """Ids with no special token added."""

    def cut_pattern(self) -> bytes | None:
        """Finds where in UTF-8 a text might be split. None if ids depend on distant text."""

    def decode(self, ids: list[int]) -> str: ...

    def plain_text(self, ids: list[int]) -> str:
        """`decode`, without special tokens."""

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
    return Ragged.concat(
        [reference.encode_some(texts[low:high].to_pylist()) for low, high in pairwise(bounds)]
    )


class JsonReference:
    library = "tokenizers"

    def __init__(self, data: bytes, plain: bool) -> None:
        with needing("tokenizers", "Decoding or encoding text"):
            from tokenizers import Tokenizer, __version__, models

        self._is_old = not hasattr(Tokenizer, "encode_batch_fast")  # before 0.20, beside raypipe-skinny
        try:
            self._encoder = Tokenizer.from_str(data.decode("utf-8-sig"))
        except Exception as error:
            if not self._is_old:
                raise
            raise ConfigError(
                f"tokenizers {__version__} cannot read the tokenizer.json ({describe(error)}). "
                "A later release may have saved it. Run: pip install --upgrade tokenizers"
            ) from error
        # Files carry settings meant for inference or training that would cut, pad or randomise ids.
        self._encoder.no_truncation()
        self._encoder.no_padding()
        if is_bpe := isinstance(self._encoder.model, models.BPE):
            self._encoder.model.dropout = None
        self._original: bytes | None = None  # where the encoder differs from it
        if plain and not is_bpe:
            self._original = self._encoder.to_str().encode()
            del self._encoder  # XLM-R's takes 300 MB
            self._encoder = Tokenizer.from_str(json.dumps(hide_special_tokens(self.definition())))
        self._encoder.encode_special_tokens = plain

    @cached_property
    def _tokenizer(self) -> Any:
        """With every token as the file spells it."""
        return self._encoder.from_buffer(self._original) if self._original else self._encoder

    def definition(self) -> Definition:
        """tokenizer.json with every default spelled out."""
        return parse(self._original or self._encoder.to_str())

    def encode_some(self, texts: list[str]) -> Ragged:
        encode = self._encoder.encode_batch if self._is_old else self._encoder.encode_batch_fast
        results = encode(texts, add_special_tokens=False)
        return Ragged.from_lists([result.ids for result in results], np.uint32)

    def cut_pattern(self) -> bytes | None:
        def settings(component: Any) -> Iterator[Definition]:  # the whole definition is slow to get
            return steps(None if component is None else json.loads(component.__getstate__()))

        splitting = {step["type"]: step for step in settings(self._encoder.pre_tokenizer)}
        patterns = {step.get("pattern", {}).get("Regex") for step in settings(self._encoder.normalizer)}
        if "FixedLength" in splitting or not patterns <= {None, " {2,}", r"\s+"}:
            return None
        if type(self._encoder.model).__name__ != "Unigram":
            return _WORD_EDGE
        if splitting.keys() & {"Whitespace", "WhitespaceSplit"}:
            return rb"[ \n]"
        return rb" " if splitting.get("Metaspace", {}).get("split") else None

    def encode_with_spans(self, text: str) -> tuple[list[int], Ints]:
        """The ids, and the characters at which each starts and stops."""
        result = self._encoder.encode(text, add_special_tokens=False)
        return result.ids, np.array(result.offsets, np.int64).reshape(-1, 2)

    def decode(self, ids: list[int]) -> str:
        return self._tokenizer.decode(ids, skip_special_tokens=False)

    def plain_text(self, ids: list[int]) -> str:
        return self._tokenizer.decode(ids, skip_special_tokens=True)

    def token_id(self, token: str) -> int | None:
        return self._tokenizer.token_to_id(token)

    def largest_id(self) -> int:
        return max(self.vocabulary().values())

    def vocabulary(self) -> dict[str, int]:
        return self._tokenizer.get_vocab(with_added_tokens=True)

    def markers(self) -> set[int]:
        return set(self.special_tokens())

    def special_tokens(self) -> dict[int, Any]:
        """Each `tokenizers.AddedToken` that is special, by its id."""
        return {
            id_: token for id_, token in self._tokenizer.get_added_tokens_decoder().items() if token.special
        }

    def add_aliases(self, aliases: dict[str, Any]) -> list[int]:
        """Adds each spelling as an ordinary token that matches as its AddedToken does. Gives their ids."""
        from tokenizers import AddedToken

        self._encoder.add_tokens(
            [
                AddedToken(alias, lstrip=like.lstrip, rstrip=like.rstrip, normalized=like.normalized)
                for alias, like in aliases.items()
            ]
        )
        return list(map(self._encoder.token_to_id, aliases))

    def template(self) -> tuple[tuple[int, ...], tuple[int, ...]]:
        # One made-up token stands for the text, since a tokenizer may have no token for any given word.
        from tokenizers import Tokenizer, models

        stand_in = Tokenizer(models.WordLevel({"a": 0}, unk_token="a")).encode("a")
        result = self._tokenizer.post_process(stand_in)
        at = result.special_tokens_mask.index(0)
        return tuple(result.ids[:at]), tuple(result.ids[at + 1 :])

    def special_ids(self) -> dict[str, int]:
        return {}


class SentencePieceReference:
    library = "sentencepiece"

    def __init__(self, data: bytes, plain: bool) -> None:
        with needing("sentencepiece", "Reading a SentencePiece model"):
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

    def encode_some(self, texts: list[str]) -> Ragged:
        if self._plain or not self.control_tokens:
            return Ragged.from_arrays([self.processor.encode_as_numpy(text) for text in texts], np.uint32)
        return Ragged.from_lists([self._encode_around_controls(text) for text in texts], np.uint32)

    def cut_pattern(self) -> bytes | None:
        """A unigram model sums scores over the whole text, and their rounding decides between equals."""
        from sentencepiece.sentencepiece_model_pb2 import ModelProto

        trainer = ModelProto.FromString(self.processor.serialized_model_proto()).trainer_spec
        return None if trainer.model_type == trainer.UNIGRAM else _WORD_EDGE

    def _encode_around_controls(self, text: str) -> list[int]:
        """sentencepiece never reads a control token in text, so it gets the text between them."""
        ids: list[int] = []
        for index, between in enumerate(self._control_pattern.split(text)):
            ids += [self.control_tokens[between]] if index % 2 else self.processor.encode(between)
        return ids

    def decode(self, ids: list[int]) -> str:
        return "".join(
            "".join(map(self.processor.id_to_piece, run)) if control else self.processor.decode(list(run))
            for control, run in groupby(ids, self.processor.is_control)
        )

    def plain_text(self, ids: list[int]) -> str:
        return self.processor.decode(ids)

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
