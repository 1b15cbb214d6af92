"""Finds the word n-grams of evaluation items in documents.

A text is folded to its letters, with nothing between words, and the places where words start. An n-gram is
a run of an item's letters. It is in a document if the same letters lead from one word's start to another's,
however they are divided on the way.

So a word's start does not tell where an n-gram would end. N-grams are put in tiers by their size in bytes,
1, 2 to 3, 4 to 7 and so on, and a Bloom filter for each tier knows their heads: the first 1, 2 or 4 bytes.
Only after a known head are the possible ends tried. Hashes only propose, and the letters decide.
"""

from typing import Any, NamedTuple

import numpy as np
from numba import types
from numba.extending import intrinsic
from numpy.typing import NDArray

from raypipe.pipeline.kernels.base import decode, inlined, kernel, read_only
from raypipe.pipeline.kernels.folding import ENDS_WORD, LETTER, STARTS_WORD, Folding
from raypipe.rows import Ints, Ragged, offsets_of

_TIERS = 6
_HASHED = 1 << _TIERS  # the bytes of an n-gram beyond these are only compared
_PADDING = 8  # after the letters, since they are read 8 bytes at a time
_MAX_GROWTH = 11  # in bytes, when U+FDFA is folded
_NGRAMS_A_CELL = 3  # of 64 bits, in a filter
_MIN_CELLS = 4096
_NGRAMS_A_BUCKET = 8
_REPEATS = 8  # of one n-gram, beyond which they are left out of the index
_BLOCK = 256  # cells are visited in a loop of their own, so that the waits for memory overlap
_NONE = 2**32  # above the number of any word

_U = np.uint64
_I: Any = np.int64
_LOW, _ODD = _U(2**32 - 1), _U(0x9E3779B97F4A7C15)


class Words(NamedTuple):
    letters: NDArray[np.uint8]
    starts: NDArray[np.uint32]  # of each word in `letters`, and then the end of the last
    firsts: Ints  # each text's first word, and then the number of words


class Index(NamedTuple):
    ngram: int
    words: Words
    entries: NDArray[np.uint64]  # sorted: 32 bits of an n-gram's hash, then the number of its first word
    buckets: NDArray[np.uint32]  # where each equal range of hashes starts in `entries`
    filters: NDArray[np.uint64]
    tiers: Ints  # where each one's filter starts


def words_of(texts: Ragged, table: Folding) -> Words:
    """Raises OverflowError if the letters take more than 4 GB."""
    letters, starts = _buffers(len(texts.values))
    firsts = np.zeros(len(texts.offsets), np.int64)
    table = read_only(table._replace(roles=table.item_roles))
    _fold_all(read_only(texts.values), read_only(texts.offsets), table, letters, starts, firsts)
    starts = starts[: firsts[-1] + 1]
    if len(letters) > _LOW and (starts[1:] < starts[:-1]).any():
        raise OverflowError
    return Words(*map(read_only, (letters[: int(starts[-1]) + _PADDING], starts, firsts)))


