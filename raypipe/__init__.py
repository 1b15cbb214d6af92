"""Tokenize and pack text on Ray Data into Parquet and MDS, and load it for training.

The names in `__all__` are the public interface. So are those in the `__all__` of `torchtitan`, `megatron`,
`olmo` and `lightning` in `raypipe.integrations`, each of which imports its trainer. Other submodules are
private.
"""

from raypipe.api import build, dataloader, lengths, open, submit
from raypipe.config import Config
from raypipe.dataset import Dataset, Split
from raypipe.errors import ConfigError, RaypipeError
from raypipe.integrations.modernbert import build_text_dataloader
from raypipe.integrations.transformers import TrainerMixin
from raypipe.loader.loader import Loader
from raypipe.loader.sampling.sampler import LengthGroupedSampler

__version__ = "0.1.0"

__all__ = [
    "Config",
    "ConfigError",
    "Dataset",
    "LengthGroupedSampler",
    "Loader",
    "RaypipeError",
    "Split",
    "TrainerMixin",
    "build",
    "build_text_dataloader",
    "dataloader",
    "lengths",
    "open",
    "submit",
]
