"""The shapes of a batch, masking, and packing at load time."""

from collections import Counter
from itertools import islice

import numpy as np
import pytest
import torch
from hypothesis import given, settings
from hypothesis import strategies as st

import raypipe
from tests import library
from tests.library import (
    CLS,
    MASK,
    SEP,
    VOCABULARY,
    document,
    documents_in,
    listed,
    numbers,
    ranks,
    write_mds,
)
from tests.support import write_jsonl


@pytest.fixture
def two_in_a_row(tmp_path):
    """Documents of 3 and 2 tokens in one row, then one of 4. The pad id is also their last token."""
    rows = [([5, 6, 9, 7, 9], b"[3, 2]"), ([5, 6, 7, 9], b"[4]")]
    shard = [[np.array(ids).tobytes(), pieces] for ids, pieces in rows]
    write_mds(tmp_path, [shard], {"input_ids": "bytes", "seq_lengths": "json"})
    return lambda **options: listed(*raypipe.dataloader(tmp_path, batch_size=2, pad_token_id=9, **options))


def test_a_padded_batch(two_in_a_row):
    assert two_in_a_row(max_seq_len=6, sequence_id=True, position_offset=2) == {
        "input_ids": [[5, 6, 9, 7, 9, 9], [5, 6, 7, 9, 9, 9]],
        "attention_mask": [[1, 1, 1, 1, 1, 0], [1, 1, 1, 1, 0, 0]],
        "position_ids": [[2, 3, 4, 2, 3, 0], [2, 3, 4, 5, 0, 0]],
        "labels": [[-100, 6, 9, -100, 9, -100], [-100, 6, 7, 9, -100, -100]],
        "sequence_id": [[0, 0, 0, 1, 1, 2], [0, 0, 0, 0, 1, 1]],
    }


def test_only_the_keys_that_are_asked_for(two_in_a_row, numbered):
    assert two_in_a_row(keys=["input_ids", "labels"]) == {
        key: two_in_a_row()[key] for key in ("input_ids", "labels")
    }
    assert list(next(iter(raypipe.dataloader(numbered, keys=["input_ids"], pad_last=True)))) == ["input_ids"]


def test_cutting_a_row_cuts_its_last_document_and_says_so(two_in_a_row, caplog):
    assert two_in_a_row(max_seq_len=4)["position_ids"] == [[0, 1, 2, 0], [0, 1, 2, 3]]
    assert two_in_a_row(max_seq_len=3, padding_free=True)["cu_seq_lens_q"] == [0, 3, 6]
    assert caplog.text.count("lose their ends") == 2


def test_padding_free_equals_the_collator_of_transformers(numbered):
    from transformers import DataCollatorWithFlattening

    ours = next(iter(raypipe.dataloader(numbered, batch_size=9, padding_free=True)))
    rows = [{"input_ids": document(number)} for number in range(200, 209)]
    theirs = DataCollatorWithFlattening(return_flash_attn_kwargs=True)(rows)
    assert listed(ours) == listed(theirs)
    assert all(getattr(ours[key], "dtype", int) == getattr(theirs[key], "dtype", int) for key in theirs)


def test_a_rank_without_rows_gets_a_padding_free_filler(numbered):
    (batch,) = raypipe.dataloader(numbered, epoch_size=1, rank=1, world_size=2, padding_free=True)
    assert (batch["labels"].tolist(), batch["is_filler"].tolist()) == ([[-100]], [True])


