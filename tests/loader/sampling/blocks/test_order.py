import pickle
import random
from collections import Counter

import numpy as np
import pytest

import raypipe
from raypipe.hashing import shuffled, unshuffled
from raypipe.loader.sampling.blocks.intervals import Intervals
from raypipe.loader.sampling.blocks.order import EpochOrder
from tests import library
from tests.blocks import BOOKS, WEB, assert_in_passes, blocks, flat, global_steps, number_of, saved, steps
from tests.library import document, documents_in, listed, ranks, token_shards, write_mds

MIX = {"web": {"proportion": 0.25}, "books": {"proportion": 0.75}}
KINDS = {
    "plain": {},
    "mixed": {"streams": MIX, "epoch_size": 700},
    "masked": {"mlm_probability": 0.3, "max_seq_len": 32},
    "packed": {"sequence_packing": True, "max_seq_len": 32, "mlm_probability": 0.3},
    "grouped": {"group_by_length": True, "streams": MIX, "epoch_size": 700, "max_seq_len": 32},
}


def test_intervals_agree_with_sets():
    chance = random.Random(0)
    for _ in range(200):
        pairs = [sorted(chance.choices(range(40), k=2)) for _ in range(chance.randrange(6))]
        expected = {n for start, stop in pairs for n in range(start, stop)}
        found = Intervals.decode(Intervals.of([a for a, _ in pairs], [b for _, b in pairs]).encode())
        outside, numbers = [n for n in range(50) if n not in expected], np.arange(50)
        assert set(numbers[found.contains(numbers)]) == expected and found.size == len(expected)
        assert found.nth_outside(np.arange(len(outside))).tolist() == outside
        assert found.count_outside(numbers).tolist() == [
            sum(n < limit for n in outside) for limit in range(50)
        ]
        assert set(numbers[found.complement(50).contains(numbers)]) == set(outside)


@pytest.mark.parametrize("size", [1, 2, 7, 1000])
def test_a_shuffle_can_be_undone(size):
    same = np.full(size, size), np.full(size, 5, np.uint64)
    assert unshuffled(shuffled(np.arange(size), *same), *same).tolist() == list(range(size))


def test_each_epoch_has_each_row_once_in_another_order(large):
    loader = blocks(large, batch_size=48, num_workers=2)
    assert len(loader) == 42
    first, second = ([ids for batch in loader for ids in documents_in(batch)] for _ in range(2))
    assert first != second and loader.epoch == 2
    assert sorted(first) == sorted(second) == sorted(map(document, range(10, 2010)))
    loader.set_epoch(1)
    assert [ids for batch in pickle.loads(pickle.dumps(loader)) for ids in documents_in(batch)] == second
    assert flat(steps(blocks(large, batch_size=48, shuffle_seed=1))) != [ids[1] for ids in first]


@pytest.mark.parametrize("kind", KINDS)
def test_steps_are_the_same_on_any_world_size(numbered, kind):
    def rows(world_size):
        loaders = ranks(numbered, world_size, 12, shuffle="blocks", **{"max_seq_len": 32, **KINDS[kind]})
        assert len({len(loader) for loader in loaders}) == 1
        found = [
            [(ids[: ids.index(0)] if 0 in ids else ids) for ids, _ in step]
            for step in library.global_steps(loaders)
        ]
        assert len(found) == len(loaders[0]) and len({str(loader.state_dict()) for loader in loaders}) == 1
        return found[:-1] if kind == "packed" else found  # whose last step is spread by each rank

    assert rows(1) == rows(3) == rows(12)


