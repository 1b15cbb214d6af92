"""A shard's row lengths on their own: little-endian uint32, one a row."""

from typing import Any

import numpy as np
from numpy.typing import NDArray


def encode(lengths: NDArray[Any]) -> bytes:
    return lengths.astype("<u4", copy=False).tobytes()


def decode(data: bytes) -> NDArray[np.uint32]:
    return np.frombuffer(data, "<u4")
