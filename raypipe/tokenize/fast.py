"""gigatoken, set up for the BPE tokenizers whose every setting it is known to honour."""

import json
from collections.abc import Callable, Iterator
from typing import Any

import numpy as np
import psutil
import pyarrow as pa

from raypipe.errors import describe
from raypipe.rows import Ragged
from raypipe.tokenize.reference import JsonReference, Reference, SentencePieceReference
from raypipe.tokenize.screen import Screen, unsettled_code_points
from raypipe.tokenize.spec import TokenizerSpec

# gigatoken's word cache only grows. It is dropped when the process is this large, though not so
# often that warming it up again would dominate.
_MEMORY_LIMIT = 1_000_000_000
_LEAST_BYTES_PER_CACHE = 32_000_000


class UnsupportedError(Exception):
    """The tokenizer must run on the reference. The message says why."""


class FastEngine:
    """Gives the reference's ids for every text that `screen` does not flag."""

    name = "gigatoken"

    def __init__(
        self,
        load: Callable[[], Any],
        screen: Screen,
        normalize: Callable[[str], str] | None = None,
    ) -> None:
        self.screen = screen
        self._load, self._normalize = load, normalize
        self._bytes_cached = 0
        try:
            self._tokenizer = load()
        except Exception as error:
            raise UnsupportedError(describe(error)) from error

    def encode(self, texts: pa.LargeStringArray) -> Ragged:
        import awkward as ak

        if self._bytes_cached > _LEAST_BYTES_PER_CACHE and psutil.Process().memory_info().rss > _MEMORY_LIMIT:
            self._tokenizer, self._bytes_cached = self._load(), 0
        utf8 = Ragged.from_bytes_array(texts)
        self._bytes_cached += len(utf8.values)
        if self._normalize:
            normalized = map(self._normalize, texts.to_pylist())
            return Ragged.from_arrays(list(map(self._tokenizer.encode_no_normalize, normalized)), np.uint32)
        layout = ak.contents.ListOffsetArray(
            ak.index.Index64(utf8.offsets), ak.contents.NumpyArray(utf8.values)
        )
        ids = self._tokenizer.encode_batch(ak.Array(layout), parallel=False).layout
        return Ragged(np.asarray(ids.content.data), np.asarray(ids.offsets.data, np.int64))


def load_fast(spec: TokenizerSpec, reference: Reference) -> FastEngine:
    plain = spec.rules.special_text == "plain"
    if isinstance(reference, JsonReference):
        return _from_json(reference.definition(), plain)
    assert isinstance(reference, SentencePieceReference)
    return _from_sentencepiece(spec.data, reference)


def _steps(component: dict[str, Any] | None) -> Iterator[dict[str, Any]]:
    """A normalizer's or pre-tokenizer's steps, with sequences flattened."""
    if component and component["type"] == "Sequence":
        for step in component.get("normalizers") or component.get("pretokenizers") or ():
            yield from _steps(step)
    elif component:
        yield component


def _require(condition: object, otherwise: str) -> None:
    if not condition:
        raise UnsupportedError(otherwise)


def _from_json(definition: dict[str, Any], plain: bool) -> FastEngine:
    import gigatoken

    model, added = definition["model"], definition["added_tokens"]
    _require(model["type"] == "BPE", f"it does not run {model['type']} models")
    # gigatoken passes over settings that it does not know, so each is checked here.
    _require(not (model["continuing_subword_prefix"] or model["end_of_word_suffix"]), "words carry affixes")
    normalizers = {step["type"] for step in _steps(definition["normalizer"])}
    if model["byte_fallback"]:
        _require(normalizers <= {"Prepend", "Replace"}, "its normalizer is not supported")
        _require(not model["ignore_merges"], "it does not combine ignore_merges with byte fallback")
        # Text beside an added token gets its leading space by rules that differ between releases.
        screen = Screen([token["content"] for token in added])
        _require(not any(token["normalized"] and "▁" in token["content"] for token in added), "added tokens")
    else:
        _require(_is_plain_byte_level(list(_steps(definition["pre_tokenizer"]))), "its pre-tokenizer differs")
        nfc = "NFC" in normalizers
        screen = Screen(_risky_added_tokens(added, plain, nfc), unsettled_code_points(nfc))
    text = json.dumps(definition)
    return FastEngine(lambda: gigatoken.Tokenizer.from_json(text), screen)


def _is_plain_byte_level(steps: list[dict[str, Any]]) -> bool:
    """Either GPT-2's pre-tokenizer, or regex splits followed by the byte mapping alone."""
    if not steps or steps[-1]["type"] != "ByteLevel":
        return False
    *splits, last = steps
    if not splits:
        return last["use_regex"]
    return not (last["use_regex"] or last["add_prefix_space"]) and all(
        step["type"] == "Split"
        and "Regex" in step["pattern"]
        and (step["behavior"], step["invert"]) in (("Isolated", False), ("Removed", True))
        for step in splits
    )


def _risky_added_tokens(added: list[dict[str, Any]], plain: bool, nfc: bool) -> list[str]:
    """gigatoken matches all added tokens in one pass over raw text. The reference has more rules."""
    late = [token["content"] for token in added if token["normalized"]]
    _require(not nfc or "".join(late).isascii(), "its added tokens change under normalization")

    def risky(token: dict[str, Any]) -> bool:
        last = token["content"][-1]
        return bool(
            (plain and token["special"])
            or token["single_word"]
            or token["lstrip"]
            or token["rstrip"]
            or (late and not token["normalized"])  # the reference matches these in an earlier pass
            or (nfc and token["normalized"] and (last.isalpha() or last in "<=>"))  # may join a mark
        )

    return [token["content"] for token in added if risky(token)]


def _from_sentencepiece(data: bytes, reference: SentencePieceReference) -> FastEngine:
    import gigatoken
    from sentencepiece.sentencepiece_model_pb2 import ModelProto

    model = ModelProto.FromString(data)
    trainer, normalizer, kinds = model.trainer_spec, model.normalizer_spec, ModelProto.SentencePiece
    _require(trainer.model_type == trainer.BPE, "it runs only BPE models")
    _require(trainer.byte_fallback, "it needs byte fallback")
    _require(all(piece.type != kinds.UNUSED for piece in model.pieces), "the model has unused pieces")
    # gigatoken reads control pieces in text, and starts a new word after a user-defined one.
    whole = [piece.piece for piece in model.pieces if piece.type in (kinds.CONTROL, kinds.USER_DEFINED)]
    spellings = {*whole, *(piece.replace("▁", " ") for piece in whole)}
    rewrites_text = normalizer.precompiled_charsmap or normalizer.remove_extra_whitespaces
    if rewrites_text:
        user_defined = any(piece.type == kinds.USER_DEFINED for piece in model.pieces)
        _require(not user_defined, "normalization could spell one of the model's user-defined pieces")
    # gigatoken only approximates sentencepiece's normalization, so sentencepiece does that step.
    normalize = reference.processor.normalize if rewrites_text else None
    return FastEngine(lambda: gigatoken.Tokenizer.from_sentencepiece(data), Screen(spellings), normalize)
