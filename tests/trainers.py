"""Real trainers, and the rows that reach their model. As a program:  trainers.py DATASET FOLDER RANK"""

import json
import sys
from pathlib import Path

import datasets
import torch
from transformers import DataCollatorForLanguageModeling, PreTrainedTokenizerFast, Trainer, TrainingArguments
from trl import SFTConfig, SFTTrainer

import raypipe
from tests.library import CLS, tiny_model


class Mixed(raypipe.TrainerMixin, Trainer):
    pass


class MixedSFT(raypipe.TrainerMixin, SFTTrainer):
    pass


GROUPED = {"train_sampling_strategy": "group_by_length"}
# How the data is given, the trainer's arguments, and the loader's.
CASES = {
    "split": ("split", GROUPED | {"gradient_accumulation_steps": 2}, {}),
    "one row a batch": ("parquet", {"per_device_train_batch_size": 1}, {}),
    "parquet": ("parquet", GROUPED, {}),
    "sft": ("sft", GROUPED, {}),
    "loader": ("loader", {"gradient_accumulation_steps": 3}, {"batch_size": 5, "group_by_length": True}),
    "budget": ("loader", {}, {"max_tokens": 64, "num_workers": 2}),
    "packing": (
        "loader",
        {},
        {"batch_size": 2, "sequence_packing": True, "max_seq_len": 48, "block_mask": True, "shuffle": True},
    ),
}


def watch(model):
    """The numbers of the documents that are learned, in each batch that the model trains on."""
    batches = []

    def note(module, _, inputs):
        ids, labels = inputs["input_ids"], inputs["labels"]
        if module.training:
            batches.append(ids[:, 1:][(ids[:, :-1] == CLS) & (labels[:, 1:] != -100)].tolist())

    model.register_forward_pre_hook(note, with_kwargs=True)
    return batches


def make(case, url, folder, **more):
    how, arguments, settings = CASES[case]
    tokenizer = PreTrainedTokenizerFast.from_pretrained(Path(url).with_name("tokenizer"))
    arguments = {
        "per_device_train_batch_size": 4,
        "num_train_epochs": 1,
        "save_strategy": "no",
        **arguments,
        **more,
    }
    arguments |= {"output_dir": str(folder), "use_cpu": True, "report_to": [], "disable_tqdm": True}
    batches = watch(model := tiny_model())
    if how == "loader":
        data, held_out = raypipe.dataloader(url, **settings), raypipe.dataloader(url, batch_size=16)
        return Mixed(
            model, TrainingArguments(**arguments), train_dataset=data, eval_dataset=held_out
        ), batches
    data = raypipe.open(url)["train"] if how == "split" else datasets.load_dataset(str(url), split="train")
    if how == "sft":
        config = SFTConfig(
            max_length=None, dataset_kwargs={"skip_prepare_dataset": True}, bf16=False, **arguments
        )
        return MixedSFT(model, config, train_dataset=data, processing_class=tokenizer), batches
    collator = DataCollatorForLanguageModeling(tokenizer, mlm=False)
    return Mixed(model, TrainingArguments(**arguments), collator, data, data), batches


def main(url, folder, rank):
    torch.distributed.init_process_group("gloo", f"file://{folder}/meeting", rank=int(rank), world_size=2)
    results = {}
    for case in CASES:
        own = Path(folder, case)
        trainer, batches = make(case, url, own, num_train_epochs=2, save_strategy="steps", save_steps=5)
        trainer.train()
        weights = sum(parameter.sum().item() for parameter in trainer.model.parameters())
        results[case] = {"batches": batches, "weights": weights}
        if trainer.eval_dataset is not None:
            results[case]["loss"] = trainer.evaluate()["eval_loss"]
        torch.distributed.barrier()
        step = (trainer.state.global_step - 1) // 5 * 5
        trainer, results[case]["resumed"] = make(case, url, own, num_train_epochs=2)
        trainer.train(str(own / f"checkpoint-{step}"))
    Path(folder, f"{rank}.json").write_text(json.dumps(results))
    torch.distributed.destroy_process_group()


if __name__ == "__main__":
    main(*sys.argv[1:])
