"""Runs tasks as Ray Data tasks."""

import contextlib
import os
import pickle
import threading
from collections.abc import Generator, Iterator, Sequence
from typing import Any

from raypipe.config import Config
from raypipe.display.progress import Progress
from raypipe.errors import RaypipeError, describe
from raypipe.pipeline.executors.base import Function, Report, Round
from raypipe.pipeline.executors.ray_cluster import connected, quiet
from raypipe.pipeline.executors.ray_crashes import crash_notes, noted
from raypipe.pipeline.executors.ray_feed import Feed, own_item
from raypipe.pipeline.executors.ray_metrics import Metrics
from raypipe.pipeline.executors.ray_shuffle import first_items, shuffled
from raypipe.pipeline.tasks import WorkerTask
from raypipe.storage import Location
from raypipe.timing import Stopwatch

_DATA_THREADS = ("iter_threaded", "StreamingExecutor", "ray-data")
_SETTLE_SECONDS = 10


class RayData(contextlib.ExitStack):
    """Connects to Ray at the first use, and stays connected until the exit."""

    name, where = "ray", "on Ray"

    def __init__(self, config: Config, progress: Progress, watch: Stopwatch) -> None:
        super().__init__()
        self._config, self._progress, self._watch = config, progress, watch
        self._is_connected = False

    def __exit__(self, *error: Any) -> bool | None:
        with self._watch("ray") if self._is_connected else contextlib.nullcontext():
            return super().__exit__(*error)

    def connect(self) -> None:
        if self._is_connected:
            return
        self._progress.stage("Waiting for Ray")
        with self._watch("ray"):
            self.enter_context(connected(self._config.ray, metrics=self._config.executor == "ray"))
            self._is_connected = True
            import ray.data  # noqa: F401 (it sets up the logger)

            self.enter_context(quiet("ray.data"))

    def map(
        self, function: Function, tasks: Sequence[WorkerTask], retries: int
    ) -> Generator[Report, None, None]:
        self.connect()
        return self._reports(function, tasks, retries)

    def shuffle(self, function: Round, first: Sequence[Any], retries: int) -> Generator[Report, None, None]:
        self.connect()
        return self._shuffled(function, first, retries)

    def _shuffled(self, function: Round, first: Sequence[Any], retries: int) -> Generator[Report, None, None]:
        import ray

        try:
            with _awaiting_threads():
                data = Feed(self._config.ray.workers).dataset(first_items(first))
                yield from shuffled(data, function, len(first), self._options(retries))
        except ray.exceptions.RayError as error:
            raise RaypipeError(
                f"Ray could not finish a shuffle: {_cause(error)}. Finished work is kept."
            ) from error

    def _reports(
        self, function: Function, tasks: Sequence[WorkerTask], retries: int
    ) -> Generator[Report, None, None]:
        import ray

        if not ray.available_resources().get("CPU"):
            self._progress.say("The Ray cluster has no free CPU. Waiting for one.")
        output = Location.of(self._config.output, self._config.options_for(self._config.output))
        metrics, finished = Metrics(str(output)), set()
        try:
            with _awaiting_threads(), contextlib.closing(self._run(function, tasks, retries)) as reports:
                for report in reports:
                    metrics.count(report)
                    finished.add(report.key)
                    yield report
        except ray.exceptions.RayError as error:
            waiting = next((task for task in tasks if task.key not in finished), tasks[0])
            raise RaypipeError(
                f"Ray could not run a unit: {_cause(error)}. "
                f"The first unfinished input is {waiting.place}. Finished work is kept."
            ) from error

    def _run(
        self, function: Function, tasks: Sequence[WorkerTask], retries: int
    ) -> Generator[Report, None, None]:
        data = Feed(self._config.ray.workers, map(pickle.dumps, tasks)).dataset([{"unused": 0}], len(tasks))
        with crash_notes() as notes:
            # Ray Data would ask for the mean size of a report as memory, and Ray has a queue for each size.
            results = data.map(build_unit, fn_args=(function, notes), memory=0, **self._options(retries))
            for batch in results.iter_batches(batch_size=None, prefetch_batches=0, batch_format="pyarrow"):
                yield from map(pickle.loads, batch["report"].to_pylist())

    def _options(self, retries: int) -> dict[str, Any]:
        import ray.data

        pool = ray.data.TaskPoolStrategy(size=self._config.ray.workers)  # it asks for no more nodes than that
        # Ray Data's own retries have no limit.
        return {"num_cpus": 1, "compute": pool, "max_retries": retries}


def _cause(error: Exception) -> str:
    return describe(getattr(error, "cause", None) or error).rstrip(".")


def build_unit(row: object, function: Function, notes: str) -> dict[str, bytes]:
    """Runs on a worker. Ray's dashboard shows tasks under this name."""
    # Ray gives this task one CPU but does not tell Rust's thread pool, which would take them all.
    os.environ.setdefault("RAYON_NUM_THREADS", "1")
    task = pickle.loads(own_item())
    with noted(notes, task) as attempt:
        return {"report": pickle.dumps(function(task, attempt))}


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
