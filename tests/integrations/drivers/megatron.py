"""Megatron-Core's groups, GPTModel, schedule and distributed checkpoints, with "cuda" turned into the CPU."""

import contextlib
from pathlib import Path

import torch
from megatron.core import dist_checkpointing, parallel_state
from megatron.core.models.gpt.gpt_layer_specs import get_gpt_layer_local_spec
from megatron.core.models.gpt.gpt_model import GPTModel
from megatron.core.pipeline_parallel import get_forward_backward_func
from megatron.core.tensor_parallel.random import CudaRNGStatesTracker
from megatron.core.transformer.transformer_config import TransformerConfig
from megatron.core.utils import get_thd_batch_on_this_cp_rank
from torch.overrides import TorchFunctionMode

from raypipe.integrations.megatron import RaypipeDataLoader
from tests.integrations.drivers import LENGTH, VOCABULARY, influenced, rows_of, serve, zeros_in

torch.compiler.set_stance("force_eager")
torch.cuda.current_device = lambda: "cpu"
torch.cuda.synchronize = lambda *_: None
CudaRNGStatesTracker.fork = lambda *_: contextlib.nullcontext()


class OnCpu(TorchFunctionMode):
    def __torch_function__(self, function, types, arguments=(), keywords=None):
        keywords = keywords or {}
        return function(
            *arguments, **keywords | ({"device": "cpu"} if keywords.get("device") == "cuda" else {})
        )


def start(run):
    parallel_state.destroy_model_parallel()
    parallel_state.initialize_model_parallel(
        run.tensor, run.pipeline, context_parallel_size=run.options.get("context", 1)
    )


def make_loader(run, **settings):
    sizes = {"seq_length": LENGTH, "micro_batch_size": run.micro, "global_batch_size": run.rows}
    return RaypipeDataLoader(run.data, **sizes, **settings | run.settings)


def make_model(run):
    config = TransformerConfig(
        num_layers=run.pipeline,
        hidden_size=16,
        num_attention_heads=2,
        hidden_dropout=0,
        attention_dropout=0,
        use_cpu_initialization=True,
        tensor_model_parallel_size=run.tensor,
        pipeline_model_parallel_size=run.pipeline,
        pipeline_dtype=torch.float32,
        calculate_per_token_loss=True,
    )
    first, last = parallel_state.is_pipeline_first_stage(), parallel_state.is_pipeline_last_stage()
    return GPTModel(
        config, get_gpt_layer_local_spec(), VOCABULARY, LENGTH, pre_process=first, post_process=last
    )


def as_rows(batch, starts):
    return rows_of(batch["tokens"], batch["labels"].masked_fill(batch["loss_mask"] == 0, -100), starts)


def train(run):
    start(run)
    loader, model = make_loader(run, boundaries="attention_mask"), make_model(run)
    optimizer, group = torch.optim.SGD(model.parameters(), 0.5), parallel_state.get_data_parallel_group()
    report = {"steps": [], "losses": [], "ids": []}

    def checkpoint():
        return {"model": model.sharded_state_dict(), "data": loader.sharded_state_dict()}

    def forward_step(microbatches, model):
        batch = next(microbatches)
        report["steps"][-1] += as_rows(batch, zeros_in(batch["position_ids"]))
        report["ids"] += batch.get("id", [])

        def loss_of(losses):
            total, count = (losses * batch["loss_mask"]).sum(), batch["loss_mask"].sum()
            return total, count.int(), torch.stack([total.detach(), count])

        output = model(
            batch["tokens"], batch["position_ids"], batch["attention_mask"], labels=batch["labels"]
        )
        return output, loss_of

    if run.resume:
        loaded = dist_checkpointing.load(checkpoint(), f"{run.folder}/{run.resume}")
        model.load_state_dict(loaded["model"])
        loader.load_state_dict(loaded["data"])
    for step, microbatches in zip(range((run.resume or 0) + 1, run.steps + 1), loader, strict=False):
        report["steps"].append([])
        sums = get_forward_backward_func()(
            forward_step_func=forward_step,
            data_iterator=iter(microbatches),
            model=model,
            num_microbatches=len(microbatches),
            seq_length=LENGTH,
            micro_batch_size=run.micro,
        )
        totals = sum(sums, torch.zeros(2))
        torch.distributed.all_reduce(totals, group=parallel_state.get_pipeline_model_parallel_group())
        torch.distributed.all_reduce(totals, group=group)
        for parameter in model.parameters():
            torch.distributed.all_reduce(parameter.grad.div_(totals[1]), group=group)
        optimizer.step()
        optimizer.zero_grad()
        report["losses"].append(float(totals[0] / totals[1]))
        if not run.resume:
            Path(run.folder, str(step)).mkdir(parents=True, exist_ok=True)
            dist_checkpointing.save(checkpoint(), f"{run.folder}/{step}")
    return report


def isolation(run):
    start(run)
    model, batch = make_model(run), next(make_loader(run, boundaries="attention_mask"))[0]
    causal = torch.ones(1, 1, LENGTH, LENGTH, dtype=torch.bool).triu(1)

    def reach(mask):
        return influenced(lambda tokens: model(tokens, batch["position_ids"], mask), batch["tokens"])

    return {"apart": reach(batch["attention_mask"]), "together": reach(causal)}


def microbatches(run):
    """The first step, with the boundaries that Transformer Engine would get."""
    start(run)
    report = {"rows": [], "shapes": [], "longest": []}
    for batch in next(make_loader(run)):
        starts = zeros_in(batch["position_ids"])
        if "cu_seqlens" in batch:
            ends = batch["cu_seqlens"]
            batch, packed = get_thd_batch_on_this_cp_rank(batch, ends, ends, batch["max_seqlen"])
            starts = packed.cu_seqlens_q
            assert starts.dtype == torch.int32 and starts[-1] == batch["tokens"].numel()
            report["longest"].append(packed.max_seqlen_q)
        report["rows"] += as_rows(batch, starts)
        report["shapes"].append(list(batch["tokens"].shape))
    return report


def foreign_state(run):
    start(run)
    make_loader(run).load_state_dict({"consumed_train_samples": 16})


def too_early(run):
    parallel_state.destroy_model_parallel()
    make_loader(run)


if __name__ == "__main__":  # saving a checkpoint starts a process that imports this module
    with OnCpu():
        serve(globals())
