"""Time one build on a Ray that is running already. The argument is the job, as JSON."""

import dataclasses
import json
import resource
import shutil
import sys
import tempfile
import time
from pathlib import Path
from typing import Any

from measuring import CORES, SEQ_LEN, TOKENIZER, Run, run, script

import raypipe


def start_workers(folder: Path) -> None:
    """Ray starts its processes only when there is work, and that belongs to its start-up.

    They do not load a fast engine here, so that counts in the build that follows.
    """
    (folder / "warm").mkdir()
    for number in range(4 * CORES):
        (folder / f"warm/{number}.txt").write_text(f"{number} " * 400)
    job = {"tokenizer": {"name": TOKENIZER, "engine": "reference"}, "unit_bytes": 1000, "executor": "ray"}
    raypipe.build(folder / "warm", folder / "warm/out", config=job, progress=False)
    shutil.rmtree(folder / "warm")


def job_for(path: object, output: object, tokenizer: object = TOKENIZER, **more: Any) -> dict[str, Any]:
    job = {"sources": {"corpus": str(path)}, "output": str(output), "tokenizer": str(tokenizer)}
    return job | {"packing": {"seq_len": SEQ_LEN}, **more}


def on_running_ray(job: dict[str, Any]) -> Run:
    """On a Ray of its own, so that no worker has met the text before."""
    done = run(script("build_run.py", json.dumps(job)))
    return dataclasses.replace(done, seconds=done.result["seconds"])


def main() -> None:
    import ray

    with (
        tempfile.TemporaryDirectory() as folder,
        ray.init("local", include_dashboard=False, log_to_driver=False),
    ):
        start_workers(Path(folder))
        started = time.monotonic()
        stats = raypipe.build(config=json.loads(sys.argv[1]), progress=False).stats
        seconds, peak = time.monotonic() - started, resource.getrusage(resource.RUSAGE_SELF).ru_maxrss * 1024
        print(json.dumps(stats | {"seconds": seconds, "driver_bytes": peak}))
        time.sleep(1)  # for a last look at the workers' memory


if __name__ == "__main__":
    main()
