"""Which copy stays, and what is said of the others."""

import random

import pytest

import raypipe
from tests.curation import is_balanced, jaccard, ngrams, page, removals, shard_names, words, write_records
from tests.support import as_lists, gpt2_documents, pieces, write_jsonl

pytestmark = pytest.mark.usefixtures("partitions")


def sliding(count, step=6, size=104):
    """Each is 0.89 alike to the next, and 0.79 to the one after."""
    long = words("chain", size + step * count)
    return [" ".join(long[step * at : step * at + size]) for at in range(count)]


def test_exact_dedup_takes_only_the_same_text(dedup, tmp_path):
    texts = {"a": page(1), "b": page(2), "c": page(1), "d": page(1).upper(), "e": page(1) + " ", "f": page(2)}
    write_records(tmp_path / "in/web/a.jsonl", texts)
    data = dedup("exact")
    assert removals(data) == {"c": "a", "f": "b"}
    assert pieces(data["train"]) == gpt2_documents([texts[name] for name in "abde"])
    assert data.stats["dropped_tokens"]["duplicate"] == sum(map(len, gpt2_documents([page(1), page(2)])))
    assert data.stats["dropped_documents"]["duplicate"] == 2 and is_balanced(data.stats)


def test_near_dedup_is_blind_to_case_and_spacing_and_takes_short_texts_exactly(dedup, tmp_path):
    spaced = page(1).upper().replace(" ", " \n\u00a0")
    texts = {"a": page(1), "b": spaced, "c": "one two", "d": "One two", "e": "one two", "f": "six", "g": " "}
    write_records(tmp_path / "in/web/a.jsonl", texts)
    found = {row["id"]: (row["match"], row["detail"]) for row in dedup().removed().to_pylist()}
    assert found == {"b": ("a", "similarity 1.00"), "e": ("c", "exact")}


def test_nothing_goes_through_a_chain(dedup, tmp_path):
    chain = sliding(21)
    assert (
        jaccard(ngrams(chain[0]), ngrams(chain[1]))
        > 0.88
        > 0.79
        > jaccard(ngrams(chain[0]), ngrams(chain[2]))
    )
    write_records(tmp_path / "in/web/a.jsonl", dict(enumerate(chain)))
    assert removals(dedup()) == {str(at): str(at - 1) for at in range(1, 21, 2)}


def test_a_copy_of_a_removed_document_names_the_one_that_stays(dedup, tmp_path):
    first, second = sliding(2)
    write_records(
        tmp_path / "in/web/a.jsonl", {"a": first, "b": second, "x": page(1), "c": second, "d": second}
    )
    found = {row["id"]: (row["match"], row["detail"]) for row in dedup().removed().to_pylist()}
    assert found == dict.fromkeys("bcd", ("a", "similarity 0.89"))


def test_the_threshold_and_the_ngram_are_settings(dedup, tmp_path):
    write_records(tmp_path / "in/web/a.jsonl", dict(zip("abc", sliding(3), strict=True)))
    assert removals(dedup({"mode": "near", "threshold": 0.9})) == {}
    assert removals(dedup({"mode": "near", "threshold": 0.6})) == {"b": "a", "c": "a"}
    with pytest.raises(raypipe.ConfigError, match=r"dedup\.ngram was 5 and is now 50"):
        dedup({"mode": "near", "ngram": 50})
    assert removals(dedup({"mode": "near", "ngram": 60}, rebuild=True)) == {}


@pytest.mark.parametrize(
    ("prefer", "into", "kept"),
    [([], None, "a"), (["c", "b"], None, "c"), (["c"], "validation", "b"), (["c"], "train", "c")],
)
def test_a_held_out_source_outranks_a_preferred_one(dedup, tmp_path, prefer, into, kept):
    for name in "abc":
        write_records(tmp_path / f"in/{name}/a.jsonl", {name: f"{page(0)} {name}", f"own-{name}": page(name)})
    data = dedup({"mode": "near", "prefer": prefer}, own={"b": {"into": into}})
    assert removals(data) == {name: kept for name in "abc" if name != kept}


def test_no_duplicate_straddles_splits(dedup, tmp_path):
    texts = {f"{seed}-{end}": f"{page(seed)} {end}" for end in "xyz" for seed in range(30)}
    write_records(tmp_path / "in/web/a.jsonl", texts)
    data = dedup(splits={"train": 0.5, "validation": 0.5}, unit_bytes=15_000)
    assert len(data["train"]) > 5 < len(data["validation"])
    kept = [*pieces(data["train"]), *pieces(data["validation"])]
    assert sorted(kept) == sorted(gpt2_documents([texts[f"{seed}-x"] for seed in range(30)]))


