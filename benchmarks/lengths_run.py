"""One way to a first length-grouped batch, in a process of its own:  lengths_run.py WAY PATH ROWS"""

import json
import re
import sys
import tempfile
import time
from collections.abc import Callable
from pathlib import Path
from typing import Any

BATCH_SIZE = 32


def collate(rows: list[dict[str, Any]]) -> dict[str, Any]:
    import torch

    ids = [torch.as_tensor(row["input_ids"]) for row in rows]
    return {"input_ids": torch.nn.utils.rnn.pad_sequence(ids, batch_first=True)}


def through_trainer(way: str, path: str, rows: int, folder: str) -> Callable[[], Any]:
    import datasets
    import transformers

    import raypipe

    sizes = {"n_embd": 8, "n_layer": 1, "n_head": 1}
    model = transformers.GPT2LMHeadModel(transformers.GPT2Config(**sizes))  # type: ignore[arg-type]
    args = transformers.TrainingArguments(
        folder,
        per_device_train_batch_size=BATCH_SIZE,
        train_sampling_strategy="group_by_length",
        use_cpu=True,
    )
    bases = (transformers.Trainer,) if way == "default" else (raypipe.TrainerMixin, transformers.Trainer)

    def make() -> Any:
        data = raypipe.open(path)["train"] if way == "split" else datasets.Dataset.from_file(path)
        assert len(data) == rows
        return type("Timed", bases, {})(model, args, collate, data).get_train_dataloader()

    return make


def through_loader(way: str, path: str) -> Callable[[], Any]:
    import torch  # noqa: F401

    import raypipe

    if way == "budget":
        return lambda: raypipe.dataloader(path, max_tokens=65_536, max_seq_len=8192)
    return lambda: raypipe.dataloader(path, group_by_length=True, batch_size=BATCH_SIZE)


def memory(key: str) -> int:
    """Unlike getrusage's, these numbers do not start from the parent's."""
    return 1024 * int(re.findall(rf"{key}:\s*(\d+)", Path("/proc/self/status").read_text())[0])


def main(way: str, path: str, rows: str) -> None:
    with tempfile.TemporaryDirectory() as folder:
        is_loader = way in ("loader", "budget")
        make = through_loader(way, path) if is_loader else through_trainer(way, path, int(rows), folder)
        imports, libraries, started = memory("VmRSS"), memory("RssFile"), time.perf_counter()
        next(batches := iter(make()))
        result = {"seconds": time.perf_counter() - started, "peak": memory("VmHWM"), "imports": imports}
        print(json.dumps(result | {"mapped": memory("RssFile") - libraries}))
        del batches


if __name__ == "__main__":
    main(*sys.argv[1:])
