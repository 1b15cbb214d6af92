"""The commands and their flags."""

from argparse import ArgumentParser, Namespace
from collections.abc import Callable

from raypipe import __version__
from raypipe.api.maintaining import DEFAULT_KEEP
from raypipe.cli import commands

_Run = Callable[[Namespace], commands.Result | commands.Stream]

# For each command: a line for the list of commands, what else its own help says, and an example.
_HELP: dict[_Run, tuple[str, str, str]] = {
    commands.build: (
        "Build a dataset, or bring it up to date.",
        "It is safe to run again at any time: it resumes an interrupted build, and builds only what is new.",
        "raw -o tokens --tokenizer openai-community/gpt2 --set dedup=near",
    ),
    commands.plan: (
        "Show what a build would do, and estimate its tokens, size and time.",
        "It takes the arguments of build, and writes nothing.",
        "--config job.yaml",
    ),
    commands.submit: (
        "Run a build on a Ray cluster, and wait for it.",
        "Credentials are not sent, so the nodes need their own. An interrupt stops the job.",
        "--config job.yaml --address http://head:8265",
    ),
    commands.inspect: (
        "Show a dataset's summary, one of its rows, or one step of a training run.",
        "A row is decoded and traced to its input records.",
        "tokens --row 0",
    ),
    commands.removed: (
        "List the documents that a build left out, and why.",
        "It prints one line for each document, with tabs between the columns.",
        "tokens --reason duplicate",
    ),
    commands.find: (
        "Say which rows hold a record, or why it was removed.",
        "You name records by their ids.",
        "tokens doc-17 doc-18",
    ),
    commands.report: (
        "Write an HTML page with a dataset's counts, charts and decoded rows.",
        "It reads only a sample, however large the dataset is.",
        "tokens -o report.html",
    ),
    commands.verify: (
        "Read every shard of a version, and check it.",
        "If a shard is damaged, it exits with status 1 and marks the shard for the next build to repair.",
        "tokens",
    ),
    commands.gc: (
        "Delete old versions, and the files that only they need.",
        "Pinned versions stay, and so do versions that a loader is reading.",
        "tokens --keep 1 --yes",
    ),
    commands.export: (
        "Copy one version to a folder of its own.",
        "A glob in that folder finds exactly that version's shards. Run it again to resume.",
        "tokens tokens-v2 --version 2",
    ),
    commands.pin: ("Protect a version from gc.", "It stays until you unpin it.", "tokens --name run-7"),
    commands.unpin: ("Remove a pin.", "After that, gc may delete the version.", "tokens --name run-7"),
}


def parser() -> ArgumentParser:
    # No abbreviations: each one that worked would have to keep working as flags are added.
    program = ArgumentParser(
        prog="raypipe",
        description="Filter, deduplicate, tokenize and pack text for training language models.",
        epilog="For the flags of a command, run: raypipe COMMAND --help",
        allow_abbrev=False,
    )
    program.add_argument("--version", action="version", version=f"raypipe {__version__}")
    choices = program.add_subparsers(required=True, metavar="COMMAND")

    def add(run: _Run) -> ArgumentParser:
        name, (purpose, more, example) = run.__name__, _HELP[run]
        command = choices.add_parser(name, help=purpose, description=f"{purpose} {more}", allow_abbrev=False)
        command.epilog = f"Example: raypipe {name} {example}"
        command.set_defaults(run=run)
        command.add_argument("--json", action="store_true", help="Print the result as JSON.")
        return command

    _takes_job(add(commands.build))
    _takes_job(add(commands.plan))

    flag = _takes_job(add(commands.submit)).add_argument
    flag("--address", metavar="URL", help="The cluster's dashboard, as in http://head:8265.")
    flag("--install", action="store_true", help="Install raypipe's dependencies on the nodes.")

    flag = add(commands.inspect).add_argument
    flag("output", nargs="?", metavar="OUTPUT", help="The dataset's folder or URL. --state does not need it.")
    flag("--version", type=int, metavar="N", help="The version to show. Default: the newest.")
    flag("--row", type=int, metavar="N", help="Also decode and trace this row, counted from 0.")
    flag("--split", help="The split in which --row is counted. Default: train.")
    flag("--state", metavar="FILE", help="A loader's state_dict(), saved as JSON.")
    flag("--step", type=int, metavar="N", help="With --state, print the documents of this step.")
    flag("--epoch", type=int, metavar="N", help="The epoch of --step. Default: the epoch of the state.")

    flag = _takes_dataset(add(commands.removed)).add_argument
    flag("--reason", metavar="R", help="List only this reason, such as duplicate or the name of a step.")
    flag("--source", metavar="S", help="List only this source.")

    flag = _takes_dataset(add(commands.find)).add_argument
    flag("ids", nargs="+", metavar="ID", help="A value of the source's id_field, or else FILE:RECORD.")

    flag = _takes_dataset(add(commands.report)).add_argument
    flag("-o", "--output", dest="file", required=True, metavar="FILE.html", help="The page's path or URL.")

    _takes_dataset(add(commands.verify))

    flag = _takes_dataset(add(commands.gc), version=None).add_argument
    keep = f"How many of the newest versions to keep. Default: {DEFAULT_KEEP}."
    flag("--keep", type=int, default=DEFAULT_KEEP, metavar="N", help=keep)
    flag("--yes", action="store_true", help="Delete. Without this flag, gc only shows what it would delete.")

    flag = _takes_dataset(add(commands.export)).add_argument
    flag("destination", metavar="DESTINATION", help="A new or empty folder or URL.")

    pin = _takes_dataset(add(commands.pin))
    unpin = _takes_dataset(add(commands.unpin), "The version to unpin. Default: every version with this pin.")
    for command in (pin, unpin):
        name = "The pin's name, so that several people can pin one version. Default: default."
        command.add_argument("--name", default="default", help=name)
    return program


def _takes_job(command: ArgumentParser) -> ArgumentParser:
    flag = command.add_argument
    flag("inputs", nargs="*", metavar="INPUT", help="A file, folder, URL or glob. Put a glob in quotes.")
    flag("-o", "--output", help="The folder or URL of the dataset.")
    flag(
        "--tokenizer", metavar="NAME", help="A name on the Hub, a folder, a tokenizer.json or a .model file."
    )
    flag("--seq-len", type=int, metavar="N", help="The most tokens in a row. Default: 2048.")
    flag("--config", metavar="JOB.yaml", help="A file of settings. The other arguments replace its values.")
    keys = "Set config keys, as in formats=mds packing.strategy=concat. They replace all other values."
    flag("--set", nargs="+", action="extend", default=[], metavar="KEY=VALUE", help=keys)
    afresh = "Start afresh and publish a new version. A change of tokenizer or packing needs this."
    flag("--rebuild", action="store_true", help=afresh)
    return command


def _takes_dataset(
    command: ArgumentParser, version: str | None = "The version to use. Default: the newest."
) -> ArgumentParser:
    command.add_argument("output", metavar="OUTPUT", help="The dataset's folder or URL.")
    if version:
        command.add_argument("--version", type=int, metavar="N", help=version)
    return command
