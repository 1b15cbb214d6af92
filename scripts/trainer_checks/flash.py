"""A CPU stand-in for the one kernel of flash-attn that ModernBERT needs for packed batches."""

import importlib
from itertools import pairwise
from typing import Any

import torch


def _attention(qkv: torch.Tensor, cu_seqlens: torch.Tensor, max_seqlen: int, **_: Any) -> torch.Tensor:
    """Attention within each sequence. It refuses boundaries that the real kernel would misread."""
    ends = cu_seqlens.tolist()
    assert cu_seqlens.dtype == torch.int32, f"cu_seqlens is {cu_seqlens.dtype}"
    assert (ends[0], ends[-1]) == (0, len(qkv)), f"cu_seqlens is {ends} for {len(qkv)} tokens"
    assert all(0 <= stop - start <= max_seqlen for start, stop in pairwise(ends)), f"{max_seqlen=}, {ends=}"
    by_head = qkv.float().permute(1, 2, 0, 3)  # from (token, q k v, head, width)
    attend = torch.nn.functional.scaled_dot_product_attention
    parts = [attend(*by_head[:, :, start:stop]) for start, stop in pairwise(ends)]
    return torch.cat(parts, dim=1).transpose(0, 1).contiguous()


def stand_in() -> None:
    module = importlib.import_module("src.bert_layers.attention")
    vars(module).update(IMPL_USE_FLASH2=True, flash_attn_varlen_qkvpacked_func=_attention)
