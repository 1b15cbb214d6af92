"""One tiny model trained under each kind of shuffle, with three seeds. See docs/benchmarks.md."""

import argparse
import json
import math
import statistics
import tempfile
from collections.abc import Iterator
from concurrent.futures import ProcessPoolExecutor
from itertools import islice, product
from multiprocessing import get_context
from pathlib import Path
from typing import Any

import numpy as np
import torch
from measuring import CORES, header, parse, row, save_chart, spread
from tokenizers import Tokenizer, models, pre_tokenizers, trainers
from torch import nn

import raypipe

VOCABULARY, SEQ_LEN, WIDTH, LAYERS, HEADS = 1024, 64, 64, 2, 2
BATCH, STEPS, WARM_UP, RATE, EVALUATIONS, HELD_OUT_ROWS = 64, 1000, 100, 5e-3, 10, 2048
ORDERS: dict[str, Any] = {
    "full permutation": None,
    'shuffle="blocks"': "blocks",
    "shuffle=True": True,
    "no shuffle": False,
}
SEEDS = (1, 2, 3)


class Model(nn.Module):
    def __init__(self) -> None:
        super().__init__()
        self.tokens, self.positions = nn.Embedding(VOCABULARY, WIDTH), nn.Embedding(SEQ_LEN, WIDTH)
        self.layers = nn.ModuleList(
            nn.TransformerEncoderLayer(WIDTH, HEADS, 4 * WIDTH, 0.0, batch_first=True, norm_first=True)
            for _ in range(LAYERS)
        )
        self.head = nn.Sequential(nn.LayerNorm(WIDTH), nn.Linear(WIDTH, VOCABULARY))
        self.mask = nn.Transformer.generate_square_subsequent_mask(SEQ_LEN - 1)

    def forward(self, ids: torch.Tensor) -> torch.Tensor:
        """The mean loss."""
        hidden = self.tokens(ids[:, :-1]) + self.positions.weight[:-1]
        for layer in self.layers:
            hidden = layer(hidden, self.mask, is_causal=True)
        return nn.functional.cross_entropy(self.head(hidden).flatten(0, 1), ids[:, 1:].flatten())


def random_rows(split: raypipe.Split, count: int, seed: int) -> Iterator[torch.Tensor]:
    """The first batches of a full permutation, made by NumPy and read row by row."""
    numbers = np.random.default_rng(seed).permutation(len(split))[: count * BATCH]
    rows = np.zeros((len(numbers), SEQ_LEN), np.int64)
    for at in np.argsort(numbers):
        ids = split[numbers[at]]["input_ids"]
        rows[at, : len(ids)] = ids
    return iter(torch.from_numpy(rows).split(BATCH))


def train(url: str, order: str, seed: int) -> list[float]:
    """The held-out loss at even intervals."""
    torch.set_num_threads(1)
    torch.manual_seed(seed)
    data, model = raypipe.open(url), Model()
    held_out = list(random_rows(data["validation"], HELD_OUT_ROWS // BATCH, 0))
    if (shuffle := ORDERS[order]) is None:
        batches = random_rows(data["train"], STEPS, seed)
    else:
        loader = raypipe.dataloader(
            data, batch_size=BATCH, shuffle=shuffle, shuffle_seed=seed, pad_token_id=0
        )
        batches = (batch["input_ids"] for batch in loader)
    optimizer, losses = torch.optim.AdamW(model.parameters(), RATE), []
    for step, ids in enumerate(islice(batches, STEPS), 1):
        rate = RATE * min(step / WARM_UP, 0.55 + 0.45 * math.cos(math.pi * step / STEPS))
        optimizer.param_groups[0]["lr"] = rate
        optimizer.zero_grad()
        model(ids).backward()
        nn.utils.clip_grad_norm_(model.parameters(), 1.0)
        optimizer.step()
        if step % (STEPS // EVALUATIONS) == 0:
            with torch.no_grad():
                losses.append(statistics.mean(model(ids).item() for ids in held_out))
    return losses


def save_tokenizer(files: list[Path], path: Path) -> Path:
    def texts() -> Iterator[str]:
        for file in files:
            with file.open() as lines:
                yield from (json.loads(line)["text"][:2000] for line in islice(lines, 0, 3000, 10))

    tokenizer = Tokenizer(models.BPE())
    tokenizer.pre_tokenizer = pre_tokenizers.ByteLevel(add_prefix_space=False)
    settings = {"initial_alphabet": pre_tokenizers.ByteLevel.alphabet(), "special_tokens": ["<|endoftext|>"]}
    tokenizer.train_from_iterator(
        texts(), trainers.BpeTrainer(vocab_size=VOCABULARY, show_progress=False, **settings)
    )
    tokenizer.save(str(path))
    return path


def draw(losses: dict[str, Any], path: Path) -> None:
    from matplotlib.figure import Figure

    curves, ends = (figure := Figure((7.2, 3.4), layout="constrained")).subplots(1, 2, width_ratios=(3, 2))
    steps = np.arange(1, EVALUATIONS + 1) * STEPS // EVALUATIONS
    for at, ((name, runs), marker) in enumerate(zip(losses.items(), "osD^", strict=True)):
        curves.plot(steps, np.mean(runs, axis=0), marker=marker, markersize=4, color=f"C{at}", label=name)
        if ORDERS[name] is not False:
            ends.plot([at] * len(runs), [run[-1] for run in runs], marker, color=f"C{at}")
    curves.set(xlabel="Step", ylabel="Held-out loss, mean of three seeds")
    ends.set(
        ylabel="Final loss of each seed",
        xticks=[0, 1, 2],
        xticklabels=["full", "blocks", "True"],
        xlim=(-0.5, 2.5),
    )
    figure.legend(loc="outside upper center", ncols=4, frameon=False)
    save_chart(figure, path)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--chart", type=Path, default=Path("build/shuffles.svg"))
    arguments, files = parse(parser, rounds=False)
    with tempfile.TemporaryDirectory() as folder:
        tokenizer = save_tokenizer(files, Path(folder, "tokenizer.json"))
        # Under concat a block is unbroken text, which is the hardest case for it.
        for strategy, orders in {"best_fit": list(ORDERS), "concat": list(ORDERS)[:2]}.items():
            data = raypipe.build(
                files,
                Path(folder, strategy),
                tokenizer={"name": tokenizer, "eos": "<|endoftext|>"},
                seq_len=SEQ_LEN,
                overrides=[f"packing.strategy={strategy}"],
                splits={"train": 0.98, "validation": 0.02},
                formats=["mds"],
                unit_bytes="4MB",
                executor="in_process",
                progress=False,
            )
            with ProcessPoolExecutor(CORES, get_context("spawn")) as pool:
                runs = {each: pool.submit(train, data.url, *each) for each in product(orders, SEEDS)}
                losses = {order: [runs[order, seed].result() for seed in SEEDS] for order in orders}
            header(
                f"{strategy}, {len(data['train']):,} rows", "Final loss", *(f"seed {seed}" for seed in SEEDS)
            )
            for order, own in losses.items():
                row(order, spread([run[-1] for run in own], 3), *(f"{run[-1]:.3f}" for run in own))
            if len(orders) == len(ORDERS):
                draw(losses, arguments.chart)


if __name__ == "__main__":
    main()
