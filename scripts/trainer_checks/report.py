"""Runs checks, and prints a line for each."""

import sys
import traceback
from collections.abc import Callable, Mapping
from pathlib import Path
from typing import NoReturn

EXPECTED = "expected.json"  # the config that the build printed, and each split's rows


class CheckError(Exception):
    """What a check found is not what it expected."""


def require(condition: object, otherwise: str) -> None:
    if not condition:
        raise CheckError(otherwise)


def run(checks: Mapping[str, Callable[[], str]], only: str) -> NoReturn:
    """Each check returns what it saw. The exit status is 1 if one fails, or if none ran."""
    chosen, failed = {name: check for name, check in checks.items() if only in name}, 0
    for name, check in chosen.items():
        try:
            print(f"ok      {name}: {check()}", flush=True)
        except Exception as error:
            failed += 1
            with Path("failures.log").open("a") as log:
                traceback.print_exc(file=log)
            cause = error if isinstance(error, CheckError) else f"{error!r}. See failures.log"
            print(f"FAILED  {name}: {cause}", flush=True)
    print(f"{len(chosen) - failed} passed, {failed} failed")
    sys.exit(bool(failed or not chosen))
