"""Windows, prefixes and quotas, against the same worked out in plain Python."""

import json
import shutil
from collections import Counter

import pyarrow.parquet as pq
import pytest

import raypipe
from raypipe.pipeline.publishing import shard_files
from tests import library
from tests.faults import Killed, inject
from tests.library import document
from tests.support import pieces, snapshot, windows

SOURCES = {"web": range(10, 410), "books": range(500, 600)}
WINDOWS = {"strategy": "window", "seq_len": 8, "stride": 3}


def ids_of(split):
    return [row["input_ids"].tolist() for row in split]


def weighted(folder, splits, weights=(0.75, 0.25), sources=SOURCES, **settings):
    for name, numbers in sources.items():
        library.write_inputs(folder, name, numbers)
    given = {
        name: {"path": folder / "in" / name, "weight": weight}
        for name, weight in zip(sources, weights, strict=True)
    }
    settings = {"tokenizer": library.save_tokenizer(folder / "tokenizer"), "unit_bytes": 4000, **settings}
    settings.setdefault("packing", {"strategy": "none"})
    return raypipe.build(output=folder / "out", sources=given, splits=splits, progress=False, **settings)


def test_min_tokens_counts_what_it_drops(tmp_path):
    data = library.build(tmp_path, SOURCES, packing={"strategy": "none", "min_tokens": 10})
    documents = [document(number) for name in sorted(SOURCES) for number in SOURCES[name]]
    assert ids_of(data["train"]) == [ids for ids in documents if len(ids) >= 10]
    short = [ids for ids in documents if len(ids) < 10]
    assert data.stats["dropped_documents"]["short"] == len(short)
    assert data.stats["dropped_tokens"]["short"] == sum(map(len, short))


@pytest.mark.parametrize("formats", ["parquet", "mds"])
def test_a_prefix_is_a_column_of_its_own_and_is_not_learned(tmp_path, cli, formats):
    packing = {"strategy": "window", "seq_len": 8, "prefix_len": 5}
    data = library.build(tmp_path, {"web": range(10, 110)}, packing=packing, formats=formats)
    expected = [row for number in range(10, 110) for row in windows(document(number), 8, 3)]
    assert ids_of(data["train"]) == expected
    labels = [[-100] * 5 + row[5:] for row in expected]
    assert [row["labels"].tolist() for row in data["train"]] == labels
    assert [
        row for batch in raypipe.dataloader(data, batch_size=7) for row in batch["labels"].tolist()
    ] == labels
    if formats == "parquet":
        stored = pq.read_table(tmp_path / "out/parquet/train/web").to_pylist()
        assert sorted((row["prefix_ids"], row["target_ids"]) for row in stored) == sorted(
            (row[:5], row[5:]) for row in expected
        )
    stats = data.stats
    assert stats["text_tokens"] + stats["special_tokens"] + stats["repeated_tokens"] == (
        8 * len(expected) + sum(stats["dropped_tokens"].values())
    )
    assert stats["dropped_documents"]["tail"] == sum(len(document(number)) < 8 for number in range(10, 110))
    assert cli("verify", data.url)[0] == 0


def test_windows_that_outgrow_their_documents_make_several_shards(tmp_path, monkeypatch):
    monkeypatch.setattr(shard_files, "SHARD_TOKENS", 2000)
    packing = {"strategy": "window", "seq_len": 16, "stride": 1, "across_documents": True}
    data = library.build(tmp_path, {"web": range(10, 110)}, per_file=100, packing=packing)
    assert ids_of(data["train"]) == windows([id_ for n in range(10, 110) for id_ in document(n)], 16, 1)
    assert data.stats["shards"] > 5 and data.stats["documents"] == 100


def test_documents_are_split_before_windowing_and_a_split_may_pack_otherwise(tmp_path):
    shares = {"train": 0.5, "retrieval": 0.5}
    whole = library.build(tmp_path / "whole", SOURCES, splits=shares)
    own = {"seq_len": 6, "prefix_len": 3, "stride": 3, "tail": "keep"}
    splits = shares | {"retrieval": {"share": 0.5, "packing": own}}
    data = library.build(tmp_path, SOURCES, splits=splits, packing=WINDOWS | {"prefix_len": 5})
    assert ids_of(data["train"]) == [row for ids in ids_of(whole["train"]) for row in windows(ids, 8, 3)]
    assert ids_of(data["retrieval"]) == [
        ids[at : at + 6] for ids in ids_of(whole["retrieval"]) for at in range(0, len(ids) - 3, 3)
    ]
    assert data.stats["splits"]["train"]["fill"] == 1


