"""Time a small build and a rerun with one new file, as whole commands, on each executor."""

import argparse
import json
import sys
import tempfile
from collections import defaultdict
from pathlib import Path

from build_run import job_for
from measuring import header, parse, row, run, spread

SIZES = {"A build of 7.5 MB": 7_500_000, "A rerun that finds one file of 0.1 MB": 100_000}
EXECUTORS = ("auto", "ray")


def take(files: list[Path]) -> dict[str, bytes]:
    """The corpus's first lines, for each case. No text is in both."""
    lines, contents = (line for file in files for line in file.open("rb")), {}
    for case, size in SIZES.items():
        content = bytearray()
        while len(content) < size:
            line = next(lines)
            content += line.rstrip(b"\n") + b"\n" if len(line) < size // 10 else b""
        contents[case] = bytes(content)
    return contents


def main() -> None:
    arguments, files = parse(argparse.ArgumentParser(description=__doc__))
    contents, seconds = take(files), defaultdict(list)
    for executor in EXECUTORS * arguments.rounds:
        with tempfile.TemporaryDirectory() as name:
            folder = Path(name)
            (folder / "in").mkdir()
            job = job_for(folder / "in", folder / "out", executor=executor)
            (folder / "job.yaml").write_text(json.dumps(job))
            for number, (case, content) in enumerate(contents.items()):
                (folder / f"in/{number}.jsonl").write_bytes(content)
                done = run(
                    [sys.executable, "-m", "raypipe", "build", "--config", folder / "job.yaml", "--json"]
                )
                seconds[case, executor].append(done.seconds)
    header("", "`auto`, s", "`ray`, s", "Times faster")
    for case in SIZES:
        auto, ray = (seconds[case, executor] for executor in EXECUTORS)
        row(case, spread(auto), spread(ray), spread([b / a for a, b in zip(auto, ray, strict=True)]))


if __name__ == "__main__":
    main()
