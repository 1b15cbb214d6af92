"""Compare a fast engine, behind its guard, with the untouched library on every document of a corpus."""

import argparse
import json
import sys
from pathlib import Path

import numpy as np
import pyarrow as pa
from measuring import header, parse, row
from tokenizers import Tokenizer

from raypipe.config import TokenizerConfig
from raypipe.tokenize.encoder import Encoder
from raypipe.tokenizer_files import fetch_tokenizer


def compare(name: str, files: list[Path]) -> int:
    """Prints a row, and gives the number of documents that differ."""
    settings = TokenizerConfig.checked({"name": name, "eos": False, "special_text": "token"})
    spec = fetch_tokenizer(settings, {})
    encoder, library = Encoder(spec, fast=True), Tokenizer.from_str(spec.data.decode())
    library.no_truncation()
    library.no_padding()
    documents = screened = different = 0
    for file in files:
        with file.open("rb") as lines:
            while texts := [json.loads(line)["text"] for line in lines.readlines(1 << 21)]:
                found, count = encoder.encode(pa.array(texts, pa.large_string()))
                expected = library.encode_batch_fast(texts, add_special_tokens=False)
                different += sum(not np.array_equal(a, b.ids) for a, b in zip(found, expected, strict=True))
                documents, screened = documents + len(texts), screened + count
    row(name, encoder.engine, f"{documents:,}", f"{screened:,}", f"{different:,}")
    return different


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument(
        "--tokenizers", nargs="+", required=True, help="hub names, folders or tokenizer.json files"
    )
    arguments, files = parse(parser, rounds=False)
    header("", "engine", "documents", "sent to the reference", "different")
    if sum(compare(name, files) for name in arguments.tokenizers):
        sys.exit(1)


if __name__ == "__main__":
    main()
