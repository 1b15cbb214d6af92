"""Plan, publish and open a dataset of terabytes. The listings and the units' results are made up."""

import argparse
import json
import sys
import tempfile
import time
from collections.abc import Iterator, Sequence
from datetime import UTC, datetime
from typing import Any

import fsspec
from build_run import job_for
from fsspec.implementations.local import LocalFileSystem
from measuring import SEQ_LEN, header, row, run, script, spread

import raypipe
from raypipe.formats.mds import MdsDetails
from raypipe.hashing import fingerprint
from raypipe.manifest.counts import Counts
from raypipe.manifest.records import MdsFile, Shard, StoredFile, Unit
from raypipe.pipeline import runner
from raypipe.pipeline.executors.base import Attempt, Report
from raypipe.pipeline.publishing.shard_files import SHARD_TOKENS
from raypipe.pipeline.tasks import WorkerTask

FILE_BYTES, BYTES_PER_TOKEN = 50_000_000, 4


class MadeUp(LocalFileSystem):  # type: ignore[misc]
    """A real folder. Its listings also show inputs and shards that are not there, as S3 would give them."""

    protocol = "madeup"
    inputs = 0
    units: Sequence[Unit] = ()

    def pipe_file(self, path: str, value: bytes, **_: Any) -> None:
        self.makedirs(self._parent(path), exist_ok=True)
        super().pipe_file(path, value)

    @classmethod
    def _strip_protocol(cls, path: str) -> str:
        return path.removeprefix("madeup://")

    def find(self, path: str, **options: Any) -> dict[str, Any]:
        found = super().find(path, **options)
        for name, size in self._files(path):
            tag, when = f'"{fingerprint(name)}"', datetime.fromtimestamp(0, UTC)
            details = {
                "Key": name,
                "LastModified": when,
                "ETag": tag,
                "Size": size,
                "StorageClass": "STANDARD",
            }
            found[name] = details | {"type": "file", "size": size, "name": name}
        return found

    def _files(self, path: str) -> Iterator[tuple[str, int]]:
        root, _, folder = path.rpartition("/")
        if folder == "in":
            yield from (
                (f"{path}/{at // 1000:04}/part-{at:07}.jsonl", FILE_BYTES) for at in range(self.inputs)
            )
        for unit in self.units:
            files = [(file.path, file.bytes) for file in unit.files] + [
                (f".raypipe/units/{unit.key}.json", 1)
            ]
            yield from ((f"{root}/{name}", size) for name, size in files if name.startswith(folder))


def _unit(task: WorkerTask) -> Unit:
    tokens, shards = task.bytes // BYTES_PER_TOKEN, []
    for number, start in enumerate(range(0, tokens, SHARD_TOKENS)):
        count, own = min(SHARD_TOKENS, tokens - start), fingerprint([task.key, number])
        stem = f"train/{task.source}/{task.key[:12]}-{number:03}-{own[:16]}"
        details = MdsDetails(2 * count, {"sha1": own + own[:8], "xxh64": own[:16]}, None)
        shard = Shard(
            *("train", -(-count // SEQ_LEN), count, count // 1000),
            StoredFile(f".raypipe/lengths/{own[:16]}.u32", count // 500, fingerprint([own, 1])),
            StoredFile(f"parquet/{stem}.parquet", count, fingerprint([own, 2])),
            MdsFile(f"mds/{stem}.mds", 2 * count, own, details),
            origins=StoredFile(f".raypipe/origins/{own[:16]}.zst", count // 500, fingerprint([own, 3])),
        )
        shards.append(shard)
    documents = sum(shard.documents for shard in shards)
    counts = Counts(
        documents, text_bytes=task.bytes, text_tokens=tokens - documents, special_tokens=documents
    )
    return Unit(
        task.key, task.source, task.parts, (1000,) * len(task.parts), counts, tuple(shards), "gigatoken"
    )


def publish(folder: str, files: int, unit_bytes: str) -> dict[str, Any]:
    def run_task(_: object, __: object, ___: object, task: WorkerTask, attempt: Attempt) -> Report:
        units.append(_unit(task))
        return Report(task.key, task.source, units[-1], attempt.node, {}, {"storage_retries": 0})

    units: list[Unit] = []

    fsspec.register_implementation("madeup", MadeUp)
    MadeUp.inputs, MadeUp.units = files, units
    vars(runner)["run_task"] = run_task
    job = job_for(
        f"madeup://{folder}/in", f"madeup://{folder}/out", unit_bytes=unit_bytes, executor="in_process"
    )
    started = time.monotonic()
    stats = raypipe.build(config=job, progress=False).stats
    return {
        "seconds": time.monotonic() - started,
        "shards": stats["shards"],
        "stages": stats["run"]["stages"],
    }


def open_it(folder: str) -> dict[str, Any]:
    import raypipe.api

    started = time.monotonic()
    rows = len(raypipe.open(f"{folder}/out")["train"])
    return {"seconds": time.monotonic() - started, "rows": rows}


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--rounds", type=int, default=3)
    parser.add_argument("--files", type=int, nargs="+", default=[10_000, 100_000])
    parser.add_argument("--unit-bytes", nargs="+", default=["640MB", "32MB"])
    arguments = parser.parse_args()
    header("Input", "`unit_bytes`", "shards", "plan and publish, s", "GB", "open, s", "GB")
    for unit_bytes in arguments.unit_bytes:
        for files in arguments.files:
            builds, opens = [], []
            for _ in range(arguments.rounds):
                with tempfile.TemporaryDirectory() as folder:
                    MadeUp().mkdir(f"{folder}/in")
                    builds.append(run(script("large_plan.py", "publish", folder, files, unit_bytes)))
                    opens.append(run(script("large_plan.py", "open", folder)))
            cells = [
                (
                    spread([each.result["seconds"] for each in runs]),
                    f"{max(each.peak_bytes for each in runs) / 1e9:.2f}",
                )
                for runs in (builds, opens)
            ]
            size = f"{files * FILE_BYTES / 1e12:g} TB in {files:,} files"
            row(size, unit_bytes, f"{builds[0].result['shards']:,}", *cells[0], *cells[1])


if __name__ == "__main__":
    if sys.argv[1:2] == ["publish"]:
        print(json.dumps(publish(sys.argv[2], int(sys.argv[3]), sys.argv[4])))
    elif sys.argv[1:2] == ["open"]:
        print(json.dumps(open_it(sys.argv[2])))
    else:
        main()
