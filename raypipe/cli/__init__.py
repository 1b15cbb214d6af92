"""The `raypipe` command. Results go to standard output; progress and errors to standard error."""

from raypipe.cli.program import main

__all__ = ["main"]
