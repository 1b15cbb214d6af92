"""A shard's row lengths on their own: little-endian uint32, one a row."""

import numpy as np
from numpy.typing import NDArray

from raypipe.rows import Rows


def encode(rows: Rows) -> bytes:
    return rows.input_ids.lengths.astype("<u4").tobytes()


def decode(data: bytes) -> NDArray[np.uint32]:
    return np.frombuffer(data, "<u4")
