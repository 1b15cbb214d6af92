"""What the functions return.

Each result is a dict with the keys that its command prints under `--json`. The same keys are attributes, so
`result["rows"]` and `result.rows` are equal. In `print`, at a prompt and in a notebook, a result shows what
the command prints, and `dict(result)` shows its keys. `Summary` and `RemovedResult` differ, as they describe.
"""

from raypipe.results.contents import InspectResult, Summary
from raypipe.results.maintenance import (
    ExportResult,
    GcResult,
    PinResult,
    ReportResult,
    UnpinResult,
    VerifyResult,
)
from raypipe.results.planning import PlanResult
from raypipe.results.tracing import FindResult, RemovedResult, StepResult

__all__ = [
    "ExportResult",
    "FindResult",
    "GcResult",
    "InspectResult",
    "PinResult",
    "PlanResult",
    "RemovedResult",
    "ReportResult",
    "StepResult",
    "Summary",
    "UnpinResult",
    "VerifyResult",
]