def test_without_an_id_field_a_match_is_a_file_and_a_record(build, tmp_path):
    file = write_jsonl(tmp_path / "in.jsonl", [page(seed) for seed in (1, 2, 3, 4, 5, 6, 5, 1)])
    assert removals(build(file, dedup="near", unit_bytes=1000)) == {
        f"{file}:7": f"{file}:5",
        f"{file}:8": f"{file}:1",
    }


@pytest.mark.parametrize("seed", range(3))
def test_it_equals_a_plain_pass_in_order_of_rank(dedup, tmp_path, seed):
    generator = random.Random(seed)
    choices = [*sliding(12, step=5, size=70)[::1], *(page(n) for n in range(5)), "short", "Short"]
    texts = {str(number): generator.choice(choices) for number in range(60)}
    write_records(tmp_path / "in/web/a.jsonl", texts)
    kept, expected = [], {}
    for name, text in texts.items():
        alike = (k for k in kept if texts[k] == text or jaccard(ngrams(texts[k]), ngrams(text)) >= 0.8)
        if match := next(alike, None):
            expected[name] = match
        else:
            kept.append(name)
    assert removals(dedup(unit_bytes=3000)) == expected


@pytest.mark.parametrize(
    "packing",
    [
        {"seq_len": 128},
        {"strategy": "concat", "seq_len": 100, "tail": "drop"},
        {"strategy": "window", "seq_len": 200, "stride": 50},
    ],
    ids=lambda packing: packing.get("strategy", "best_fit"),
)
def test_the_rows_are_those_of_an_input_without_duplicates(dedup, build, tmp_path, packing):
    texts = [page(seed, 10 + 7 * seed) for seed in range(20)]
    write_records(tmp_path / "in/web/a.jsonl", dict(enumerate([*texts[:10], *texts])))
    data = dedup(packing=packing, unit_bytes=10**6)
    clean = build(write_jsonl(tmp_path / "clean.jsonl", texts), tmp_path / "clean", packing=packing)
    assert as_lists(data["train"]) == as_lists(clean["train"])
    assert len(data.removed()) == 10 + len(clean.removed()) == sum(data.stats["dropped_documents"].values())


@pytest.mark.parametrize("quota", [{"rows": 7}, {"tokens": 1500}])
def test_a_quota_is_met_from_what_dedup_leaves(dedup, tmp_path, quota):
    write_records(tmp_path / "in/web/a.jsonl", {number: page(number % 10) for number in range(40)})
    data = dedup(splits={"train": quota}, unit_bytes=2500)
    rows = pieces(data["train"])
    assert len({tuple(row) for row in rows}) == len(rows) == quota.get("rows", len(rows))
    assert 0 <= data.stats["tokens"] - quota.get("tokens", data.stats["tokens"]) < 300
    assert len(removals(data)) == 30 and len(removals(data, "unsampled")) == 10 - len(rows)
    with pytest.raises(raypipe.RaypipeError, match="needs 11 rows and has 10"):
        dedup(splits={"train": {"rows": 11}}, unit_bytes=2500, rebuild=True)


@pytest.mark.parametrize("setting", ["none", "exact"])
def test_repeated_ids_are_counted_across_files_and_sources(dedup, tmp_path, setting):
    write_records(tmp_path / "in/a/1.jsonl", {number: page(number) for number in range(6)})
    write_records(tmp_path / "in/a/2.jsonl", {"4": page("x"), "new": page("y")})
    write_records(tmp_path / "in/b/1.jsonl", {4: page("z"), 0: "", "other": page("w")})
    data = dedup(setting)
    assert (data.stats["repeated_ids"], data.stats["documents"]) == (3, 10)
    assert any('"4"' in note for note in data.stats["notes"] + data.stats.get("warnings", []))


def test_the_same_shards_come_from_any_number_of_partitions(dedup, tmp_path, monkeypatch):
    write_records(tmp_path / "in/web/a.jsonl", dict(enumerate(sliding(15) * 2)))
    first = dedup(unit_bytes=2000)
    monkeypatch.setattr("raypipe.pipeline.dedup.rounds.PARTITION_DOCUMENTS", 11)
    second = dedup(output=tmp_path / "again", unit_bytes=2000)
    assert shard_names(first) == shard_names(second) and first.removed() == second.removed()
