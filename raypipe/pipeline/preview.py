"""`raypipe plan`: what a build would do, as the dict that `--json` prints."""

import contextlib
import math
import os
from collections import defaultdict
from collections.abc import Sequence
from dataclasses import asdict
from typing import Any

from raypipe.config import Config
from raypipe.display.progress import Progress
from raypipe.manifest.records import Unit
from raypipe.manifest.version import Version
from raypipe.pipeline.estimate import estimate, summed
from raypipe.pipeline.job import Context, Job
from raypipe.pipeline.passes import DEDUP, PACK, SELECT
from raypipe.pipeline.planning.plan import BuildPlan
from raypipe.pipeline.planning.prepare import Setup
from raypipe.pipeline.planning.reuse import with_finished
from raypipe.pipeline.planning.unit_size import MAX_UNITS
from raypipe.pipeline.publishing.output import check_output
from raypipe.pipeline.publishing.publish import has_settings
from raypipe.pipeline.sources.staging import Staging
from raypipe.pipeline.tasks import DecompressTask, DedupTask, InputTask, SelectTask, Task, WorkerTask

_LISTED = 100


def preview(config: Config, rebuild: bool, show_progress: bool) -> dict[str, Any]:
    with Progress(show_progress) as progress, contextlib.ExitStack() as stack:
        progress.stage("Listing inputs")
        setup = Setup(config)
        previous = check_output(setup.job.store, setup.job.recipe, rebuild)
        staging = stack.enter_context(Staging(setup.job.store.root))
        job, plan = setup.plan(previous, setup.listings(previous, staging), rebuild)
        progress.stage("Sampling")
        packed = _packed(job, plan)
        units, by_source = packed or plan.outlook, defaultdict(list)
        for unit in units:
            by_source[unit.source].append(unit)
        sources = {name: _source(job, own) for name, own in sorted(by_source.items())}
    totals = summed(list(sources.values()))
    workers = 1 if config.executor == "in_process" else config.ray.workers or os.cpu_count() or 1
    published = [unit.key for unit in previous.tokenized] if previous else []
    number = previous.number if previous else 0
    is_same = previous and not plan.checked and _is_published(previous, job, units, bool(packed))
    scale = math.ceil(len(plan.tasks) / MAX_UNITS) if "unit_bytes" in config.model_fields_set else 1
    at_once = (
        workers
        if any(isinstance(task, DecompressTask) for task in plan.tasks)
        else min(workers, len(plan.tasks))
    )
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
        "dedup": job.recipe.dedup and job.recipe.dedup.mode,
        "on_deleted_input": config.on_deleted_input,
        "ignored_files": plan.ignored_files,
        "unit_bytes": int(job.unit_bytes),
        "suggested_unit_bytes": scale * int(config.unit_bytes) if scale > 1 else None,
    }


def _packed(job: Job, plan: BuildPlan) -> Sequence[Unit | WorkerTask] | None:
    """The units of the pack pass, or the tasks for them, if there is one and what it needs is known."""
    if not job.recipe.needs_selection or plan.tasks:
        return None
    pool = [unit for unit in plan.outlook if isinstance(unit, Unit)]
    comparisons = DedupTask.for_each(job.recipe, pool) if job.recipe.dedup else []
    if len(found := DEDUP.finished(plan.reuse, comparisons)) < len(comparisons):
        return None
    select = SelectTask.of(job.recipe, pool, [found[task.key] for task in comparisons])
    tasks = select.followers(job.recipe, SELECT.run(job, select, Context()) if job.recipe.quotas else None)
    return with_finished(tasks, PACK.finished(plan.reuse, tasks))


def _is_published(previous: Version, job: Job, planned: Sequence[Unit | Task], is_selected: bool) -> bool:
    """A unit that is built to repair a published one gives the same rows."""
    units = previous.units if is_selected else previous.tokenized
    return (
        has_settings(previous, job)
        and [unit.key for unit in units] == [unit.key for unit in planned]
        and all(
            isinstance(new, Task) or new.content == old.content
            for old, new in zip(units, planned, strict=True)
        )
    )


def _source(job: Job, units: Sequence[Unit | Task]) -> dict[str, Any]:
    tasks = [unit for unit in units if isinstance(unit, Task)]
    counts = {"units_reused": len(units) - len(tasks), "units_to_build": len(tasks)}
    reading = [task for task in tasks if isinstance(task, InputTask)]
    return {**counts, "input_bytes": sum(task.bytes for task in reading), **asdict(estimate(job, reading))}


def _reasons(plan: BuildPlan, published: set[str]) -> list[dict[str, Any]]:
    files: dict[tuple[str, str], dict[str, None]] = defaultdict(dict)
    for unit in plan.outlook:
        for part in unit.parts:
            if isinstance(unit, Task):
                why = "build", plan.reasons.get((unit.source, part.file), "new")
            else:
                why = "reuse", "already published" if unit.key in published else "finished by an earlier run"
            files[why][part.file] = None
    return [
        {"action": action, "reason": reason, "count": len(names), "files": list(names)[:_LISTED]}
        for (action, reason), names in sorted(files.items())
    ]
