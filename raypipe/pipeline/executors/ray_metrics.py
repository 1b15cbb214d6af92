"""Counters on Ray's Prometheus endpoint, which puts `ray_` before their names and `_total` after."""

from raypipe.pipeline.worker import Failure, Report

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
        amounts = {
            "worker_crashes": report.crashes,
            "storage_retries": report.retries,
            "unit_seconds": sum(report.seconds.values()),
        }
        if isinstance(unit := report.outcome, Failure):
            amounts["unit_failures"] = 1
        else:
            amounts["units"] = 1
            if report.has_read_input:
                amounts["input_bytes"] = sum(part.bytes for part in unit.parts)
                amounts["bad_records"] = unit.counts.bad_records
            for name in ("documents", "rows", "tokens"):
                amounts[name] = sum(getattr(shard, name) for shard in unit.shards if not shard.pool)
        for name, amount in amounts.items():
            if amount:  # Ray refuses 0
                self._counters[name].inc(amount, {"output": self._output, "source": report.source})
