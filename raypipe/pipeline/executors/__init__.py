"""Where tasks run. Both executors write the same bytes. Only this package imports Ray for a build."""

import contextlib

from raypipe.config import Config
from raypipe.display.progress import Progress
from raypipe.pipeline.executors.base import Executor
from raypipe.pipeline.executors.in_process import InProcess
from raypipe.pipeline.executors.ray_cluster import check_address, has_cluster
from raypipe.pipeline.executors.ray_data import RayData
from raypipe.timing import Stopwatch

# Less is only two units of the default size, and one core is usually done before Ray has started and stopped.
MIN_RAY_BYTES = 64_000_000


class Executors(contextlib.ExitStack):
    """Applies the setting `executor`. Ray starts when it is first needed, and serves until the exit."""

    def __init__(self, config: Config, progress: Progress, watch: Stopwatch) -> None:
        super().__init__()
        if config.executor != "in_process":
            check_address(config.ray)
        self._setting = config.executor
        self._ray = self.enter_context(RayData(config, progress, watch))
        self._wants_ray = self._setting == "ray" or (self._setting == "auto" and has_cluster(config.ray))

    def require_ray(self) -> None:
        """For an input that only Ray can read. Tasks then run there too, unless the job says otherwise."""
        self._wants_ray = self._setting != "in_process"
        self._ray.connect()

    def choose(self, work_bytes: int) -> Executor:
        self._wants_ray |= self._setting == "auto" and work_bytes > MIN_RAY_BYTES
        return self._ray if self._wants_ray else InProcess()
