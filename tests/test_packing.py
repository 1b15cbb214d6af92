from collections import Counter

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from raypipe import packing
from raypipe.config import PackingConfig
from raypipe.hashing import permutation
from raypipe.packing import truncate
from raypipe.rows import Ragged, Rows, offsets_of
from tests.support import cut, pieces, windows

LENGTHS = st.lists(st.integers(1, 40), min_size=1, max_size=60)
SEQ_LEN = st.integers(1, 24)


def numbered(lengths):
    """Documents in which every token is different, so that any loss, repeat or swap shows."""
    tokens = iter(range(sum(lengths)))
    return [[next(tokens) for _ in range(length)] for length in lengths]


def packed_rows(documents, strategy, seq_len, seed=0, **settings):
    ids = Ragged.from_lists(documents, "uint16")
    plan, _ = packing.plan_rows(
        ids.offsets, PackingConfig(strategy=strategy, seq_len=seq_len, **settings), seed
    )
    rows = plan.rows(Rows.of_documents(ids, None, {})).to_table().to_pylist()
    assert all(sum(row["seq_lengths"]) == row["length"] == len(row["input_ids"]) for row in rows)
    return rows


def textbook_best_fit(lengths, seq_len):
    totals = []
    for length in sorted(lengths, reverse=True):
        fitting = [at for at, total in enumerate(totals) if total + length <= seq_len]
        if fitting:
            totals[max(fitting, key=totals.__getitem__)] += length
        else:
            totals.append(length)
    return totals


@given(LENGTHS, SEQ_LEN)
def test_best_fit_keeps_every_piece_and_fills_like_the_textbook(lengths, seq_len):
    documents = numbered(lengths)
    rows, expected = packed_rows(documents, "best_fit", seq_len), cut(documents, seq_len)
    assert sorted(pieces(rows)) == expected
    assert Counter(row["length"] for row in rows) == Counter(textbook_best_fit(map(len, expected), seq_len))


@given(LENGTHS, SEQ_LEN)
def test_concat_cuts_the_stream_and_keeps_its_tail_and_boundaries(lengths, seq_len):
    documents = numbered(lengths)
    rows = packed_rows(documents, "concat", seq_len)
    assert [row["input_ids"] for row in rows] == cut([list(range(sum(lengths)))], seq_len)
    starts = {document[0] for document in documents} | set(range(0, sum(lengths), seq_len))
    assert [piece[0] for piece in pieces(rows)] == sorted(starts)


@given(LENGTHS, st.none() | SEQ_LEN)
def test_none_gives_each_piece_a_row_in_order(lengths, seq_len):
    documents = numbered(lengths)
    rows = packed_rows(documents, "none", seq_len)
    assert [row["input_ids"] for row in rows] == (cut(documents, seq_len) if seq_len else documents)


@given(LENGTHS, st.integers(3, 24), st.integers(0, 2))
def test_truncation_keeps_the_start_and_the_closing_tokens(lengths, seq_len, closing):
    documents = numbered(lengths)
    expected = [d if len(d) <= seq_len else d[: seq_len - closing] + d[len(d) - closing :] for d in documents]
    assert [d.tolist() for d in truncate(Ragged.from_lists(documents, "int32"), seq_len, closing)] == expected


@pytest.mark.parametrize(("seq_len", "rows"), [(7, 50), (8, 50), (9, 34), (17, 20), (8193, 1)])
def test_packing_works_at_any_row_length(seq_len, rows):
    assert len(packed_rows(numbered([3] * 100), "best_fit", seq_len)) == rows


def test_best_fit_rows_are_shuffled_by_the_seed():
    documents = numbered(range(51, 101))
    first, again, other = (
        [row["length"] for row in packed_rows(documents, "best_fit", 100, s)] for s in (0, 0, 1)
    )
    assert first == again != other
    assert abs(np.corrcoef(first, range(50))[0, 1]) < 0.5


def test_the_permutation_follows_splitmix64():
    # The generator's published first outputs for the seed 1234567.
    outputs = [
        6457827717110365317,
        3203168211198807973,
        9817491932198370423,
        4593380528125082431,
        16408922859458223821,
    ]
    assert permutation(5, 1234567).tolist() == sorted(range(5), key=outputs.__getitem__)


def test_offsets_do_not_wrap_at_32_bits():
    assert offsets_of(np.full(3, 2**30, np.int32))[-1] == 3 * 2**30


@given(LENGTHS, SEQ_LEN, st.data(), st.booleans(), st.sampled_from(["keep", "drop"]))
def test_windows_are_slices_and_their_leftovers_add_up(lengths, seq_len, data, across, tail):
    stride, prefix = data.draw(st.integers(1, seq_len)), data.draw(st.integers(0, seq_len - 1))
    settings = {"stride": stride, "prefix_len": prefix, "across_documents": across, "tail": tail}
    documents, expected = numbered(lengths), []
    for ids in [list(range(sum(lengths)))] if across else documents:
        expected += (full := windows(ids, seq_len, stride))
        rest = ids[len(full) * stride :]
        if tail == "keep" and len(rest) > prefix and not (full and full[-1][-1] == ids[-1]):
            expected.append(rest)
    rows = packed_rows(documents, "window", seq_len, **settings)
    assert [row["input_ids"] for row in rows] == expected
    overlaps = ([id_ for id_ in ids if id_ in row] for row in map(set, expected) for ids in documents)
    assert pieces(rows) == list(filter(None, overlaps))
    config, used = PackingConfig(strategy="window", seq_len=seq_len, **settings), set().union(*expected)
    assert packing.plan_rows(offsets_of(lengths), config, 0)[1] == packing.Leftovers(
        repeated_tokens=sum(map(len, expected)) - len(used),
        tail_tokens=sum(lengths) - len(used),
        tail_documents=sum(used.isdisjoint(ids) for ids in documents),
    )


@given(LENGTHS, st.integers(1, 12), st.integers(0, 2), st.integers(0, 2))
def test_every_piece_gets_both_ends(lengths, room, opening, closing):
    before, after, seq_len = [9000, 9001][:opening], [9002, 9003][:closing], room + opening + closing
    documents = Ragged.from_lists([before + ids + after for ids in numbered(lengths)], "uint16")
    spread = [ids.tolist() for ids in packing.repeat_special_tokens(documents, seq_len, opening, closing)]
    assert cut(spread, seq_len) == [before + ids + after for ids in cut(numbered(lengths), room)]
