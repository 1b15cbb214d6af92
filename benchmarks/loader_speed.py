"""The loader's speed and waiting beside StreamingDataset, its resume and its fill.

docs/benchmarks.md gives the method.
"""

import argparse
import json
import logging
import statistics
import sys
import tempfile
import time
from collections import defaultdict, deque
from itertools import islice, product
from pathlib import Path
from typing import Any

import fsspec
from loader_run import BATCH
from measuring import SEQ_LEN, TOKENIZER, header, parse, row, run, save_chart, script, spread
from stores import slow_store

import raypipe

PARTS = ("speed", "waiting", "memory", "resume", "fill")
WORKERS, FACTORS, RECOMMENDED = 2, (1, 2, 4, 8), 4
STEP_SECONDS, WAITING_SECONDS, SPEED_SECONDS = 0.05, 30, 5
OPEN_SHARDS, STEPS_AHEAD = 32, 128  # raypipe's defaults
BLOCKS, PEER = 'shuffle="blocks"', "StreamingDataset"
OURS: dict[str, dict[str, Any]] = {BLOCKS: {}, "shuffle=True": {"shuffle": True}}


def timed(peer_python: str | None, environment: dict[str, str], **job: Any) -> dict[str, float]:
    command = [peer_python or sys.executable, Path(__file__).with_name("loader_run.py")]
    return run([*command, json.dumps({"peer": bool(peer_python), **job})], **environment).result


def speed(data: str, peer_python: str, rounds: int) -> None:
    contenders: dict[str, tuple[str | None, dict[str, Any], tuple[int, ...]]] = {
        "blocks, `input_ids` only": (None, {"keys": ["input_ids"]}, (0, 2)),
        "blocks, all four keys": (None, {}, (0, 2)),
        "shuffle=True, all four keys": (None, {"shuffle": True}, (0, 2)),
        PEER: (peer_python, {}, (0, 2, 4, 6, 8)),
    }
    rates: dict[tuple[str, int], list[float]] = defaultdict(list)
    for name, (python, options, counts) in [*contenders.items()] * rounds:
        job = {"seconds": SPEED_SECONDS, "step_seconds": 0, "options": {"local": f"{data}/mds", **options}}
        for workers in counts:
            rates[name, workers].append(timed(python, {}, workers=workers, factor=None, **job)["rate"] / 1e6)
    best = max((found for (name, _), found in rates.items() if contenders[name][0]), key=statistics.median)
    print("| | workers | million tokens/s | times the peer's best |\n|---|--:|--:|--:|")
    for (name, workers), found in rates.items():
        ratios = [a / b for a, b in zip(found, best, strict=True)]
        print(f"| {name} | {workers} | {spread(found)} | {spread(ratios)} |")


def waiting(
    datasets: dict[str, raypipe.Dataset], peer_python: str, folder: Path, chart: Path, rounds: int
) -> None:
    with slow_store(folder / "minio") as (direct, environment):
        store = fsspec.filesystem("s3", **direct)
        store.mkdir("bench")
        for name, data in datasets.items():
            store.put(data.url, f"bench/{name}", recursive=True)

        def once(
            name: str, label: str, factor: int, workers: int = WORKERS, seconds: float = WAITING_SECONDS
        ) -> Any:
            python, options = (peer_python, {}) if label == PEER else (None, dict(OURS[label]))
            with tempfile.TemporaryDirectory(dir=folder) as cache:
                options |= {"remote": f"s3://bench/{name}/mds", "local": cache}
                if python:  # the same width of shuffle and the same look-ahead as shuffle=True
                    rows = datasets[name].stats["rows"] // datasets[name].stats["shards"]
                    options["shuffle_block_size"] = OPEN_SHARDS * rows
                    options["predownload"] = STEPS_AHEAD * BATCH // max(1, workers)
                job = {"seconds": seconds, "step_seconds": STEP_SECONDS, "options": options}
                return timed(python, environment, workers=workers, factor=factor if workers else None, **job)

        header("Waiting at depth", *(str(WORKERS * factor) for factor in FACTORS), "8, default shards")
        lines = {}
        for label in (*OURS, PEER):
            lines[label] = [100 * once("small", label, factor)["waiting"] for factor in FACTORS]
            default = [
                100 * once("default", label, RECOMMENDED)["waiting"]
                for _ in range(1 if label != BLOCKS else rounds)
            ]
            row(label, *(f"{share:.2f}%" for share in lines[label]), spread(default, 2))

        firsts = defaultdict(list)
        for key in [*((label, WORKERS) for label in OURS), *((PEER, count) for count in (0, 2, 4))] * rounds:
            firsts[key].append(once("default", key[0], RECOMMENDED, key[1], 0.1))
        best = min(
            statistics.median(run["first"] for run in runs) for key, runs in firsts.items() if key[0] == PEER
        )
        header("", "workers", "making the loader, s", "first batch, s", "times sooner than the peer's best")
        for key, runs in firsts.items():
            made, first = ([run[name] for run in runs] for name in ("made", "first"))
            row(*key, spread(made, 2), spread(first, 2), spread([best / each for each in first]))
    draw(lines, chart)


