"""The functions that `import raypipe` offers."""

from raypipe.api.building import build, plan, submit
from raypipe.api.inspecting import find, inspect, removed, report
from raypipe.api.loading import dataloader
from raypipe.api.maintaining import export, gc, pin, unpin, verify
from raypipe.api.reading import lengths, open

__all__ = [
    "build",
    "dataloader",
    "export",
    "find",
    "gc",
    "inspect",
    "lengths",
    "open",
    "pin",
    "plan",
    "removed",
    "report",
    "submit",
    "unpin",
    "verify",
]
