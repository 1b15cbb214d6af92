"""An exception as its author would see it, also on a worker that lacks the source."""

import contextlib
import importlib
import traceback
from collections.abc import Mapping
from pathlib import Path

from raypipe.errors import scrub

_OURS = (str(Path(__file__).parents[1]), "<frozen importlib", importlib.__file__, contextlib.__file__)


def users_traceback(error: BaseException, lines: Mapping[tuple[str, int], str]) -> str:
    """The exception in a line, and then its traceback. `lines` are by file and number."""
    whole = traceback.TracebackException.from_exception(error)
    pending = [whole]
    while pending:
        each = pending.pop()
        each.stack = traceback.StackSummary.from_list(
            [
                (file, number, name, lines.get((file, number), line or "").strip())
                for file, number, name, line in each.stack
                if not file.startswith(_OURS)
            ]
        )
        pending += filter(None, [each.__cause__, each.__context__, *(each.exceptions or ())])
    summary = f"{type(error).__name__}: {error}".splitlines()[0].removesuffix(": ")
    return scrub(f"{summary}\n{''.join(whole.format())}".rstrip() if whole.stack else summary)
