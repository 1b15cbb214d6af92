"""OLMo-core's Trainer, transformer and checkpointer. Only the attention kernel is replaced."""

from itertools import pairwise

import torch
from olmo_core.data.utils import get_cumulative_document_lengths
from olmo_core.distributed import parallel
from olmo_core.nn.attention.backend import TorchAttentionBackend
from olmo_core.nn.transformer import TransformerConfig
from olmo_core.optim import AdamWConfig
from olmo_core.train import Duration, LoadStrategy, TrainerConfig
from olmo_core.train.callbacks import BatchSizeSchedulerCallback, Callback, CheckpointerCallback
from olmo_core.train.train_module import (
    TransformerDataParallelConfig,
    TransformerTensorParallelConfig,
    TransformerTrainModuleConfig,
)

from raypipe.integrations.olmo import RaypipeDataLoader
from tests.integrations.drivers import LENGTH, VOCABULARY, influenced, rows_of, serve

whole_rows = TorchAttentionBackend.forward


def by_document(self, qkv, cu_doc_lens=None, **_):
    """OLMo-core's kernels that take boundaries need a GPU. This runs its CPU kernel between them."""
    if cu_doc_lens is None:
        return whole_rows(self, qkv)
    flat = [each.flatten(0, 1)[None] for each in qkv]
    parts = [whole_rows(self, [each[:, a:b] for each in flat]) for a, b in pairwise(cu_doc_lens.tolist())]
    return torch.cat(parts, 1).view(qkv[0].shape)


TorchAttentionBackend.forward = by_document


class Recorder(Callback):
    def __init__(self):
        self.report = {"steps": [], "losses": [], "tokens": [], "max_steps": [], "ids": []}

    def pre_step(self, batch):
        starts = get_cumulative_document_lengths(batch["doc_lens"])
        self.report["steps"].append(rows_of(batch["input_ids"], batch["labels"], starts))
        self.report["ids"] += batch.get("id", [])
        self.report["tokens"].append(self.trainer.global_train_tokens_seen)
        self.report["max_steps"].append(self.trainer.max_steps)

    def log_metrics(self, step, metrics):
        if "train/CE loss" in metrics:
            self.report["losses"].append(metrics["train/CE loss"])


def make_model():
    config = TransformerConfig.llama_like(d_model=16, vocab_size=VOCABULARY, n_layers=1, n_heads=2)
    return config.build(init_device="cpu")


def make_loader(run, group=None, **settings):
    sizes = {"sequence_length": LENGTH, "global_batch_size": run.rows * LENGTH}
    return RaypipeDataLoader(run.data, dp_process_group=group, **sizes, **run.settings, **settings)


def train(run):
    parallel._WORLD_MESH = None  # it allows one for each process
    module = TransformerTrainModuleConfig(
        rank_microbatch_size=run.micro * LENGTH,
        max_sequence_length=LENGTH,
        optim=AdamWConfig(lr=1e-2),
        dp_config=TransformerDataParallelConfig(name=parallel.DataParallelType.fsdp),
        tp_config=TransformerTensorParallelConfig(degree=run.tensor) if run.tensor > 1 else None,
    ).build(make_model(), device=torch.device("cpu"))
    epochs, recorder = run.options.get("epochs"), Recorder()
    config = TrainerConfig(
        save_folder=f"{run.folder}/resumed" if run.resume else run.folder,
        save_overwrite=True,
        load_strategy=LoadStrategy.never,
        max_duration=Duration.epochs(epochs) if epochs else Duration.steps(run.steps),
        metrics_collect_interval=1,
        async_bookkeeping=False,
        device="cpu",
    )
    config.add_callback("recorder", recorder)
    saving = CheckpointerCallback(
        save_interval=1, max_checkpoints=None, save_async=False, enabled=not run.resume
    )
    config.add_callback("checkpointer", saving)
    if run.options.get("scheduler"):
        sizes = [run.rows * LENGTH, 2 * run.rows * LENGTH]
        config.add_callback(
            "sizes", BatchSizeSchedulerCallback(sizes, [Duration.steps(0), Duration.steps(2)])
        )
    trainer = config.build(module, make_loader(run, module.dp_process_group))
    if run.resume:
        trainer.load_checkpoint(f"{run.folder}/step{run.resume}")
    trainer.fit()
    return recorder.report


def isolation(run):
    model = make_model()
    model.init_weights(max_seq_len=LENGTH, device=torch.device("cpu"))

    def reach(**settings):
        loader = make_loader(run, **settings)
        loader.reshuffle(1)
        batch = next(iter(loader))
        tokens, _ = batch.pop("input_ids"), batch.pop("labels")
        return influenced(lambda tokens: model(tokens, **batch), tokens)

    return {"apart": reach(), "together": reach(generate_doc_lengths=False)}


def foreign_state(run):
    make_loader(run).load_state_dict({"epoch": 1, "batches_processed": 2, "tokens_processed": 96, "seed": 0})


serve(globals())
