"""Run units as Ray Data tasks."""

import contextlib
import pickle
import threading
from collections.abc import Generator, Iterator, Sequence
from typing import Any

from raypipe.display import plural
from raypipe.errors import InputChangedError, RaypipeError, describe
from raypipe.manifest.records import Unit
from raypipe.pipeline.executors.ray_cluster import Connection
from raypipe.pipeline.executors.ray_crashes import MAX_CRASHES
from raypipe.pipeline.executors.ray_metrics import Metrics
from raypipe.display.progress import Progress
from raypipe.pipeline.runs import Run
from raypipe.pipeline.tasks import Task
from raypipe.pipeline.unit import Job
from raypipe.pipeline.worker import Failure, Report, build_unit

# For workers that die before a unit can count it. Ray Data's own default is no limit.
_RETRIES = 2 * MAX_CRASHES
_MIN_TASKS_QUEUED = 64  # more than a small cluster can run, so that an autoscaler sees demand
_DATA_THREADS = ("iter_threaded", "StreamingExecutor", "ray-data")
_SETTLE_SECONDS = 10


def execute(
    job: Job, tasks: Sequence[Task], connection: Connection, progress: Progress, run: Run
) -> dict[str, Unit]:
    """The finished units by key. What was committed stays, whatever is raised.

    A failure ends the run at once. A changed input is raised only when the other units are done.
    """
    progress.stage("Waiting for Ray")
    uncut = sum(task.is_uncut for task in tasks)
    work = [f"inflating {plural(uncut, 'large file')}"] * bool(uncut)
    work += [f"building {plural(len(tasks) - uncut, 'unit')}"] * (len(tasks) > uncut)
    progress.say(f"{' and '.join(work).capitalize()} on Ray")
    connection.open()
    import ray

    cpus = int(ray.cluster_resources().get("CPU", 0))
    reports = _reports(job, tasks, run, connection.config.workers or max(2 * cpus, _MIN_TASKS_QUEUED))
    progress.start(len(tasks), sum(task.bytes for task in tasks), "units")
    if not ray.available_resources().get("CPU"):
        progress.say("The Ray cluster has no free CPU. Waiting for one.")
    try:
        with run.stages("units"), _awaiting_threads(), contextlib.closing(reports):
            units = _collect(reports, Metrics(str(job.store.root)), progress, run)
    except ray.exceptions.RayError as error:
        waiting = next((task for task in tasks if task.key not in run.built), tasks[0])
        raise RaypipeError(
            f"Ray could not run a unit: {describe(getattr(error, 'cause', None) or error)} "
            f"The first unfinished input is {waiting.place}. Finished work is kept."
        ) from error
    progress.finish()
    return units


@contextlib.contextmanager
def _awaiting_threads() -> Iterator[None]:
    """Ray Data's threads outlive a dataset that is left early.

    If one calls Ray after `ray.shutdown`, Ray ends the whole process, and the failure is never told.
    """
    before = set(threading.enumerate())
    try:
        yield
    finally:
        for thread in set(threading.enumerate()) - before:
            if thread.name.startswith(_DATA_THREADS) and thread.is_alive():
                thread.join(_SETTLE_SECONDS)


def _collect(
    reports: Generator[Report, None, None], metrics: Metrics, progress: Progress, run: Run
) -> dict[str, Unit]:
    units, changed = {}, None
    for report in reports:
        metrics.count(report)
        run.unit_stages.add(report.seconds)
        run.worker_crashes += report.crashes
        run.worker_retries += report.retries
        if not isinstance(outcome := report.outcome, Failure):
            units[outcome.key] = outcome
            run.built.add(outcome.key)
            run.nodes[report.node] += 1
            tokens = sum(shard.tokens for shard in outcome.shards)
            progress.advance(sum(part.bytes for part in outcome.parts), tokens)
        elif outcome.input_changed:
            changed = InputChangedError(outcome.message)
        else:
            raise RaypipeError(outcome.message) from Exception(f"On the worker:\n{outcome.details}")
    if changed:
        raise changed
    return units


def _reports(job: Job, tasks: Sequence[Task], run: Run, at_once: int) -> Generator[Report, None, None]:
    import ray.data

    # A block for each unit, or Ray Data would put several in one task.
    items = [{"task": pickle.dumps(task)} for task in tasks]
    units: Any = ray.data.from_items(items, override_num_blocks=len(items))
    context = units.context  # this dataset's copy, so the caller's settings stay
    context.enable_progress_bars = context.print_on_execution_start = False
    context.op_resource_reservation_enabled = False  # it leaves workers idle between tasks
    context.execution_no_progress_timeout_s = -1  # it would kill a long unit that is healthy
    context.execution_options.preserve_order = False
    context.max_errored_blocks = 0
    results = units.map(
        build_unit,
        fn_args=(job, run.id),
        num_cpus=1,
        compute=ray.data.TaskPoolStrategy(size=at_once),
        max_retries=_RETRIES,
    )
    for batch in results.iter_batches(batch_size=None, prefetch_batches=0, batch_format="pyarrow"):
        yield from map(pickle.loads, batch["report"].to_pylist())
