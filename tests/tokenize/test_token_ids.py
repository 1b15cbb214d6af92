"""Masking draws on these ids, so they must be those that `tokenizers` gives."""

import json
from pathlib import Path

import pytest
from hypothesis import given
from hypothesis import strategies as st
from tokenizers import Tokenizer

from raypipe.tokenize.token_ids import TokenIds, token_ids
from tests import tokenizer_zoo as zoo
from tests.support import GPT2, SMOL

WORDS = st.sampled_from(["a", "b", "B", "c", " d", "[X]", "<Y>"])


def by_the_library(text):
    tokenizer = Tokenizer.from_str(text)
    special = {id_ for id_, token in tokenizer.get_added_tokens_decoder().items() if token.special}
    return TokenIds(tokenizer.get_vocab(with_added_tokens=True), special)


@pytest.mark.parametrize("name", [GPT2, SMOL, zoo.T5])
def test_published_tokenizers(file_of, name):
    text = Path(file_of(name)).read_text("utf-8")
    assert token_ids("json", text.encode("utf-8-sig")) == by_the_library(text)


@given(
    st.booleans(),
    st.lists(WORDS, min_size=1),
    st.lists(st.integers(0, 12), min_size=7, max_size=7, unique=True),
    st.lists(st.tuples(WORDS | st.just(""), st.integers(0, 20), st.booleans(), st.booleans())),
)
def test_gaps_repeats_and_added_tokens_with_wrong_ids(is_unigram, words, ids, added):
    model = {"type": "WordLevel", "vocab": dict(zip(words, ids, strict=False)), "unk_token": "a"}
    if is_unigram:
        model = {"type": "Unigram", "vocab": [[word, -1.0] for word in words], "unk_id": 0}
    flags = dict.fromkeys(("single_word", "lstrip", "rstrip"), False)
    tokens = [
        dict(zip(("content", "id", "special", "normalized"), each, strict=True)) | flags for each in added
    ]
    text = json.dumps({"added_tokens": tokens, "normalizer": {"type": "Lowercase"}, "model": model})
    assert token_ids("json", text.encode()) == by_the_library(text)
