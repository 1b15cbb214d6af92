"""Trainer, SFTTrainer and Ray Train take steps on our output, and see each row once."""

import json
import math
import sys
from itertools import chain

import datasets
import pytest

import raypipe
from tests.library import numbers, tiny_model
from tests.support import on_two_ranks
from tests.trainers import CASES, make

ALL = [*range(10, 111), *range(200, 230)]
FIXED_STEPS = ("split", "one row a batch", "parquet", "sft", "loader")


@pytest.mark.parametrize("case", CASES)
def test_one_process_sees_each_row_once(numbered, tmp_path, monkeypatch, case):
    monkeypatch.setattr("transformers.trainer.LengthGroupedSampler", lambda *_, **__: pytest.fail("it scans"))
    trainer, batches = make(case, numbered, tmp_path)
    assert math.isfinite(trainer.train().training_loss)
    assert sorted(chain(*batches)) == ALL
    if trainer.eval_dataset is not None:
        assert trainer.evaluate()["eval_loss"] == pytest.approx(trainer.evaluate()["eval_loss"], rel=0.01)


@pytest.mark.parametrize("case", ["split", "loader", "budget"])
def test_a_checkpoint_in_the_second_epoch_is_followed_by_the_same_batches(numbered, tmp_path, case):
    trainer, unbroken = make(case, numbered, tmp_path, num_train_epochs=3)
    step = trainer.train().global_step // 2
    assert unbroken[0] != unbroken[len(unbroken) // 3]
    make(case, numbered, tmp_path, num_train_epochs=3, save_strategy="steps", save_steps=step)[0].train()
    trainer, resumed = make(case, numbered, tmp_path, num_train_epochs=3)
    trainer.train(str(tmp_path / f"checkpoint-{step}"))
    assert len(unbroken) // 3 < len(resumed) < 2 * len(unbroken) // 3 and resumed == unbroken[-len(resumed) :]


def test_epochs_of_other_lengths_lose_no_row_between_them(numbered, tmp_path):
    trainer, batches = make("budget", numbered, tmp_path, num_train_epochs=6)
    trainer.train()
    loader = raypipe.dataloader(numbered, max_tokens=64)
    epochs = [[numbers([batch]) for batch in loader] for _ in range(7)]
    assert len(set(map(len, epochs))) > 1 and batches == list(chain(*epochs))[: len(batches)]


def test_a_checkpoint_without_a_loader_state_is_refused(numbered, tmp_path):
    make("split", numbered, tmp_path, max_steps=2, save_strategy="steps", save_steps=2)[0].train()
    with pytest.raises(raypipe.ConfigError, match="set ignore_data_skip"):
        make("loader", numbered, tmp_path)[0].train(True)


@pytest.mark.full
def test_two_processes_see_each_row_once_and_resume(numbered, tmp_path):
    datasets.load_dataset(str(numbered))
    on_two_ranks(sys.executable, "-m", "tests.trainers", numbered, tmp_path)
    first, second = (json.loads((tmp_path / f"{rank}.json").read_text()) for rank in range(2))
    for case in CASES:
        steps = [a + b for a, b in zip(first[case]["batches"], second[case]["batches"], strict=True)]
        half = len(steps) // 2
        assert sorted(chain(*steps[:half])) == ALL, case
        assert case not in FIXED_STEPS or sorted(chain(*steps[half:])) == ALL, case
        assert first[case]["weights"] == second[case]["weights"] and math.isfinite(first[case]["weights"])
        assert math.isfinite(first[case].get("loss", 0))
        for own in (first[case], second[case]):
            assert own["resumed"] and own["resumed"] == own["batches"][-len(own["resumed"]) :], case


@pytest.mark.full
def test_ray_train(cluster, numbered, tmp_path):
    from ray import train
    from ray.train.torch import TorchTrainer, prepare_model

    def loop():
        import torch

        model, seen = prepare_model(tiny_model()), []
        optimizer = torch.optim.SGD(model.parameters(), 0.1)
        for batch in raypipe.dataloader(numbered, max_tokens=64, num_workers=2):
            seen += numbers([batch])
            del batch["is_filler"]
            model(**batch).loss.backward()
            optimizer.step()
            optimizer.zero_grad()
        (tmp_path / f"{train.get_context().get_world_rank()}.json").write_text(json.dumps(seen))

    run = train.RunConfig(storage_path=str(tmp_path / "runs"))
    TorchTrainer(loop, scaling_config=train.ScalingConfig(num_workers=2), run_config=run).fit()
    first, second = (json.loads((tmp_path / f"{rank}.json").read_text()) for rank in range(2))
    assert sorted(first + second) == ALL and min(len(first), len(second)) > 40
