"""One rank of a real training run, which is restored halfway:  trainer.py DATASET FOLDER HOW RANK"""

import json
import sys
from pathlib import Path

import torch
from torch import distributed

import raypipe
from tests.library import numbers, tiny_model


def main(data, folder, how, rank):
    distributed.init_process_group("gloo", f"file://{folder}/meeting", rank=int(rank), world_size=2)
    model = tiny_model()
    optimizer = torch.optim.Adam(model.parameters(), 0.01)
    options = {"sequence_packing": True, "max_seq_len": 48} if how == "ddp" else {}
    loaders = [
        raypipe.dataloader(data, batch_size=5, shuffle=True, num_workers=2, block_mask=True, **options)
        for _ in range(2)
    ]
    if how == "accelerate":
        from accelerate import Accelerator

        model, optimizer, *loaders = Accelerator(cpu=True).prepare(model, optimizer, *loaders)
    else:
        model = torch.nn.parallel.DistributedDataParallel(model)
    epochs, losses = [], []
    for loader in loaders:
        loader.load_state_dict(loaders[0].state_dict())
        epochs.append([])
        for batch in loader:
            is_filler = batch.pop("is_filler")
            loss = model(**batch).loss
            loss.backward()
            optimizer.step()
            optimizer.zero_grad()
            losses += [] if is_filler.all() else [loss.item()]
            epochs[-1] += numbers([batch | {"attention_mask": batch["input_ids"] > 0}])
    weights = sum(parameter.sum().item() for parameter in model.parameters())
    Path(folder, f"{rank}.json").write_text(
        json.dumps({"epochs": epochs, "losses": losses, "weights": weights})
    )
    distributed.destroy_process_group()


if __name__ == "__main__":
    main(*sys.argv[1:])
