"""Near dedup against brute force."""

import itertools
import random
from collections import defaultdict

import numpy as np
import pyarrow as pa
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from raypipe.manifest.recipe import Dedup
from raypipe.pipeline.dedup.signing import sign
from raypipe.pipeline.kernels.graph import pairs_in_buckets
from raypipe.pipeline.kernels.minhash import minhashes_and_sketches, similarities
from raypipe.rows import Ragged
from tests.curation import jaccard, ngrams, page, removals, words, write_records


def estimated(one, other, n=5):
    utf8 = Ragged.from_bytes_array(pa.array([one, other], pa.large_string()))
    sketches = minhashes_and_sketches(utf8, n)[1]
    return similarities(sketches, np.array([0]), np.array([1]))[0] if sketches.lengths.all() else 0.0


TEXTS = st.text("abAÉé .\n\u00a0\u2003日本語กข😀", max_size=120)


@settings(max_examples=300)
@given(TEXTS, TEXTS, TEXTS, st.integers(1, 5))
def test_the_check_is_exact_for_short_texts(start, shared, end, n):
    one, other = start + shared, shared + end
    assert estimated(one, other, n) == jaccard(ngrams(one, n), ngrams(other, n))


@pytest.mark.parametrize("count", [300, 4093, 4100, 50_000])
def test_the_check_is_close_for_long_texts(count):
    long = words(count, 2 * count)
    assert estimated(" ".join(long[:count]), "\n " + "  ".join(long[:count])) == 1
    for shift in (count // 20, count // 4, count // 2, count):
        one, other = " ".join(long[:count]), " ".join(long[shift : shift + count])
        assert estimated(one, other) == pytest.approx(jaccard(ngrams(one), ngrams(other)), abs=0.1)
    assert estimated("to be or not " * count, "to be or not " * 3) == 1


def test_signatures_stay_as_they_were_stored():
    signed = sign(
        pa.array(["The quick brown fox, 日本語 and ΣΑΣ."], pa.large_string()), Dedup("near", 5, 0.8)
    )
    assert [column[0].as_py()[:8].hex() for column in signed.values()] == [
        "67be969d3fe2f935",
        "e846c12215494995",
        "3a904040f8edef6f",
    ]


def edited(text, share, generator):
    """Changes about so many of its words, in a few places."""
    parts = list(text) if len(text.split()) < len(text) / 15 else text.split(" ")
    joint = "" if len(parts) == len(text) else " "
    for _ in range(spots := generator.choice([1, 1, 2, 3])):
        at, size = (
            generator.choice([0, len(parts), generator.randrange(len(parts) + 1)]),
            len(parts) * share / spots,
        )
        parts[at : at + generator.choice([0, round(size)])] = generator.choices(parts, k=max(1, round(size)))
    return joint.join(parts)


def all_pairs(sets):
    """The similarity of every pair that shares an n-gram."""
    holders = defaultdict(list)
    for name, own in sets.items():
        for ngram in own:
            holders[ngram].append(name)
    pairs = {pair for names in set(map(tuple, holders.values())) for pair in itertools.combinations(names, 2)}
    return {pair: jaccard(sets[pair[0]], sets[pair[1]]) for pair in pairs}


def unspaced(generator):
    alphabet = [chr(point) for point in generator.choice([range(0x4E00, 0x5200), range(0xE01, 0xE2F)])]
    return "".join(generator.choices(alphabet, k=generator.choice([20, 60, 400])))


def test_pairs_at_09_go_and_none_at_06(dedup, tmp_path, texts):
    generator = random.Random(0)
    real = [text[:6000] for text in texts if len(text.split()) >= 5]
    short = [" ".join(text.split()[-generator.randrange(12, 40) :]) for text in real]
    originals = [*real[:400], *short[:400], *(unspaced(generator) for _ in range(200))]
    copies = [
        edited(text, generator.choice([0.003, 0.01, 0.03, 0.1, 0.25]), generator) for text in originals * 2
    ]
    documents = {str(name): text for name, text in enumerate(originals + copies)}
    write_records(tmp_path / "in/web/a.jsonl", documents)
    removed = removals(dedup(unit_bytes=300_000))

    sets = {name: ngrams(text) for name, text in documents.items()}
    pairs = all_pairs(sets)
    close = [pair for pair, similarity in pairs.items() if 0.9 <= similarity < 1]
    assert len(close) > 300 and sum(0.4 < similarity <= 0.6 for similarity in pairs.values()) > 200
    assert sum(removed.keys().isdisjoint(pair) for pair in close) <= 0.002 * len(close)
    assert removed.keys().isdisjoint(removed.values())
    assert min(jaccard(sets[name], sets[match]) for name, match in removed.items() if sets[name]) > 0.7


def test_many_copies_of_a_page_cost_a_few_checks_each(dedup, tmp_path, monkeypatch):
    checks = []

    def counting(sketches, first, second):
        checks.append(len(first))
        return similarities(sketches, first, second)

    monkeypatch.setattr("raypipe.pipeline.dedup.texts.similarities", counting)
    near = {f"near-{n}": f"{page(1)} {n}" for n in range(3000)}
    write_records(tmp_path / "in/web/a.jsonl", near | {f"same-{n}": page(2) for n in range(3000)})
    removed = removals(dedup(unit_bytes=10**6))
    assert len(removed) == 5998 and set(removed.values()) == {"near-0", "same-0"}
    assert sum(checks) < 12 * 3000


def test_a_large_bucket_pairs_each_with_its_leaders_and_its_neighbour():
    earlier, later = pairs_in_buckets(np.arange(100), np.zeros(100, np.int64), np.arange(1, 100))
    assert sorted(earlier[later == 16]) == list(range(16))
    assert sorted(earlier[later == 99]) == [0, 1, 2, 3, 98]
