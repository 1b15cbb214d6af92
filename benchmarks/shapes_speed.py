"""Time builds of one large file and of very many tiny ones. docs/benchmarks.md gives the method."""

import argparse
import shutil
import tempfile
from collections import defaultdict
from pathlib import Path

import fsspec
from build_run import job_for, on_running_ray
from measuring import CORES, Run, header, parse, row, spread
from shaping import MANY, tiny_files, write_shapes
from stores import minio


def _cells(runs: list[Run]) -> tuple[str, str, str]:
    peak = max(each.peak_bytes for each in runs)
    return spread([each.seconds for each in runs]), f"{peak / 1e9:.2f}", f"{runs[0].result['fill']:.2%}"


def large_files(files: list[Path], rounds: int) -> None:
    header(
        "", "text, MB", "units", "seconds", "largest process, GB", "fill", "% of many files' speed", "busy"
    )
    for every in (10, 1):
        with tempfile.TemporaryDirectory() as folder:
            runs, shapes = defaultdict(list), write_shapes(files, every, Path(folder))
            for name, path in [*shapes.items()] * rounds:
                runs[name].append(on_running_ray(job_for(path, f"{folder}/out")))
                shutil.rmtree(f"{folder}/out")
        assert len({each.result["tokens"] for own in runs.values() for each in own}) == 1
        for name, own in runs.items():
            stats = own[0].result
            shares = [100 * many.seconds / each.seconds for many, each in zip(runs[MANY], own, strict=True)]
            busy = sum(stats["run"]["unit_stages"].values()) / CORES / own[0].seconds
            size = f"{stats['text_bytes'] / 1e6:,.0f}"
            row(name, size, stats["units_built"], *_cells(own), spread(shares, 0), f"{busy:.0%}")


def small_files(files: list[Path], count: int, rounds: int) -> None:
    header("Files on MinIO", "seconds", "largest process, GB", "fill", "listing, s", "MinIO's CPU, s")
    for number, least, most in ((count // 10, 2000, 2000), (count, 2000, 2000), (count // 10, 200, 3800)):
        with tempfile.TemporaryDirectory() as folder, minio(Path(folder)) as (options, server):
            store = fsspec.filesystem("s3", **options)
            store.mkdir("bench")
            contents = zip(range(number), tiny_files(files, least, most), strict=False)
            store.pipe({f"bench/in/{at:07}.jsonl": data for at, data in contents}, batch_size=32)
            before = sum(server.cpu_times()[:2])
            jobs = (
                job_for("s3://bench/in", f"s3://bench/{at}", storage_options=options) for at in range(rounds)
            )
            runs = list(map(on_running_ray, jobs))
            cpu = (sum(server.cpu_times()[:2]) - before) / rounds
        listing = spread([each.result["run"]["stages"]["list"] for each in runs])
        sizes = f"{least:,}" if least == most else f"{least:,} to {most:,}"
        row(f"{runs[0].result['files']:,} of {sizes} bytes", *_cells(runs), listing, f"{cpu:.0f}")


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--only", choices=["large", "small"])
    parser.add_argument("--small-files", type=int, default=50_000)
    arguments, files = parse(parser)
    if arguments.only != "small":
        large_files(files, arguments.rounds)
    if arguments.only != "large":
        small_files(files, arguments.small_files, arguments.rounds)


if __name__ == "__main__":
    main()
