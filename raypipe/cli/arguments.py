"""The commands and their flags."""

from argparse import ArgumentParser, Namespace
from collections.abc import Callable

from raypipe import __version__
from raypipe.cli import commands
from raypipe.maintenance.gc import DEFAULT_KEEP


def parser() -> ArgumentParser:
    # No abbreviations: each one that worked would have to keep working as flags are added.
    program = ArgumentParser(
        prog="raypipe", description="Tokenize and pack text for training, on Ray.", allow_abbrev=False
    )
    program.add_argument("--version", action="version", version=f"raypipe {__version__}")
    choices = program.add_subparsers(required=True, metavar="COMMAND")

    def add(run: Callable[[Namespace], commands.Result | commands.Stream], purpose: str) -> ArgumentParser:
        command = choices.add_parser(run.__name__, help=purpose, description=purpose, allow_abbrev=False)
        command.set_defaults(run=run)
        command.add_argument("--json", action="store_true", help="print the result as JSON")
        return command

    _takes_job(add(commands.build, "build a dataset, or bring it up to date"))
    _takes_job(add(commands.plan, "show what a build would do and cost; writes nothing"))

    submit = _takes_job(add(commands.submit, "build on a cluster, through Ray's Jobs API"))
    submit.add_argument("--address", metavar="URL", help="the cluster's dashboard, as in http://head:8265")
    submit.add_argument("--install", action="store_true", help="install raypipe's dependencies on the nodes")

    inspect = add(commands.inspect, "show a dataset's summary, a row, or a step of a run")
    inspect.add_argument(
        "output", nargs="?", metavar="OUTPUT", help="the dataset's folder or URL; --state knows it"
    )
    inspect.add_argument("--version", type=int, metavar="N", help="an earlier version than the newest")
    inspect.add_argument(
        "--row", type=int, metavar="N", help="also decode and trace this row, counted from 0"
    )
    inspect.add_argument("--split", help="the split that --row counts in (default train)")
    inspect.add_argument("--state", metavar="FILE", help="a loader's state_dict, saved as JSON")
    inspect.add_argument("--step", type=int, metavar="N", help="with --state, print this step's documents")
    inspect.add_argument("--epoch", type=int, metavar="N", help="the epoch of --step (default the state's)")

    removed = _takes_dataset(add(commands.removed, "list the documents that were left out, and why"))
    removed.add_argument("--reason", metavar="R", help="only this reason, such as duplicate or a step's name")
    removed.add_argument("--source", metavar="S", help="only this source")

    find = _takes_dataset(add(commands.find, "say what became of the records that have some ids"))
    find.add_argument("ids", nargs="+", metavar="ID", help="a value of id_field, or else FILE:RECORD")

    report = _takes_dataset(add(commands.report, "write one page of stats, charts and decoded rows"))
    report.add_argument(
        "-o", "--output", dest="file", required=True, metavar="FILE.html", help="a path or URL"
    )

    _takes_dataset(add(commands.verify, "read every shard and check it; the next build repairs bad ones"))

    gc = _takes_dataset(add(commands.gc, "delete old versions and their shards"), version=None)
    keep = f"the newest versions to keep, beside pinned ones (default {DEFAULT_KEEP})"
    gc.add_argument("--keep", type=int, default=DEFAULT_KEEP, metavar="N", help=keep)
    gc.add_argument("--yes", action="store_true", help="delete; without this it is a dry run")

    export = _takes_dataset(add(commands.export, "copy one version to a folder of its own"))
    export.add_argument("destination", metavar="DESTINATION", help="a new or empty folder or URL")

    pin = _takes_dataset(add(commands.pin, "keep a version from gc"))
    unpin = _takes_dataset(add(commands.unpin, "lift a pin"), version="only from this version")
    for command in (pin, unpin):
        command.add_argument("--name", default="default", help="tells this pin from other people's")
    return program


def _takes_job(command: ArgumentParser) -> ArgumentParser:
    add = command.add_argument
    add("inputs", nargs="*", metavar="INPUT", help="a file, folder, quoted glob or URL")
    add("-o", "--output", help="the dataset's folder or URL")
    add("--tokenizer", metavar="NAME", help="a hub name, folder, tokenizer.json or .model file")
    add("--seq-len", type=int, metavar="N", help="tokens in a row (default 2048)")
    add("--config", metavar="JOB.yaml", help="settings; the other arguments override them")
    add("--set", nargs="+", action="extend", default=[], metavar="KEY=VALUE", help="such as formats=mds")
    add("--rebuild", action="store_true", help="start afresh, even with changed settings")
    return command


def _takes_dataset(
    command: ArgumentParser, version: str | None = "an earlier version than the newest"
) -> ArgumentParser:
    command.add_argument("output", metavar="OUTPUT", help="the dataset's folder or URL")
    if version:
        command.add_argument("--version", type=int, metavar="N", help=version)
    return command
