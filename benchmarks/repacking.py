"""Time a build from stored documents beside the same from text. docs/benchmarks.md gives the method."""

import argparse
import shutil
import sys
import tempfile
import time
from pathlib import Path
from typing import Any

import ray
from measuring import SEQ_LEN, TOKENIZER, parse, spread

import raypipe

JOBS: dict[str, dict[str, Any]] = {
    "Best fit, Parquet and MDS": {"seq_len": SEQ_LEN},
    "Best fit, MDS": {"seq_len": SEQ_LEN, "formats": "mds"},
    "`cepe`, a quota of 50 million tokens": {
        "preset": "cepe",
        "packing": {"across_documents": True},
        "splits": {"train": {"tokens": 50_000_000}},
    },
}


def timed(inputs: Any, output: Path, **settings: Any) -> tuple[float, int]:
    started = time.monotonic()
    tokens = raypipe.build(inputs, output, progress=False, **settings).stats["tokens"]
    seconds = time.monotonic() - started
    shutil.rmtree(output)
    return seconds, tokens


def main() -> None:
    arguments, files = parse(argparse.ArgumentParser(description=__doc__))
    ray.init("local", include_dashboard=False, log_to_driver=False)
    with tempfile.TemporaryDirectory() as name:
        documents, output = Path(name, "documents"), Path(name, "output")
        raypipe.build(
            files, documents, tokenizer=TOKENIZER, packing={"strategy": "none"}, formats="mds", progress=False
        )
        print("| | From text, s | From documents, s | Times faster |\n|---|--:|--:|--:|")
        for label, settings in JOBS.items():
            from_text, repacked = [], []
            for _ in range(arguments.rounds):
                seconds, tokens = timed(files, output, tokenizer=TOKENIZER, **settings)
                from_text.append(seconds)
                seconds, again = timed(documents, output, **settings)
                repacked.append(seconds)
                if again != tokens:
                    sys.exit(f"{label}: {tokens:,} tokens from text, but {again:,} from documents.")
            ratios = [a / b for a, b in zip(from_text, repacked, strict=True)]
            print(f"| {label} | {spread(from_text)} | {spread(repacked)} | {spread(ratios)} |")
    ray.shutdown()


if __name__ == "__main__":
    main()