@pytest.mark.parametrize("packing", [{"strategy": "none"}, WINDOWS, {"strategy": "best_fit", "seq_len": 40}])
def test_a_quota_of_rows_is_met_exactly_without_replacement(tmp_path, cli, packing):
    every = weighted(tmp_path / "every", {"train": 0.8, "test": 0.2}, (None, None), packing=packing)
    data = weighted(tmp_path, {"train": {"share": 0.8, "rows": 61}, "test": 0.2}, packing=packing)
    assert {name: own["rows"] for name, own in data.stats["mix"]["train"].items()} == {"web": 46, "books": 15}
    assert not Counter(map(tuple, ids_of(data["train"]))) - Counter(map(tuple, ids_of(every["train"])))
    assert ids_of(data["test"]) == ids_of(every["test"])
    assert data.stats["dropped_tokens"]["unsampled"] == every.stats["tokens"] - data.stats["tokens"]
    assert data.stats["records"] == data.stats["documents"] + sum(data.stats["dropped_documents"].values())
    assert cli("verify", data.url)[0] == 0


def test_a_quota_of_tokens_is_passed_by_less_than_a_row(tmp_path):
    data = weighted(tmp_path, {"train": {"tokens": "2k"}})
    for name, amount in {"web": 1500, "books": 500}.items():
        assert amount <= data.stats["mix"]["train"][name]["tokens"] < amount + 32
    assert len({ids[1] for ids in ids_of(data["train"])}) == len(data["train"])


def test_every_row_is_as_likely_to_be_sampled(tmp_path):
    sampled = Counter()
    for seed in range(30):
        data = weighted(
            tmp_path,
            {"train": {"rows": 20}},
            [None],
            {"web": range(10, 70)},
            seed=seed,
            rebuild=True,
            unit_bytes=1000,
            formats="mds",
        )
        sampled.update(ids[1] for ids in ids_of(data["train"]))
    assert len(sampled) == 60 and max(sampled.values()) <= 20  # each is expected 10 times


def test_a_quota_that_cannot_be_met_fails_and_a_lower_one_tokenizes_nothing_again(tmp_path, monkeypatch):
    with pytest.raises(raypipe.RaypipeError, match="train needs 110 rows from books and has 100"):
        weighted(tmp_path, {"train": {"rows": 440}})
    with pytest.raises(raypipe.ConfigError, match="No raypipe dataset"):
        raypipe.open(tmp_path / "out")
    monkeypatch.setattr(
        "raypipe.pipeline.documents.run.cached_encoder", lambda *_: pytest.fail("it tokenized again")
    )
    assert len(weighted(tmp_path, {"train": {"rows": 400}})["train"]) == 400
    with pytest.raises(raypipe.ConfigError, match=r"quotas\.train\.amount was 400 and is now 8"):
        weighted(tmp_path, {"train": {"rows": 8}})
    assert len(weighted(tmp_path, {"train": {"rows": 8}}, rebuild=True, formats="megatron")["train"]) == 8


def test_reruns_gc_and_export_of_a_sampled_dataset(tmp_path, cli, monkeypatch):
    splits = {"train": {"rows": 100}}
    weighted(tmp_path, splits, sources={"web": range(10, 210), "books": range(500, 600)})
    data = weighted(tmp_path, splits)
    rows = ids_of(data["train"])
    assert (data.version, len(rows)) == (2, 100) and any(210 <= ids[1] < 410 for ids in rows)
    assert cli("gc", data.url, "--keep", 1, "--yes")[0] == 0
    assert cli("export", data.url, tmp_path / "copy")[0] == 0
    assert ids_of(raypipe.open(tmp_path / "copy")["train"]) == rows
    assert cli("verify", tmp_path / "copy")[0] == 0 and not (tmp_path / "copy/.raypipe/pool").exists()
    monkeypatch.setattr(
        "raypipe.pipeline.executors.Executors.choose", lambda *_: pytest.fail("a task was to run")
    )
    again = weighted(tmp_path, splits)
    assert (again.version, again.stats["units_built"]) == (2, 0)


