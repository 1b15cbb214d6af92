"""One timed run of raypipe's loader or of StreamingDataset, in either's environment. It prints JSON."""

import json
import multiprocessing
import os
import sys
import time
from collections.abc import Iterable
from typing import Any

import numpy as np
import torch

BATCH, SEQ_LEN, EOS = 32, 2048, 50256


def collate(rows: list[dict[str, Any]]) -> dict[str, torch.Tensor]:
    """The least that makes a batch."""
    ids = np.full((len(rows), SEQ_LEN), EOS, np.int64)
    for at, row in enumerate(rows):
        ids[at, : row["length"]] = row["input_ids"]
    return {"input_ids": torch.from_numpy(ids)}


def make(peer: bool, workers: int, factor: int | None, options: dict[str, Any]) -> Iterable[Any]:
    if not peer:
        import raypipe

        options = {"shuffle": "blocks", "num_workers": workers, "prefetch_factor": factor, **options}
        return raypipe.dataloader(batch_size=BATCH, **options)
    from streaming import StreamingDataset

    rows = StreamingDataset(split="train", batch_size=BATCH, shuffle=True, num_canonical_nodes=1, **options)
    # Forked workers would share the connection that fetched the index, and get each other's replies.
    rows.streams[0]._downloader.clean_up()
    return torch.utils.data.DataLoader(
        rows, BATCH, num_workers=workers, prefetch_factor=factor, collate_fn=collate
    )


def measure(seconds: float, step_seconds: float, **loader: Any) -> dict[str, float]:
    __import__("streaming" if loader["peer"] else "raypipe")
    opened = time.perf_counter()
    made = make(**loader)
    started = time.perf_counter()
    batches = iter(made)
    next(batches)
    first = left = time.perf_counter()
    waited = tokens = 0.0
    while left - first < seconds:
        if step_seconds:
            time.sleep(step_seconds)  # as a trainer waits for its GPU
        asked = time.perf_counter()
        if (batch := next(batches, None)) is None:
            break
        left = time.perf_counter()
        waited, tokens = waited + left - asked, tokens + batch["input_ids"].numel()
    times = {"first": first - started, "made": started - opened, "waiting": waited / (left - first)}
    return {"rate": tokens / (left - first), **times}


if __name__ == "__main__":
    print(json.dumps(measure(**json.loads(sys.argv[1]))), flush=True)
    # StreamingDataset can hang at exit when its epoch is not finished.
    for worker in multiprocessing.active_children():
        worker.kill()
    os._exit(0)
