"""Each command calls the function of its name, and says how to print what that returns."""

import sys
from argparse import Namespace
from collections.abc import Iterable, Iterator, Mapping
from dataclasses import dataclass
from typing import Any

from raypipe import api
from raypipe.api.arguments import WITHOUT_SUMMARY
from raypipe.dataset.removals import SCHEMA
from raypipe.display import printable, results
from raypipe.display.removals import removed_json, removed_text
from raypipe.results.base import Record


@dataclass(frozen=True)
class Result:
    stats: Mapping[str, Any]  # printed under --json
    text: str
    status: int = 0


@dataclass(frozen=True)
class Stream:
    """A result that may not fit in memory."""

    lines: Iterable[str]  # some at a time, ready to print


def _shown(result: Record, status: int = 0) -> Result:
    return Result(result, result._text(), status)


def _named(arguments: Namespace, *names: str) -> dict[str, Any]:
    return {name: getattr(arguments, name) for name in names}


def _job(arguments: Namespace) -> dict[str, Any]:
    common = _named(arguments, "output", "tokenizer", "seq_len", "config", "rebuild")
    return common | {"inputs": arguments.inputs or None, "overrides": arguments.set}


def build(arguments: Namespace) -> Result:
    return _shown(api.build(**_job(arguments), progress=WITHOUT_SUMMARY).stats)


def plan(arguments: Namespace) -> Result:
    return _shown(api.plan(**_job(arguments), progress=True))


def submit(arguments: Namespace) -> Result:
    cluster = _named(arguments, "address", "install")
    return _shown(api.submit(**_job(arguments), **cluster, progress=WITHOUT_SUMMARY))


def inspect(arguments: Namespace) -> Result:
    return _shown(
        api.inspect(**_named(arguments, "output", "version", "row", "split", "state", "step", "epoch"))
    )


def removed(arguments: Namespace) -> Stream:
    found = api.removed(**_named(arguments, "output", "version", "reason", "source"))

    def lines() -> Iterator[str]:
        if arguments.json:
            yield from removed_json(found.output, found.version, found, lambda: found.warnings)
        else:
            yield from removed_text(SCHEMA.names, found)
        for warning in found.warnings:
            print(f"raypipe: {printable(warning)}", file=sys.stderr)

    return Stream(lines())


def find(arguments: Namespace) -> Result:
    return _shown(api.find(**_named(arguments, "output", "ids", "version"), progress=True))


def report(arguments: Namespace) -> Result:
    return _shown(api.report(**_named(arguments, "output", "file", "version"), progress=True))


def verify(arguments: Namespace) -> Result:
    result = api.verify(**_named(arguments, "output", "version"), progress=True)
    return _shown(result, 0 if result.ok else 1)


def gc(arguments: Namespace) -> Result:
    result = api.gc(**_named(arguments, "output", "keep", "yes"), progress=True)
    return Result(result, results.gc_text(result, "--yes"))


def export(arguments: Namespace) -> Result:
    return _shown(api.export(**_named(arguments, "output", "destination", "version"), progress=True))


def pin(arguments: Namespace) -> Result:
    return _shown(api.pin(**_named(arguments, "output", "version", "name"), progress=True))


def unpin(arguments: Namespace) -> Result:
    return _shown(api.unpin(**_named(arguments, "output", "version", "name")))
