"""The record of one run, for operators. Unlike a version, it differs from run to run."""

import json
import time
import uuid
from collections import Counter
from datetime import UTC, datetime
from typing import Any

from raypipe.errors import RaypipeError, describe
from raypipe.manifest import layout
from raypipe.manifest.records import Unit
from raypipe.pipeline.executors.base import Failure, Report
from raypipe.storage import Location, faults
from raypipe.timing import Stopwatch


class Run:
    def __init__(self) -> None:
        now = datetime.now(UTC)
        self.id = f"{now:%Y%m%dT%H%M%S.%f}Z-{uuid.uuid4().hex[:8]}"
        self.stages = Stopwatch()  # the driver's
        self.unit_stages = Stopwatch()  # summed over the workers
        self.built: set[str] = set()  # the keys of units
        self.executor: str | None = None  # the last that ran a task
        self.owns_output = False  # whether a record may be stored there
        self._nodes: Counter[str] = Counter()
        self._metrics: Counter[str] = Counter()
        self._started, self._clock, self._earlier_retries = now, time.monotonic(), faults.retries

    def count(self, report: Report) -> None:
        self.unit_stages.add(report.seconds)
        self._metrics.update(report.metrics)
        if self.executor == "in_process":  # its retries are among the driver's
            self._earlier_retries += int(report.metrics["storage_retries"])
        if report.key and not isinstance(report.outcome, Failure):  # a round of a shuffle has no key
            self._nodes[report.node] += 1
        if isinstance(report.outcome, Unit):
            self.built.add(report.key)

    def record(self, status: str, **outcome: Any) -> dict[str, Any]:
        return {
            "id": self.id,
            "status": status,
            "started": self._started.isoformat(timespec="seconds"),
            "seconds": round(time.monotonic() - self._clock, 3),
            "units_built": len(self.built),
            **outcome,
            "executor": self.executor,
            "stages": self.stages.rounded(),
            "unit_stages": self.unit_stages.rounded(),
            "units_by_node": dict(self._nodes),
            "worker_crashes": self._metrics["worker_crashes"],
            "storage_retries": self._metrics["storage_retries"] + faults.retries - self._earlier_retries,
        }

    def failure(self, error: BaseException) -> dict[str, Any]:
        if not isinstance(error, Exception):
            return self.record("interrupted")
        return self.record("failed", error=str(error) if isinstance(error, RaypipeError) else describe(error))

    def store(self, root: Location, record: dict[str, Any]) -> None:
        (root / layout.run(self.id)).write(json.dumps(record, indent=2).encode())
