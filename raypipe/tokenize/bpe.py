"""gigatoken, set up for the BPE tokenizers whose every setting it is known to honour."""

import json
from collections.abc import Callable
from functools import partial
from typing import Any

import numpy as np
import pyarrow as pa
from numpy.typing import NDArray

from raypipe.rows import Ints, Ragged
from raypipe.tokenize.definition import Definition, steps
from raypipe.tokenize.fast import FastEngine, require
from raypipe.tokenize.reference import SentencePieceReference
from raypipe.tokenize.screen import Screen, find_code_points, numeric_code_points, unsettled_code_points

_NAME = "gigatoken"
_SINGLE_DIGITS = {"type": "Digits", "individual_digits": True}


def _encode_bytes(tokenizer: Any, utf8: Ragged) -> Ragged:
    import awkward as ak

    layout = ak.contents.ListOffsetArray(ak.index.Index64(utf8.offsets), ak.contents.NumpyArray(utf8.values))
    ids = tokenizer.encode_batch(ak.Array(layout), parallel=False).layout
    return Ragged(np.asarray(ids.content.data), np.asarray(ids.offsets.data, np.int64))


def _encode(tokenizer: Any, texts: pa.LargeStringArray) -> Ragged:
    return _encode_bytes(tokenizer, Ragged.from_bytes_array(texts))


def _encode_around_digits(tokenizer: Any, texts: pa.LargeStringArray) -> Ragged:
    """gigatoken cannot split off digits, so it gets each, and the text between two, as a text."""
    utf8 = Ragged.from_bytes_array(texts)
    is_edge = _edges_of_digits(utf8.values)
    is_edge[utf8.offsets] = True
    edges = np.flatnonzero(is_edge)
    ids = _encode_bytes(tokenizer, Ragged(utf8.values, edges))
    return Ragged(ids.values, ids.offsets[np.searchsorted(edges, utf8.offsets)])


def _edges_of_digits(data: NDArray[np.uint8]) -> NDArray[np.bool_]:
    is_digit = data - ord("0") < 10
    is_edge = np.append(is_digit, False)
    is_edge[1:] |= is_digit
    wide: Ints = find_code_points(data, numeric_code_points())
    is_edge[wide] = is_edge[wide + 2 + (data[wide] >= 0xE0) + (data[wide] >= 0xF0)] = True
    return is_edge


def _encode_normalized(normalize: Callable[[str], str], tokenizer: Any, texts: pa.LargeStringArray) -> Ragged:
    normalized = map(normalize, texts.to_pylist())
    return Ragged.from_arrays(list(map(tokenizer.encode_no_normalize, normalized)), np.uint32)


def from_json(definition: Definition, plain: bool) -> FastEngine:
    import gigatoken

    model, added = definition["model"], definition["added_tokens"]
    # gigatoken passes over settings that it does not know, so each is checked here.
    require(not (model["continuing_subword_prefix"] or model["end_of_word_suffix"]), "words carry affixes")
    normalizers = {step["type"] for step in steps(definition["normalizer"])}
    run = _encode
    if model["byte_fallback"]:
        require(normalizers <= {"Prepend", "Replace"}, "its normalizer is not supported")
        require(not model["ignore_merges"], "it combines ignore_merges with byte fallback")
        # Text beside an added token gets its leading space by rules that differ between releases.
        screen = Screen([token["content"] for token in added])
        require(not any(token["normalized"] and "▁" in token["content"] for token in added), "added tokens")
    else:
        splitting, nfc = list(steps(definition["pre_tokenizer"])), "NFC" in normalizers
        risky = _risky_added_tokens(added, plain, nfc)
        if splitting[:1] == [_SINGLE_DIGITS] and not normalizers:
            del splitting[0]
            rest = {"type": "Sequence", "pretokenizers": splitting}
            definition = definition | {"pre_tokenizer": splitting[0] if len(splitting) == 1 else rest}
            risky += [token["content"] for token in added if any(map(str.isnumeric, token["content"]))]
            run = _encode_around_digits
        require(_is_plain_byte_level(splitting), "its pre-tokenizer differs")
        definition, missing = _with_every_byte(definition)
        screen = Screen([*risky, *missing], unsettled_code_points(nfc))
    text = json.dumps(definition)
    return FastEngine(_NAME, lambda: gigatoken.Tokenizer.from_json(text), run, screen)


