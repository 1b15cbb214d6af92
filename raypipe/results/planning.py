"""What a build would do."""

from typing import Any, Literal, TypedDict

from raypipe.display import notebook, results
from raypipe.results.base import Result


class _Estimates(TypedDict):
    units_reused: int
    units_to_build: int
    input_bytes: int
    tokens: int
    output_bytes: int
    cpu_seconds: float
    sample_bytes: int
    records: int
    dropped_documents: dict[str, int]
    warnings: list[str]


class PlanResult(Result):
    """What a build would do. The estimates come from a sample, and are before dedup and quotas.

    Attributes:
        output: The dataset's folder or URL.
        current_version: The newest version, or `None` if there is none yet.
        version: The newest version after the build. It equals `current_version` if nothing would change.
        units_reused: The units that are finished already.
        units_to_build: The units that the build would make.
        input_bytes: The size of their input.
        tokens: An estimate of their tokens.
        output_bytes: An estimate of their size in storage.
        cpu_seconds: An estimate of the work. Divide it by a cluster's CPUs to get the time there.
        sample_bytes: The size of the text that was sampled.
        records: An estimate of the records to read.
        dropped_documents: An estimate of the documents that each step would drop.
        warnings: A warning for each step that drops more than half of a source's sample.
        sources: For each source, the values from `units_reused` to `warnings`.
        workers: The workers that `seconds` assumes: `ray.workers`, or else this machine's CPUs.
        seconds: An estimate of the build's duration.
        reasons: Why files would be built or reused. Each entry has an `action`, a `reason`, a `count` and up
            to 100 `files`.
        units_to_check: The stored units that the build would check because of an upgrade.
        deleted_files: The inputs of the current version that are gone.
        on_deleted_input: What the job does with the rows of those files.
        ignored_files: Each input file that would be passed over, with the reason.
        quotas: For each split with a quota, its `rows` or `tokens`.
        dedup: `exact`, `near` or `None`.
        unit_bytes: The size of a unit.
        suggested_unit_bytes: A larger size, if the size that the job sets gives over 10,000 units.
        notes: Explanations, such as why a source would be built again.
    """

    output: str
    current_version: int | None
    version: int
    units_reused: int
    units_to_build: int
    input_bytes: int
    tokens: int
    output_bytes: int
    cpu_seconds: float
    sample_bytes: int
    records: int
    dropped_documents: dict[str, int]
    warnings: list[str]
    sources: dict[str, _Estimates]
    workers: int
    seconds: float
    reasons: list[dict[str, Any]]
    units_to_check: int
    deleted_files: list[str]
    on_deleted_input: Literal["fail", "keep", "drop"]
    ignored_files: dict[str, str]
    quotas: dict[str, dict[str, int]]
    dedup: Literal["exact", "near"] | None
    unit_bytes: int
    suggested_unit_bytes: int | None
    notes: list[str]

    def _text(self) -> str:
        return results.plan_text(self)

    def _html(self) -> str:
        return notebook.plan(self)
