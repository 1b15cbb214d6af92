"""load_state_dict(state, allow_changes=True), against a model that only counts what has come."""

import random
import shutil
from collections import Counter

import pytest

import raypipe
from raypipe.loader.sampling.blocks import shard_sets, sources
from tests import library
from tests.blocks import BOOKS, WEB, assert_in_passes, blocks, flat, global_steps, saved, steps

SOURCES = {"web": range(10, 130), "books": range(200, 245), "code": range(300, 307)}
PACKING = {"sequence_packing": True, "max_seq_len": 40}


def resumed(state, data, allow_changes=True, **settings):
    loader = blocks(data, **settings)
    loader.load_state_dict(state, allow_changes=allow_changes)
    return loader


@pytest.fixture(scope="module")
def versions(tmp_path_factory):
    """A dataset, and each version's documents by source. Files come and go."""
    folder, own, found = tmp_path_factory.mktemp("versions"), dict(SOURCES), []
    for added, deleted in [
        ({}, None),
        ({"web": range(500, 540)}, None),
        ({"books": range(600, 620)}, "0030"),
        ({}, "0500"),
    ]:
        for name, numbers in added.items():
            library.write_inputs(folder, name, numbers)
            own[name] = [*own[name], *numbers]
        if deleted:
            (folder / f"in/web/{deleted}.jsonl").unlink()
            own["web"] = [number for number in own["web"] if not 0 <= number - int(deleted) < 20]
        data = library.build(
            folder, dict.fromkeys(SOURCES, ()) if found else SOURCES, on_deleted_input="drop"
        )
        found.append({name: set(numbers) for name, numbers in own.items()})
    return data.url, found


