"""Time adding 1% more input to a finished build, beside that build. docs/benchmarks.md gives the method."""

import argparse
import shutil
import tempfile
import time
from pathlib import Path
from typing import Any

import ray
from build_run import start_workers
from measuring import SEQ_LEN, TOKENIZER, parse, spread

import raypipe


def hold_back(files: list[Path], inputs: Path, extra: Path) -> None:
    """Copies the files, but for every 100th document, which goes to `extra`. No text is in both."""
    inputs.mkdir()
    with extra.open("wb") as held:
        for index, file in enumerate(files):
            with file.open("rb") as lines, (inputs / f"{index:05}.jsonl").open("wb") as kept:
                for number, line in enumerate(lines):
                    (held if number % 100 == 50 else kept).write(line.rstrip(b"\n") + b"\n")


def build(inputs: Path, output: Path, dedup: Any) -> tuple[float, dict[str, Any]]:
    started = time.monotonic()
    stats = raypipe.build(
        inputs, output, tokenizer=TOKENIZER, seq_len=SEQ_LEN, dedup=dedup, progress=False
    ).stats
    return time.monotonic() - started, stats


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--dedup", choices=("none", "exact", "near"), default="none")
    arguments, files = parse(parser)
    whole, added, idle = [], [], []
    with tempfile.TemporaryDirectory() as folder:
        inputs, extra, output = (Path(folder, name) for name in ("inputs", "extra.jsonl", "output"))
        hold_back(files, inputs, extra)
        for _ in range(arguments.rounds):
            # A Ray for each round, so that no worker has met the text before.
            with ray.init("local", include_dashboard=False, log_to_driver=False):
                start_workers(Path(folder))
                seconds, first = build(inputs, output, arguments.dedup)
                whole.append(seconds)
                arrived = extra.rename(inputs / extra.name)
                seconds, second = build(inputs, output, arguments.dedup)
                added.append(seconds)
                idle.append(build(inputs, output, arguments.dedup)[0])
                arrived.rename(extra)
                shutil.rmtree(output)

    more = second["input_bytes"] - first["input_bytes"]
    print(f"{TOKENIZER}, on a running Ray; median (range) of {arguments.rounds} rounds\n")
    print("| | input, MB | units built | seconds | share of the first, % |\n|---|--:|--:|--:|--:|")
    for name, size, units, times in (
        ("first build", first["input_bytes"], first["units_built"], whole),
        (f"{more / first['input_bytes']:.2%} more", more, second["units_built"], added),
        ("nothing new", 0, 0, idle),
    ):
        shares = [100 * part / total for part, total in zip(times, whole, strict=True)]
        print(f"| {name} | {size / 1e6:,.0f} | {units} | {spread(times, 2)} | {spread(shares)} |")


if __name__ == "__main__":
    main()
