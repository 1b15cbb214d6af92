import pytest

import raypipe
from tests.blocks import BOOKS, WEB, assert_in_passes, blocks, flat, global_steps, saved, steps
from tests.library import document, listed

PHASES = [
    {"until_step": 20, "weights": {"web": 0.9, "books": 0.1}, "batch_size": 4},
    {"until_step": 50, "weights": {"web": 1}},
    {"until_step": 70, "weights": {"web": 0.4, "books": 0.6}},
]


def test_weights_and_batch_size_change_at_their_steps(numbered):
    loader = blocks(numbered, batch_size=8, phases=PHASES)
    schedule, count, found = loader.schedule(), len(loader), steps(loader)
    assert list(map(len, found)) == [4] * 20 + [8] * 50 and count == 70
    assert_in_passes(found, WEB)
    assert_in_passes(found, BOOKS)
    assert [(each["start_step"], each["end_step"], each["batch_size"]) for each in schedule] == [
        (0, 20, 4),
        (20, 50, 8),
        (50, 70, 8),
    ]
    for phase, books in zip(schedule, (8, 0, 96), strict=True):
        own = flat(found[phase["start_step"] : phase["end_step"]])
        assert sum(number in BOOKS for number in own) == phase["streams"]["books"]["rows"] == books
        assert phase["streams"]["books"]["passes"] == books / 30
        assert phase["tokens"] == pytest.approx(sum(len(document(number)) for number in own), rel=0.1)
    assert loader.schedule() == schedule and len(loader.explain(3)) == 4


def test_a_phase_ends_at_a_count_of_tokens_and_weighs_tokens(numbered):
    phases = [{"until_tokens": "10k", "token_weights": {"web": 3, "books": 1}}, {"until_tokens": 30_000}]
    loader = blocks(numbered, batch_size=8, phases=phases)
    end, found = loader.schedule()[0]["end_step"], steps(loader)

    def tokens(batches, numbers=range(1000)):
        return sum(len(document(number)) for number in flat(batches) if number in numbers)

    expected = pytest.approx([10_000, 2500, 30_000], rel=0.03)
    assert [tokens(found[:end]), tokens(found[:end], BOOKS), tokens(found)] == expected


def test_an_open_ended_phase_never_ends(numbered):
    loader = blocks(numbered, batch_size=50, phases=[PHASES[0], {"weights": {"books": 1}}])
    assert loader and set(flat(steps(loader, 120)[20:])) == set(BOOKS) and loader.epoch == 0
    last = loader.schedule()[-1]
    assert (last["end_step"], last["tokens"], last["streams"]["web"]["rows"]) == (None, None, 0)
    with pytest.raises(TypeError, match="open-ended"):
        len(loader)


def test_a_run_resumes_in_any_phase_on_another_world_size(numbered):
    phases = [{"until_step": 5, "global_batch_size": 4}, {"until_step": 12, "weights": {"books": 1}}]
    loader = blocks(numbered, batch_size=8, phases=phases)
    found, states = zip(*((steps([batch])[0], saved(loader)) for batch in loader), strict=True)
    for at in (2, 4, 7):
        loaders = [
            blocks(numbered, batch_size=2, phases=phases, rank=rank, world_size=4) for rank in range(4)
        ]
        for each in loaders:
            each.load_state_dict(states[at])
        assert global_steps(loaders) == list(found[at + 1 :])


def test_weights_name_streams_or_their_sources(numbered):
    streams = {"a": {"source": "web"}, "b": {"source": "books"}}
    found = [
        steps(blocks(numbered, streams=streams, phases=[{"until_step": 9, "weights": {name: 1}}]))
        for name in ("b", "books")
    ]
    assert found[0] == found[1] and set(flat(found[0])) <= set(BOOKS)


@pytest.mark.parametrize(
    ("settings", "message"),
    [
        ({"phases": [{"until_step": 9}, {"until_step": 9}]}, r"out of order: phases\.1 .* at step 9"),
        ({"phases": [{"until_step": 900}, {"until_tokens": 50}]}, r"out of order: phases\.1"),
        ({"phases": [{}, {"until_step": 9}]}, "only the last may be open-ended"),
        ({"phases": [{"weights": {"wab": 1}}]}, '"wab" is not the name of a stream.* books, web'),
        ({"phases": [{"weights": {"code": 1}}], "streams": {"web": {}}}, '"code" is not the name .*: web'),
        ({"phases": [{"weights": {"web": 0}}]}, "no stream has a weight above 0"),
        ({"phases": [{"until_step": 1, "until_tokens": 1}]}, "until_step or until_tokens, not both"),
        ({"phases": [{"until": 1}]}, 'unknown key "until"'),
        ({"phases": [{"global_batch_size": 6}], "rank": 0, "world_size": 4}, "6 cannot be divided among 4"),
        ({"phases": [{}], "shuffle": True}, 'phases need shuffle="blocks"'),
        ({"phases": [{}], "epoch_size": 5}, "Leave out epoch_size"),
        ({"phases": [{}], "max_tokens": 500}, "do not go with max_tokens"),
        ({"skip": [(5, 9)], "shuffle": False}, 'skip needs shuffle="blocks"'),
        ({"skip": [(9, 5)]}, "holds no step"),
        ({"skip": [5, 9]}, r"as in skip=\[\(5200, 5400\)\]"),
    ],
)
def test_what_cannot_work_fails_when_the_loader_is_made(numbered, settings, message):
    with pytest.raises(raypipe.ConfigError, match=message):
        raypipe.dataloader(numbered, **{"shuffle": "blocks", **settings})


@pytest.mark.parametrize("more", [{}, {"group_by_length": True}, {"sequence_packing": True}])
def test_skipped_steps_do_not_move_the_rest(numbered, more):
    settings = {"batch_size": 8, "phases": PHASES, "mlm_probability": 0.3, "max_seq_len": 32, **more}
    whole = blocks(numbered, **settings)
    batches, states = zip(*((listed(batch), saved(whole)) for batch in whole), strict=True)
    loader = blocks(numbered, skip=[(65, 90), (0, 2), (15, 22), (20, 25)], **settings)
    assert (len(loader), loader.stats["skipped_steps"]) == (53, 17)
    assert loader.explain(16) == whole.explain(16)
    assert list(map(listed, loader)) == [*batches[2:15], *batches[25:65]] and loader.epoch == 1
    loader.load_state_dict(states[12])  # a run that had no skip
    assert list(map(listed, loader)) == [*batches[13:15], *batches[25:65]]


def test_skip_counts_steps_through_the_epochs(numbered):
    whole, loader = blocks(numbered, batch_size=20), blocks(numbered, batch_size=20, skip=[(5, 9)])
    expected = steps(whole) + steps(whole)
    assert [steps(loader), steps(loader)] == [expected[:5], expected[9:]]
