"""The `raypipe` command. Results go to standard output; progress and errors to standard error."""

import argparse
import io
import json
import os
import sys
from collections.abc import Sequence

from raypipe import __version__, api, display
from raypipe.config import load_config, parse_overrides
from raypipe.dataset.dataset import decode_row
from raypipe.errors import ConfigError, RaypipeError, describe
from raypipe.pipeline.build import run_build


def _parser() -> argparse.ArgumentParser:
    # No abbreviations: each one that worked would have to keep working as flags are added.
    parser = argparse.ArgumentParser(
        prog="raypipe", description="Tokenize and pack text for training, on Ray.", allow_abbrev=False
    )
    parser.add_argument("--version", action="version", version=f"raypipe {__version__}")
    commands = parser.add_subparsers(required=True, metavar="COMMAND")

    build = commands.add_parser("build", help="build a dataset, or bring it up to date", allow_abbrev=False)
    build.set_defaults(run=_build)
    build.add_argument("inputs", nargs="*", metavar="INPUT", help="a file, folder, quoted glob or URL")
    build.add_argument("-o", "--output", help="the dataset's folder or URL")
    build.add_argument(
        "--tokenizer", metavar="NAME", help="a hub name, folder, tokenizer.json or .model file"
    )
    build.add_argument("--seq-len", type=int, metavar="N", help="tokens in a row (default 2048)")
    build.add_argument("--config", metavar="JOB.yaml", help="settings; the other arguments override them")
    build.add_argument(
        "--set",
        nargs="+",
        action="extend",
        default=[],
        metavar="KEY=VALUE",
        help="such as packing.strategy=concat",
    )
    build.add_argument("--rebuild", action="store_true", help="start afresh, even with changed settings")

    inspect = commands.add_parser("inspect", help="show a dataset's summary, or a row", allow_abbrev=False)
    inspect.set_defaults(run=_inspect)
    inspect.add_argument("output", metavar="OUTPUT", help="the dataset's folder or URL")
    inspect.add_argument("--row", type=int, metavar="N", help="also decode this row, counted from 0")
    inspect.add_argument("--split", help="the split that --row counts in (default train)")
    inspect.add_argument("--version", type=int, metavar="N", help="an earlier version than the newest")

    for command in (build, inspect):
        command.add_argument("--json", action="store_true", help="print the result as JSON")
    return parser


def _build(arguments: argparse.Namespace) -> str:
    overrides = api.shorthand(
        arguments.inputs or None, arguments.output, arguments.tokenizer, arguments.seq_len
    )
    config = load_config(arguments.config, [*overrides, *parse_overrides(arguments.set)])
    data = run_build(config, arguments.rebuild, show_progress=True)
    return json.dumps(data.stats, indent=2) if arguments.json else display.summary(data.url, data.stats)


def _inspect(arguments: argparse.Namespace) -> str:
    data = api.open(arguments.output, arguments.version)
    row = None if arguments.row is None else decode_row(data, arguments.split, arguments.row)
    if arguments.json:
        return json.dumps({**data.stats, "row": row} if row else data.stats, indent=2)
    return display.summary(data.url, data.stats) + (f"\n\n{display.row_text(row)}" if row else "")


def main(argv: Sequence[str] | None = None) -> int:
    arguments = _parser().parse_args(argv)
    if isinstance(sys.stdout, io.TextIOWrapper):  # a decoded row must print in any locale
        sys.stdout.reconfigure(errors="backslashreplace")
    try:
        print(arguments.run(arguments), flush=True)
    except BrokenPipeError:  # as under `| head`; Python would complain again when it exits
        os.dup2(os.open(os.devnull, os.O_WRONLY), sys.stdout.fileno())
    except KeyboardInterrupt:
        print("raypipe: interrupted. Finished work is kept; run the same command to go on.", file=sys.stderr)
        return 130
    except Exception as error:
        if os.environ.get("RAYPIPE_TRACEBACK"):
            raise
        unexpected = f"unexpected {type(error).__name__}: {describe(error)} (RAYPIPE_TRACEBACK=1 shows where)"
        message = str(error) if isinstance(error, RaypipeError) else unexpected
        print(f"raypipe: {display.printable(message)}", file=sys.stderr)
        return 2 if isinstance(error, ConfigError) else 1
    return 0
