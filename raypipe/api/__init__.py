"""The functions that `import raypipe` offers."""

from raypipe.api.building import build, submit
from raypipe.api.jobs import config_of_job
from raypipe.api.reading import dataloader, lengths, open

__all__ = ["build", "config_of_job", "dataloader", "lengths", "open", "submit"]
