"""Runs tasks one after another in the caller's own thread, where a breakpoint reaches them."""

import platform
from collections.abc import Generator, Sequence

from raypipe.pipeline.executors.base import Attempt, Function, Report
from raypipe.pipeline.tasks import WorkerTask


class InProcess:
    name, where = "in_process", "in this process"

    def map(
        self, function: Function, tasks: Sequence[WorkerTask], retries: int
    ) -> Generator[Report, None, None]:
        return (function(task, Attempt(platform.node())) for task in tasks)