def make_index(words: Words, ngram: int, min_words: int) -> Index:
    """A text with fewer than `ngram` words is one n-gram, if it has `min_words`."""
    counts = np.diff(words.firsts)
    ngrams = np.where(counts >= ngram, counts - ngram + 1, counts >= min_words)
    by_tier = _count_tiers(words.starts, words.firsts, ngrams, ngram)
    tiers = offsets_of(np.where(by_tier, np.maximum(by_tier // _NGRAMS_A_CELL, _MIN_CELLS), 0))
    entries, filters = np.empty(ngrams.sum(), _U), np.zeros(tiers[-1], _U)
    _enter(words, ngrams, ngram, entries, filters, tiers, np.empty((2, _BLOCK), _U))
    entries.sort()
    buckets = np.zeros(len(entries) // _NGRAMS_A_BUCKET + 2, np.uint32)
    entries = entries[: _without_repeats(words, ngram, entries, buckets)]
    return Index(ngram, words, entries, buckets.cumsum(dtype=np.uint32), filters, tiers)


def first_matches(texts: Ragged, table: Folding, index: Index) -> Ints:
    """For each document, the indexed text whose n-gram starts first in it, or -1. In a tie, the lowest."""
    found = np.empty(len(texts.offsets) - 1, np.int64)
    letters, starts = _buffers(int(texts.lengths.max()))
    data, bounds, scratch = read_only(texts.values), read_only(texts.offsets), np.empty((3, _BLOCK), _U)
    _scan(data, bounds, read_only(table), read_only(index), letters, starts, scratch, found)
    return np.searchsorted(index.words.firsts, found, side="right") - 1


def _buffers(size: int) -> tuple[NDArray[np.uint8], NDArray[np.uint32]]:
    """For the worst case. Pages that are never written take no memory."""
    return np.empty(size * _MAX_GROWTH + _PADDING, np.uint8), np.empty(size + 1, np.uint32)


@intrinsic  # type: ignore[untyped-decorator]
def _eight_bytes(_: Any, address: Any) -> Any:
    """As one little-endian number. Addresses spare the loops Numba's counting of references to arrays."""

    def generate(context: Any, builder: Any, _: Any, arguments: Any) -> Any:
        pointer = context.get_value_type(types.uint64).as_pointer()
        return builder.load(builder.inttoptr(arguments[0], pointer), align=1)

    return types.uint64(types.int64), generate


@kernel
def _fold(data: Any, table: Folding, letters: Any, starts: Any, words_before: int) -> int:
    """Appends a text's words, and gives the new number."""
    roles, _, offsets, folded = table
    at, word, size, is_between = 0, words_before, _I(starts[words_before]), 1
    while at < len(data):
        byte = data[_U(at)]
        starts[_U(word)] = size
        if byte < 0x80:  # without a branch, which would be mispredicted at each word
            role = _I(roles[byte])
            letters[_U(size)] = byte | 0x20  # lower case; digits have this bit already
            at, word, size = at + 1, word + (role & LETTER & is_between), size + (role & LETTER)
        else:
            decoded = decode(data, at)
            point, at = min(decoded[0], len(roles) - 1), decoded[1]
            role = _I(roles[_U(point)])
            word += role & LETTER & (is_between | (role & STARTS_WORD != 0))
            for place in range(offsets[_U(point)], offsets[_U(point + 1)]):
                letters[_U(size)] = folded[_U(place)]
                size += 1
        is_between = (is_between & ~role) | (role & ENDS_WORD != 0)
    starts[word] = size
    return word


@kernel
def _fold_all(data: Any, bounds: Any, table: Folding, letters: Any, starts: Any, firsts: Any) -> None:
    starts[0] = 0
    for text in range(len(bounds) - 1):
        own = data[bounds[text] : bounds[text + 1]]
        firsts[text + 1] = _fold(own, table, letters, starts, firsts[text])


@inlined
def _tier(size: Any) -> Any:
    return (size >= 2) + (size >= 4) + (size >= 8) + (size >= 16) + (size >= 32)


@inlined
def _stirred(value: Any, more: Any) -> Any:
    return ((value ^ value >> _U(32)) + more) * _ODD


@kernel
def _hash(address: int, width: int) -> Any:
    """Of 1, 2, 4, 8, 16 or 32 bytes."""
    value = (_eight_bytes(address) << _U(max(0, 64 - 8 * width))) * _ODD
    if width >= 16:
        value = _stirred(value, _eight_bytes(address + 8))
    if width >= 32:
        value = _stirred(_stirred(value, _eight_bytes(address + 16)), _eight_bytes(address + 24))
    value = _stirred(value, _U(0))
    return value ^ value >> _U(32)


@inlined
def _key(head: Any, address: Any, size: Any, width: Any) -> Any:
    """The hash of an n-gram. Its first and last `width` bytes cover it."""
    return (head + _U(size)) * _ODD + _hash(address + size - width, width)


@inlined
def _among(value: Any, count: Any) -> Any:
    """A number below `count`, by the upper half of a hash."""
    return (value >> _U(32)) * _U(count) >> _U(32)


@inlined
def _bits(value: Any) -> Any:
    """Three of a cell's 64, by the lower half of a hash."""
    return (
        _U(1) << (value & _U(63)) | _U(1) << (value >> _U(6) & _U(63)) | _U(1) << (value >> _U(12) & _U(63))
    )


@kernel
def _count_tiers(starts: Any, firsts: Any, ngrams: Any, ngram: int) -> Any:
    counts = np.zeros(_TIERS, np.int64)
    for text in range(len(ngrams)):
        for word in range(firsts[text], firsts[text] + ngrams[text]):
            counts[_tier(starts[min(word + ngram, firsts[text + 1])] - starts[word])] += 1
    return counts


@kernel
def _enter(
    words: Words, ngrams: Any, ngram: int, entries: Any, filters: Any, tiers: Any, scratch: Any
) -> None:
    """The cell of an n-gram's head also takes the bits of its key, so that both cost one read."""
    letters, starts, firsts = words
    count, address, places, bits = 0, _I(letters.ctypes.data), scratch[0], scratch[1]
    for text in range(len(ngrams)):
        for word in range(firsts[text], firsts[text] + ngrams[text]):
            at = _I(starts[word])
            size = min(starts[min(word + ngram, firsts[text + 1])] - at, _HASHED)
            tier = _tier(size)
            head = _hash(address + at, 1 << tier)
            key = _key(head, address + at, size, 1 << tier)
            held = count % _BLOCK
            places[held] = _U(tiers[tier]) + _among(head, tiers[tier + 1] - tiers[tier])
            bits[held], entries[count] = _bits(head) | _bits(key), key & ~_LOW | _U(word)
            count += 1
            if held == _BLOCK - 1 or count == len(entries):
                for each in range(held + 1):
                    filters[places[each]] |= bits[each]


@kernel
def _size(starts: Any, firsts: Any, ngram: int, word: int) -> int:
    """Of the n-gram at a word."""
    low, high = 0, len(firsts) - 1
    while high - low > 1:
        middle = (low + high) >> 1
        low, high = (middle, high) if firsts[middle] <= word else (low, middle)
    return _I(starts[min(word + ngram, firsts[high])]) - _I(starts[word])


@kernel
def _are_equal(letters: Any, others: Any, size: int) -> bool:
    done = 0
    while done < size and letters[done] == others[done]:
        done += 1
    return done == size


@kernel
def _without_repeats(words: Words, ngram: int, entries: Any, buckets: Any) -> int:
    """Moves the entries that stay to the front, and counts those of each bucket in the next one's place."""
    letters, starts, firsts = words
    count = 0
    for place in range(len(entries)):
        entry = entries[place]
        if count >= _REPEATS and (entry ^ entries[count - _REPEATS]) <= _LOW:
            word, other = _I(entry & _LOW), _I(entries[count - 1] & _LOW)
            size = _size(starts, firsts, ngram, word)
            if size == _size(starts, firsts, ngram, other) and _are_equal(
                letters[starts[word] :], letters[starts[other] :], size
            ):
                continue
        entries[count] = entry
        buckets[_among(entry, len(buckets) - 1) + _U(1)] += 1
        count += 1
    return count


@kernel
def _look_up(address: int, starts: Any, width: int, bloom: Any, heads: Any, cells: Any, passed: Any) -> int:
    """Lists the words whose heads the filter knows, and gives their number."""
    for word in range(len(starts)):
        heads[word] = _hash(address + starts[word], width)
    for word in range(len(starts)):
        cells[word] = bloom[_among(heads[word], len(bloom))]
    count = 0
    for word in range(len(starts)):
        passed[_U(count)] = word
        count += not _bits(heads[word]) & ~cells[word]
    return count


@kernel
def _first_equal(letters: Any, starts: Any, width: int, head: Any, cell: Any, index: Index) -> int:
    """The lowest n-gram of a tier that leads from the first of `starts` to another, or _NONE."""
    ngram, entries, buckets = index.ngram, index.entries, index.buckets
    item_letters, item_starts, firsts = index.words
    at, end, size, best = _I(starts[0]), 0, 0, _NONE
    while end < len(starts) - 1 and size < _HASHED:
        end += 1
        size = min(starts[end] - at, _HASHED)
        if size >= 2 * width and 2 * width < _HASHED:
            break
        if size < width:
            continue
        key = _key(head, _I(letters.ctypes.data) + at, size, width)
        if _bits(key) & ~cell:
            continue
        bucket = _among(key, len(buckets) - 1)
        for place in range(buckets[bucket], buckets[bucket + _U(1)]):
            first = _I(entries[place] & _LOW)
            if (entries[place] ^ key) > _LOW or first > best:
                continue
            whole, last = _size(item_starts, firsts, ngram, first), end
            while last < len(starts) - 1 and starts[last] - at < whole:
                last += 1
            if starts[last] - at == whole and _are_equal(
                letters[at:], item_letters[item_starts[first] :], whole
            ):
                best = first
    return best


@kernel
def _scan(
    data: Any, bounds: Any, table: Folding, index: Index, letters: Any, starts: Any, scratch: Any, found: Any
) -> None:
    """Gives each document the first word of the n-gram that it matches, or -1."""
    filters, tiers, address = index.filters, index.tiers, _I(letters.ctypes.data)
    heads, cells, passed = scratch[0], scratch[1], scratch[2]
    starts[0] = 0
    for text in range(len(found)):
        own = data[bounds[text] : bounds[text + 1]]
        words = _fold(own, table, letters, starts, _I(0))
        best_word, best = words, _NONE
        for block in range(0, words, _BLOCK):
            for tier in range(_TIERS):
                if tiers[tier] == tiers[tier + 1]:
                    continue
                width, stop = 1 << tier, min(block + _BLOCK, words)
                while stop > block and starts[stop - 1] + width > starts[words]:
                    stop -= 1
                bloom = filters[tiers[tier] : tiers[tier + 1]]
                for each in range(_look_up(address, starts[block:stop], width, bloom, heads, cells, passed)):
                    held = _I(passed[each])
                    word = block + held
                    first = _first_equal(
                        letters, starts[word : words + 1], width, heads[held], cells[held], index
                    )
                    if first != _NONE and (word < best_word or (word == best_word and first < best)):
                        best_word, best = word, first
            if best != _NONE:
                break
        found[text] = -1 if best == _NONE else best
