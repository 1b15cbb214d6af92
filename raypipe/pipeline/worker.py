"""What runs in a Ray task. Only a unit's description comes in, and only its record goes out."""

import os
import pickle
import traceback
from dataclasses import dataclass
from typing import Any

from raypipe.errors import InputChangedError, RaypipeError, describe, scrub
from raypipe.manifest import layout
from raypipe.manifest.records import Unit
from raypipe.pipeline.executors.ray_crashes import CrashWatch
from raypipe.pipeline.tasks import Task
from raypipe.pipeline.unit import Job, run_unit
from raypipe.storage import faults
from raypipe.timing import Stopwatch


@dataclass(frozen=True)
class Failure:
    message: str
    details: str  # the traceback, for whoever catches the error
    input_changed: bool = False


@dataclass(frozen=True)
class Report:
    outcome: Unit | Failure
    source: str
    node: str
    seconds: dict[str, float]
    crashes: int  # of the workers that had this unit before
    retries: int
    has_read_input: bool  # for rows; a draw or an inflation has not


def build_unit(row: dict[str, Any], job: Job, run_id: str) -> dict[str, bytes]:
    import ray

    # Ray gives this task one CPU but does not tell Rust's thread pool, which would take them all.
    os.environ.setdefault("RAYON_NUM_THREADS", "1")
    task: Task = pickle.loads(row["task"])
    watch, retries = Stopwatch(), faults.retries
    outcome: Unit | Failure
    with CrashWatch(run_id, task) as crashes:
        # Errors travel as values: Ray Data would wrap and log a raised one.
        try:
            crashes.check()
            _check_shared(job, run_id)
            outcome = run_unit(job, task, watch, crashes.on_file)
        except RaypipeError as error:
            outcome = Failure(str(error), scrub(traceback.format_exc()), isinstance(error, InputChangedError))
        except (KeyboardInterrupt, SystemExit):
            raise
        except BaseException as error:  # a panic in a Rust library is not an Exception
            message = f"{task.place}: the unit failed with {type(error).__name__}: {describe(error)}"
            outcome = Failure(message, scrub(traceback.format_exc()))
    node = ray.get_runtime_context().get_node_id()
    report = Report(
        outcome,
        task.source,
        node,
        dict(watch.seconds),
        crashes.count,
        faults.retries - retries,
        bool(task.files) and not task.is_uncut,
    )
    return {"report": pickle.dumps(report)}


def _check_shared(job: Job, run_id: str) -> None:
    """Otherwise a whole build could go to the nodes' own disks before anyone noticed."""
    if job.store.root.is_local and not (job.store.root / layout.run(run_id)).info():
        raise RaypipeError(
            f"A worker does not see what the driver wrote to {job.store.root}. "
            "The output must be on storage that all nodes share."
        )
