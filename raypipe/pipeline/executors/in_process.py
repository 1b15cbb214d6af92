"""Runs tasks one after another in the caller's own thread, where a breakpoint reaches them."""

import platform
from collections.abc import Generator, Sequence
from typing import Any

from raypipe.pipeline.executors.base import Attempt, Function, Report, Round, rounds
from raypipe.pipeline.tasks import WorkerTask


class InProcess:
    name, where = "in_process", "in this process"

    def map(
        self, function: Function, tasks: Sequence[WorkerTask], retries: int
    ) -> Generator[Report, None, None]:
        return (function(task, Attempt(platform.node())) for task in tasks)

    def shuffle(self, function: Round, first: Sequence[Any], retries: int) -> Generator[Report, None, None]:
        return rounds(function, first, Attempt(platform.node()))
