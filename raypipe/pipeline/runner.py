"""Runs any pass: looks up finished keys, hands the rest to an executor, and reports progress."""

import contextlib
from collections.abc import Iterable, Iterator, Mapping, Sequence
from functools import partial
from typing import Any

from raypipe.display import plural
from raypipe.display.progress import Progress
from raypipe.errors import InputChangedError, RaypipeError
from raypipe.manifest import layout
from raypipe.manifest.records import Unit
from raypipe.pipeline.executors import Executors
from raypipe.pipeline.executors.base import Executor, Failure, Report
from raypipe.pipeline.job import Context, Job
from raypipe.pipeline.planning.reuse import Reuse
from raypipe.pipeline.publishing.views import write_stand_in
from raypipe.pipeline.runs import Run
from raypipe.pipeline.tasks import DedupTask, InputTask, Task, WorkerTask
from raypipe.pipeline.worker import MAX_CRASHES, Pass, R, Shuffle, T, run_task, run_turn

_RETRIES = 2 * MAX_CRASHES  # with room for workers that die before a task can count it

_Work = tuple[Pass[Any, Any], Sequence[Any]]


class Runner:
    """Serves one plan. What was committed stays, whatever is raised."""

    def __init__(self, job: Job, reuse: Reuse, executors: Executors, run: Run, progress: Progress) -> None:
        self.job = job
        self._reuse, self._executors, self._run, self._progress = reuse, executors, run, progress
        self._results: dict[str, Any] = {}
        self._clear_damage_marks(reuse.restored)

    @property
    def has_built(self) -> bool:
        return bool(self._run.built)

    def run(self, pass_: Pass[T, R], tasks: Sequence[T | R], meanwhile: _Work | None = None) -> list[R]:
        """Gives each task's result in its place. A result among `tasks` stays as it is.

        The tasks of `meanwhile` keep the other workers busy, and a later call gives their results.
        """
        if pending := self._pending(pass_, tasks):
            if isinstance(pending[0], WorkerTask):
                others = [(meanwhile[0], self._pending(*meanwhile))] if meanwhile else []
                self._on_workers([(pass_, pending), *(work for work in others if work[1])])
            else:
                self._on_driver(pass_, pending)
        return [self._results[each.key] if isinstance(each, Task) else each for each in tasks]

    def shuffle(self, pass_: Shuffle, tasks: Sequence[DedupTask]) -> list[Any]:
        """Gives each task's result. Those that are finished take part, for the others to be compared with."""
        if pending := self._pending(pass_, tasks):
            job, first = self.job, pass_.partitions(self.job, tasks, self._results)
            executor = self._begin(sum(task.work_bytes for task in tasks))
            self._progress.say(f"{pass_.verb.capitalize()} {plural(len(pending), 'unit')} {executor.where}")
            reports = executor.shuffle(partial(run_turn, pass_, job), first, _RETRIES)
            self._progress.stage(pass_.verb.capitalize())
            with self._run.stages(pass_.name), contextlib.closing(reports):
                for report in reports:
                    self._run.count(report)
                    if isinstance(outcome := report.outcome, Failure):
                        kind = InputChangedError if outcome.input_changed else RaypipeError
                        raise kind(outcome.message) from outcome.cause
                    self._results |= outcome
                    self._clear_damage_marks(file.path for each in outcome.values() for file in each.files)
        return [self._results[task.key] for task in tasks]

    def _pending(self, pass_: Pass[Any, Any] | Shuffle, tasks: Sequence[Any]) -> list[Any]:
        unknown = [task for task in tasks if isinstance(task, Task) and task.key not in self._results]
        with self._run.stages("plan"):
            self._results |= pass_.finished(self._reuse, unknown)
        return [task for task in unknown if task.key not in self._results]

    def _on_driver(self, pass_: Pass[T, R], tasks: Sequence[T]) -> None:
        self._progress.stage(pass_.verb.capitalize())
        with self._run.stages(pass_.name):
            for task in tasks:
                self._results[task.key] = pass_.run(self.job, task, Context(say=self._progress.say))

    def _begin(self, work_bytes: int) -> Executor:
        job, run = self.job, self._run
        # First of all writes: it marks the folder as ours, and finds out early if we may not write.
        run.store(job.store.root, run.record("running"))
        run.owns_output = True
        if not self._reuse.previous:
            write_stand_in(job.store, job.recipe)
        executor = self._executors.choose(work_bytes)
        run.executor = executor.name
        return executor

    def _on_workers(self, work: Sequence[_Work]) -> None:
        job, run, progress = self.job, self._run, self._progress
        tasks: dict[str, WorkerTask] = {task.key: task for _, own in work for task in own}
        executor = self._begin(sum(task.work_bytes for task in tasks.values()))
        doing = " and ".join(f"{pass_.verb} {plural(len(own), pass_.noun)}" for pass_, own in work)
        function = partial(run_task, {type(own[0]): pass_ for pass_, own in work}, job, run.id)
        with _staged(tasks.values()):
            progress.say(f"{doing.capitalize()} {executor.where}")
            reports = executor.map(function, list(tasks.values()), _RETRIES)
            progress.start(len(tasks), sum(task.bytes for task in tasks.values()), "units")
            with run.stages("units"), contextlib.closing(reports):
                self._collect(reports, tasks)
        progress.finish()

    def _collect(self, reports: Iterable[Report], tasks: Mapping[str, WorkerTask]) -> None:
        """A failure ends the run at once. A changed input is raised only when the other tasks are done."""
        changed, rewritten = None, set[str]()
        for report in reports:
            self._run.count(report)
            if not isinstance(outcome := report.outcome, Failure):
                self._results[report.key], tokens = outcome, 0
                if isinstance(outcome, Unit):
                    rewritten.update(file.path for file in outcome.files)
                    tokens = sum(shard.tokens for shard in outcome.shards)
                self._progress.advance(tasks[report.key].bytes, tokens)
            elif outcome.input_changed:
                changed = InputChangedError(outcome.message)
            else:
                raise RaypipeError(outcome.message) from outcome.cause
        if changed:
            raise changed
        self._clear_damage_marks(rewritten)

    def _clear_damage_marks(self, whole_files: Iterable[str]) -> None:
        for mark in set(map(layout.damage, whole_files)) & self._reuse.inventory.files.keys():
            (self.job.store.root / mark).remove()


@contextlib.contextmanager
def _staged(tasks: Iterable[WorkerTask]) -> Iterator[None]:
    """Puts the files that only the driver has where workers can read them, for the time being."""
    files = (file for task in tasks if isinstance(task, InputTask) for file in task.files)
    with contextlib.ExitStack() as stack:
        for location, path in {file.location: file.staged_from for file in files if file.staged_from}.items():
            stack.callback(location.remove)
            location.upload(path)
        yield
