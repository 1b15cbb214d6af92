"""Counters on Ray's Prometheus endpoint, which puts `ray_` before their names and `_total` after."""

from raypipe.pipeline.executors.base import Report

_COUNTERS = {
    "units": "Units built",
    "input_bytes": "Bytes of input in the units built",
    "documents": "Documents written",
    "rows": "Rows written",
    "tokens": "Tokens written",
    "bad_records": "Bad records skipped",
    "unit_failures": "Units that ended in an error",
    "worker_crashes": "Workers that died during a unit",
    "storage_retries": "Storage operations that workers repeated",
    "unit_seconds": "Time that workers spent on units",
}


class Metrics:
    """Belongs to one connection to Ray."""

    def __init__(self, output: str) -> None:
        from ray.util.metrics import Counter

        self._output = output
        self._counters = {
            name: Counter(f"raypipe_{name}", description, ("output", "source"))
            for name, description in _COUNTERS.items()
        }

    def count(self, report: Report) -> None:
        for name, amount in report.metrics.items():
            if amount:  # Ray refuses 0
                self._counters[name].inc(amount, {"output": self._output, "source": report.source})
