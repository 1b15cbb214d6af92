"""Tables with an entry for each code point."""

import sys
from functools import cache

import numpy as np
from numpy.typing import NDArray

CODE_POINTS = sys.maxunicode + 1

_LAST_CASED = 0x1E943  # in Adlam
_LAST_SPACE = 0x3000
# Thai and Lao, Tibetan, Myanmar, Khmer, Tai Le to Tai Tham, CJK with kana and its marks, Yi, and Javanese.
_UNSPACED = (
    *((0x0E00, 0x0EFF), (0x0F00, 0x0FFF), (0x1000, 0x109F), (0x1780, 0x17FF), (0x1950, 0x1AAF)),
    *((0x2E80, 0x2FDF), (0x3001, 0x312F), (0x3190, 0x9FFF), (0xA000, 0xA4CF), (0xA980, 0xA9DF)),
    *((0xF900, 0xFAFF), (0xFF61, 0xFF9F), (0x20000, 0x3FFFF)),
)


@cache
def is_space() -> NDArray[np.bool_]:
    """Where `str.split` splits."""
    table = np.zeros(CODE_POINTS, bool)
    table[: _LAST_SPACE + 1] = [chr(point).isspace() for point in range(_LAST_SPACE + 1)]
    return table


@cache
def is_unspaced() -> NDArray[np.bool_]:
    """The characters of scripts that put no space between words."""
    table = np.zeros(CODE_POINTS, bool)
    for first, last in _UNSPACED:
        table[first : last + 1] = True
    return table


@cache
def lower_case() -> NDArray[np.uint32]:
    """Each character by itself, so İ gives i, and both Greek sigmas give the same one."""
    table = np.arange(CODE_POINTS, dtype=np.uint32)
    table[: _LAST_CASED + 1] = [ord(chr(point).lower()[0]) for point in range(_LAST_CASED + 1)]
    table[ord("ς")] = ord("σ")
    return table
