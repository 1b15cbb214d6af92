"""Lightning's Trainer and checkpoints as they are, around one layer of attention."""

import warnings

import lightning
import torch
from lightning.pytorch.callbacks import ModelCheckpoint
from lightning.pytorch.plugins.environments import LightningEnvironment
from lightning.pytorch.strategies import DDPStrategy, ModelParallelStrategy
from torch.nn import functional

from raypipe.integrations.lightning import RaypipeDataModule
from tests.integrations.drivers import LENGTH, VOCABULARY, influenced, rows_of, serve

warnings.filterwarnings("error", ".*dataloader is not resumable")


class Model(lightning.LightningModule):
    def __init__(self):
        super().__init__()
        self.words, self.places = torch.nn.Embedding(VOCABULARY, 8), torch.nn.Embedding(LENGTH, 8)
        self.head = torch.nn.Linear(8, VOCABULARY)
        self.steps, self.losses, self.validated, self.ids = {}, {}, [], []

    def configure_model(self):
        """ModelParallelStrategy asks for it."""

    def forward(self, tokens, positions, mask):
        hidden = (self.words(tokens) + self.places(positions))[:, None]
        return self.head(functional.scaled_dot_product_attention(hidden, hidden, hidden, mask)[:, 0])

    def training_step(self, batch):
        tokens, mask = batch["input_ids"], batch["attention_mask"]
        targets = functional.pad(batch["labels"][:, 1:], (0, 1), value=-100)
        logits = self(tokens, batch["position_ids"], mask)
        loss = (
            functional.cross_entropy(logits.flatten(0, 1), targets.flatten(), reduction="sum")
            / tokens.numel()
        )
        starts = (mask.sum(-1).flatten() == 1).nonzero().flatten()
        self.steps.setdefault(self.global_step, []).extend(rows_of(tokens, targets, starts))
        self.losses[self.global_step] = loss.item()
        self.ids += batch.get("id", [])
        return loss

    def on_validation_start(self):
        self.validated.append([])

    def validation_step(self, batch):
        self.validated[-1] += batch["input_ids"].tolist()

    def configure_optimizers(self):
        return torch.optim.AdamW(self.parameters(), 0.01)


def make_module(run, ranks=1):
    """The loader's batch is a whole optimizer step, unless `accumulate` divides it."""
    size = run.rows // ranks // run.options.get("accumulate", 1)
    last = {} if "drop_last" in run.settings else {"pad_last": True}
    return RaypipeDataModule(
        run.data, batch_size=size, max_seq_len=LENGTH, block_mask=True, **last, **run.settings
    )


def make_trainer(run):
    ranks, strategy = torch.distributed.get_world_size(), "auto"
    if run.tensor > 1:
        strategy = ModelParallelStrategy(data_parallel_size=1, tensor_parallel_size=run.tensor)
    elif ranks > 1:
        strategy = DDPStrategy()
    saving = [
        ModelCheckpoint(run.folder, "{step}", save_top_k=-1, every_n_train_steps=1),
        ModelCheckpoint(run.folder, "end-{step}", save_top_k=-1, save_on_train_epoch_end=True),
    ]
    return lightning.Trainer(
        accelerator="cpu",
        devices=ranks,
        strategy=strategy,
        plugins=[LightningEnvironment()],
        max_steps=run.steps,
        accumulate_grad_batches=run.options.get("accumulate", 1),
        callbacks=[] if run.resume else saving,
        enable_checkpointing=not run.resume,
        logger=False,
        enable_progress_bar=False,
        enable_model_summary=False,
        **run.options.get("trainer", {}),
    )


def train(run):
    model, module = Model(), make_module(run, torch.distributed.get_world_size() // run.tensor)
    if run.options.get("renamed"):
        module.__class__ = type("Other", (RaypipeDataModule,), {})
    path = run.resume and f"{run.folder}/{run.options.get('prefix', '')}step={run.resume}.ckpt"
    make_trainer(run).fit(model, datamodule=module, ckpt_path=path)
    return {
        "steps": [*model.steps.values()],
        "losses": [*model.losses.values()],
        "validated": model.validated,
        "ids": model.ids,
    }


def fit_twice(run):
    module, models = make_module(run), [Model(), Model()]
    for model in models:
        make_trainer(run).fit(model, datamodule=module)
    return [rows for model in models for rows in model.steps.values()]


def isolation(run):
    model, module = Model(), make_module(run)
    module.trainer = make_trainer(run)
    batch = next(iter(module.train_dataloader()))

    def reach(mask):
        return influenced(lambda tokens: model(tokens, batch["position_ids"], mask), batch["input_ids"])

    causal = torch.ones(LENGTH, LENGTH, dtype=torch.bool).tril()
    return {"apart": reach(batch["attention_mask"]), "together": reach(causal)}


def too_early(run):
    make_module(run).train_dataloader()


serve(globals())
