"""Lengths, the sampler, and the loader's grouped and budgeted batches."""

import json
import logging
import re
from itertools import islice

import datasets
import numpy as np
import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st
from transformers.trainer_pt_utils import get_length_grouped_indices

import raypipe
from raypipe.loader import lengths as lengths_module
from tests import library
from tests.library import document, global_steps, listed, numbers, ranks, token_shards, write_mds

ALL = list(range(10, 2010))
GROUPINGS = [
    {"group_by_length": True, "batch_size": 8},
    {"max_tokens": 100},
    {"max_tokens": 100, "batch_size": 9, "max_seq_len": 20, "mlm_probability": 0.3},
]


def batches_of(order, size):
    order = list(order)
    return [order[at : at + size] for at in range(0, len(order), size)]


def padding(lengths, batches):
    return sum(len(batch) * lengths[batch].max() for batch in batches) / lengths.sum() - 1


@given(st.lists(st.integers(0, 50), max_size=200), st.integers(1, 12), st.integers(0, 3))
def test_the_sampler_gives_each_row_once_and_the_longest_first(lengths, size, epoch):
    sampler = raypipe.LengthGroupedSampler(lengths, size, seed=3)
    sampler.set_epoch(epoch)
    order = list(sampler)
    assert sorted(order) == list(range(len(sampler))) and len(sampler) == len(lengths)
    assert [lengths[row] for row in order[:1]] == sorted(lengths)[-1:]


@pytest.mark.parametrize(("count", "size"), [(1000, 10), (1000, 8), (1001, 7), (200_000, 32)])
def test_groups_change_with_the_epoch_and_pad_no_more_than_trainers(count, size):
    lengths = (
        np.arange(1, 1001) if count == 1000 else np.random.default_rng(0).lognormal(5, 1, count).astype(int)
    )
    sampler = raypipe.LengthGroupedSampler(lengths, size)
    first, second = (batches_of(sampler, size) for _ in range(2))
    assert sorted(row for batch in second for row in batch) == list(range(count))
    assert len(set(map(frozenset, first)) & set(map(frozenset, second))) <= 1
    torch.manual_seed(count)  # no rank's own randomness matters
    assert batches_of(raypipe.LengthGroupedSampler(lengths, size), size) == first
    theirs = batches_of(get_length_grouped_indices(lengths.tolist(), size), size)
    assert padding(lengths, first) <= padding(lengths, theirs)
    falls = np.diff([lengths[batch].max() for batch in first]) < 0
    assert 0.35 < falls.mean() < 0.65  # no cycles from long to short


@pytest.fixture
def tokenized():
    return datasets.Dataset.from_dict({"input_ids": list(map(document, range(10, 60))), "text": ["a"] * 50})


@pytest.mark.parametrize(
    "change",
    [
        lambda data: data,
        lambda data: data.shuffle(seed=1).select(range(20)).with_format("torch"),
        lambda data: data.filter(lambda row: len(row["input_ids"]) > 6),
        lambda data: datasets.concatenate_datasets([data.select(range(5, 9)), data]),
        lambda data: data.cast_column("input_ids", datasets.LargeList(datasets.Value("uint16"))),
        lambda data: data.map(lambda _: {"input_ids": [1, 2]}).cast_column(
            "input_ids", datasets.List(datasets.Value("int8"), 2)
        ),
        lambda data: data.select([]),
    ],
)
def test_lengths_come_from_offsets_and_then_from_the_cache(tokenized, monkeypatch, change):
    data = change(tokenized)
    expected = [len(row["input_ids"]) for row in data]
    monkeypatch.setattr(datasets.Dataset, "__getitem__", lambda *_: pytest.fail("a row was read"))
    assert raypipe.lengths(data).tolist() == expected
    monkeypatch.setattr(lengths_module, "_from_offsets", lambda *_: pytest.fail("it was not cached"))
    assert raypipe.lengths(data).tolist() == expected


