"""Tokenizers as a build would load them."""

import pyarrow as pa

from raypipe.config import load_config
from raypipe.tokenizer_files import fetch_tokenizer


def resolve(name, **settings):
    tokenizer = {"name": name, **settings}
    return fetch_tokenizer(
        load_config({"output": "out", "sources": {"a": "in"}, "tokenizer": tokenizer}).tokenizer, {}
    )


def encode(encoder, texts):
    return [ids.tolist() for ids in encoder.encode(pa.array(texts, pa.large_string()))[0]]
