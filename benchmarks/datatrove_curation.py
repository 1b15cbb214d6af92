"""Curate and tokenize JSONL with datatrove. Runs in its own environment; see curation_speed.py."""

import argparse
import json
from pathlib import Path
from typing import Any

from datatrove.executor import LocalPipelineExecutor
from datatrove.pipeline import dedup, filters
from datatrove.pipeline.readers import JsonlReader
from datatrove.pipeline.tokens import DocumentTokenizer


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("work", choices=("near", "gopher"))
    for name in ("sample", "output", "tokenizer", "eos"):
        parser.add_argument(name)
    parser.add_argument("processes", type=int)
    given = parser.parse_args()
    signatures, buckets, marks, tokens = (f"{given.output}/{name}" for name in ("1", "2", "3", "tokens"))
    tokenizer = DocumentTokenizer(
        tokens, given.tokenizer, eos_token=given.eos, batch_size=1000, shuffle_documents=False
    )
    stages: list[tuple[list[Any], int]] = []  # each with its number of tasks
    if given.work == "near":
        config = dedup.MinhashConfig()
        stages += [
            ([JsonlReader(given.sample), dedup.MinhashDedupSignature(signatures, config)], given.processes),
            ([dedup.MinhashDedupBuckets(signatures, buckets, config=config)], config.num_buckets),
            ([dedup.MinhashDedupCluster(buckets, marks, config)], 1),
        ]
        steps = [dedup.MinhashDedupFilter(marks)]
    else:
        steps = [filters.GopherQualityFilter(), filters.GopherRepetitionFilter()]
    stages.append(([JsonlReader(given.sample), *steps, tokenizer], given.processes))
    for number, (pipeline, tasks) in enumerate(stages):
        logs = f"{given.output}/logs/{number}"
        LocalPipelineExecutor(pipeline, tasks, given.processes, logs, start_method="fork").run()
    counts = (int(file.read_text().splitlines()[1]) for file in Path(tokens).glob("*.metadata"))
    print(json.dumps({"tokens": sum(counts)}))


if __name__ == "__main__":
    main()
