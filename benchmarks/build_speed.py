"""Time `raypipe build` beside datatrove on a folder of JSONL. docs/benchmarks.md gives the method."""

import argparse
import contextlib
import json
import os
import re
import shutil
import statistics
import sys
import tempfile
import time
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import psutil
from huggingface_hub import hf_hub_download

TOKENIZER, EOS, SEQ_LEN = "openai-community/gpt2", "<|endoftext|>", 2048
SAMPLE_BYTES = 100_000_000


@dataclass(frozen=True)
class Run:
    seconds: float
    peak_bytes: int  # of the largest single process
    result: dict[str, Any]


def peak_memory(root: psutil.Process) -> int:
    """The kernel's high-water mark, so that a peak between two looks is not missed."""
    peaks = [0]
    with contextlib.suppress(psutil.Error):
        for process in (root, *root.children(recursive=True)):
            with contextlib.suppress(OSError):
                status = Path(f"/proc/{process.pid}/status").read_text()
                peaks += [int(kilobytes) * 1024 for kilobytes in re.findall(r"VmHWM:\s*(\d+)", status)]
    return max(peaks)


def run(command: list[Any], **environment: str) -> Run:
    """Runs a command that prints JSON, from the start of its interpreter to its exit."""
    with tempfile.TemporaryFile("w+") as output, tempfile.TemporaryFile("w+") as log:
        started, peak = time.monotonic(), 0
        process = psutil.Popen(
            list(map(str, command)), stdout=output, stderr=log, env=os.environ | environment
        )
        while True:
            try:
                status = process.wait(0.5)
                break
            except psutil.TimeoutExpired:
                peak = max(peak, peak_memory(process))
        seconds = time.monotonic() - started
        output.seek(0)
        log.seek(0)
        if status:
            sys.exit(f"{command[0]} failed:\n{log.read()}")
        return Run(seconds, peak, json.load(output))


def write_sample(files: list[Path], folder: Path, parts: int) -> int:
    """Every n-th document, dealt out so that the parts are of equal size. Returns the bytes written."""
    every = max(1, int(sum(file.stat().st_size for file in files) / (1.1 * SAMPLE_BYTES)))
    folder.mkdir()
    with contextlib.ExitStack() as stack:
        outputs = [stack.enter_context(open(folder / f"{part}.jsonl", "wb")) for part in range(parts)]
        for file in files:
            with file.open("rb") as lines:
                for number, line in enumerate(lines):
                    if number % every == every // 2:
                        min(outputs, key=lambda output: output.tell()).write(line.rstrip(b"\n") + b"\n")
        return sum(output.tell() for output in outputs)


def build(corpus: Path, output: Path) -> Run:
    command = [sys.executable, "-m", "raypipe", "build", corpus / "**/*.jsonl", "-o", output, "--json"]
    result = run([*command, "--tokenizer", TOKENIZER, "--seq-len", SEQ_LEN, "--set", "ray.address=local"])
    shutil.rmtree(output)
    return result


def spread(values: list[float], digits: int = 1) -> str:
    return f"{statistics.median(values):.{digits}f} ({min(values):.{digits}f} to {max(values):.{digits}f})"


def parse(parser: argparse.ArgumentParser) -> tuple[argparse.Namespace, list[Path]]:
    """Adds the arguments that the benchmarks share, and lists the corpus."""
    parser.add_argument("corpus", type=Path, help="a folder of .jsonl files with a text field")
    parser.add_argument("--rounds", type=int, default=3)
    arguments = parser.parse_args()
    files = sorted(arguments.corpus.rglob("*.jsonl"))
    if not files:
        sys.exit(f"{arguments.corpus} holds no .jsonl file.")
    return arguments, files


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--peer-python", required=True, help="a Python that has datatrove")
    arguments, files = parse(parser)
    corpus_bytes, cores = sum(file.stat().st_size for file in files), len(os.sched_getaffinity(0))
    tokenizer_file = hf_hub_download(TOKENIZER, "tokenizer.json")

    with tempfile.TemporaryDirectory() as folder:
        sample, output = Path(folder, "sample"), Path(folder, "output")
        sample_bytes = write_sample(files, sample, cores)
        sample_tokens = build(sample, output).result["tokens"]  # also warms the file cache for Ray's code
        peer = [arguments.peer_python, Path(__file__).with_name("datatrove_peer.py")]
        ours, theirs = [], []
        for number in range(1, arguments.rounds + 1):
            ours.append(build(arguments.corpus, output))
            theirs.append(run([*peer, sample, output, tokenizer_file, EOS, cores], RAYON_NUM_THREADS="1"))
            shutil.rmtree(output)
            print(f"round {number}: {ours[-1].seconds:.1f} s and {theirs[-1].seconds:.1f} s", file=sys.stderr)

    our_rates = [corpus_bytes / 1e6 / each.seconds for each in ours]
    their_rates = [sample_bytes / 1e6 / each.result["seconds"] for each in theirs]
    stats = ours[0].result
    print(f"{cores} cores, {TOKENIZER}, rows of {SEQ_LEN}; median (range) of {arguments.rounds} rounds\n")
    print("| | input, MB | MB/s | largest process, GB |\n|---|--:|--:|--:|")
    for name, size, rates, runs in (
        (f"raypipe on {stats['engine']}", corpus_bytes, our_rates, ours),
        ("datatrove", sample_bytes, their_rates, theirs),
    ):
        peak = max(each.peak_bytes for each in runs)
        print(f"| {name} | {size / 1e6:,.0f} | {spread(rates, 2)} | {peak / 1e9:.2f} |")
    print(f"\nratio: {spread([a / b for a, b in zip(our_rates, their_rates, strict=True)])}")
    print(f"fill: {stats['fill']:.2%} of {stats['rows']:,} rows")
    print(f"tokens in the sample: raypipe {sample_tokens:,}, datatrove {theirs[0].result['tokens']:,}")


if __name__ == "__main__":
    main()