def test_a_damaged_pool_and_a_lost_shard_are_made_again(tmp_path):
    weighted(tmp_path, {"train": {"rows": 100}})
    before = snapshot(tmp_path / "out")
    path = max((tmp_path / "out/.raypipe/pool").iterdir(), key=lambda path: path.stat().st_size)
    path.write_bytes(path.read_bytes()[::-1])
    shutil.rmtree(tmp_path / "out/mds")
    assert weighted(tmp_path, {"train": {"rows": 100}}).version == 1
    assert snapshot(tmp_path / "out") == before


def test_a_kill_at_any_write_then_a_rerun_gives_the_same_bytes(tmp_path):
    def build():
        sources = {"web": range(10, 30), "books": range(500, 520)}
        return weighted(tmp_path, {"train": {"rows": 12}}, sources=sources, formats=["mds", "megatron"])

    with pytest.MonkeyPatch.context() as patch:
        writes = inject(patch, None, "none")
        build()
    expected = snapshot(tmp_path / "out")
    for at in range(len(writes) - 1):
        shutil.rmtree(tmp_path / "out")
        with pytest.MonkeyPatch.context() as patch, pytest.raises(Killed):
            inject(patch, at, "killed")
            build()
        build()
        assert snapshot(tmp_path / "out") == expected, at


def test_the_plan_of_a_sampled_job(tmp_path, cli):
    library.write_inputs(tmp_path, "web", range(10, 110))
    job = [tmp_path / "in/web", "-o", tmp_path / "out", "--tokenizer", library.save_tokenizer(tmp_path / "t")]
    job += ["--set", f"packing={json.dumps(WINDOWS)}", "--set", "splits.train.rows=5"]
    tokens = 8 * sum(len(windows(document(number), 8, 3)) for number in range(10, 110))
    assert json.loads(cli("plan", *job, "--json")[1])["tokens"] == pytest.approx(tokens, rel=0.2)
    status, out, _ = cli("build", *job)
    assert status == 0 and "tokens not sampled" in out and "windows overlap" in out
    assert "is up to date" in cli("plan", *job)[1]
    assert len(pieces(raypipe.open(tmp_path / "out")["train"])) == 5


@pytest.mark.parametrize(
    ("settings", "message"),
    [
        ({"packing": {"stride": 4}}, "go with strategy: window"),
        ({"packing": WINDOWS | {"stride": 9}}, "would skip tokens"),
        ({"packing": WINDOWS | {"prefix_len": 8}}, "prefix_len must be less"),
        ({"packing": WINDOWS | {"overflow": "drop"}}, "overflow must be split"),
        ({"packing": WINDOWS | {"prefix_len": 2}, "formats": "megatron"}, "no labels or prefix"),
        ({"min_tokens": 3}, 'Did you mean "packing.min_tokens"'),
        ({"splits": {"train": {"rows": 1, "tokens": 1}}}, r"^splits\.train: a quota is in rows or in tokens"),
        ({"splits": {"train": {"row": 1}}}, 'Did you mean "rows"'),
        ({"splits": {"train": {"rows": 1}, "test": 0.1}}, "add up to 1.1"),
        ({"sources.web.weight": 1}, "Set one, such as splits.train.rows"),
        (
            {"packing": WINDOWS, "splits": {"a": 0.5, "b": {"share": 0.5, "packing": {"prefix_len": 2}}}},
            "each needs a prefix_len",
        ),
    ],
)
def test_settings_that_do_not_go_together(tmp_path, settings, message):
    with pytest.raises(raypipe.ConfigError, match=message):
        library.build(tmp_path, {"web": range(10, 12)}, **settings)


def test_nothing_long_enough_is_an_error_that_says_so(tmp_path):
    with pytest.raises(raypipe.RaypipeError, match="20 were too few or too short to fill a row"):
        library.build(tmp_path, {"web": range(10, 30)}, packing={"strategy": "window"})