@pytest.mark.parametrize("packed_by", ["build", "loader"])
@pytest.mark.parametrize("shape", ["padding_free", "block_mask"])
def test_a_llama_gives_the_same_logits_for_packed_and_separate_documents(tmp_path, packed_by, shape):
    from transformers import LlamaConfig, LlamaForCausalLM

    torch.manual_seed(0)
    sizes = {"hidden_size": 16, "intermediate_size": 32, "num_hidden_layers": 2, "num_attention_heads": 2}
    model = LlamaForCausalLM(LlamaConfig(vocab_size=VOCABULARY, initializer_range=0.3, **sizes)).eval()
    packing = {"seq_len": 48} if packed_by == "build" else {"strategy": "none"}
    data = library.build(tmp_path, {"web": range(10, 30)}, packing=packing)
    options = {"sequence_packing": True, "max_seq_len": 48} if packed_by == "loader" else {}
    padded = next(iter(raypipe.dataloader(data, batch_size=3, **options)))
    batch = next(iter(raypipe.dataloader(data, batch_size=3, **options, **{shape: True})))
    assert len(documents_in(padded)) > 3
    with torch.no_grad():
        together = model(**batch, use_cache=False)
        apart = [model(ids, labels=ids) for ids in (torch.tensor([ids]) for ids in documents_in(padded))]
    logits = (
        together.logits[0] if shape == "padding_free" else together.logits[padded["attention_mask"].bool()]
    )
    torch.testing.assert_close(logits, torch.cat([each.logits[0] for each in apart]), atol=1e-4, rtol=0)
    counts = torch.tensor([each.logits.shape[1] - 1 for each in apart])
    torch.testing.assert_close(
        together.loss, (torch.stack([each.loss for each in apart]) * counts).sum() / counts.sum()
    )


def test_the_block_mask_looks_both_ways_under_masking(numbered):
    options = {"sequence_packing": True, "max_seq_len": 64, "mlm_probability": 0.1, "sequence_id": True}
    batch = next(iter(raypipe.dataloader(numbered, batch_size=2, block_mask=True, **options)))
    ids = batch["sequence_id"]
    assert torch.equal(batch["attention_mask"], ids[:, None, :, None] == ids[:, None, None, :])


def test_masking_is_80_10_10_and_spares_special_tokens(large):
    loader = raypipe.dataloader(large, batch_size=5000, mlm_probability=0.3)
    (plain,), (first,), (second,) = raypipe.dataloader(large, batch_size=5000), loader, loader
    original, ids, chosen = plain["input_ids"], first["input_ids"], first["labels"] != -100
    assert torch.equal(first["labels"][chosen], original[chosen]) and torch.equal(
        ids[~chosen], original[~chosen]
    )
    assert original[chosen].min() > MASK
    assert chosen.sum() / (original > MASK).sum() == pytest.approx(0.3, abs=0.01)
    masked, kept = ids[chosen] == MASK, ids[chosen] == original[chosen]
    assert [masked.float().mean(), kept.float().mean()] == pytest.approx([0.8, 0.1], abs=0.02)
    random = ids[chosen][~masked & ~kept]
    assert MASK < random.min() < 100 and VOCABULARY - 100 < random.max() < VOCABULARY
    assert (chosen & (second["labels"] != -100)).sum() / chosen.sum() == pytest.approx(0.3, abs=0.03)


def test_masking_needs_a_mask_token(town, tmp_path):
    town.put("a")
    with pytest.raises(raypipe.ConfigError, match="Set mask_token_id"):
        raypipe.dataloader(town.build(), mlm_probability=0.1)
    batch = next(iter(raypipe.dataloader(town.output, mlm_probability=1, mask_token_id=999)))
    assert 999 in batch["input_ids"]
    with pytest.raises(raypipe.ConfigError, match="needs a tokenizer"):
        raypipe.dataloader(write_mds(tmp_path / "mds", library.token_shards([10])), mlm_probability=0.1)


