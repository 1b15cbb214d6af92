"""Reading one published version."""

from raypipe.dataset.dataset import Dataset
from raypipe.dataset.split import Split

__all__ = ["Dataset", "Split"]
