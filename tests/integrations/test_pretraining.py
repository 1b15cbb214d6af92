"""torchtitan, Megatron-Core, OLMo-core and Lightning train on the loader, save it and resume it.

The drivers say what they replace to run on a CPU.
"""

import math
from functools import cache
from itertools import chain, pairwise

import pytest

import raypipe
from tests import library
from tests.integrations.pretraining import (
    ANNEALED,
    EPOCH,
    GROWING,
    LENGTH,
    PACKING,
    REMIXED,
    SOURCES,
    STEPS,
    TRAINERS,
    changed_loader,
    ending_at,
    expected_row,
    expected_steps,
    launch,
    plain_loader,
)
from tests.support import run_python

full = pytest.mark.full
each_trainer = pytest.mark.parametrize("trainer", TRAINERS)


@pytest.fixture(scope="module")
def datasets(tmp_path_factory):
    folder = tmp_path_factory.mktemp("datasets")
    library.build(folder / "packed", SOURCES, packing={"seq_len": LENGTH})
    raypipe.build(
        sources={name: {"path": folder / "packed/in" / name, "id_field": "id"} for name in SOURCES},
        output=folder / "documents/out",
        tokenizer=library.save_tokenizer(folder / "documents/tokenizer"),
        packing={"strategy": "none"},
        keep_columns={"id": "str"},
        executor="in_process",
        progress=False,
    )
    return folder


@pytest.fixture(scope="module")
def data(datasets):
    return datasets / "packed/out"


@pytest.fixture(scope="module")
def expected(data):
    steps = expected_steps(plain_loader(data))
    documents = [row["tokens"][start + 1] for row in chain(*steps[:EPOCH]) for start in row["starts"][:-1]]
    assert len(set(documents)) == len(documents) > 120
    assert steps[EPOCH - 1][1:] == [expected_row([])] * 7
    return steps


@pytest.fixture(scope="module")
def reports(datasets, tmp_path_factory):
    """A driver takes long to start, so it runs all its jobs at once."""
    folder = cache(tmp_path_factory.mktemp)

    @cache
    def of(trainer, ranks):
        if ranks == 2:
            of(trainer, 1)
        return launch(trainer, datasets, folder(trainer), ranks)

    return of


@pytest.fixture(scope="module")
def one(reports):
    return lambda trainer, job: reports(trainer, 1)[0][job]


@pytest.fixture(scope="module")
def two(reports):
    return lambda trainer, job: [own[job] for own in reports(trainer, 2)]


def joined(first, second):
    return [a + b for a, b in zip(first["steps"], second["steps"], strict=True)]


def labelled(rows):
    return sum(target != -100 for row in rows for target in row["targets"])


def test_importing_raypipe_imports_no_trainer():
    loaded = run_python("import raypipe, sys; print(*sys.modules)").stdout.split()
    assert not {"torch", "torchtitan", "megatron", "olmo_core", "lightning"} & set(loaded)


@full
@each_trainer
def test_a_step_holds_the_loaders_rows_with_shifted_labels_and_boundaries(one, expected, trainer):
    report = one(trainer, "unbroken")
    assert report["steps"] == expected
    assert len(report["losses"]) == STEPS and all(map(math.isfinite, report["losses"]))


@full
@each_trainer
@pytest.mark.parametrize(
    ("job", "step"), [("from 2", 2), ("from an epoch's end", EPOCH), ("from the second epoch", EPOCH + 1)]
)
def test_a_checkpoint_is_followed_by_the_same_batches_and_losses(one, expected, trainer, job, step):
    assert one(trainer, job)["steps"] == expected[step:]
    assert one(trainer, job)["losses"] == pytest.approx(one(trainer, "unbroken")["losses"][step:], rel=1e-6)


@full
@each_trainer
def test_a_token_reaches_only_its_own_document(data, one, trainer):
    first_row = expected_steps(plain_loader(data, shuffle=False), 1)[0][0]
    assert len(first_row["starts"]) > 1
    assert one(trainer, "isolation") == {
        "apart": [*range(first_row["starts"][1])],
        "together": [*range(LENGTH)],
    }


@full
@each_trainer
def test_data_parallel_ranks_divide_each_step_and_resume_on_any_number(two, expected, trainer):
    assert joined(*two(trainer, "data parallel")) == expected
    assert joined(*two(trainer, "from 2")) == joined(*two(trainer, "from one rank")) == expected[2:]


@full
@each_trainer
def test_a_rank_that_has_only_fillers_spoils_no_loss(two, trainer):
    _, second = two(trainer, "data parallel")
    assert not labelled(second["steps"][EPOCH - 1])
    assert len(second["losses"]) == STEPS and all(map(math.isfinite, second["losses"]))


