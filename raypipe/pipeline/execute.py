"""Run units as Ray Data tasks."""

import pickle
from collections.abc import Iterator, Sequence
from typing import Any

from raypipe.config import RayConfig
from raypipe.display import plural
from raypipe.errors import RaypipeError, describe
from raypipe.manifest.records import Unit
from raypipe.pipeline.cluster import connected
from raypipe.pipeline.progress import Progress
from raypipe.pipeline.tasks import Task
from raypipe.pipeline.unit import Job
from raypipe.pipeline.worker import Failure, build_unit

_RETRIES = 3  # after a worker or node dies; Ray Data's own default is no limit
_LEAST_TASKS_QUEUED = 64  # more than a small cluster can run, so that an autoscaler sees demand


def execute(job: Job, tasks: Sequence[Task], config: RayConfig, progress: Progress) -> dict[str, Unit]:
    """The finished units by key. The first failure ends the run; what was committed stays."""
    units = {}
    progress.stage("Waiting for Ray")
    progress.say(f"Building {plural(len(tasks), 'unit')} on Ray")
    with connected(config):
        import ray

        progress.start(len(tasks), sum(task.bytes for task in tasks))
        cpus = int(ray.cluster_resources().get("CPU", 0))
        if not ray.available_resources().get("CPU"):
            progress.say("The Ray cluster has no free CPU. Waiting for one.")
        try:
            for outcome in _outcomes(job, tasks, config.workers or max(2 * cpus, _LEAST_TASKS_QUEUED)):
                if isinstance(outcome, Failure):
                    failure = RaypipeError(outcome.message)
                    failure.__cause__ = Exception(f"On the worker:\n{outcome.details}")
                    raise failure
                units[outcome.key] = outcome
                progress.advance(outcome)
        except ray.exceptions.RayError as error:
            waiting = next(task for task in tasks if task.key not in units)
            raise RaypipeError(
                f"Ray could not run a unit: {describe(getattr(error, 'cause', None) or error)} "
                f"The first unfinished input is {waiting.parts[0].file}. Finished work is kept."
            ) from error
        progress.finish()
    return units


def _outcomes(job: Job, tasks: Sequence[Task], at_once: int) -> Iterator[Unit | Failure]:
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
        fn_args=(job,),
        num_cpus=1,
        compute=ray.data.TaskPoolStrategy(size=at_once),
        max_retries=_RETRIES,
    )
    for batch in results.iter_batches(batch_size=None, prefetch_batches=0, batch_format="pyarrow"):
        yield from map(pickle.loads, batch["outcome"].to_pylist())
