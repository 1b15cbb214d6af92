"""Filter, deduplicate, tokenize and pack text on Ray Data, and load it for training.

The public interface is the names in `__all__`: here, in `options` and `results`, and in the modules
`torchtitan`, `megatron`, `olmo` and `lightning` of `raypipe.integrations`, each of which imports its trainer.
Other submodules are private.
"""

from raypipe import options, results
from raypipe.api import (
    build,
    dataloader,
    export,
    find,
    gc,
    inspect,
    lengths,
    open,
    pin,
    plan,
    removed,
    report,
    submit,
    unpin,
    verify,
)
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
    "export",
    "find",
    "gc",
    "inspect",
    "lengths",
    "open",
    "options",
    "pin",
    "plan",
    "removed",
    "report",
    "results",
    "submit",
    "unpin",
    "verify",
]