def memory(datasets: dict[str, raypipe.Dataset]) -> None:
    header("", "rows", "largest resident memory, MB")
    for label, (name, data) in product(OURS, datasets.items()):
        job = {"peer": False, "workers": WORKERS, "factor": RECOMMENDED, "seconds": 5, "step_seconds": 0.02}
        found = run(script("loader_run.py", json.dumps(job | {"options": {"data": data.url, **OURS[label]}})))
        row(f"{label}, {name}", f"{len(data['train']):,}", f"{found.peak_bytes / 1e6:.0f}")


def draw(lines: dict[str, list[float]], path: Path) -> None:
    from matplotlib.figure import Figure

    axes = (figure := Figure((6.4, 3.4), layout="constrained")).subplots()
    depths = [str(WORKERS * factor) for factor in FACTORS]
    for (name, shares), marker in zip(lines.items(), "osD", strict=True):
        axes.plot(depths, shares, marker=marker, label=name)
    axes.axhline(1, color="grey", linestyle=":")
    axes.set(
        xlabel="Batches in flight: workers × prefetch_factor", ylabel="Time spent waiting", ylim=(0, None)
    )
    axes.yaxis.set_major_formatter("{x:g}%")
    figure.legend(loc="outside upper center", ncols=3, frameon=False)
    save_chart(figure, path)


def resume(cases: dict[str, dict[str, Any]], rounds: int) -> None:
    def first_batch(options: dict[str, Any], state: dict[str, Any] | None) -> float:
        started = time.perf_counter()
        loader = raypipe.dataloader(**options)
        if state:
            loader.load_state_dict(state)
        next(batches := iter(loader))
        seconds = time.perf_counter() - started
        del batches
        time.sleep(0.5)  # for the shards that it had begun to open
        return seconds

    print("| | fresh, ms | at 99%, ms | ratio |\n|---|--:|--:|--:|")
    for name, options in cases.items():
        loader = raypipe.dataloader(**options)
        deque(islice(loader, len(loader) * 99 // 100), 0)
        pairs = [
            [1e3 * first_batch(options, state) for state in (None, loader.state_dict())]
            for _ in range(3 * rounds)
        ]
        fresh, late = map(list, zip(*pairs, strict=True))
        print(f"| {name} | {spread(fresh, 0)} | {spread(late, 0)} | {spread([b / a for a, b in pairs], 2)} |")


def fill(data: str) -> None:
    print(
        "| max_seq_len | microbatch_size | batch_size | packing_buffer_size | fill | len(), s |\n"
        + "|--:" * 6
        + "|"
    )
    for case in ((1024, 96, 576, None), (1024, 96, 576, 2880), (1024, 1, 32, None), (8192, 1, 8, None)):
        options = dict(
            zip(("max_seq_len", "microbatch_size", "batch_size", "packing_buffer_size"), case, strict=True)
        )
        loader = raypipe.dataloader(data, config=options, shuffle=True, sequence_packing=True)
        started, _ = time.perf_counter(), len(loader)
        seconds = time.perf_counter() - started
        deque(loader, 0)
        cells = " | ".join(str(value or "default") for value in case)
        print(f"| {cells} | {loader.stats['fill']:.2%} | {seconds:.2f} |")
    print(f"documents: {loader.stats['rows']:,}")


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--peer-python", required=True, help="a Python that has mosaicml-streaming")
    parser.add_argument("--chart", type=Path, default=Path("build/waiting.svg"))
    parser.add_argument("--only", choices=PARTS, nargs="+", default=PARTS)
    arguments, files = parse(parser)
    logging.getLogger("raypipe").setLevel(logging.ERROR)
    with tempfile.TemporaryDirectory() as folder:

        def build(name: str, **settings: Any) -> raypipe.Dataset:
            settings |= {
                "tokenizer": TOKENIZER,
                "formats": ["mds"],
                "ray": {"address": "local"},
                "progress": False,
            }
            return raypipe.build(files, Path(folder, name), **settings)

        packed, whole = build("packed", seq_len=SEQ_LEN), build("whole", packing={"strategy": "none"})
        if "speed" in arguments.only:
            speed(packed.url, arguments.peer_python, arguments.rounds)
        if "waiting" in arguments.only:
            small = build("small", seq_len=SEQ_LEN, unit_bytes="500kB")
            both = {"small": small, "default": packed}
            waiting(both, arguments.peer_python, Path(folder), arguments.chart, arguments.rounds)
        if "memory" in arguments.only:
            memory(
                {
                    "a tenth": build("tenth", seq_len=SEQ_LEN, splits={"train": 0.1, "rest": 0.9}),
                    "all": packed,
                }
            )
        if "resume" in arguments.only:
            common = {"batch_size": BATCH, "shuffle": "blocks", "num_workers": WORKERS}
            packing = {
                "sequence_packing": True,
                "max_seq_len": 1024,
                "mlm_probability": 0.3,
                "mask_token_id": 0,
            }
            cases: dict[str, dict[str, Any]] = {
                "packed rows": {"data": packed.url},
                "packed and masked at load time": {"data": whole.url, **packing},
            }
            resume({name: common | options for name, options in cases.items()}, arguments.rounds)
        if "fill" in arguments.only:
            fill(whole.url)


if __name__ == "__main__":
    main()