@pytest.mark.parametrize("kind", [*KINDS, "budgeted"])
def test_a_state_from_any_step_is_followed_by_the_same_batches(numbered, kind):
    settings = KINDS.get(kind, {"max_tokens": 300, "streams": MIX}) | {"batch_size": 24, "num_workers": 1}
    loader, batches, states = blocks(numbered, **settings), [], []
    for batch in (batch for _ in range(3) for batch in loader):
        batches.append(listed(batch))
        states.append(saved(loader))
    for at in range(0, 2 * len(batches) // 3, 2):
        loader = blocks(numbered, **settings)
        loader.load_state_dict(states[at])
        rest = list(map(listed, loader))
        assert rest and rest == batches[at + 1 :][: len(rest)] and saved(loader) == states[at + len(rest)]


@pytest.mark.parametrize("settings", [{}, {"group_by_length": True}, {"max_tokens": 200}])
@pytest.mark.parametrize("batch_size", [1, 7, 64])
def test_no_row_repeats_before_its_stream_is_used_up(numbered, batch_size, settings):
    loader = blocks(numbered, streams=MIX, epoch_size=400, batch_size=batch_size, **settings)
    found = steps(loader) + steps(loader)
    assert sum(number in WEB for number in flat(found)) == 200 and len(flat(found)) == 800
    assert_in_passes(found, WEB)
    assert_in_passes(found, BOOKS)


@pytest.mark.parametrize("world_size", [2, 3, 8, 64])
def test_every_rank_sees_every_stream(numbered, world_size):
    settings = {"streams": {"web": {"proportion": 1}, "books": {"proportion": 1}}, "epoch_size": 10_000}
    loader = blocks(numbered, rank=0, world_size=world_size, **settings)
    rows = [row for step in range(8) for row in loader.explain(step)]
    assert len({(row["rank"], row["stream"]) for row in rows}) == 2 * world_size


def test_each_step_has_the_streams_in_their_shares(numbered):
    for batch in steps(blocks(numbered, streams=MIX, epoch_size=6400, batch_size=64), 50):
        assert 14 <= sum(number in WEB for number in batch) <= 18


def test_a_global_batch_draws_on_many_blocks_from_all_over(many):
    loader = blocks(many, batch_size=512)
    assert loader.state_dict()["layout"]["streams"][0][0]["block"] == 16
    found = [np.array([number_of(ids) for ids in batch["input_ids"].tolist()]) for batch in loader]
    assert sorted(np.concatenate(found)) == list(range(40_000))
    for batch in found[:-1]:
        assert len(set(batch // 16)) > 400 and len(set(batch // 2000)) == 20


def test_the_last_step(numbered):
    short = global_steps(ranks(numbered, 4, 8, shuffle="blocks"))
    assert len(short[-1]) == 3 and sorted(flat(short)) == [*WEB, *BOOKS]
    *_, last = blocks(numbered, batch_size=8, pad_last=True)
    assert last["is_filler"].tolist() == [False] * 3 + [True] * 5
    dropping = blocks(numbered, batch_size=8, drop_last=True)
    assert (len(dropping), dropping.stats["dropped_rows"]) == (16, 3) and steps(dropping) == short[:-1]
    assert dropping.epoch == 1


def test_start_length_and_resume_plan_only_one_window(numbered, monkeypatch):
    planned, honest = [], EpochOrder.draws
    monkeypatch.setattr(EpochOrder, "draws", lambda order, at: planned.append(len(at)) or honest(order, at))
    loader = blocks(numbered, epoch_size="4t", batch_size=4, predownload=0)
    assert len(loader) == 10**12 and not planned
    loader.load_state_dict(saved(loader) | {"step": 10**11, "position": 4 * 10**11})
    (found,) = steps(loader, 1)
    assert sum(planned) <= 8192
    assert found == [
        int(row["documents"][0]["file"][-10:-6]) + row["documents"][0]["record"] - 1
        for row in loader.explain(10**11)
    ]


def test_grouping_saves_padding(large):
    def fill(**settings):
        loader = blocks(large, batch_size=16, **settings)
        assert sorted(flat(steps(loader))) == list(range(10, 2010))
        return loader.stats["fill"]

    assert fill() < 0.5 and fill(group_by_length=True) > 0.9 and fill(max_tokens=256) > 0.9


@pytest.mark.parametrize("codec", [None, "zstd"])
def test_other_tools_mds(tmp_path, codec):
    write_mds(tmp_path, token_shards(range(10, 300), 35), codec=codec)
    found = [ids for batch in blocks(tmp_path, batch_size=32) for ids in documents_in(batch)]
    assert sorted(found) == sorted(map(document, range(10, 300)))


@pytest.mark.parametrize("formats", [["parquet"], ["megatron"], {"mds": {"compression": "zstd"}}])
def test_every_format_gives_the_same_batches(numbered, tmp_path, formats):
    settings = {"formats": list(formats), **(formats if isinstance(formats, dict) else {})}
    data = library.build(tmp_path, {"web": WEB, "books": BOOKS}, **settings)
    for more in ({}, KINDS["packed"]):
        assert list(map(listed, blocks(data, batch_size=9, **more))) == list(
            map(listed, blocks(numbered, batch_size=9, **more))
        )


def test_repeat_and_choose(numbered):
    counts = Counter(
        flat(steps(blocks(numbered, streams={"web": {"choose": 40}, "books": {"repeat": 3}}, batch_size=10)))
    )
    assert Counter(counts.values()) == {1: 40, 3: 30}


def test_a_wrong_shuffle_is_named(numbered):
    with pytest.raises(raypipe.ConfigError, match=r'^shuffle: expected true, false or "blocks"$'):
        raypipe.dataloader(numbered, shuffle="block")