def _is_plain_byte_level(splitting: list[Definition]) -> bool:
    """Either GPT-2's pre-tokenizer, or regex splits followed by the byte mapping alone."""
    if not splitting or splitting[-1]["type"] != "ByteLevel":
        return False
    *splits, last = splitting
    if not splits:
        return last["use_regex"]
    return not (last["use_regex"] or last["add_prefix_space"]) and all(
        step["type"] == "Split"
        and "Regex" in step["pattern"]
        and (step["behavior"], step["invert"]) in (("Isolated", False), ("Removed", True))
        for step in splits
    )


def _with_every_byte(definition: Definition) -> tuple[Definition, list[str]]:
    """gigatoken wants a token for each byte. Also gives the characters that must never reach the new ones."""
    printable = {*range(0x21, 0x7F), *range(0xA1, 0xAD), *range(0xAE, 0x100)}
    others = sorted(set(range(0x100)) - printable)
    spelled = {byte: chr(byte) for byte in printable} | {
        byte: chr(0x100 + at) for at, byte in enumerate(others)
    }
    vocab = definition["model"]["vocab"]
    missing = [byte for byte in range(0x100) if spelled[byte] not in vocab]
    # C0 and C1 are not UTF-8, and bytes from F1 on start characters that go to the reference anyway.
    require(not any(0x80 <= byte < 0xC0 or 0xC2 <= byte < 0xF1 for byte in missing), "it lacks some bytes")
    first = 1 + max([*vocab.values(), *(token["id"] for token in definition["added_tokens"])])
    vocab = vocab | {spelled[byte]: id_ for id_, byte in enumerate(missing, first)}
    complete = definition | {"model": definition["model"] | {"vocab": vocab}}
    return complete, [chr(byte) for byte in missing if byte < 0x80]


def _risky_added_tokens(added: list[Definition], plain: bool, nfc: bool) -> list[str]:
    """gigatoken matches all added tokens in one pass over raw text. The reference has more rules."""
    late = [token["content"] for token in added if token["normalized"]]
    require(not nfc or "".join(late).isascii(), "its added tokens change under normalization")

    def risky(token: Definition) -> bool:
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


def from_sentencepiece(data: bytes, reference: SentencePieceReference) -> FastEngine:
    from sentencepiece.sentencepiece_model_pb2 import ModelProto

    model = ModelProto.FromString(data)
    trainer, normalizer, kinds = model.trainer_spec, model.normalizer_spec, ModelProto.SentencePiece
    require(trainer.model_type == trainer.BPE, "the model is not BPE")
    require(trainer.byte_fallback, "the model has no byte fallback")
    require(all(piece.type != kinds.UNUSED for piece in model.pieces), "the model has unused pieces")
    # gigatoken reads control pieces in text, and starts a new word after a user-defined one.
    whole = [piece.piece for piece in model.pieces if piece.type in (kinds.CONTROL, kinds.USER_DEFINED)]
    spellings = {*whole, *(piece.replace("▁", " ") for piece in whole)}
    rewrites_text = normalizer.precompiled_charsmap or normalizer.remove_extra_whitespaces
    if rewrites_text:
        user_defined = any(piece.type == kinds.USER_DEFINED for piece in model.pieces)
        require(not user_defined, "normalization could spell one of the model's user-defined pieces")
    import gigatoken

    # gigatoken only approximates sentencepiece's normalization, so sentencepiece does that step.
    run = partial(_encode_normalized, reference.processor.normalize) if rewrites_text else _encode
    return FastEngine(_NAME, lambda: gigatoken.Tokenizer.from_sentencepiece(data), run, Screen(spellings))
