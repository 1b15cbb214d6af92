"""Tokenize a folder of JSONL with datatrove. Runs in its own environment; see build_speed.py."""

import argparse
import json
import time
from pathlib import Path

from datatrove.executor import LocalPipelineExecutor
from datatrove.pipeline.readers import JsonlReader
from datatrove.pipeline.tokens import DocumentTokenizer


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    for name in ("sample", "output", "tokenizer", "eos"):
        parser.add_argument(name)
    parser.add_argument("processes", type=int)
    arguments = parser.parse_args()
    tokenizer = DocumentTokenizer(
        arguments.output,
        arguments.tokenizer,
        eos_token=arguments.eos,
        batch_size=1000,  # the default of 10,000 needs gigabytes for long documents
        shuffle_documents=False,  # in its favour: shuffling writes everything twice
    )
    executor = LocalPipelineExecutor(
        [JsonlReader(arguments.sample), tokenizer],
        tasks=arguments.processes,
        logging_dir=f"{arguments.output}/logs",
        start_method="fork",
    )
    started = time.monotonic()
    executor.run()
    seconds = time.monotonic() - started
    counts = (int(file.read_text().splitlines()[1]) for file in Path(arguments.output).glob("*.metadata"))
    print(json.dumps({"seconds": seconds, "tokens": sum(counts)}))


if __name__ == "__main__":
    main()
