"""`raypipe plan`: what a build would do, as the dict that `--json` prints."""

import math
import os
import tempfile
from collections import defaultdict
from collections.abc import Sequence
from dataclasses import asdict
from typing import Any

from raypipe.config import Config
from raypipe.manifest.records import Unit, Version
from raypipe.pipeline.estimate import estimate
from raypipe.pipeline.publishing.output import check_output
from raypipe.pipeline.planning.plan import BuildPlan
from raypipe.pipeline.planning.prepare import Setup
from raypipe.display.progress import Progress
from raypipe.pipeline.publishing.publish import has_settings
from raypipe.pipeline.tasks import Task
from raypipe.pipeline.unit import Job
from raypipe.timing import Stopwatch

_LISTED = 100
_MAX_UNITS = 10_000  # a driver needs minutes just to hand out more


def preview(config: Config, rebuild: bool) -> dict[str, Any]:
    with Progress(True) as progress, tempfile.TemporaryDirectory(prefix="raypipe-") as scratch:
        progress.stage("Listing inputs")
        setup = Setup(config)
        previous = check_output(setup.job.store, setup.job.recipe, rebuild)
        job, plan = setup.plan(previous, rebuild, scratch, Stopwatch())
        progress.stage("Sampling")
        pool = [step for step in plan.steps if isinstance(step, Unit)]
        is_drawn = bool(job.recipe.quotas) and not plan.tasks  # otherwise the draws are not known yet
        final, steps = plan.draws(pool) if is_drawn else plan.steps, defaultdict(list)
        for step in final:
            steps[step.source].append(step)
        sources = {name: _source(job, own) for name, own in sorted(steps.items())}
    totals = {key: sum(source[key] for source in sources.values()) for key in next(iter(sources.values()))}
    workers = config.ray.workers or os.cpu_count() or 1
    published = [unit.key for unit in previous.tokenized] if previous else []
    number = previous.number if previous else 0
    is_same = previous and not plan.checked and _is_published(previous, job, final, is_drawn)
    scale = math.ceil(len(plan.tasks) / _MAX_UNITS)
    at_once = workers if any(task.is_uncut for task in plan.tasks) else min(workers, len(plan.tasks))
    return {
        "output": str(job.store.root),
        "current_version": number or None,
        "version": number + (not is_same),
        **totals,
        "workers": workers,
        "seconds": totals["cpu_seconds"] / max(1, at_once),
        "sources": sources,
        "reasons": _reasons(plan, set(published)),
        "units_to_check": len(plan.checked),
        "notes": plan.notes,
        "deleted_files": plan.deleted,
        "quotas": {split: {quota.measure: quota.amount} for split, quota in job.recipe.quotas.items()},
        "on_deleted_input": config.on_deleted_input,
        "ignored_files": plan.ignored_files,
        "suggested_unit_bytes": scale * int(config.unit_bytes) if scale > 1 else None,
    }


def _is_published(previous: Version, job: Job, steps: Sequence[Unit | Task], is_drawn: bool) -> bool:
    """A unit that is built to repair a published one gives the same rows."""
    units = previous.units if is_drawn else previous.tokenized
    return (
        has_settings(previous, job)
        and [unit.key for unit in units] == [step.key for step in steps]
        and all(
            isinstance(new, Task) or new.content == old.content for old, new in zip(units, steps, strict=True)
        )
    )


def _source(job: Job, steps: Sequence[Unit | Task]) -> dict[str, Any]:
    tasks = [step for step in steps if isinstance(step, Task)]
    figures = {"units_reused": len(steps) - len(tasks), "units_to_build": len(tasks)}
    reading = [task for task in tasks if task.files]  # a draw reads no input
    return {**figures, "input_bytes": sum(task.bytes for task in reading), **asdict(estimate(job, reading))}


def _reasons(plan: BuildPlan, published: set[str]) -> list[dict[str, Any]]:
    files: dict[tuple[str, str], dict[str, None]] = defaultdict(dict)
    for step in plan.steps:
        for part in step.parts:
            if isinstance(step, Task):
                why = "build", plan.reasons.get((step.source, part.file), "new")
            else:
                why = "reuse", "already published" if step.key in published else "finished by an earlier run"
            files[why][part.file] = None
    return [
        {"action": action, "reason": reason, "count": len(names), "files": list(names)[:_LISTED]}
        for (action, reason), names in sorted(files.items())
    ]
