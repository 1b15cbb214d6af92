"""Faults for builds that run in the tests' own process."""

import errno
import itertools

import pytest

from raypipe.pipeline import runner
from raypipe.storage import Location


class Killed(SystemExit):
    """Nothing in a build takes it for an error to report."""


def _disk_full(_):
    raise OSError(errno.ENOSPC, "No space left on device")


def inject(patch, at, mode):
    """Makes write number `at` fail. A killed process makes no later write either. Returns those made."""
    made, count = [], itertools.count()

    def faulty(honest):
        def change(self, *arguments):
            number = next(count)
            if mode == "disk full" and number == at:
                return self.attempt("write", _disk_full)
            if mode == "killed" and number >= at:
                raise Killed
            made.append(self.path)
            return honest(self, *arguments)

        return change

    for name in ("write", "create", "remove"):
        patch.setattr(Location, name, faulty(getattr(Location, name)))
    return made


def die_after(town, count, **settings):
    """Runs a build that is killed when it has finished `count` units."""
    honest, calls = runner.run_task, itertools.count()

    def run_task(*arguments):
        if next(calls) == count:
            raise Killed
        return honest(*arguments)

    with pytest.MonkeyPatch.context() as patch, pytest.raises(Killed):
        patch.setattr(runner, "run_task", run_task)
        town.build(**settings)