def test_a_scan_warns_with_its_time_and_shows_progress(tokenized, caplog, capsys, monkeypatch):
    monkeypatch.setattr(lengths_module, "_QUIET_SECONDS", 0)
    plain = raypipe.lengths(tokenized, progress=False)
    assert not caplog.text and not capsys.readouterr().err
    tokenized.set_transform(lambda rows: {"input_ids": [ids[:5] for ids in rows["input_ids"]]})
    assert raypipe.lengths(tokenized).tolist() == plain.clip(None, 5).tolist()
    assert re.search(
        r"all 50 rows, since it has a transform. That takes about \d\d:\d\d.*dataset.map", caplog.text
    )
    assert re.search(r"Finding lengths: 100%.*<00:00", capsys.readouterr().err)
    assert raypipe.lengths([{"ids": [1, 2]}], "ids").tolist() == [2]
    assert [record.levelno for record in caplog.records] == [logging.WARNING] * 2


def test_what_has_no_lengths(tokenized):
    for arguments, message in [
        ((tokenized, "ids"), r'no "ids" \(found: input_ids, text\)'),
        ((tokenized, "text"), "holds string"),
        ((datasets.DatasetDict(train=tokenized),), "one split"),
        ((tokenized.to_iterable_dataset(),), "IterableDataset"),
    ]:
        with pytest.raises(raypipe.ConfigError, match=message):
            raypipe.lengths(*arguments)


@pytest.mark.parametrize("settings", GROUPINGS[:2])
def test_the_loader_groups_anew_each_epoch_with_the_longest_first(numbered, settings):
    loader, longest = raypipe.dataloader(numbered, **settings), raypipe.open(numbered)["train"].lengths.max()
    epochs = []
    for _ in range(3):
        count, batches = len(loader), list(loader)
        assert len(batches) == count and batches[0]["input_ids"].shape[1] == longest
        assert sorted(numbers(batches)) == [*range(10, 111), *range(200, 230)]
        assert all(batch["attention_mask"][:, -1].any() for batch in batches)
        epochs.append({frozenset(numbers([batch])) for batch in batches})
    assert len(epochs[0] & epochs[1]) <= 2


def test_grouping_pads_no_more_than_trainers_sampler(large):
    lengths = raypipe.open(large)["train"].lengths
    loader = raypipe.dataloader(large, group_by_length=True, batch_size=16, max_seq_len=64)
    assert sorted(numbers(loader)) == ALL
    torch.manual_seed(0)
    theirs = batches_of(get_length_grouped_indices(lengths.tolist(), 16), 16)
    assert 1 / loader.stats["fill"] - 1 <= padding(lengths, theirs)


@pytest.mark.parametrize("padding_free", [False, True])
def test_no_batch_passes_the_budget_and_few_fall_far_short(large, padding_free):
    sizes = [
        batch["input_ids"].numel()
        for batch in raypipe.dataloader(large, max_tokens=256, padding_free=padding_free)
    ]
    assert max(sizes) <= 256 and np.mean(sizes) > 230


@pytest.mark.parametrize("settings", GROUPINGS)
@pytest.mark.parametrize("world_size", [1, 3])
def test_a_stop_at_any_step_resumes_exactly(numbered, settings, world_size):
    def make():
        return raypipe.dataloader(
            numbered, rank=world_size - 1, world_size=world_size, num_workers=1, **settings
        )

    loader, unbroken, states = make(), [], []
    while loader.epoch < 2:
        for batch in loader:
            unbroken.append(listed(batch))
            states.append(json.loads(json.dumps(loader.state_dict())))
    for step, state in enumerate(states[:-1], 1):
        loader.load_state_dict(state)
        following = (listed(batch) for _ in range(2) for batch in loader)
        expected = unbroken[step : step + 4]
        assert list(islice(following, len(expected))) == expected, step


@pytest.mark.parametrize("world_size", [2, 4])
def test_grouped_steps_are_the_same_on_any_world_size(numbered, world_size):
    def steps(size):
        found = global_steps(ranks(numbered, size, 8, group_by_length=True))
        return [[[id_ for id_ in ids if id_] for ids, _ in step] for step in found]

    assert steps(world_size) == steps(1)


