"""Order, ranks and resume."""

import json
import pickle
import shutil
from collections import Counter
from itertools import islice

import numpy as np
import pyarrow.parquet as pq
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

import raypipe
from raypipe.hashing import shuffled
from raypipe.loader.shards import catalog
from tests import library
from tests.library import global_steps, listed, numbers, ranks

MIX = {"web": {"proportion": 0.4}, "books": {"proportion": 0.6}}
BASE = {"shuffle": True, "shuffle_shards": 4, "max_seq_len": 32}
MASKED = BASE | {"streams": MIX, "mlm_probability": 0.3}
PACKED = MASKED | {"sequence_packing": True, "packing_buffer_size": 25}
WARMED = PACKED | {"batch_size_warmup_min_size": 1, "batch_size_warmup_tokens": 1500}
MODES = {"stored": {"max_seq_len": 32}, "shuffled": BASE, "masked": MASKED, "packed": PACKED}
EVERY = [*range(10, 111), *range(200, 230)]


@pytest.mark.parametrize("workers", [0, 1, 3, 16])
def test_each_epoch_has_every_row_once_in_a_new_order(numbered, workers):
    loader = raypipe.dataloader(numbered, batch_size=4, shuffle=True, num_workers=workers, prefetch_factor=3)
    epochs = [numbers(loader) for _ in range(3)]
    assert [sorted(epoch) for epoch in epochs] == [EVERY] * 3
    assert len({tuple(epoch) for epoch in epochs}) == 3
    assert epochs[0] == numbers(raypipe.dataloader(numbered, batch_size=4, shuffle=True))
    assert epochs[0] != numbers(raypipe.dataloader(numbered, batch_size=4, shuffle=True, shuffle_seed=1))


@given(st.integers(1, 3000), st.integers(0, 2**64 - 1))
@settings(max_examples=60)
def test_a_shards_shuffle_is_a_permutation(size, seed):
    found = shuffled(np.arange(size), np.full(size, size), np.full(size, seed, np.uint64))
    assert sorted(found) == list(range(size))


def test_any_row_is_as_likely_as_any_other_to_come_first():
    seeds = np.arange(20_000, dtype=np.uint64) * np.uint64(0x2545F4914F6CDD1D)
    for size in (2, 3, 10, 37):
        counts = np.bincount(shuffled(np.zeros(20_000, np.int64), np.full(20_000, size), seeds))
        assert np.abs(counts - 20_000 / size).max() < 5 * (20_000 / size) ** 0.5


def test_a_source_is_spread_over_the_whole_epoch(numbered):
    order = numbers(raypipe.dataloader(numbered, batch_size=13, **BASE))
    assert {sum(number >= 200 for number in order[at : at + 13]) for at in range(0, 130, 13)} <= {2, 3, 4}


@pytest.mark.parametrize("mode", MODES)
def test_any_world_size_gives_the_same_global_batches(numbered, mode):
    runs = []
    for world_size in (1, 2, 3, 4):
        loaders = ranks(numbered, world_size, 12, num_workers=world_size - 1, **MODES[mode])
        runs.append([])
        for _ in range(2):
            lengths, steps = set(map(len, loaders)), list(global_steps(loaders))
            assert lengths == {len(steps)}
            runs[-1] += steps
    assert len(runs[0]) >= 8 and all(run == runs[0] for run in runs)


@pytest.mark.parametrize("workers", [2, pytest.param(0, marks=pytest.mark.full)])
@pytest.mark.parametrize("mode", ["stored", "masked", "warmed"])
def test_stopping_at_every_step_and_restoring_twice_changes_nothing(numbered, mode, workers):
    options = {**MODES, "warmed": WARMED}[mode]

    def take(state, count):
        loader = raypipe.dataloader(numbered, batch_size=9, num_workers=workers, **options)
        if state:
            loader.load_state_dict(json.loads(state))
        batches = list(map(listed, islice((batch for _ in range(9) for batch in loader), count)))
        return batches, json.dumps(loader.state_dict())

    unbroken, last_state = take(None, 34)
    assert json.loads(last_state)["epoch"] >= 2 and len(last_state) < 600
    for stop in range(0, 30, 1 + workers):
        first, state = take(None, stop)
        second, state = take(state, 3)
        third, state = take(state, 31 - stop)
        assert (first + second + third, state) == (unbroken, last_state), stop


