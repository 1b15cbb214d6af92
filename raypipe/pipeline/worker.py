"""One try at one task, on whichever executor. Only a description comes in, and only a record goes out."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from typing import Any, Generic, TypeVar

import msgspec

from raypipe.errors import RaypipeError, describe
from raypipe.manifest import layout
from raypipe.manifest.records import Unit
from raypipe.pipeline.executors.base import Attempt, Failure, Report
from raypipe.pipeline.job import Context, Job
from raypipe.pipeline.planning.reuse import Reuse
from raypipe.pipeline.tasks import DocumentsTask, Task, WorkerTask
from raypipe.storage import faults

T = TypeVar("T", bound=Task)
R = TypeVar("R")

MAX_CRASHES = 4


@dataclass(frozen=True)
class Pass(Generic[T, R]):
    name: str
    run: Callable[[Job, T, Context], R]  # safe to call again: it writes the same bytes under the same names
    finished: Callable[[Reuse, Sequence[T]], Mapping[str, R]]  # the stored results that still hold, by key
    verb: str  # for progress, as in "building 3 units"
    noun: str = ""
    record: Callable[[str], str] | None = None  # where a key's result goes, unless the version holds it


def run_task(
    passes: Mapping[type, Pass[Any, Any]], job: Job, run_id: str, task: WorkerTask, attempt: Attempt
) -> Report:
    """Runs and commits a task. An error comes back as a value, since Ray Data would wrap and log it."""
    pass_, context, retries = passes[type(task)], Context(on_file=attempt.on_file), faults.retries
    try:
        _check_worker(job, run_id, attempt)
        outcome = pass_.run(job, task, context)
        if isinstance(outcome, Unit):
            outcome.check_accounts()
        if pass_.record:
            # It replaces an earlier record: a task runs again only if that one, or a file of it, is bad.
            with context.watch("write"):
                (job.store.root / pass_.record(task.key)).write(msgspec.json.encode(outcome))
    except RaypipeError as error:
        outcome = Failure.of(str(error), error)
    except (KeyboardInterrupt, SystemExit):
        raise
    except BaseException as error:  # a panic in a Rust library is not an Exception
        message = f"{task.place}: the unit failed with {type(error).__name__}: {describe(error)}"
        outcome = Failure.of(message, error)
    seconds = dict(context.watch.seconds)
    metrics = {
        "worker_crashes": attempt.crashes,
        "storage_retries": faults.retries - retries,
        "unit_seconds": sum(seconds.values()),
        **_amounts(task, outcome),
    }
    return Report(task.key, task.source, outcome, attempt.node, seconds, metrics)


def _check_worker(job: Job, run_id: str, attempt: Attempt) -> None:
    if attempt.crashes >= MAX_CRASHES:
        raise RaypipeError(
            f"{attempt.crashed_at}: its worker died {attempt.crashes} times, the last time at this file. The "
            "usual cause is too little memory for a very large document. Finished work is kept."
        )
    # Otherwise a whole build could go to the nodes' own disks before anyone noticed.
    if job.store.root.is_local and not (job.store.root / layout.run(run_id)).info():
        raise RaypipeError(
            f"A worker does not see what the driver wrote to {job.store.root}. "
            "The output must be on storage that all nodes share."
        )


def _amounts(task: WorkerTask, outcome: object) -> dict[str, int]:
    if isinstance(outcome, Failure):
        return {"unit_failures": 1}
    amounts = {"units": 1}
    if isinstance(outcome, Unit):
        for name in ("documents", "rows", "tokens"):
            amounts[name] = sum(getattr(shard, name) for shard in outcome.shards if not shard.pool)
        if isinstance(task, DocumentsTask):
            amounts |= {"input_bytes": task.bytes, "bad_records": outcome.counts.bad_records}
    return amounts
