"""tokie, set up for the WordPiece and unigram tokenizers on which it has been compared with the reference."""

import json
import tempfile
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np
import pyarrow as pa

from raypipe.rows import Ragged
from raypipe.tokenize.definition import Definition, hide_special_tokens, steps
from raypipe.tokenize.fast import FastEngine, require
from raypipe.tokenize.reference import JsonReference
from raypipe.tokenize.screen import Screen, unsettled_for_bert

_NAME = "tokie"
_MAX_BYTES = 1 << 21  # it needs 170 bytes for each of a long word, twice what the reference does
_RELOAD_COST = 4  # it takes seconds to load a large vocabulary

# tokie guesses a tokenizer's kind from its settings, and does not follow them one by one.
_BERT_NORMALIZERS = [
    {"type": "BertNormalizer", "clean_text": True, "handle_chinese_chars": True}
    | {"lowercase": lowercase, "strip_accents": strip_accents}
    for lowercase in (True, False)
    for strip_accents in (None, lowercase)
]
_BERT_MODEL = {"continuing_subword_prefix": "##", "max_input_chars_per_word": 100}
_UNIGRAM_SPLITTING = [
    {"type": "WhitespaceSplit"},
    {"type": "Metaspace", "replacement": "▁", "prepend_scheme": "always", "split": True},
]


def from_json(definition: Definition, plain: bool, reference: JsonReference) -> FastEngine:
    # Texts with an added token go to the reference, so tokie need know none.
    matched = [token for token in definition["added_tokens"] if not (plain and token["special"])]
    require(not any(token["normalized"] for token in matched), "added tokens are matched in normalized text")
    suspects = [token["content"] for token in matched]
    kind, specials = definition["model"]["type"], {token["id"] for token in definition["added_tokens"]}
    if kind == "WordPiece":
        _check_wordpiece(definition)
        screen = Screen([*suspects, "\x7f"], unsettled_for_bert(), _MAX_BYTES)
    else:
        require(kind == "Unigram", f"it is a {kind} model")
        _check_unigram(definition, specials)
        screen = Screen(suspects, None, _MAX_BYTES)
    own: Definition = (hide_special_tokens(definition) if plain else definition) | {"added_tokens": []}
    return FastEngine(
        _NAME, partial(_load, json.dumps(own)), partial(_encode, reference), screen, _RELOAD_COST
    )


def _check_wordpiece(definition: Definition) -> None:
    require(definition["normalizer"] in _BERT_NORMALIZERS, "its normalizer is not BERT's")
    require(definition["pre_tokenizer"] == {"type": "BertPreTokenizer"}, "its pre-tokenizer is not BERT's")
    require(all(definition["model"][key] == value for key, value in _BERT_MODEL.items()), "its model differs")


def _check_unigram(definition: Definition, specials: set[int]) -> None:
    model = definition["model"]
    normalizers = [step["type"] for step in steps(definition["normalizer"])]
    require(normalizers == ["Precompiled"], "its normalizer is not T5's")
    require(list(steps(definition["pre_tokenizer"])) == _UNIGRAM_SPLITTING, "its pre-tokenizer is not T5's")
    pieces = {piece for id_, (piece, _) in enumerate(model["vocab"]) if id_ not in specials}
    require(not model["byte_fallback"] and "<0x00>" not in pieces, "it has byte fallback")
    # The two weigh an unknown character differently where a longer piece could cover it.
    require(pieces >= {"▁", *"".join(pieces)}, "some pieces hold characters that are no piece")
    require(not any("▁" in piece[1:] for piece in pieces), "some pieces span words")


def _load(text: str) -> Any:
    import tokie

    with tempfile.TemporaryDirectory() as folder:
        Path(folder, "tokenizer.json").write_text(text)
        return tokie.Tokenizer.from_json(f"{folder}/tokenizer.json")


def _encode(reference: JsonReference, tokenizer: Any, texts: pa.LargeStringArray) -> Ragged:
    def ids(text: str) -> Any:
        # One at a time: for more, tokie starts a thread for each core of the node.
        found = tokenizer.encode_batch_flat([text], False)[0]
        # For a blank text it gives one token where there should be none.
        return reference.encode_some([text]).values if len(found) == 1 else found

    return Ragged.from_arrays(list(map(ids, texts.to_pylist())), np.uint32)