@full
@pytest.mark.parametrize("trainer", ["torchtitan", "megatron"])
def test_a_loss_by_tokens_is_the_same_on_two_ranks(one, two, trainer):
    losses = one(trainer, "unbroken")["losses"][2:]
    assert two(trainer, "from one rank")[0]["losses"] == pytest.approx(losses, rel=1e-4)


@full
@pytest.mark.parametrize(
    ("trainer", "job"), [*((name, "tensor parallel") for name in TRAINERS), ("megatron", "pipeline parallel")]
)
def test_ranks_that_share_a_model_get_the_same_rows(two, expected, trainer, job):
    first, second = two(trainer, job)
    assert first["steps"] == second["steps"] == expected[:2]


@full
@each_trainer
def test_allow_changes_resumes_with_another_mix_and_batch_size(data, one, trainer):
    loader = changed_loader(data, 2, {}, REMIXED | {"batch_size": 4})
    assert one(trainer, "changed")["steps"] == expected_steps(loader, STEPS - 2)


@full
@each_trainer
def test_a_run_without_an_end_resumes_on_the_next_batch(data, one, trainer):
    steps = expected_steps(plain_loader(data, phases=ANNEALED), 6)
    assert one(trainer, "open-ended")["steps"] == steps[:4]
    assert one(trainer, "open-ended from 1")["steps"] == steps[1:4]
    assert one(trainer, "open-ended and longer")["steps"] == steps[4:]


@full
@pytest.mark.parametrize("trainer", TRAINERS[1:])
def test_a_phase_changes_the_batch_size(data, one, trainer):
    steps = one(trainer, "growing")["steps"]
    assert steps == expected_steps(plain_loader(data, phases=GROWING), 4)
    assert list(map(len, steps)) == [4, 4, 8, 8]


@full
@pytest.mark.parametrize("trainer", ["torchtitan", "megatron", "lightning"])
def test_the_last_phase_ends_the_run(data, one, trainer):
    assert one(trainer, "ending")["steps"] == expected_steps(plain_loader(data, **ending_at(2)), 2)
    assert one(trainer, "ended")["steps"] == []


@full
@pytest.mark.parametrize(
    ("trainer", "job"), [*((name, "extended") for name in TRAINERS), ("olmo", "a second epoch")]
)
def test_new_phases_extend_a_run_that_has_ended(data, one, trainer, job):
    assert one(trainer, job)["steps"] == expected_steps(
        changed_loader(data, 2, ending_at(2), ending_at(4)), 2
    )


@full
@each_trainer
def test_skip_exclude_and_columns_reach_the_trainer(datasets, one, trainer):
    excluded = {number for numbers in SOURCES.values() for number in numbers[::2]}
    steps = expected_steps(plain_loader(datasets / "documents/out"), 4, excluded)[::3]
    numbers, report = [row["tokens"][1] for row in chain(*steps)], one(trainer, "traced")
    assert report["steps"] == steps and excluded & set(numbers)
    assert report["ids"] == [str((number - 10 if number < 300 else number) % 20) for number in numbers]


@full
@each_trainer
def test_documents_that_the_loader_packs_are_kept_apart(datasets, one, trainer):
    steps = expected_steps(plain_loader(datasets / "documents/out", **PACKING), 2)
    assert one(trainer, "packed at load time")["steps"] == steps
    assert max(len(row["starts"]) for row in steps[0]) > 2


@full
@pytest.mark.parametrize("trainer", TRAINERS[:3])
def test_a_config_cannot_change_the_trainers_shapes(one, expected, trainer):
    assert one(trainer, "other shapes")["steps"] == expected[:1]


REFUSALS = [
    (TRAINERS[:3], "short batches", "pad_last=False needs drop_last=True"),
    (["megatron", "olmo"], "another loader's state", "The checkpoint holds no state of a raypipe loader"),
    (TRAINERS, "changed without leave", "allow_changes=True"),
    (TRAINERS[:3], "columns of documents", "Leave out columns"),
    (["torchtitan"], "growing", "gives each rank 4 rows, and torchtitan takes 8 in every step"),
    (["megatron"], "odd phases", "gives each rank 3 rows, which is not a multiple of micro_batch_size (2)"),
    (["olmo"], "ending", "Set it to Duration.epochs(1)"),
    (["olmo"], "ended", "Set it to Duration.epochs(1)"),
    (TRAINERS, "another seed", "shuffle_seed"),
    (TRAINERS, "a rank", "rank cannot be set here, since it comes from the trainer's data-parallel group"),
    (TRAINERS[:3], "masking", "mlm_probability cannot be set here"),
    (TRAINERS[:3], "a batch size", "batch_size cannot be set here"),
    (TRAINERS[:3], "no batches", "An epoch has no batch"),
    (["torchtitan"], "uneven", "num_tokens_per_train_step is 100. It must be a positive multiple"),
    (["torchtitan"], "too many documents", "max_num_documents is 2"),
    (["torchtitan"], "within a step of other sizes", "saved within a step of the loader"),
    (
        ["megatron"],
        "uneven",
        "global_batch_size is 3. It must be a positive multiple of micro_batch_size (2)",
    ),
    (["megatron"], "too early", "Call parallel_state.initialize_model_parallel first"),
    (["megatron"], "unknown boundaries", "Choose from cu_seqlens, attention_mask, position_ids"),
    (["olmo"], "uneven", "global_batch_size is 0. It must be a positive multiple of sequence_length (48)"),
    (["olmo"], "scheduler", "Give the loader phases with a batch_size"),
    (["lightning"], "no state", "The checkpoint holds no state of the data module Other"),
    (["lightning"], "too early", "pass this data module to Trainer.fit"),
]


