"""The classes of characters that the quality rules tell apart, as bits of one table."""

import unicodedata
from functools import cache

import numpy as np
from numpy.typing import NDArray

from raypipe.pipeline.kernels.characters import CODE_POINTS, is_space

SPACE, LETTER, PUNCTUATION, BULLET = 1, 2, 4, 8

BULLETS = "-*–•‣⁃∙·◦○●▪■□▶►"
_PAST_SYMBOLS = 0x20000


def is_punctuation(character: str) -> bool:
    """Symbols too, so that all of ASCII's marks are among them."""
    return unicodedata.category(character)[0] in "PS"


@cache
def classes() -> NDArray[np.uint8]:
    table = np.zeros(CODE_POINTS, np.uint8)
    table[is_space()] = SPACE
    table[np.strings.isalpha(np.arange(CODE_POINTS, dtype=np.uint32).view("U1"))] = LETTER
    others = np.flatnonzero(table[:_PAST_SYMBOLS] == 0).tolist()
    table[[point for point in others if is_punctuation(chr(point))]] = PUNCTUATION
    table[list(map(ord, BULLETS))] |= BULLET
    return table
