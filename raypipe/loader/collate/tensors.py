"""Arrays to PyTorch's tensors, which is imported only here."""

from collections.abc import Callable
from typing import Any

import numpy as np

from raypipe.errors import ConfigError


def converter(pin_memory: bool) -> Callable[[dict[str, Any]], dict[str, Any]]:
    """Call this on the trainer's thread, and the result on any."""
    try:
        import torch
    except ImportError as error:
        raise ConfigError("The loader needs PyTorch. Install torch, or raypipe's extra `torch`.") from error
    # A new thread is on GPU 0, where pinning from every rank would take memory.
    device = torch.cuda.current_device() if pin_memory and torch.cuda.is_available() else None

    def convert(value: Any) -> Any:
        if isinstance(value, list):
            return list(map(convert, value))
        if not isinstance(value, np.ndarray):
            return value
        if device is None:
            return torch.from_numpy(value)
        with torch.cuda.device(device):
            return torch.from_numpy(value).pin_memory()

    return lambda arrays: {name: convert(value) for name, value in arrays.items()}
