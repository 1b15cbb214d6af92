"""What each character counts as when case, accents, punctuation and spacing make no difference."""

import unicodedata
from functools import cache
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from raypipe.pipeline.kernels.characters import is_unspaced

# A role is a sum of these. A character with none is passed over.
LETTER, ENDS_WORD, STARTS_WORD = 1, 2, 4

_POINTS = 0x32400  # no letter lies beyond
_APOSTROPHES = [0x27, 0xB4, 0x2BC, 0x2018, 0x2019, 0xFF07]
_VARIATION_SELECTORS = slice(0xFE00, 0xFE10)


class Folding(NamedTuple):
    """By code point. The last entry stands for all higher ones."""

    roles: NDArray[np.uint8]  # in a document, where a match may also begin or end at an apostrophe
    item_roles: NDArray[np.uint8]  # in an evaluation item, where "don't" is one word
    offsets: NDArray[np.uint32]  # into `letters`
    letters: NDArray[np.uint8]  # in UTF-8


@cache
def folding() -> Folding:
    characters = list(_text(np.arange(_POINTS)))
    categories = np.frombuffer("".join(map(unicodedata.category, characters)).encode(), "S2")
    classes, unspaced = categories.astype("S1"), is_unspaced()[:_POINTS]
    is_mark = classes == b"M"
    is_letter = (classes == b"L") | (classes == b"N")
    for point in np.flatnonzero(is_mark & ~unspaced).tolist():  # vowel signs, as in Hindi, are no accents
        is_letter[point] = not unicodedata.combining(chr(point))
    is_letter[_APOSTROPHES] = is_letter[_VARIATION_SELECTORS] = False

    # All are folded in one text, with a NUL after each.
    points = _points(unicodedata.normalize("NFKD", "\0" + "\0".join(characters[1:]) + "\0"))
    firsts = points[np.r_[0, np.flatnonzero(points == 0)[:-1] + 1]]
    folded = _text(points[is_letter[points] | (points == 0)]).upper().casefold()  # upper() is for Turkish
    letters = np.frombuffer(folded.encode(), np.uint8)
    offsets = np.r_[0, np.flatnonzero(letters == 0) - np.arange(_POINTS)].astype(np.uint32)

    roles = np.where(is_mark[firsts], 0, ENDS_WORD).astype(np.uint8)
    has_letters = np.diff(offsets) > 0
    roles[has_letters] = LETTER
    roles[has_letters & unspaced[firsts]] = LETTER | STARTS_WORD | ENDS_WORD
    item_roles = roles.copy()
    item_roles[_APOSTROPHES] = item_roles[categories == b"Cf"] = 0  # Cf has the soft hyphen
    return Folding(roles, item_roles, offsets, letters[letters != 0])


def _text(points: NDArray[np.integer]) -> str:
    return points.astype("<u4").tobytes().decode("utf-32-le", "surrogatepass")


def _points(text: str) -> NDArray[np.uint32]:
    return np.frombuffer(text.encode("utf-32-le", "surrogatepass"), "<u4")
