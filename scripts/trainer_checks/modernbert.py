"""ModernBERT's main.py on the modernbert preset: with its own loaders, then with raypipe's."""

import copy
import json
import math
import shutil
import sys
from collections import Counter
from collections.abc import Callable, Iterable
from functools import partial
from importlib.metadata import version
from pathlib import Path
from typing import Any

from trainer_checks import report, watched
from trainer_checks.report import require
from trainer_checks.watched import Microbatch, Run

WORK = Path.cwd()
CODE = WORK / "ModernBERT"  # a copy, so that nothing is written to the checkout
THEIRS, OURS = CODE / "main.py", CODE / "main_with_raypipe.py"
EXPECTED = json.loads((WORK / report.EXPECTED).read_text())
ROWS = {split: Counter(map(tuple, rows)) for split, rows in EXPECTED["rows"].items()}
# Those that docs/modernbert.md describes.
EDITS = {
    "text_data_module.build_text_dataloader(": "raypipe.build_text_dataloader(",
    "    if do_train:\n": (
        "    if trainer._rng_state:\n        reproducibility.load_rng_state(trainer._rng_state)\n"
        "    if do_train:\n"
    ),
}


def copy_code(checkout: Path) -> None:
    for folder in ("src", "yamls"):
        shutil.copytree(checkout / folder, CODE / folder)
    THEIRS.write_text(text := (checkout / "main.py").read_text())
    for old, new in EDITS.items():
        if text.count(old) != 1:
            sys.exit(
                f"{checkout}/main.py does not have `{old.strip()}` exactly once, so it cannot be edited."
            )
        text = text.replace(old, new)
    OURS.write_text(f"import raypipe\n{text}")
    (WORK / "model").mkdir()
    (WORK / "model/config.json").write_text('{"model_type": "bert"}')


def config_for(streaming: bool, packed: bool, duration: str) -> dict[str, Any]:
    """The sections that the build printed, and a tiny model. Dropout makes an exact resume harder."""
    config = copy.deepcopy(EXPECTED["config"])
    for name in ("train_loader", "eval_loader"):
        config[name]["dataset"]["streaming"] = streaming
        config[name]["num_workers"] = 2
    config["train_loader"]["sequence_packing"] = packed
    sizes = {"vocab_size": 50368, "hidden_size": 16, "intermediate_size": 32, "num_attention_heads": 2}
    layers = {
        "num_hidden_layers": 1,
        "embedding_layer": "sans_pos",
        "final_norm": True,
        "mlp_dropout_prob": 0.1,
    }
    loss = {"loss_function": "cross_entropy", "masked_prediction": True, "allow_embedding_resizing": True}
    attention = {"use_fa2": packed, "unpad_embeddings": packed, "use_sdpa_attn_mask": True}
    model = {
        "name": "flex_bert",
        "pretrained_model_name": str(WORK / "model"),
        "tokenizer_name": config["tokenizer_name"],
        "model_config": sizes | layers | loss | attention | {"padding": "unpadded" if packed else "padded"},
    }
    return config | {
        "model": model,
        "optimizer": {"name": "adamw", "lr": 0.01, "betas": [0.9, 0.99], "eps": 1e-6, "weight_decay": 0},
        "scheduler": {"name": "constant_with_warmup", "t_warmup": "2ba"},
        "global_train_batch_size": 16,
        "device_train_microbatch_size": 4,
        "max_duration": duration,
        "count_padding_tokens": False,
        "eval_interval": "4ba",
        "device": "cpu",
        "precision": "fp32",
        "seed": 1,
        "progress_bar": False,
        "log_to_console": True,
        "console_log_interval": "1ba",
    }


def rows_in(microbatches: Iterable[Microbatch]) -> Counter[tuple[int, ...]]:
    return Counter(tuple(row) for each in microbatches for row in each.rows)


def training(run: Run) -> list[Microbatch]:
    return [each for each in run.microbatches if each.is_training]


