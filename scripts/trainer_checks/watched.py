"""Runs ModernBERT's main.py, and records what reaches its model.

Each rank is a fork of this process, which saves importing torch and Composer for every run.
"""

import atexit
import json
import multiprocessing
import multiprocessing.connection
import os
import runpy
import socket
import sys
from dataclasses import asdict, dataclass
from itertools import pairwise
from pathlib import Path
from typing import Any

import composer  # type: ignore[import-not-found]
import torch

from trainer_checks import flash
from trainer_checks.report import require

_TIMEOUT = 900


@dataclass
class Microbatch:
    step: int  # the steps that were done before it
    epoch: int
    rank: int
    is_training: bool
    rows: list[list[int]]  # its sequences, without padding and with the masking undone
    inputs: list[Any]  # input_ids and labels, as the model got them
    loss: float


@dataclass
class Run:
    folder: Path
    microbatches: list[Microbatch]  # by step, then by rank
    evaluations: dict[int, float]  # the loss that Composer reports, by step


def _rows(batch: dict[str, Any]) -> list[list[int]]:
    ids = torch.where(batch["labels"] >= 0, batch["labels"], batch["input_ids"])
    is_token = batch["attention_mask"].bool()
    if "cu_seqlens" in batch:
        spans: list[Any] = [slice(*ends) for ends in pairwise(batch["cu_seqlens"].tolist())]
    else:
        spans = list(range(len(ids)))
    return list(filter(None, (ids[span][is_token[span]].tolist() for span in spans)))


class _Recorder(composer.Callback):  # type: ignore[misc]
    def __init__(self, rank: int) -> None:
        self._rank = rank
        self.microbatches: list[dict[str, Any]] = []
        self.evaluations: dict[int, float] = {}

    def init(self, state: Any, logger: Any) -> None:
        def record(model: Any, _: Any, batch: dict[str, Any], output: Any) -> None:
            inputs = [batch[key].tolist() for key in ("input_ids", "labels")]
            now = state.timestamp
            seen = now.batch.value, now.epoch.value, self._rank, model.training, _rows(batch), inputs
            self.microbatches.append(asdict(Microbatch(*seen, output["loss"].item())))

        state.model.model.register_forward_hook(record, with_kwargs=True)

    def eval_end(self, state: Any, logger: Any) -> None:
        loss = state.eval_metric_values["LanguageCrossEntropy"]
        self.evaluations[state.timestamp.batch.value] = float(loss)


def _rank(script: Path, folder: Path, rank: int, variables: dict[str, str], needs_flash: bool) -> None:
    log = os.open(folder / f"rank-{rank}.log", os.O_WRONLY | os.O_CREAT)
    for stream in (1, 2):
        os.dup2(log, stream)
    os.environ.update(variables, RANK=str(rank), LOCAL_RANK=str(rank))
    os.chdir(script.parent)
    sys.path.insert(0, str(script.parent))
    sys.argv = [script.name, str(folder / "config.yaml")]
    recorder = _Recorder(rank)

    class Trainer(composer.Trainer):  # type: ignore[misc]
        def __init__(self, callbacks: list[Any], **settings: Any) -> None:
            super().__init__(callbacks=[*callbacks, recorder], **settings)

    composer.Trainer = Trainer
    if needs_flash:
        flash.stand_in()
    try:
        runpy.run_path(script.name, run_name="__main__")
    finally:
        atexit._run_exitfuncs()  # a fork skips them, and mosaicml-streaming frees its shared memory there
    (folder / f"rank-{rank}.json").write_text(json.dumps([recorder.microbatches, recorder.evaluations]))


def run(script: Path, folder: Path, config: dict[str, Any], ranks: int) -> Run:
    """As `composer -n RANKS SCRIPT config.yaml` would, with gloo."""
    folder.mkdir(parents=True)
    (folder / "config.yaml").write_text(json.dumps(config, indent=1))
    with socket.create_server(("127.0.0.1", 0)) as free:
        variables = {"MASTER_ADDR": "127.0.0.1", "MASTER_PORT": str(free.getsockname()[1]), "NODE_RANK": "0"}
    variables |= {"WORLD_SIZE": str(ranks), "LOCAL_WORLD_SIZE": str(ranks)}
    needs_flash, context = config["model"]["model_config"]["use_fa2"], multiprocessing.get_context("fork")
    processes = [
        context.Process(target=_rank, args=(script, folder, rank, variables, needs_flash))
        for rank in range(ranks)
    ]
    for process in processes:
        process.start()
    running = {process.sentinel: process for process in processes}
    try:
        while running:
            ended = multiprocessing.connection.wait(list(running), _TIMEOUT)
            require(ended, f"main.py did not end in {_TIMEOUT} s. See the logs in {folder}")
            for process in (running.pop(each) for each in list(running) if each in ended):
                process.join()
                require(not process.exitcode, f"main.py failed. See the logs in {folder}")
    finally:
        for process in running.values():
            process.kill()
    recorded = [json.loads((folder / f"rank-{rank}.json").read_text()) for rank in range(ranks)]
    microbatches = [Microbatch(**each) for own, _ in recorded for each in own]
    evaluations = {int(step): loss for step, loss in recorded[0][1].items()}
    return Run(folder, sorted(microbatches, key=lambda each: (each.step, each.is_training)), evaluations)
