"""Build books of many MB with each kind of tokenizer, and compare the ids with those of the whole text."""

import argparse
import json
import shutil
import tempfile
from pathlib import Path

import numpy as np
from build_run import job_for, on_running_ray
from inputs import BPE, HUB, UNIGRAM, library_file, tokenizer_for
from measuring import header, parse, row
from sentencepiece import SentencePieceProcessor
from shaping import books
from tokenizers import Tokenizer

import raypipe

_OTHER = "a"  # a document that keeps the dataset from being empty if the book is refused


def is_exact(name: str, tokenizer: str, text: str, output: Path) -> bool:
    """The library takes the book in one call, which needs some 130 bytes of memory for each of text."""
    if name in HUB:
        library = Tokenizer.from_file(library_file(name, tokenizer))
        expected = [each.ids for each in library.encode_batch_fast([_OTHER, text], add_special_tokens=False)]
    else:
        expected = SentencePieceProcessor(tokenizer).encode([_OTHER, text])
    rows = raypipe.open(output)["train"]
    found = np.concatenate([rows[at]["input_ids"] for at in range(len(rows))])
    return np.array_equal(found, np.concatenate(expected))


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--megabytes", type=int, nargs="+", default=[10, 100])
    parser.add_argument("--tokenizers", nargs="+", default=[*HUB, BPE, UNIGRAM])
    arguments, files = parse(parser, rounds=False)
    texts = dict(zip(arguments.megabytes, books(files, arguments.megabytes), strict=True))
    header("", "MB", "seconds", "largest process, GB", "ids")
    with tempfile.TemporaryDirectory() as temporary:
        folder = Path(temporary)
        for name in arguments.tokenizers:
            tokenizer = tokenizer_for(name, files, folder)
            settings = {"name": tokenizer, "bos": False, "eos": False}
            settings["special_text"] = "token" if name in HUB else "plain"  # as each library has it
            for megabytes, text in texts.items():
                (folder / "book.jsonl").write_text(
                    "\n".join(json.dumps({"text": each}) for each in (_OTHER, text))
                )
                job = job_for(folder / "book.jsonl", folder / "out", on_bad_record="skip")
                job |= {"tokenizer": settings, "packing": {"strategy": "concat"}}
                done = on_running_ray(job)
                verdict = "refused and counted"
                if not done.result["bad_records"]:
                    verdict = "equal" if is_exact(name, tokenizer, text, folder / "out") else "DIFFERENT"
                row(name, megabytes, f"{done.seconds:.1f}", f"{done.peak_bytes / 1e9:.2f}", verdict)
                shutil.rmtree(folder / "out")


if __name__ == "__main__":
    main()
