"""torchtitan's Trainer, Llama, masks and checkpointer. It expects a GPU, so a few parts are replaced."""

import os
from types import SimpleNamespace
from unittest import mock

import torch
from torch.distributed import pipelining

from tests.integrations.drivers import LENGTH, VOCABULARY, influenced, rows_of, serve, zeros_in

# It is written for PyTorch 2.15, which has these for features that no test uses.
pipelining.analyze_pipeline_activation_liveness = pipelining.PipelineStageInfo = type("Absent", (), {})
torch.distributed.set_timeout = lambda *_: None
torch.compiler.set_stance("force_eager")
os.environ.setdefault("LOCAL_RANK", "0")

from torchtitan.tools import utils  # noqa: E402

utils.device_type = "cpu"
utils.device_module = mock.Mock(
    device_count=lambda: 1,
    current_device=lambda: 0,
    get_device_name=lambda _: "cpu",
    get_device_properties=lambda _: SimpleNamespace(total_memory=1),
    memory_stats=lambda _: {},
)

from torchtitan.components.checkpointer import CheckpointManager  # noqa: E402
from torchtitan.components.loss import CrossEntropyLoss  # noqa: E402
from torchtitan.components.optim import AdamW, LRSchedulersContainer, Optim, OptimizersContainer  # noqa: E402
from torchtitan.components.validator import Validator  # noqa: E402
from torchtitan.config import TrainingConfig  # noqa: E402
from torchtitan.config.parallelism import ParallelismConfig  # noqa: E402
from torchtitan.models.common.attention import attention  # noqa: E402
from torchtitan.models.llama3 import Llama3Model, build_model_config  # noqa: E402
from torchtitan.observability.metrics import MetricsProcessor  # noqa: E402
from torchtitan.trainer import Trainer  # noqa: E402

from raypipe.integrations.torchtitan import RaypipeDataLoader  # noqa: E402


def dense_attention(q, k, v, *, block_mask, scale, enable_gqa, **_):
    """In place of the FlexAttention kernel, which has no backward pass on CPU. The mask is torchtitan's."""
    places, zero = torch.arange(q.shape[2]), torch.tensor(0)
    mask = block_mask.mask_mod(zero, zero, places[:, None], places[None, :])
    attend = torch.nn.functional.scaled_dot_product_attention
    return attend(q, k, v, mask, scale=scale, enable_gqa=enable_gqa), None


attention.FlexInnerAttention._compiled_flex_attn = dense_attention
Llama3Model._apply_fsdp = lambda *_, **__: None  # it needs PyTorch 2.15, so `train` adds up the gradients


def loader_config(run, **fields):
    settings = dict(run.settings)
    fields = {"allow_changes": settings.pop("allow_changes", False), **fields}
    return RaypipeDataLoader.Config(data=run.data, settings=settings, **fields)


def make_trainer(run):
    parallelism = ParallelismConfig(tensor_parallel_degree=run.tensor, enable_sequence_parallel=False)
    model = build_model_config("debugmodel", seq_len=LENGTH, attn_backend="flex", parallelism=parallelism)
    model.layers = model.layers[:1]
    model.vocab_size = model.tok_embeddings.num_embeddings = model.lm_head.out_features = VOCABULARY
    fields = {"num_tokens_per_train_step": run.rows * LENGTH, **run.options.get("loader", {})}
    validator = None
    if run.options.get("validate"):
        validator = Validator.Config(freq=2, dataloader=loader_config(run))
    config = Trainer.Config(
        model=model,
        hf_assets_path=f"{run.data}/../tokenizer",
        dump_folder=run.folder,
        loss=CrossEntropyLoss.Config(global_vocab_size=VOCABULARY),
        optim=Optim.Config(
            optimizer=OptimizersContainer.Config(optimizers=[AdamW.Config(pattern=".*", lr=1e-3)]),
            lr_scheduler=LRSchedulersContainer.Config(warmup_steps=0, decay_ratio=0),
        ),
        training=TrainingConfig(
            steps=run.steps or 1,
            max_context_length=LENGTH,
            num_tokens_per_microbatch_per_dp_rank=run.micro * LENGTH,
            num_tokens_per_train_step=run.rows * LENGTH,
            mixed_precision_param="float32",
            disable_cuda_graphs=True,
        ),
        parallelism=parallelism,
        dataloader=loader_config(run, **fields),
        validator=validator,
        metrics=MetricsProcessor.Config(log_freq=1),
        checkpointer=CheckpointManager.Config(
            interval=1,
            keep_latest_k=0,
            last_save_model_only=False,
            load_step=run.resume or -1,
            load_only=bool(run.resume),
        ),
        activation_remat=None,
    )
    config.debug.seed = 0
    return config.build()


def train(run):
    trainer, report = (
        make_trainer(run),
        {"steps": [], "losses": [], "counted": [], "validated": [], "ids": []},
    )
    forward_backward = trainer.engine.forward_backward

    def recording(*, microbatch_groups, **counts):
        batches = [batch for group in microbatch_groups for batch in group]
        rows = [rows_of(batch.input, batch.labels, zeros_in(batch.positions)) for batch in batches]
        report["steps"].append([row for own in rows for row in own])
        report["ids"] += [id_ for batch in batches for id_ in batch.columns.get("id", [])]
        report["counted"].append(int(counts["global_loss_token_counts"]))
        result = forward_backward(microbatch_groups=microbatch_groups, **counts)
        for parameter in trainer.engine.model_parts[0].parameters() if run.tensor == 1 else []:
            torch.distributed.all_reduce(parameter.grad)
        return result

    trainer.engine.forward_backward = recording
    trainer.metrics_processor.log = lambda _, loss, *__, **___: report["losses"].append(loss)
    trainer.metrics_processor.log_validation = lambda loss, step: report["validated"].append(loss)
    with mock.patch("torchtitan.trainer.time.sleep"):
        try:
            trainer.train()
        finally:
            trainer.close()
    return report


def isolation(run):
    trainer = make_trainer(run)
    engine, batch = trainer.engine, next(iter(trainer.dataloader))
    (model,) = engine.model_parts

    def forward(tokens, **changed):
        given = batch.to_input_dict("cpu") | {"input": tokens, **changed}
        with engine.parallelism_context.activate_spmd():
            inputs, _, keywords, _ = model.preprocess_inputs(
                given, parallelism_context=engine.parallelism_context, parallelism=trainer.config.parallelism
            )
            return model(inputs, **keywords)

    unbroken = torch.arange(len(batch.input)) % LENGTH
    return {
        "apart": influenced(forward, batch.input),
        "together": influenced(lambda tokens: forward(tokens, positions=unbroken), batch.input),
    }


def microbatches(run):
    """An epoch as variable-length attention would get it, at the fixed size that CUDA graphs need."""
    config, rows, counts = loader_config(run, repeat=False, **run.options), [], []
    loader = config.build(
        dp_world_size=1, dp_rank=0, max_context_length=LENGTH, num_tokens_per_microbatch=run.micro * LENGTH
    )
    for batch in loader:
        metadata = attention.create_varlen_metadata_for_document(
            batch.positions,
            padding_mask=batch.padding_mask,
            max_num_documents=loader.max_num_documents,
            max_context_length=LENGTH,
        )
        rows += rows_of(batch.input, batch.labels, metadata.cu_seq_q)
        counts.append([batch.loss_token_counts.tolist(), batch.routing_token_counts.tolist()])
    return {"rows": rows, "counts": counts}


serve(globals())