def check_rows_and_losses(run: Run) -> str:
    steps = training(run)
    require(rows_in(steps).keys() <= ROWS["train"].keys(), "the model got ids that are no row of train")
    require(run.evaluations, "it did not evaluate")
    for step, loss in run.evaluations.items():
        rows = rows_in(each for each in run.microbatches if (each.step, each.is_training) == (step, False))
        require(
            rows.keys() == ROWS["validation"].keys(), f"step {step} did not evaluate on validation's rows"
        )
        require(math.isfinite(loss), f"the evaluation after step {step} has a loss of {loss}")
    require(all(math.isfinite(each.loss) for each in run.microbatches), "a microbatch's loss is not finite")
    require(steps[-1].loss < steps[0].loss, "the loss did not fall")
    losses = f"loss {steps[0].loss:.2f} to {steps[-1].loss:.2f}"
    return f"{steps[-1].step + 1} steps on {rows_in(steps).total()} stored rows, {losses}"


def their_loader(name: str, streaming: bool, packed: bool, remote: bool = False) -> str:
    config = config_for(streaming, packed, "8ba")
    for section in ("train_loader", "eval_loader") * remote:
        dataset = config[section]["dataset"]
        dataset |= {"remote": dataset["local"], "local": str(WORK / "cache")}
    return check_rows_and_losses(watched.run(THEIRS, WORK / "runs" / name, config, ranks=1))


def our_loader(name: str, streaming: bool, packed: bool, ranks: int) -> str:
    """Two epochs unbroken, and again from checkpoints: within each epoch, and on the first's last step."""
    folder, config = WORK / "runs" / name, config_for(streaming, packed, "2ep")
    config["train_loader"]["drop_last"] = False
    saving = {"save_folder": str(folder / "checkpoints"), "save_interval": "1ba"}
    unbroken = watched.run(OURS, folder / "unbroken", config | saving, ranks)
    summary, steps = check_rows_and_losses(unbroken), training(unbroken)
    epoch = next(each.step for each in steps if each.epoch)
    for own in ([each for each in steps if each.epoch == number] for number in (0, 1)):
        require(rows_in(own).keys() == ROWS["train"].keys(), "an epoch did not give every row")
        # On several ranks, the last step may repeat a row in place of padding.
        may_repeat = rows_in(each for each in own if each.step == own[-1].step and ranks > 1)
        require(rows_in(own) - ROWS["train"] <= may_repeat, "an epoch repeated a row")
    for step in (stops := (3, epoch, epoch + 2)):
        (checkpoint,) = folder.glob(f"checkpoints/*-ba{step}-rank0.pt")
        resumed = watched.run(OURS, folder / f"from-{step}", config | {"load_path": str(checkpoint)}, ranks)
        check_resumed(unbroken, resumed, step)
    shutil.rmtree(folder / "checkpoints")
    return f"{summary}; the same batches and losses when resumed at steps {', '.join(map(str, stops))}"


def check_resumed(unbroken: Run, resumed: Run, step: int) -> None:
    """Only of training. Composer does not save the evaluation loader's state, so its masks start again."""
    expected, found = [each for each in training(unbroken) if each.step >= step], training(resumed)
    inputs = [[(each.step, each.rank, each.inputs) for each in own] for own in (expected, found)]
    require(inputs[0] == inputs[1], f"resumed at step {step}, it got other batches")
    require(expected == found, f"resumed at step {step}, it had other losses")


def checks() -> dict[str, Callable[[], str]]:
    cases: dict[str, Callable[[str], str]] = {
        "its loader, streaming": partial(their_loader, streaming=True, packed=False),
        "its loader, streaming from a remote": partial(
            their_loader, streaming=True, packed=False, remote=True
        ),
        "its loader, not streaming": partial(their_loader, streaming=False, packed=False),
        "its loader, packed": partial(their_loader, streaming=False, packed=True),
        "our loader, padded": partial(our_loader, streaming=True, packed=False, ranks=1),
        "our loader, packed": partial(our_loader, streaming=False, packed=True, ranks=1),
        "our loader, two ranks, padded": partial(our_loader, streaming=False, packed=False, ranks=2),
        "our loader, two ranks, packed": partial(our_loader, streaming=True, packed=True, ranks=2),
    }
    return {name: partial(case, "-".join(name.replace(",", "").split())) for name, case in cases.items()}


if __name__ == "__main__":
    packages = ("torch", "mosaicml", "mosaicml-streaming", "transformers", "numpy", "raypipe-skinny")
    print(", ".join(f"{name} {version(name)}" for name in packages), flush=True)
    copy_code(Path(sys.argv[1]))
    report.run(checks(), sys.argv[2])