@pytest.mark.parametrize("world_size", [2, 5, 40])
def test_a_budget_resumes_on_another_world_size_with_equal_steps(numbered, world_size):
    first = raypipe.dataloader(numbered, max_tokens=64)
    seen = numbers(islice(first, 7))
    loaders = [
        raypipe.dataloader(numbered, max_tokens=64, rank=rank, world_size=world_size)
        for rank in range(world_size)
    ]
    for loader in loaders:
        loader.load_state_dict(first.state_dict())
    count, found = len(loaders[0]) - 7, [list(loader) for loader in loaders]
    assert {len(own) for own in found} == {count}
    assert sorted(seen + [n for own in found for n in numbers(own)]) == [*range(10, 111), *range(200, 230)]


@pytest.mark.parametrize("settings", GROUPINGS[:2])
def test_weighted_streams_and_other_tools_mds_are_grouped_too(numbered, tmp_path, settings):
    streams = {"books": {"repeat": 2}, "old": {"remote": write_mds(tmp_path, token_shards(range(300, 340)))}}
    loader = raypipe.dataloader(numbered, streams=streams, **settings)
    planned = [row["row"] for row in loader.explain(2)]
    batches = list(loader)
    assert sorted(numbers(batches)) == sorted([*range(200, 230)] * 2 + [*range(300, 340)])
    assert len(planned) == len(batches[2]["input_ids"])


@pytest.mark.parametrize(
    "settings", [{"packing": {"seq_len": 300}}, {"preset": "modernbert", "keep_columns": "id"}]
)
def test_a_shard_of_very_many_rows_is_read_a_row_at_a_time(tmp_path, monkeypatch, settings):
    data = library.build(tmp_path, {"web": range(10, 110)}, per_file=100, **settings)
    expected = list(map(listed, raypipe.dataloader(data, batch_size=4)))
    monkeypatch.setattr("raypipe.loader.shards.fetching._MAX_TABLED_ROWS", 0)
    monkeypatch.setattr("raypipe.loader.shards.fetching.TokenShard", None)
    assert list(map(listed, raypipe.dataloader(data, batch_size=4))) == expected
    (shard,) = (tmp_path / "out/mds").rglob("*.mds")
    content = shard.read_bytes()
    for at in (0, 9, int.from_bytes(content[4:8], "little"), len(content) - 2):
        shard.write_bytes(content[:at] + bytes([content[at] ^ 1]) + content[at + 1 :])
        with pytest.raises(raypipe.RaypipeError, match=f"Cannot read .*{shard.name}"):
            list(raypipe.dataloader(data, batch_size=4))


def test_drop_last_does_not_always_drop_the_shortest(numbered):
    loader, dropped = raypipe.dataloader(numbered, group_by_length=True, batch_size=8, drop_last=True), []
    for _ in range(8):
        dropped += {*range(10, 111), *range(200, 230)} - set(numbers(loader))
    assert len(dropped) == 8 * 3 and max(len(document(number)) for number in dropped) > 10


def test_what_grouping_refuses(numbered):
    with pytest.raises(raypipe.ConfigError, match=r"A row has 32 tokens, and max_tokens is 20"):
        next(iter(raypipe.dataloader(numbered, max_tokens=20)))
    with pytest.raises(raypipe.ConfigError, match="leaves no padding"):
        raypipe.dataloader(numbered, group_by_length=True, sequence_packing=True, max_seq_len=32)
    state = raypipe.dataloader(numbered, group_by_length=True, batch_size=8).state_dict()
    for settings in ({"shuffle": True, "batch_size": 8}, {"group_by_length": True}, {"max_tokens": 64}):
        with pytest.raises(raypipe.ConfigError, match="would stand for other rows"):
            raypipe.dataloader(numbered, **settings).load_state_dict(state)