@given(
    microbatch=st.sampled_from([1, 2, 6, 9]),
    rows=st.integers(1, 3),
    world_size=st.integers(1, 3),
    buffer=st.sampled_from([None, 1, 7, 40]),
    count=st.integers(1, 101),
    longest=st.sampled_from([12, 32]),
)
@settings(max_examples=40)
def test_packing_keeps_every_document_whole_in_batches_of_one_shape(
    numbered, microbatch, rows, world_size, buffer, count, longest
):
    source = {"streams": {"web": {"choose": count}}, "shuffle": True, "max_seq_len": longest}
    options = {"microbatch_size": microbatch, "packing_buffer_size": buffer, "drop_last": True, **source}
    loaders = ranks(numbered, world_size, world_size * rows * microbatch, sequence_packing=True, **options)
    length, batches = len(loaders[0]), [batch for loader in loaders for batch in loader]
    assert len(batches) == length * world_size
    assert {batch["input_ids"].shape for batch in batches} == {(rows, microbatch * longest)}
    expected = [
        document(number)[:longest]
        for number in numbers(raypipe.dataloader(numbered, batch_size=200, **source))
    ]
    assert sorted(ids for batch in batches for ids in documents_in(batch)) == sorted(expected)


@pytest.mark.parametrize(("microbatch", "buffer"), [(2, None), (8, None), (8, 80)])
def test_packing_fills_its_rows_and_regroups_them_each_epoch(large, microbatch, buffer):
    options = {
        "max_seq_len": 32,
        "microbatch_size": microbatch,
        "packing_buffer_size": buffer,
        "epoch_size": 4000,
    }
    loader = raypipe.dataloader(large, batch_size=microbatch, sequence_packing=True, shuffle=True, **options)
    first, second = ({frozenset(numbers([batch])) for batch in loader} for _ in range(2))
    assert loader.stats["fill"] > (
        0.98 if buffer else 0.99
    )  # a last row half empty in each buffer would give 0.88
    assert sum(len(row) > 1 for row in first & second) < 0.05 * len(first)


def test_the_batch_size_warms_up_in_shares_of_tokens(large):
    options = {"sequence_packing": True, "max_seq_len": 32, "microbatch_size": 2, "epoch_size": 700}
    options |= {"batch_size_warmup_min_size": 2, "batch_size_warmup_tokens": "12_000tok"}
    loaders, tokens, sizes = ranks(large, 2, 16, **options), Counter(), []
    for batches in (batches for _ in range(3) for batches in zip(*loaders, strict=True)):
        (size,) = {len(batch["input_ids"]) for batch in batches}
        sizes.append(size)
        tokens[size] += sum(batch["attention_mask"].sum().item() for batch in batches)
    assert sizes == sorted(sizes) and sizes[-1] == 4
    assert [tokens[size] for size in (1, 2, 3)] == pytest.approx([2000, 4000, 6000], abs=3 * 128)
    jumped = ranks(large, 2, 16, **options)[0]
    jumped.set_epoch(1)
    assert len(next(iter(jumped))["input_ids"]) == 3


def test_a_trainer_that_keeps_the_first_epochs_length_loses_nothing(numbered):
    def loader():
        options = {"streams": {"web": {"choose": 40}}, "shuffle_seed": 3}
        return raypipe.dataloader(numbered, sequence_packing=True, max_seq_len=32, shuffle=True, **options)

    unbroken, cut = loader(), loader()
    epochs, length = [numbers(unbroken) for _ in range(6)], len(cut)
    found = numbers(batch for _ in range(6) for batch in islice(cut, length))
    assert cut.epoch < 6, "no epoch was longer than the first"
    assert found == [number for epoch in epochs for number in epoch][: len(found)]


def test_a_separator_in_a_text_is_no_boundary(tmp_path):
    tokenizer = {"name": library.save_tokenizer(tmp_path / "tokenizer"), "special_text": "token"}
    source = write_jsonl(tmp_path / "in.jsonl", ["w7 [SEP] w8"])
    data = raypipe.build(source, tmp_path / "out", tokenizer=tokenizer, progress=False)
    (batch,) = raypipe.dataloader(data, eos_token_id=SEP, padding_free=True)
    assert (batch["input_ids"].tolist(), batch["max_length_q"]) == ([[CLS, 7, SEP, 8, SEP]], 5)
