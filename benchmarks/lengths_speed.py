"""Time the way to a first length-grouped batch beside Trainer's. docs/benchmarks.md gives the method."""

import argparse
import json
import os
import sys
import tempfile
from collections.abc import Iterable, Iterator
from itertools import islice
from pathlib import Path
from typing import Any

import numpy as np
import pyarrow as pa
from measuring import TOKENIZER, parse, run, spread

import raypipe

SAMPLE_ROWS = 200_000
BATCH_SIZE = 32
WAYS = {
    "split": "The mixin, on a raypipe split",
    "arrow": "The mixin, on a `datasets.Dataset`, with no cache",
    "loader": "The loader, `group_by_length`",
    "budget": "The loader, `max_tokens`",
}


def lines_of(files: list[Path]) -> Iterator[str]:
    for file in files:
        with file.open("rb") as records:
            for record in records:
                yield from (f"{line}\n" for line in json.loads(record)["text"].splitlines() if line)


def write_arrow(path: Path, tables: Iterable[pa.Table], schema: pa.Schema) -> None:
    """In batches of 1,000 rows, as `datasets.map` leaves it."""
    with pa.ipc.new_stream(str(path), schema) as writer:
        for table in tables:
            writer.write_table(table.cast(schema), 1000)


def build(inputs: Any, output: Path) -> raypipe.Split:
    settings: dict[str, Any] = {
        "packing": {"strategy": "none"},
        "formats": "mds",
        "ray": {"address": "local"},
    }
    return raypipe.build(inputs, output, tokenizer=TOKENIZER, progress=False, **settings)["train"]


def padding(lengths: Any, order: Iterable[int]) -> float:
    batches = lengths[np.fromiter(order, np.int64)][: len(lengths) // BATCH_SIZE * BATCH_SIZE].reshape(
        -1, BATCH_SIZE
    )
    return float(1 - batches.sum() / (batches.max(axis=1).sum() * BATCH_SIZE))


def print_padding(sets: dict[str, Any]) -> None:
    import torch
    from transformers.trainer_pt_utils import get_length_grouped_indices

    print("\n| Padding | raypipe | Trainer | no grouping |\n|---|--:|--:|--:|")
    for name, lengths in sets.items():
        torch.manual_seed(0)
        orders = (
            raypipe.LengthGroupedSampler(lengths, BATCH_SIZE),
            get_length_grouped_indices(lengths.tolist(), BATCH_SIZE),
            np.random.default_rng(0).permutation(len(lengths)),
        )
        print(
            f"| {len(lengths):,} {name} | {' | '.join(f'{padding(lengths, each):.2%}' for each in orders)} |"
        )


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--rows", type=int, default=22_000_000)
    arguments, files = parse(parser)
    with tempfile.TemporaryDirectory() as name:
        folder = Path(name)
        os.environ["HF_DATASETS_CACHE"] = str(folder / "datasets")
        with (folder / "lines.txt").open("w", encoding="utf-8") as text:
            text.writelines(islice(lines_of(files), arguments.rows))
        lines, documents = build(folder / "lines.txt", folder / "lines"), build(files, folder / "documents")
        table, rows = lines.to_hf().data.table.select(["input_ids", "length"]), len(lines)
        schema = pa.schema({"input_ids": pa.list_(pa.int32()), "length": pa.int64()})
        parts = [table.slice(at, SAMPLE_ROWS) for at in range(0, rows, SAMPLE_ROWS)]
        write_arrow(folder / "all.arrow", parts, schema)
        sample = [part.take(np.arange(0, len(part), len(parts))) for part in parts]
        write_arrow(folder / "sample.arrow", sample, schema)
        sampled = sum(map(len, sample))

        def measure(way: str, path: str, count: int, number: int) -> dict[str, Any]:
            command = [sys.executable, Path(__file__).with_name("lengths_run.py"), way, folder / path, count]
            return run(command, XDG_CACHE_HOME=str(folder / f"cache-{number}")).result

        theirs: list[float] = []
        ours: dict[str, list[dict[str, Any]]] = {way: [] for way in WAYS}
        for number in range(arguments.rounds):
            theirs.append(measure("default", "sample.arrow", sampled, number)["seconds"] * rows / sampled)
            for way, results in ours.items():
                results.append(measure(way, "all.arrow" if way == "arrow" else "lines", rows, number))

        print(f"{rows:,} rows of {lines.lengths.mean():.1f} tokens on average\n")
        print("| | Seconds | Times faster | Process, GB | of it imports | of it mapped data |")
        print("|---|--:|--:|--:|--:|--:|")
        print(f"| Trainer's default, scaled from {sampled:,} rows | {spread(theirs, 0)} | | | | |")
        for way, results in ours.items():
            seconds = [each["seconds"] for each in results]
            ratios = spread([a / b for a, b in zip(theirs, seconds, strict=True)], 0)
            sizes = (max(each[key] for each in results) / 1e9 for key in ("peak", "imports", "mapped"))
            cells = [WAYS[way], spread(seconds, 2), ratios, *(f"{gb:.2f}" for gb in sizes)]
            print(f"| {' | '.join(cells)} |")
        print_padding({"lines": lines.lengths, "documents, cut at 8,192": documents.lengths.clip(None, 8192)})


if __name__ == "__main__":
    main()
