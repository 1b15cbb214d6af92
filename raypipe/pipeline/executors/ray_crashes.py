"""Names the input that keeps killing its worker. Ray retries such a task but does not say which it was."""

import contextlib
import time
from collections.abc import Iterator
from typing import Any, NamedTuple

from raypipe.pipeline.executors.base import Attempt
from raypipe.pipeline.tasks import WorkerTask

# Its process takes about a second to start, which is most of a small build. Tasks do not wait for that, so a
# crash in that time may go uncounted.
_START_SECONDS, _PATIENCE_SECONDS = 2.0, 0.02


class Notes(NamedTuple):
    actor: Any
    up_by: float


def start_crash_notes() -> Notes:
    """An actor that holds a note for each running task. A note that is already there tells of a crash."""
    import ray
    from ray.util.scheduling_strategies import NodeAffinitySchedulingStrategy

    class CrashNotes:  # defined here, it travels by value, and its process need not import raypipe
        def __init__(self) -> None:
            self._notes: dict[str, tuple[int, str]] = {}

        def begin(self, key: str, place: str) -> tuple[int, str]:
            crashes, place = self._notes.get(key, (0, place))
            self._notes[key] = crashes + 1, place
            return crashes, place

        def move(self, key: str, place: str) -> None:
            self._notes[key] = self._notes.get(key, (1, place))[0], place

        def end(self, key: str) -> None:
            self._notes.pop(key, None)

    # Beside the driver, so that it outlives any other node.
    here = NodeAffinitySchedulingStrategy(ray.get_runtime_context().get_node_id(), soft=True)
    options = {"num_cpus": 0, "max_restarts": -1, "max_task_retries": -1, "scheduling_strategy": here}
    return Notes(ray.remote(CrashNotes).options(**options).remote(), time.time() + _START_SECONDS)


@contextlib.contextmanager
def noted(notes: Notes, task: WorkerTask) -> Iterator[Attempt]:
    """Around a task, on its worker."""
    import ray

    def ask(method: Any, *arguments: str) -> Any:
        # While a task waits in ray.get, Ray lends its CPU to another and starts a process for that.
        is_starting = 0 < notes.up_by - time.time() <= _START_SECONDS
        with contextlib.suppress(TimeoutError):
            return (
                method.remote(task.key, *arguments)
                .future()
                .result(_PATIENCE_SECONDS if is_starting else None)
            )

    def on_file(name: str) -> None:
        if crashes:  # a request for each file is worth it only after a crash
            ask(notes.actor.move, name)

    crashes, place = ask(notes.actor.begin, task.place) or (0, task.place)
    try:
        yield Attempt(ray.get_runtime_context().get_node_id(), crashes, place, on_file)
    finally:
        ask(notes.actor.end)
