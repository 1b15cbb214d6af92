"""Near dedup at ten times the documents. docs/benchmarks.md gives the method."""

import argparse
import json
import shutil
import tempfile
from collections.abc import Iterable, Iterator
from itertools import islice
from pathlib import Path

from build_run import job_for, on_running_ray
from inputs import texts_of
from measuring import header, parse, row

_PASSAGE_CHARACTERS = 150


def passages(files: list[Path]) -> Iterator[str]:
    """The corpus cut at line ends, for many documents with no text used twice."""
    for text in texts_of(files):
        start = 0
        while start < len(text):
            stop = text.find("\n", start + _PASSAGE_CHARACTERS) + 1 or len(text)
            yield text[start:stop]
            start = stop


def measure(name: str, texts: Iterable[str], folder: Path) -> None:
    with (inputs := folder / "in.jsonl").open("w") as file:
        file.writelines(json.dumps({"text": text}) + "\n" for text in texts)
    done = on_running_ray(job_for(inputs, folder / "out", dedup="near", unit_bytes="8MB"))
    stats, stages = done.result, done.result["run"]["stages"]
    signatures = sum(file.stat().st_size for file in (folder / "out/.raypipe/signatures").iterdir())
    counts = (f"{count:,}" for count in (stats["records"], stats["dropped_documents"]["duplicate"]))
    seconds = (f"{each:.1f}" for each in (done.seconds, stages["dedup"]))
    sizes = (
        f"{each / 1e9:.2f}"
        for each in (stats["driver_bytes"], done.private_bytes, done.peak_bytes, signatures)
    )
    row(name, *counts, *seconds, *sizes)
    shutil.rmtree(folder / "out")


def main() -> None:
    _, files = parse(argparse.ArgumentParser(description=__doc__), rounds=False)
    memory = ("driver, GB", "worker, GB", "with the object store")
    header("", "documents", "duplicates", "s", "of it dedup", *memory, "signatures, GB")
    page = " ".join(next(text for text in texts_of(files) if len(set(text.split())) > 60).split()[:60])
    with tempfile.TemporaryDirectory() as folder:
        for every in (10, 1):
            measure("Passages", islice(passages(files), 0, None, every), Path(folder))
        for count in (100_000, 1_000_000):  # these repeat text, so they say nothing about tokenizing
            measure("One page", (page for _ in range(count)), Path(folder))
        for count in (100_000, 1_000_000):
            measure("One page and a number", (f"{page} {number}" for number in range(count)), Path(folder))


if __name__ == "__main__":
    main()
