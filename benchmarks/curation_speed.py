"""Time dedup, the Gopher filters and decontamination. docs/benchmarks.md gives the method."""

import argparse
import json
import random
import shutil
import statistics
import sys
import tempfile
from collections import defaultdict
from itertools import islice
from pathlib import Path
from typing import Any

from build_run import job_for
from inputs import HUB, library_file, size_of, texts_of, write_sample
from measuring import CORES, TOKENIZER, Run, header, parse, row, run, script, spread

ITEMS, ITEM_WORDS, LEAKED = 100_000, 60, 100


def write_items(files: list[Path], path: Path) -> None:
    """The corpus's own words in a new order, and a few passages as they are."""
    chance = random.Random(0)
    texts = [words for text in islice(texts_of(files, 20), 50_000) if len(words := text[:4000].split()) > 99]
    with path.open("w") as file:
        for number in range(ITEMS):
            words = chance.choice(texts)
            item = words[:ITEM_WORDS] if number < LEAKED else chance.choices(words, k=ITEM_WORDS)
            print(json.dumps({"text": " ".join(item)}), file=file)


def whole_command(inputs: Path, folder: Path, settings: dict[str, Any]) -> Run:
    job = job_for(inputs / "**/*.jsonl", folder / "output", **settings)
    (config := folder / "job.yaml").write_text(json.dumps(job))
    done = run(
        [sys.executable, "-m", "raypipe", "build", "--config", config, "--json"], RAY_TMPDIR=str(folder)
    )
    shutil.rmtree(folder / "output")
    return done


def beside_datatrove(sample: Path, folder: Path, python: str, cases: dict[str, dict[str, Any]]) -> None:
    megabytes = size_of(list(sample.iterdir())) / 1e6
    header(
        f"The same {megabytes:.0f} MB", "raypipe, s", "datatrove, s", "times faster", "tokens", "datatrove's"
    )
    for name, settings in cases.items():
        before = whole_command(sample, folder, settings)
        tokenizer = library_file("GPT-2", TOKENIZER), HUB["GPT-2"][1]
        arguments = script("datatrove_curation.py", name, sample, folder / "peer", *tokenizer, CORES)[1:]
        theirs = run([python, *arguments], RAYON_NUM_THREADS="1")
        shutil.rmtree(folder / "peer")
        ours = [before.seconds, *(whole_command(sample, folder, settings).seconds for _ in range(2))]
        ratio, tokens = theirs.seconds / statistics.median(ours), (before.result, theirs.result)
        row(
            name, spread(ours), f"{theirs.seconds:.0f}", f"{ratio:.1f}", *(f"{t['tokens']:,}" for t in tokens)
        )


def beside_a_plain_build(corpus: Path, folder: Path, rounds: int, cases: dict[str, dict[str, Any]]) -> None:
    runs = defaultdict(list)
    for name, settings in [("plain", dict[str, Any]()), *cases.items()] * rounds:
        runs[name].append(whole_command(corpus, folder, settings))
    header("The corpus", "seconds", "times a plain build", "documents removed", "largest process, GB")
    for name, own in runs.items():
        ratios = [each.seconds / plain.seconds for each, plain in zip(own, runs["plain"], strict=True)]
        removed, peak = sum(own[0].result["dropped_documents"].values()), max(e.peak_bytes for e in own)
        row(
            name,
            spread([each.seconds for each in own]),
            spread(ratios, 2),
            f"{removed:,}",
            f"{peak / 1e9:.2f}",
        )
    for name, own in runs.items():
        print(name, own[-1].result["run"]["stages"], own[-1].result["run"]["unit_stages"], file=sys.stderr)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--peer-python", help="a Python that has datatrove")
    parser.add_argument("--sample-mb", type=float, default=330, help="the text that both tools get")
    arguments, files = parse(parser)
    with tempfile.TemporaryDirectory() as name:
        folder = Path(name)
        write_items(files, folder / "items.jsonl")
        shared: dict[str, dict[str, Any]] = {
            "near": {"dedup": "near"},
            "gopher": {"steps": ["gopher_quality", "gopher_repetition"]},
        }
        own: dict[str, dict[str, Any]] = {
            "exact": {"dedup": "exact"},
            "decontaminate": {"decontaminate": {"against": f"{name}/items.jsonl"}},
        }
        write_sample(files, folder / "warm", 1e6)  # Numba compiles once after an install
        whole_command(folder / "warm", folder, shared["near"] | shared["gopher"] | own["decontaminate"])
        if arguments.rounds:
            beside_a_plain_build(arguments.corpus, folder, arguments.rounds, shared | own)
        if arguments.peer_python:
            write_sample(files, folder / "sample", arguments.sample_mb * 1e6)
            beside_datatrove(folder / "sample", folder, arguments.peer_python, shared)


if __name__ == "__main__":
    main()
