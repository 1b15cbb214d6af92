"""Runs a command, prints its result or error, and gives the exit status."""

import contextlib
import io
import json
import os
import re
import signal
import sys
import threading
from collections.abc import Iterable, Iterator, Sequence

from raypipe.cli.arguments import parser
from raypipe.cli.commands import Stream
from raypipe.display import printable
from raypipe.errors import ArgumentError, ConfigError, RaypipeError, describe


class _Terminated(KeyboardInterrupt):
    """SIGTERM, by which Kubernetes and `ray job stop` ask a process to end."""


@contextlib.contextmanager
def _sigterm_as_interrupt() -> Iterator[None]:
    def terminate(*_: object) -> None:
        raise _Terminated

    with contextlib.ExitStack() as stack:
        if threading.current_thread() is threading.main_thread():
            stack.callback(signal.signal, signal.SIGTERM, signal.signal(signal.SIGTERM, terminate))
        yield


def main(argv: Sequence[str] | None = None) -> int:
    arguments = parser().parse_args(argv)
    if isinstance(sys.stdout, io.TextIOWrapper):  # a decoded row must print in any locale
        sys.stdout.reconfigure(errors="backslashreplace")
    try:
        with _sigterm_as_interrupt():
            result = arguments.run(arguments)
            if isinstance(result, Stream):
                _print(result.lines)
                return 0
    except KeyboardInterrupt as interrupt:
        print("raypipe: interrupted. Finished work is kept; run the same command to go on.", file=sys.stderr)
        return 143 if isinstance(interrupt, _Terminated) else 130
    except Exception as error:
        if os.environ.get("RAYPIPE_TRACEBACK"):
            raise
        unexpected = f"unexpected {type(error).__name__}: {describe(error)} (RAYPIPE_TRACEBACK=1 shows where)"
        message = str(error) if isinstance(error, RaypipeError) else unexpected
        if isinstance(error, ArgumentError):
            message = re.sub(r"`(\w+)`", r"--\1", message)
        print(f"raypipe: {printable(message)}", file=sys.stderr)
        return 2 if isinstance(error, ConfigError) else 1
    _print([json.dumps(result.stats, indent=2) if arguments.json else printable(result.text)])
    return result.status


def _print(texts: Iterable[str]) -> None:
    for text in texts:
        try:
            print(text, flush=True)
        except BrokenPipeError:  # as under `| head`; Python would complain again when it exits
            os.dup2(os.open(os.devnull, os.O_WRONLY), sys.stdout.fileno())
            return