@pytest.mark.parametrize("mode", MODES)
@pytest.mark.parametrize(("world_size", "global_batch"), [(3, 12), (1, 12), (5, 5)])
def test_a_state_restores_on_another_world_size(numbered, caplog, mode, world_size, global_batch):
    unbroken = list(global_steps(ranks(numbered, 1, 12, **MODES[mode])))
    before = ranks(numbered, 2, 12, **MODES[mode])
    steps = list(islice(global_steps(before), 2))
    assert before[0].state_dict() == before[1].state_dict()
    after = ranks(numbered, world_size, global_batch, **MODES[mode])
    for loader in after:
        loader.load_state_dict(before[1].state_dict())
    length = len(after[0])
    steps += global_steps(after)
    assert len(steps) == length
    assert ("global batch was 12" in caplog.text) == (global_batch != 12)
    if global_batch == 12:
        assert steps == unbroken

    def tokens(steps):
        return Counter(pair for step in steps for row in step for pair in zip(*row, strict=True) if pair[0])

    assert tokens(steps) == tokens(unbroken)


@pytest.mark.parametrize("packing", [False, True])
def test_a_late_resume_reads_no_more_than_a_start(large, monkeypatch, packing):
    options = {"sequence_packing": True, "packing_buffer_size": 30} if packing else {}
    options |= {"batch_size": 4, "predownload": 0, **BASE}
    loader = raypipe.dataloader(large, **options)
    list(islice(loader, len(loader) * 95 // 100))
    library.settle()
    reads, opening, getting = [], catalog.open_shard, catalog.Store.get
    monkeypatch.setattr(catalog, "open_shard", lambda *given: reads.append("rows") or opening(*given))
    monkeypatch.setattr(catalog.Store, "get", lambda *given: reads.append("lengths") or getting(*given))
    resumed = raypipe.dataloader(large, **options)
    resumed.load_state_dict(loader.state_dict())
    next(iter(resumed))
    library.settle()
    assert len(list(large.glob("mds/train/*/*.mds"))) >= 100
    assert 0 < reads.count("rows") <= 12 and reads.count("lengths") <= 16


def test_a_rank_keeps_to_its_own_shards(large):
    loader = raypipe.dataloader(large, batch_size=4, rank=0, world_size=4, shuffle=True, shuffle_shards=8)
    rows = [row for step in range(len(loader)) for row in loader.explain(step)]
    shards = [len({row["shard"] for row in rows if row["rank"] == rank}) for rank in range(4)]
    assert max(shards) < 0.35 * len({row["shard"] for row in rows})


@pytest.mark.parametrize(("rows", "world_size"), [(10, 4), (2, 3), (101, 2), (101, 3)])
@pytest.mark.parametrize("last", [{}, {"pad_last": True}, {"drop_last": True}])
def test_ranks_take_equal_steps_and_no_row_is_repeated_to_even_them(numbered, rows, world_size, last):
    loaders = ranks(numbered, world_size, 2 * world_size, streams={"web": {"choose": rows}}, **last)
    batches = [list(loader) for loader in loaders]
    assert {len(each) for each in batches} == {len(loaders[0])}
    found = numbers(batch for each in batches for batch in each)
    dropped = rows % (2 * world_size) * ("drop_last" in last)
    assert (len(found), len(set(found))) == (rows - dropped,) * 2
    assert loaders[0].stats["dropped_rows"] == dropped
    for batch in (batch for each in batches for batch in each if "drop_last" not in last):
        assert batch["is_filler"].tolist() == (batch["attention_mask"].sum(1) == 0).tolist()
        assert (batch["labels"][batch["is_filler"]] == -100).all()
        assert len(batch["input_ids"]) == 2 if last else len(batch["input_ids"]) >= 1


def test_the_rank_comes_from_the_environment_unless_it_is_passed(numbered, monkeypatch):
    early = raypipe.dataloader(numbered)
    monkeypatch.setenv("WORLD_SIZE", "2")
    with pytest.raises(raypipe.ConfigError, match="Pass rank"):
        raypipe.dataloader(numbered)
    monkeypatch.setenv("RANK", "1")
    assert numbers(raypipe.dataloader(numbered)) == numbers(raypipe.dataloader(numbered, world_size=1))[1::2]
    assert len(raypipe.dataloader(numbered, rank=0, world_size=131)) == 1
    with pytest.raises(raypipe.ConfigError, match="made for rank 0 of 1"):
        next(iter(early))
    with pytest.raises(raypipe.ConfigError, match="rank is 2"):
        raypipe.dataloader(numbered, rank=2)


def test_a_look_at_the_first_batch_costs_nothing_and_a_longer_one_is_told(numbered, caplog):
    loader = raypipe.dataloader(numbered, batch_size=10, num_workers=2, **BASE)
    expected = numbers(pickle.loads(pickle.dumps(loader)))
    list(islice(loader, 5))
    loader.load_state_dict(loader.state_dict())
    next(iter(loader))
    assert numbers(loader) == expected[50:]
    assert loader.epoch == 1 and not caplog.messages
    list(islice(loader, 2))
    assert (
        len(numbers(loader)) == 131 and "left at step 2, and this one repeats it from step 0" in caplog.text
    )


@pytest.mark.parametrize("stop", [5, 14])
def test_a_trainer_that_sets_the_epoch_resumes_where_it_was(numbered, stop):
    def loader():
        return raypipe.dataloader(numbered, batch_size=10, **BASE)

    unbroken, first, second = loader(), loader(), loader()
    found = numbers(islice(first, stop))
    second.load_state_dict(first.state_dict())
    for epoch in (0, 1):
        second.set_epoch(epoch)
        found += numbers(second)
    assert found == numbers(unbroken) + numbers(unbroken)
    second.set_epoch(1)
    assert numbers(second) == found[131:]


def test_a_restore_in_the_middle_of_a_pass_is_not_ignored(numbered):
    loader = raypipe.dataloader(numbered)
    state, batches = loader.state_dict(), iter(loader)
    next(batches)
    loader.load_state_dict(state)
    with pytest.raises(raypipe.RaypipeError, match="Start a new one"):
        next(batches)


def test_a_state_pins_its_version(tmp_path, cli):
    url = library.build(tmp_path, {"web": range(10, 50)}).url
    unbroken, first = (raypipe.dataloader(url, batch_size=4, shuffle=True) for _ in range(2))
    found, state = numbers(islice(first, 3)), first.state_dict()
    newer = library.build(tmp_path, {"web": range(10, 90)})
    moved = shutil.copytree(url, tmp_path / "moved")
    resumed = raypipe.dataloader(moved, batch_size=4, shuffle=True)
    assert len(resumed) == 20
    resumed.load_state_dict(state)
    assert found + numbers(resumed) + numbers(resumed) == numbers(unbroken) + numbers(unbroken)
    for fixed in (raypipe.dataloader(newer, shuffle=True), raypipe.dataloader(url, version=2, shuffle=True)):
        with pytest.raises(raypipe.ConfigError, match=r"saved on version 1 .* version=1"):
            fixed.load_state_dict(state)
    del unbroken, first  # and their leases with them
    assert cli("gc", url, "--keep", 1, "--yes")[0] == 0
    with pytest.raises(raypipe.ConfigError, match="has no version 1"):
        raypipe.dataloader(url, shuffle=True).load_state_dict(state)


@pytest.mark.parametrize(
    ("options", "edit", "message"),
    [
        ({"shuffle_seed": 1}, {}, "shuffle_seed 9176, and the loader has 1"),
        ({"shuffle": False}, {}, "shuffle True"),
        ({"epoch_size": 50}, {}, "epoch_rows"),
        ({"sequence_packing": True}, {}, "sequence_packing False"),
        ({"streams": MIX}, {}, "the loader has 2"),
        ({}, {"streams": [{"version": 1, "fingerprint": "other"}]}, "does not hold the shards"),
        ({}, {"format": 99}, "Upgrade raypipe"),
        ({}, {"position": -1}, "not the state"),
        ({}, {"position": 132}, "past the epoch"),
    ],
)
def test_a_state_that_would_mean_other_rows_is_refused(numbered, options, edit, message):
    state = raypipe.dataloader(numbered, **BASE).state_dict() | edit
    with pytest.raises(raypipe.ConfigError, match=message):
        raypipe.dataloader(numbered, **BASE | options).load_state_dict(state)


@pytest.mark.parametrize("mode", ["masked", "warmed"])
def test_explain_names_the_shards_and_rows(numbered, mode):
    loaders = ranks(numbered, 2, 6, **{**MODES, "warmed": WARMED}[mode])
    steps = [[numbers(batches) for batches in zip(*loaders, strict=True)] for _ in range(2)]
    for epoch, step in [(0, 0), (0, len(steps[0]) - 1), (1, 3)]:
        found = []
        for row in loaders[0].explain(step, epoch):
            stem = row["shard"].rpartition("/")[2].rpartition("-")[0]
            table = pq.read_table(*numbered.glob(f"parquet/train/{row['source']}/{stem}-*"))
            found.append(table["input_ids"][row["row"]][1].as_py())
        assert found == steps[epoch][step]
    with pytest.raises(raypipe.ConfigError, match="no step 999"):
        loaders[0].explain(999)
