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
ORDER = {"shuffle": "blocks", "num_workers": 2}
REMIXED = {"streams": {"web": {"source": "web"}, "books": {"source": "books", "repeat": 2}}}
ANNEALED = [{"until_step": 2, "weights": {"web": 1}}, {"weights": {"web": 1, "books": 3}}]
GROWING = [{"until_step": 2, "global_batch_size": 4}, {"global_batch_size": 8}]
EXCLUDED = [
    str(line) for line in range(0, 20, 2)
]  # an id is a line's number, so these are the even documents
TRACED = {"skip": [(1, 3)], "exclude": EXCLUDED, "columns": ["id"]}
PACKING = {"sequence_packing": True}


def ending_at(step):
    return {"phases": [{"until_step": step, "weights": {"web": 1, "books": 1}}]}


def job(folder="unbroken", steps=STEPS, settings=None, **fields):
    return {"folder": folder, "steps": steps, "settings": ORDER | (settings or {}), **fields}


ON_ONE_RANK = {
    "unbroken": job(),
    "from 2": job(resume=2),
    "from an epoch's end": job(resume=EPOCH),
    "from the second epoch": job(resume=EPOCH + 1),
    "isolation": job(call="isolation", settings={"shuffle": False}),
    "another seed": job(resume=2, settings={"shuffle_seed": 1}),
    "changed": job(resume=2, rows=4, settings=REMIXED | {"allow_changes": True}),
    "changed without leave": job(resume=2, rows=4),
    "open-ended": job("open", 4, {"phases": ANNEALED}),
    "open-ended from 1": job("open", 4, {"phases": ANNEALED}, resume=1),
    "open-ended and longer": job("open", 6, {"phases": ANNEALED}, resume=4),
    "growing": job("growing", 4, {"phases": GROWING}),
    "ending": job("ending", settings=ending_at(2)),
    "ended": job("ending", settings=ending_at(2), resume=2),
    "extended": job("ending", 4, ending_at(4) | {"allow_changes": True}, resume=2),
    "traced": job("traced", 2, TRACED, data="documents"),
    "packed at load time": job("packing", 2, PACKING, data="documents"),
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
    "columns of documents": job("columns", settings=PACKING | {"columns": ["id"]}, data="documents"),
    "short batches": job(settings={"pad_last": False}),
    "other shapes": job(
        "shapes", 1, {"config": {"batch_size": 1, "padding_free": True, "position_offset": 2}}
    ),
    "no batches": job("none", rows=64, settings={"drop_last": True}),
}
TOO_LONG = {"loader": {"num_tokens_per_train_step": 16 * LENGTH}}
VALIDATING = {
    "settings": {"validation": {"batch_size": 16, **ORDER}},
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
        "another loader's state": job(call="foreign_state"),
        "odd phases": job(settings={"phases": [{"until_step": 2}, {"batch_size": 3}]}),
        "too early": job(call="too_early"),
        "unknown boundaries": job(settings={"boundaries": "eod"}),
    },
    "olmo": {
        **FIXED_SHAPES,
        "uneven": job(rows=0),
        "by epochs": job(resume=EPOCH, options={"epochs": 2}),
        "another loader's state": job(call="foreign_state"),
        "one epoch": job("one", settings=ending_at(2), options={"epochs": 1}),
        "a second epoch": job("one", 4, ending_at(4) | {"allow_changes": True}, resume=2),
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
        "twice": job("twice", 2, call="fit_twice"),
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


def launch(trainer, datasets, folder, ranks):
    """Each rank's reports, by job. Those on two ranks may resume what one rank left in the folder."""
    shared, own = (ON_ONE_RANK, OWN_ON_ONE_RANK) if ranks == 1 else (ON_TWO_RANKS, OWN_ON_TWO_RANKS)
    jobs = {
        name: each
        | {"data": f"{datasets}/{each.get('data', 'packed')}/out", "folder": str(folder / each["folder"])}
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


def changed_loader(data, steps, before, after):
    first, second = plain_loader(data, **before), plain_loader(data, **after)
    expected_steps(first, steps)
    second.load_state_dict(first.state_dict(), allow_changes=True)
    return second


def plain_loader(data, **settings):
    last = {} if "drop_last" in settings else {"pad_last": True}
    return raypipe.dataloader(data, **{"batch_size": 8, "max_seq_len": LENGTH, **last, **ORDER, **settings})
