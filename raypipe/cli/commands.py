"""What each command does with its arguments."""

import json
from argparse import Namespace
from collections.abc import Iterable, Iterator
from dataclasses import dataclass
from typing import Any

from raypipe import api
from raypipe.config import Config
from raypipe.dataset.finding import find_ids
from raypipe.dataset.removals import SCHEMA, Removals
from raypipe.dataset.tracing import Tracer
from raypipe.display import results, row_text, summary
from raypipe.display.progress import Progress
from raypipe.display.removals import found_text, removed_json, removed_text
from raypipe.display.steps import step_text
from raypipe.errors import ConfigError, describe
from raypipe.loader import replay
from raypipe.maintenance import pins
from raypipe.maintenance.export import export as export_version
from raypipe.maintenance.gc import collect
from raypipe.maintenance.report import report as write_report
from raypipe.maintenance.verify import verify as verify_version
from raypipe.manifest.store import Store
from raypipe.pipeline.build import run_build
from raypipe.pipeline.preview import preview
from raypipe.storage import Location
from raypipe.submission.follow import run_job
from raypipe.submission.request import make_request


@dataclass(frozen=True)
class Result:
    stats: dict[str, Any]  # printed under --json
    text: str
    status: int = 0


@dataclass(frozen=True)
class Stream:
    """A result that may not fit in memory."""

    lines: Iterable[str]  # some at a time, ready to print


def _config(arguments: Namespace) -> Config:
    common = (arguments.inputs or None, arguments.output, arguments.tokenizer, arguments.seq_len)
    return api.config_of_job(arguments.config, *common, {}, arguments.set)


def _store(url: str) -> Store:
    return Store(Location.of(url))


def build(arguments: Namespace) -> Result:
    data = run_build(_config(arguments), arguments.rebuild, show_progress=True)
    return Result(data.stats, summary(data.url, data.stats))


def plan(arguments: Namespace) -> Result:
    stats = preview(_config(arguments), arguments.rebuild)
    return Result(stats, results.plan_text(stats))


def submit(arguments: Namespace) -> Result:
    request = make_request(_config(arguments), arguments.rebuild, arguments.install)
    stats = run_job(request, arguments.address, show_log=True)
    return Result(stats, summary(stats["output"], stats))


def _inspect_step(arguments: Namespace) -> Result:
    if arguments.state is None or arguments.step is None:
        raise ConfigError("--state and --step go together, and --epoch goes with them.")
    for flag in (flag for flag in ("row", "split", "version") if getattr(arguments, flag) is not None):
        raise ConfigError(f"--{flag} does not go with --state, which says itself what the run reads.")
    file = Location.of(arguments.state)
    try:
        state = json.loads(file.read())
    except ValueError as error:
        raise ConfigError(
            f"{file} is not JSON: {describe(error)}. Write it with json.dump(loader.state_dict(), file)."
        ) from None
    step = replay.step_text(state, arguments.output, arguments.step, arguments.epoch)
    return Result(step, step_text(step))


def inspect(arguments: Namespace) -> Result:
    if (arguments.state, arguments.step, arguments.epoch) != (None, None, None):
        return _inspect_step(arguments)
    if arguments.output is None:
        raise ConfigError("inspect needs OUTPUT, the dataset's folder or URL, or else --state and --step.")
    data = api.open(arguments.output, arguments.version)
    text = summary(data.url, data.stats)
    if arguments.row is None:
        if arguments.split is not None and list(data) != [arguments.split]:
            raise ConfigError(
                f"--split {arguments.split} goes with --row. Without that, inspect sums up all the splits: "
                f"{', '.join(data)}."
            )
        return Result(data.stats, text)
    row = Tracer(data).row(arguments.split, arguments.row)
    return Result({**data.stats, "row": row}, f"{text}\n\n{row_text(row)}")


def removed(arguments: Namespace) -> Stream:
    version = (store := _store(arguments.output)).version(arguments.version)
    removals = Removals(store, version, arguments.reason, arguments.source)

    def lines() -> Iterator[str]:
        if arguments.json:
            yield from removed_json(str(store.root), version.number, removals, lambda: removals.warning)
        else:
            yield from removed_text(SCHEMA.names, removals)
        if removals.warning:
            Progress(True).say(f"raypipe: {removals.warning}")

    return Stream(lines())


def find(arguments: Namespace) -> Result:
    version = (store := _store(arguments.output)).version(arguments.version)
    with Progress(True) as progress:
        progress.stage("Searching")
        records = find_ids(store, version, arguments.ids)
    stats = {"output": str(store.root), "version": version.number, "records": records}
    return Result(stats, found_text(records))


def report(arguments: Namespace) -> Result:
    with Progress(True) as progress:
        progress.stage("Reading a sample")
        stats = write_report(_store(arguments.output), arguments.version, Location.of(arguments.file))
    return Result(stats, f"Wrote {stats['report']}, on version {stats['version']} of {stats['output']}")


def verify(arguments: Namespace) -> Result:
    with Progress(True) as progress:
        stats = verify_version(_store(arguments.output), arguments.version, progress)
    return Result(stats, results.verify_text(stats), 1 if stats["problems"] else 0)


def gc(arguments: Namespace) -> Result:
    with Progress(True) as progress:
        stats = collect(_store(arguments.output), arguments.keep, arguments.yes, progress)
    return Result(stats, results.gc_text(stats))


def export(arguments: Namespace) -> Result:
    source, destination = _store(arguments.output), _store(arguments.destination)
    with Progress(True) as progress:
        stats = export_version(source, destination, arguments.version, progress)
    return Result(stats, results.export_text(stats))


def pin(arguments: Namespace) -> Result:
    stats = pins.pin(_store(arguments.output), arguments.version, arguments.name, Progress(True).say)
    return Result(stats, results.pin_text(stats, "Pinned"))


def unpin(arguments: Namespace) -> Result:
    stats = pins.unpin(_store(arguments.output), arguments.version, arguments.name)
    return Result(stats, results.pin_text(stats, "Unpinned"))
