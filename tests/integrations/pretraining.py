"""The jobs that each framework's driver runs, and the rows that it should be given."""

import json
import sys
from itertools import accumulate, chain, islice, repeat

import raypipe
from tests import library
from tests.support import REPOSITORY, environment, on_two_ranks, run

TRAINERS = ["torchtitan", "megatron", "olmo", "lightning"]
LOOPBACK = "lo" if sys.platform == "linux" else "lo0"
LENGTH = 48
SOURCES = {"web": range(10, 110), "books": range(300, 340)}  # in 33 rows, so an epoch's last step has one
EPOCH, STEPS = 5, 7
ORDER = {"shuffle": True, "num_workers": 2}


def job(folder="unbroken", steps=STEPS, settings=None, **fields):
    return {"folder": folder, "steps": steps, "settings": ORDER | (settings or {}), **fields}


ON_ONE_RANK = {
    "unbroken": job(),
    "from 2": job(resume=2),
    "from an epoch's end": job(resume=EPOCH),
    "from the second epoch": job(resume=EPOCH + 1),
    "isolation": job(call="isolation", settings={"shuffle": False}),
    "another seed": job(resume=2, settings={"shuffle_seed": 1}),
    "a rank": job(settings={"rank": 0}),
}
ON_TWO_RANKS = {
    "data parallel": job("two"),
    "from 2": job("two", resume=2),
    "from one rank": job(resume=2),
    "tensor parallel": job("tensor", 2, tensor=2),
}
FIXED_SHAPES = {
    "uneven": job(rows=3),
    "masking": job(settings={"mlm_probability": 0.1}),
    "a batch size": job(settings={"overrides": ["batch_size=2"]}),
    "no batches": job("none", rows=64, settings={"drop_last": True}),
}
TOO_LONG = {"loader": {"num_tokens_per_train_step": 16 * LENGTH}}
VALIDATING = {
    "settings": {"validation": {"batch_size": 16, "shuffle": True}},
    "options": {"trainer": {"val_check_interval": 2}},
}
OWN_ON_ONE_RANK = {
    "torchtitan": {
        **FIXED_SHAPES,
        "uneven": job(options={"loader": {"num_tokens_per_train_step": 100}}),
        "fixed metadata": job(call="microbatches", options={"max_num_documents": 24, "num_mtp_layers": 1}),
        "too many documents": job(call="microbatches", options={"max_num_documents": 2}),
        "validating": job("validating", 2, options={"validate": True}),
        "long steps": job("long", 3, options=TOO_LONG),
        "within a step": job("long", 3, resume=1, options=TOO_LONG),
        "within a step of other sizes": job("long", 3, resume=1, micro=4, options=TOO_LONG),
    },
    "megatron": {
        **FIXED_SHAPES,
        "packed": job(call="microbatches"),
        "too early": job(call="too_early"),
        "unknown boundaries": job(settings={"boundaries": "eod"}),
    },
    "olmo": {
        **FIXED_SHAPES,
        "uneven": job(rows=0),
        "by epochs": job(resume=EPOCH, options={"epochs": 2}),
        "scheduler": job("scheduler", options={"scheduler": True}),
    },
    "lightning": {
        "after an epoch": job(resume=EPOCH, options={"prefix": "end-"}),
        "accumulating": job("accumulating", options={"accumulate": 2}, settings={"drop_last": True}),
        "accumulating from 2": job(
            "accumulating", resume=2, options={"accumulate": 2}, settings={"drop_last": True}
        ),
        "short epochs": job("short", options={"trainer": {"limit_train_batches": 3}}),
        "validating": job("validating", **VALIDATING),
        "validating from 2": job("validating", resume=2, **VALIDATING),
        "no state": job(resume=2, options={"renamed": True}),
        "too early": job(call="too_early"),
    },
}
OWN_ON_TWO_RANKS = {
    "megatron": {
        "pipeline parallel": job("pipeline", 2, pipeline=2),
        "context parallel": job(
            call="microbatches", options={"context": 2}, settings={"boundaries": "position_ids"}
        ),
        "packed context parallel": job(call="microbatches", options={"context": 2}),
    },
}


def launch(trainer, data, folder, ranks):
    """Each rank's reports, by job. Those on two ranks may resume what one rank left in the folder."""
    shared, own = (ON_ONE_RANK, OWN_ON_ONE_RANK) if ranks == 1 else (ON_TWO_RANKS, OWN_ON_TWO_RANKS)
    jobs = {
        name: each | {"data": str(data), "folder": str(folder / each["folder"])}
        for name, each in (shared | own.get(trainer, {})).items()
    }
    (path := folder / f"jobs-{ranks}.json").write_text(json.dumps({"ranks": ranks, "jobs": jobs}))
    python = sys.executable if trainer == "megatron" else environment(".venv-trainers") / "python"
    command = (python, "-m", f"tests.integrations.drivers.{trainer}", path)
    if ranks == 2:
        on_two_ranks(*command)
    else:
        result = run(*command, 0, cwd=REPOSITORY, env={"GLOO_SOCKET_IFNAME": LOOPBACK})
        assert result.returncode == 0, result.stderr
    return [json.loads(path.with_suffix(f".json.{rank}").read_text()) for rank in range(ranks)]


def expected_row(numbers, excluded=()):
    """Worked out from the documents alone: each is apart, and predicts only its own tokens."""
    documents = [library.document(number) for number in numbers]
    targets = [[-100] * len(ids) if ids[1] in excluded else [*ids[1:], -100] for ids in documents]
    room = LENGTH - sum(map(len, documents))
    return {
        "tokens": [*chain(*documents), *[library.PAD] * room],
        "targets": [*chain(*targets), *[-100] * room],
        "starts": [start for start in accumulate(map(len, documents), initial=0) if start < LENGTH],
    }


def expected_steps(loader, steps=STEPS, excluded=()):
    """The rows of a plain loader on one rank, epoch after epoch."""
    return [
        [expected_row(ids[1:][ids[:-1] == library.CLS].tolist(), excluded) for ids in batch["input_ids"]]
        for batch in islice(chain.from_iterable(repeat(loader)), steps)
    ]


def plain_loader(data, **settings):
    last = {} if "drop_last" in settings else {"pad_last": True}
    return raypipe.dataloader(data, **{"batch_size": 8, **last, **ORDER, **settings})