@pytest.mark.parametrize("seed", range(12))
def test_no_row_is_repeated_or_lost_through_any_changes(versions, monkeypatch, seed):
    (url, documents), chance = versions, random.Random(seed)
    monkeypatch.setattr(sources, "_MIN_BLOCKS", chance.choice([2048, 8]))
    monkeypatch.setattr(sources, "_MIN_PACKED_BLOCKS", chance.choice([512, 4]))
    monkeypatch.setattr(shard_sets, "_MAX_TABLED_BLOCKS", chance.choice([4096, 10]))
    seen, state, version, step = {name: set() for name in SOURCES}, None, 1, 0
    for _ in range(7):
        version = min(4, version + (chance.random() < 0.4))
        weights = {
            name: chance.choice([1, 2, 9]) for name in chance.sample(list(SOURCES), chance.randint(1, 3))
        }
        size, count = chance.choice([2, 6, 12]), chance.choice([1, 3, 11])
        settings = {"version": version, "shuffle_seed": chance.randrange(2)}
        settings |= PACKING if seed % 3 == 0 else {"group_by_length": chance.random() < 0.3}
        if chance.random() < 0.5:
            settings["phases"] = [{"weights": weights}]
        else:
            settings["streams"] = {name: {"proportion": weight} for name, weight in weights.items()}
            settings["epoch_size"] = 5000
        loader = blocks(url, batch_size=size, **settings)
        if state:
            loader.load_state_dict(state, allow_changes=True)
        opening, found = saved(loader), steps(loader, count)
        state, step = saved(loader), step + count
        assert state["step"] == step

        others = [
            resumed(opening, url, False, batch_size=size // 2, rank=n, world_size=2, **settings)
            for n in (0, 1)
        ]
        assert global_steps(others, count) == found and saved(others[1]) == state
        for name, stored in documents[version - 1].items():
            for batch in found:
                counts = Counter(number for number in batch if number in stored)
                while counts - Counter(stored - seen[name]):  # one repeats, so the pass must be complete
                    assert not Counter(stored - seen[name]) - counts
                    counts, seen[name] = counts - Counter(stored - seen[name]), set()
                seen[name] |= set(counts)
        assert set(flat(found)) <= set().union(*(documents[version - 1][name] for name in weights))


@pytest.mark.parametrize("settings", [{}, PACKING, {"group_by_length": True}, {"max_tokens": 100}])
def test_new_shards_join_the_rest_of_the_epoch(versions, settings):
    url, documents = versions
    loader = blocks(url, version=1, batch_size=8, **settings)
    before = flat(steps(loader, 5))
    later = resumed(saved(loader), url, version=2, batch_size=5, **settings)
    count, rest = len(later), steps(later)
    everything = sorted(set().union(*documents[1].values()))
    assert sorted(before + flat(rest)) == everything and count == 5 + len(rest)
    assert sorted(flat(steps(later))) == everything and later.epoch == 2


def test_without_the_flag_a_url_goes_back_to_the_version_of_the_state(versions):
    loader = blocks(versions[0], version=1, batch_size=8)
    expected, state = (
        steps(blocks(versions[0], version=1, batch_size=8)),
        (steps(loader, 5), saved(loader))[1],
    )
    later = resumed(state, versions[0], False, batch_size=8)
    assert steps(later) == expected[5:]
    later.load_state_dict(state, allow_changes=True)
    assert later.stats["streams"]["default"]["version"] == 4


def test_the_flag_alone_changes_nothing(numbered):
    loader = blocks(numbered, batch_size=8)
    steps(loader, 5)
    assert steps(resumed(saved(loader), numbered, batch_size=8)) == steps(blocks(numbered, batch_size=8))[5:]


def test_repeat_stays_exact_under_another_batch_size(numbered):
    streams = {"web": {"repeat": 2}, "books": {"repeat": 3}}
    loader = blocks(numbered, streams=streams, batch_size=8)
    found = steps(loader, 17) + steps(resumed(saved(loader), numbered, streams=streams, batch_size=5))
    assert Counter(flat(found)) == dict.fromkeys(WEB, 2) | dict.fromkeys(BOOKS, 3)


def test_a_plain_run_goes_on_in_phases_and_those_can_be_extended(numbered):
    loader = blocks(numbered, batch_size=10)
    found = steps(loader) + steps(loader, 4)  # 14 steps are an epoch
    phases = [
        {"until_step": 10, "weights": {"web": 1}},
        {"until_step": 30, "weights": {"web": 1, "books": 1}},
    ]
    loader = resumed(saved(loader), numbered, batch_size=10, phases=phases)
    assert [(each["phase"], each["start_step"], each["end_step"]) for each in loader.schedule()] == [
        (1, 18, 30)
    ]
    found += steps(loader)
    loader = resumed(saved(loader), numbered, batch_size=10, phases=[*phases, {"until_step": 45}])
    found += steps(loader)
    assert len(found) == 45
    assert_in_passes(found, WEB)
    assert_in_passes(found, BOOKS)
    with pytest.raises(raypipe.ConfigError, match="changed at step 30"):
        loader.explain(29)


def test_tokens_are_counted_across_a_change(numbered):
    phases = [{"until_tokens": 9000}]
    loader = blocks(numbered, batch_size=10, phases=phases)
    rows = 10 * len(loader)
    found = steps(loader, 30) + steps(resumed(saved(loader), numbered, batch_size=2, phases=phases))
    assert rows - 10 < len(flat(found)) <= rows


def test_a_stream_is_known_by_its_content_and_a_removed_one_may_be_deleted(numbered, tmp_path):
    theirs = library.write_mds(tmp_path / "theirs", library.token_shards(range(700, 760)))
    loader = blocks(None, streams=[{"remote": theirs}, {"remote": numbered}], batch_size=10)
    before = flat(steps(loader, 8))
    shutil.rmtree(theirs)
    copy = shutil.copytree(numbered, tmp_path / "copy")
    after = flat(steps(resumed(saved(loader), None, streams=[{"remote": copy}], batch_size=10)))
    assert sorted(number for number in before + after if number < 700) == [*WEB, *BOOKS]


def test_repacked_rows_are_reported(tmp_path, caplog, cli):
    loader = blocks(library.build(tmp_path, {"web": range(10, 70)}).url, batch_size=10)
    before, state = flat(steps(loader, 3)), saved(loader)
    library.write_jsonl(tmp_path / "in/web/0030.jsonl", map(library.text, range(30, 49)))
    url = library.build(tmp_path, {"web": ()}).url
    after, again = flat(steps(resumed(state, url, batch_size=10))), set(before) & set(range(30, 50))
    assert (
        f'repacked or removed 20 rows of the source "web", of which {len(again)} had been seen' in caplog.text
    )
    assert "Its 19 new rows count as unseen" in caplog.text
    assert set(before) & set(after) == again - {49} and set(before + after) >= set(range(10, 70)) - {49}
    del loader
    assert cli("gc", url, "--keep", 1, "--yes")[0] == 0
    for settings in ({}, {"phases": [{"weights": {"web": 1}}]}):
        with pytest.raises(raypipe.ConfigError, match="its version 1 is gone"):
            resumed(state, url, batch_size=10, **settings)
    assert len(flat(steps(resumed(state, url, streams={"anew": {"source": "web"}})))) == 59
    assert '"anew" starts afresh' in caplog.text


def test_another_seed_brings_other_rows_next(many):
    loader = blocks(many, batch_size=64)
    steps(loader, 3)
    same, other = (
        {
            (row["shard"], row["row"])
            for step in range(3, 9)
            for row in resumed(saved(loader), many, batch_size=64, shuffle_seed=seed).explain(step)
        }
        for seed in (9176, 1)
    )
    assert len(same) == len(other) == 384 and not same & other


def test_a_change_warns_of_what_it_may_not_have_meant(numbered, large, caplog):
    loader = blocks(numbered, batch_size=8)
    steps(loader, 2)
    state, name = saved(loader), loader.explain(1)[0]["documents"][0]["id"]
    assert loader.find(name)[0]["global_step"] == 1
    assert resumed(state, numbered, batch_size=8, skip=[(3, 5)]) and not caplog.text
    assert not resumed(state, numbered, batch_size=4, skip=[(3, 5)]).find(name)
    assert not list(resumed(state, large, phases=[{"until_step": 2}]))
    for warning in (
        "skip does not leave out",
        "may have come before",
        "starts afresh",
        "Every phase is over",
    ):
        assert warning in caplog.text


@pytest.mark.parametrize("change", [{}, {"shuffle_seed": 1}])
def test_a_run_that_has_ended_resumes_at_its_end(numbered, change):
    loader = blocks(numbered, phases=[{"until_step": 5}])
    steps(loader)
    later = resumed(saved(loader), numbered, bool(change), phases=[{"until_step": 5}], **change)
    assert (len(steps(later)), later.epoch, len(steps(later))) == (0, 1, 5)


@pytest.mark.parametrize(
    ("change", "difference"),
    [
        ({"batch_size": 4}, "global batch 8, and the loader has 4"),
        ({"streams": {"web": {"repeat": 2}, "books": {}}}, "weights in rows an epoch"),
        ({"streams": {"web": {}}}, r"the streams \['web', 'books'\], and the loader has \['web'\]"),
        ({"phases": [{"until_step": 9}]}, "phases None"),
        ({"shuffle_seed": 1}, "shuffle_seed 9176"),
        ({"version": 2}, "saved on version 1"),
    ],
)
def test_without_the_flag_the_refusal_names_the_difference_and_the_flag(versions, change, difference):
    settings = {"streams": {"web": {}, "books": {}}, "batch_size": 8, "version": 1}
    with pytest.raises(raypipe.ConfigError, match=f"{difference}.* allow_changes=True"):
        resumed(saved(blocks(versions[0], **settings)), versions[0], False, **settings | change)


def test_what_not_even_the_flag_allows(numbered):
    with pytest.raises(raypipe.ConfigError, match=r"sequence_packing False.* Not even allow_changes"):
        resumed(saved(blocks(numbered)), numbered, **PACKING)
    shards = saved(raypipe.dataloader(numbered, shuffle=True))
    with pytest.raises(raypipe.ConfigError, match="shuffle True, and the loader has blocks"):
        resumed(shards, numbered)
    with pytest.raises(raypipe.ConfigError, match=r'shuffle_seed .* only in a run with shuffle="blocks"'):
        raypipe.dataloader(numbered, shuffle=True, shuffle_seed=1).load_state_dict(shards, allow_changes=True)
    with pytest.raises(raypipe.ConfigError, match="not the state of a raypipe loader"):
        resumed(saved(blocks(numbered)) | {"streams": []}, numbered)