@full
@pytest.mark.parametrize(
    ("trainer", "job", "message"), [(name, *rest) for names, *rest in REFUSALS for name in names]
)
def test_what_cannot_work_is_refused_with_the_cause(one, trainer, job, message):
    assert message in one(trainer, job)["error"]


@full
def test_torchtitan_counts_only_labelled_tokens(one, expected):
    assert one("torchtitan", "unbroken")["counted"] == list(map(labelled, expected))


@full
def test_torchtitan_builds_metadata_of_a_fixed_size_and_counts_for_each_predicted_token(data, one):
    report = one("torchtitan", "fixed metadata")
    microbatches = expected_steps(plain_loader(data, batch_size=2), 17)
    assert report["rows"] == list(chain(*microbatches))
    for rows, (in_loss, routed) in zip(microbatches, report["counts"], strict=True):
        tokens = [token for row in rows for token in row["tokens"] if token != library.PAD]
        assert in_loss == [labelled(rows), labelled(rows) - tokens.count(library.CLS)]
        assert routed[0] == len(tokens)


@full
def test_torchtitan_validates_on_one_pass(one, expected):
    report = one("torchtitan", "validating")
    assert report["steps"] == expected[:2]
    assert report["validated"][0] > report["validated"][1] > 0


@full
def test_torchtitan_resumes_within_a_step_of_the_loader(data, one):
    first, second = expected_steps(plain_loader(data, batch_size=16), 2)
    assert one("torchtitan", "long steps")["steps"] == [first[:8], first[8:], second[:8]]
    assert one("torchtitan", "within a step")["steps"] == [first[8:], second[:8]]


@full
def test_megatron_builds_its_packed_sequence_parameters(one, expected):
    report, rows = one("megatron", "packed"), expected[0]
    assert report["rows"] == rows and report["shapes"] == [[1, 2 * LENGTH]] * 4
    longest = [max(b - a for a, b in pairwise([*row["starts"], LENGTH])) for row in rows]
    assert report["longest"] == list(map(max, longest[::2], longest[1::2]))


@full
def test_megatrons_context_parallel_ranks_get_the_same_rows(two, expected):
    first, second = two("megatron", "context parallel")
    assert first["rows"] == second["rows"] == expected[0]
    assert 'Set boundaries="position_ids"' in two("megatron", "packed context parallel")[0]["error"]


@full
def test_olmo_counts_tokens_and_epochs_across_a_resume(data, one):
    report = one("olmo", "by epochs")
    assert report["steps"] == expected_steps(plain_loader(data), 2 * EPOCH)[EPOCH:]
    assert report["tokens"] == [8 * LENGTH * step for step in range(EPOCH + 1, 2 * EPOCH + 1)]
    assert report["max_steps"] == [2 * EPOCH] * EPOCH
    assert one("olmo", "growing")["tokens"] == [rows * LENGTH for rows in (4, 8, 16, 24)]
    assert one("olmo", "one epoch")["max_steps"] == [2, 2]


@full
def test_lightning_loses_no_batch_between_its_epochs(one, expected):
    assert one("lightning", "after an epoch")["steps"] == expected[EPOCH:]
    assert one("lightning", "short epochs")["steps"] == expected
    assert one("lightning", "twice") == expected[:4]


@full
def test_lightning_resumes_with_accumulated_gradients(data, one):
    batches = expected_steps(plain_loader(data, batch_size=4, drop_last=True), 2 * STEPS)
    steps = [a + b for a, b in zip(batches[::2], batches[1::2], strict=True)]
    assert one("lightning", "accumulating")["steps"] == steps
    assert one("lightning", "accumulating from 2")["steps"] == steps[2:]


@full
def test_lightning_validates_on_the_same_rows_each_time(data, one, expected):
    report = one("lightning", "validating")
    rows = [
        row
        for batch in plain_loader(data, batch_size=16, pad_last=False)
        for row in batch["input_ids"].tolist()
    ]
    assert report["validated"] == [rows[:32], rows, rows, rows]  # the first is Lightning's sanity check
    assert report["steps"] == expected and one("lightning", "validating from 2")["steps"] == expected[2:]
