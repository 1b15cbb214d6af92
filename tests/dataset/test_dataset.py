"""raypipe.open and raypipe.dataloader."""

import json
import pickle
import shutil

import pyarrow.parquet as pq
import pytest
import torch

import raypipe
from tests.support import EOS, GPT2, as_lists, run_python, snapshot, write_jsonl

LAYOUTS = {
    "both": {},
    "parquet": {"formats": ["parquet"]},
    "mds": {"formats": ["mds"]},
    "zstd": {"formats": ["mds"], "mds": {"compression": "zstd"}},
}


@pytest.fixture(scope="module")
def built(corpus, tmp_path_factory):
    folder = tmp_path_factory.mktemp("built")
    for name, settings in LAYOUTS.items():
        raypipe.build(
            corpus, folder / name, tokenizer=GPT2, seq_len=512, unit_bytes=40_000, progress=False, **settings
        )
    return folder


@pytest.fixture(scope="module")
def rows(built):
    """The rows as pyarrow reads them, in the order of the MDS index."""
    index = json.loads((built / "both/mds/train/index.json").read_text())
    stems = [shard["raw_data"]["basename"].rpartition("-")[0] for shard in index["shards"]]
    assert len(stems) > 3
    return [
        row
        for stem in stems
        for row in pq.read_table(*built.glob(f"both/parquet/train/{stem}-*")).to_pylist()
    ]


def unpadded(loader):
    return [
        ids[mask.bool()].tolist()
        for batch in loader
        for ids, mask in zip(batch["input_ids"], batch["attention_mask"], strict=True)
    ]


@pytest.mark.parametrize("layout", LAYOUTS)
@pytest.mark.parametrize("remote", [False, True])
def test_each_format_alone_gives_every_row(built, rows, bucket, layout, remote):
    for name, content in snapshot(built / layout).items() if remote else ():
        bucket.put(f"data/{name}", content)
    url = f"{bucket.url}/data" if remote else built / layout
    train = raypipe.open(url, storage_options=bucket.options)["train"]
    assert len(train) == len(rows)
    assert as_lists([train[0], train[57], train[-1]]) == [rows[0], rows[57], rows[-1]]
    assert train.lengths.tolist() == [row["length"] for row in rows]
    assert train.to_hf().to_list() == rows
    loader = raypipe.dataloader(url, batch_size=7, num_workers=3, storage_options=bucket.options)
    assert unpadded(loader) == [row["input_ids"] for row in rows]


def test_to_ray(cluster, built, rows):
    assert as_lists(raypipe.open(built / "mds")["train"].to_ray().take_all()) == rows


def test_lengths_need_no_token_data(built, rows, tmp_path):
    shutil.copytree(built / "both/.raypipe", tmp_path / ".raypipe")
    assert raypipe.open(tmp_path)["train"].lengths.tolist() == [row["length"] for row in rows]


def test_a_split_can_be_pickled_after_use(built, rows):
    train = raypipe.open(built / "parquet")["train"]
    assert as_lists([train[3], pickle.loads(pickle.dumps(train))[3]]) == [rows[3]] * 2


def test_what_is_not_there(built, tmp_path):
    data = raypipe.open(built / "both")
    with pytest.raises(KeyError, match=r'no split "test"\. It has: train'):
        data["test"]
    with pytest.raises(IndexError):
        data["train"][len(data["train"])]
    with pytest.raises(raypipe.ConfigError, match="no version 2"):
        raypipe.open(built / "both", version=2)
    with pytest.raises(raypipe.ConfigError, match="No raypipe dataset"):
        raypipe.open(tmp_path)


@pytest.mark.parametrize(
    ("old", "new", "message"),
    [
        ('"format":1', '"format":99', "Upgrade raypipe"),
        ('"formats":{', '"formats":{"npz":{},', "'npz'. Upgrade"),
        ('"path":"mds/', '"path":"mds/../../', "is damaged"),
    ],
)
def test_a_version_record_that_cannot_be_trusted_is_refused(built, tmp_path, old, new, message):
    shutil.copytree(built / "mds/.raypipe", tmp_path / ".raypipe")
    record = tmp_path / ".raypipe/versions/1.json"
    record.write_text(record.read_text().replace(old, new))
    with pytest.raises(raypipe.RaypipeError, match=message):
        raypipe.open(tmp_path)


def test_a_batch_masks_by_position_and_marks_documents(build, tmp_path):
    data = build(write_jsonl(tmp_path / "in.jsonl", [" the the", " a"]), seq_len=8)
    (batch,) = raypipe.dataloader(data, batch_size=2)
    assert {tensor.dtype for tensor in batch.values()} == {torch.int64}
    assert {name: tensor.tolist() for name, tensor in batch.items()} == {
        "input_ids": [[262, 262, EOS, 257, EOS, EOS, EOS, EOS]],
        "attention_mask": [[1, 1, 1, 1, 1, 0, 0, 0]],
        "position_ids": [[0, 1, 2, 0, 1, 0, 0, 0]],
        "labels": [[-100, 262, EOS, -100, EOS, -100, -100, -100]],
    }


@pytest.mark.parametrize(("workers", "factor"), [(0, None), (0, 4), (1, 1), (16, None)])
@pytest.mark.parametrize("drop_last", [False, True])
def test_every_epoch_is_the_same_with_any_workers(built, rows, workers, factor, drop_last):
    size = len(rows) // 3 + 1
    loader = raypipe.dataloader(
        built / "both", batch_size=size, num_workers=workers, prefetch_factor=factor, drop_last=drop_last
    )
    assert len(loader) == len(list(loader)) == 3 - drop_last
    assert unpadded(loader) == [row["input_ids"] for row in rows][: len(loader) * size]


@pytest.mark.parametrize("layout", ["mds", "parquet", "zstd"])
def test_a_damaged_shard_reaches_the_trainer_by_name(built, tmp_path, layout):
    shutil.copytree(built / layout, tmp_path / "data")
    shard = max(tmp_path.glob("data/*/train/default/*-*"))
    shard.write_bytes(shard.read_bytes()[:-10])
    with pytest.raises(raypipe.RaypipeError, match=shard.name):
        list(raypipe.dataloader(tmp_path / "data", batch_size=4, num_workers=2))


@pytest.mark.parametrize("wrong", [{"prefetch_factor": 0}, {"batch_size": 0}, {"num_workers": -1}])
def test_wrong_loader_settings_fail_at_once(built, wrong):
    with pytest.raises(raypipe.ConfigError, match=next(iter(wrong))):
        raypipe.dataloader(built / "both", **wrong)


def test_heavy_libraries_are_imported_only_when_needed(built):
    code = """
import sys, raypipe
loaded = lambda: print(sorted({"ray", "torch", "datasets"} & sys.modules.keys()))
raypipe.open(sys.argv[1])["train"][0]
loaded()
next(iter(raypipe.dataloader(sys.argv[1], num_workers=1)))
loaded()
"""
    assert run_python(code, built / "both").stdout.splitlines() == ["[]", "['torch']"]
