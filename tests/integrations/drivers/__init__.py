"""Tiny training runs under each pretraining framework. A driver is a program, since most need another venv.

    python -m tests.integrations.drivers.NAME JOBS.json RANK

The file names some jobs. Each is a dict of a `Run`'s fields, and gives a report in JOBS.json.RANK.
"""

import json
import sys
from dataclasses import dataclass, field
from pathlib import Path

import torch

import raypipe

LENGTH = 48
VOCABULARY = 4000


@dataclass
class Run:
    data: str
    folder: str  # of the checkpoints. There is one after every step
    call: str = "train"  # a function of the driver
    steps: int = 0
    resume: int | None = None  # the step of a checkpoint
    rows: int = 8  # in an optimizer step, over all ranks
    micro: int = 2  # rows
    tensor: int = 1
    pipeline: int = 1
    settings: dict = field(default_factory=dict)  # keywords of the adapter
    options: dict = field(default_factory=dict)  # for one driver alone


def rows_of(tokens, targets, starts):
    """What a model is given, in one form. `starts` are those of the segments that it keeps apart."""
    marks = torch.zeros(tokens.numel() + 1, dtype=torch.bool).index_fill(0, starts.long(), True)[:-1]
    return [
        {"tokens": ids.tolist(), "targets": labels.tolist(), "starts": own.nonzero().flatten().tolist()}
        for ids, labels, own in zip(
            *(each.reshape(-1, LENGTH) for each in (tokens, targets, marks)), strict=True
        )
    ]


def zeros_in(positions):
    return (positions.flatten() == 0).nonzero().flatten()


def influenced(forward, tokens):
    """The places, with the rows end to end, whose output changes with the very first token."""
    other = tokens.clone()
    other.view(-1)[0] += 1
    with torch.no_grad():
        difference = (forward(tokens) - forward(other)).reshape(tokens.numel(), -1)
    return difference.abs().amax(1).nonzero().flatten().tolist()


def serve(functions):
    path, rank, reports = Path(sys.argv[1]), int(sys.argv[2]), {}
    plan = json.loads(path.read_text())
    torch.set_num_threads(1)
    store = torch.distributed.FileStore(f"{path}.store", plan["ranks"])
    torch.distributed.init_process_group("gloo", store=store, rank=rank, world_size=plan["ranks"])
    for name, job in plan["jobs"].items():
        run = Run(**job)
        torch.manual_seed(0)
        try:
            reports[name] = functions[run.call](run)
        except raypipe.ConfigError as error:
            reports[name] = {"error": str(error)}
    Path(f"{path}.{rank}").write_text(json.dumps(reports))
    torch.distributed.barrier()
    torch.distributed.destroy_process_group()
