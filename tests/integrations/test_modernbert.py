"""raypipe.build_text_dataloader, on sections as ModernBERT's configs have them."""

from itertools import islice, pairwise

import pytest
import torch
from omegaconf import OmegaConf

import raypipe
from tests.library import CLS, SEP, document, documents_in, numbers, token_shards, write_mds

CONFIG = """
data_remote:
max_seq_len: 32
device_train_microbatch_size: 2
train_loader:
  name: text
  dataset:
    local: ${data_local}
    remote: ${data_remote}
    split: train
    tokenizer_name: answerdotai/ModernBERT-base
    max_seq_len: ${max_seq_len}
    shuffle: true
    mlm_probability: 0.3
    num_canonical_nodes: 8
    shuffle_algo: py1s
    partition_algo: orig
  drop_last: true
  num_workers: 2
"""


@pytest.fixture(scope="module")
def tokenizer(numbered):
    from transformers import PreTrainedTokenizerFast

    return PreTrainedTokenizerFast.from_pretrained(numbered.parent / "tokenizer")


@pytest.fixture
def make(tokenizer, tmp_path):
    write_mds(tmp_path / "train", token_shards(range(10, 110)))

    def loader(*changes, tokenizer=tokenizer):
        changes = [f"data_local={tmp_path}", *(f"train_loader.{change}" for change in changes)]
        config = OmegaConf.merge(OmegaConf.create(CONFIG), OmegaConf.from_dotlist(changes))
        return raypipe.build_text_dataloader(config.train_loader, tokenizer, 6, 2)

    return loader


@pytest.mark.parametrize(
    ("changes", "more"),
    [
        ([], {"token_type_ids"}),
        (["dataset.streaming=false", "dataset.remote=s3://not/read"], set()),
        (["dataset.streaming=false", f"dataset.eos_token_id={SEP}"], {"sequence_id"}),
        (["num_workers=0", "batch_size_warmup_min_size=2"], {"token_type_ids"}),
    ],
)
def test_padded_batches(make, changes, more):
    batches = list(make(*changes))
    assert set(batches[0]) == {"input_ids", "attention_mask", "labels", *more}
    assert {(each.shape, each.dtype) for batch in batches for each in batch.values()} == {
        ((6, 32), torch.int64)
    }
    assert len(set(numbers(batches))) == 96


@pytest.mark.parametrize("streaming", ["true", "false"])
def test_packed_batches(make, streaming):
    warm_up = [
        "batch_size_warmup_min_size=${device_train_microbatch_size}",
        "batch_size_warmup_tokens=3_00tok",
    ]
    loader = make("sequence_packing=true", f"dataset.streaming={streaming}", *warm_up)
    length, batches, found = len(loader), list(loader), []
    assert length == len(batches)
    assert [batch["input_ids"].shape for batch in (batches[0], batches[-2])] == [(1, 64), (3, 64)]
    assert all(batch["attention_mask"].any(dim=1).all() for batch in batches)
    for batch in batches:
        assert set(batch) == {"input_ids", "labels", "attention_mask", "cu_seqlens", "max_seqlen"}
        rows = torch.where(batch["labels"] >= 0, batch["labels"], batch["input_ids"])
        for ids, ends, longest in zip(rows.tolist(), batch["cu_seqlens"], batch["max_seqlen"], strict=True):
            assert (ends.dtype, ends[-1], type(longest), longest) == (torch.int32, 64, int, ends.diff().max())
            found += [ids[start:stop] for start, stop in pairwise(ends.tolist()) if any(ids[start:stop])]
    assert sorted(found) == list(map(document, range(10, 110)))


def test_streams_inherit_from_the_dataset(make, numbered, tmp_path):
    own = [
        f"dataset.streams.a.remote={numbered}/mds",
        "dataset.streams.a.choose=6",
        "dataset.streams.b.repeat=0.3",
    ]
    loader = make(*own)
    list(loader)
    assert [stream["rows"] for stream in loader.stats["streams"].values()] == [6, 30]


def test_text_gets_the_ids_of_the_trainers_tokenizer(make, texts, tmp_path):
    from transformers import AutoTokenizer

    tokenizer, chosen = AutoTokenizer.from_pretrained("answerdotai/ModernBERT-base"), [*texts[195:218], ""]
    write_mds(tmp_path / "train", [[[text.encode()] for text in chosen]], {"text": "str"})
    batches = list(make("dataset.mlm_probability=null", "dataset.shuffle=false", tokenizer=tokenizer))
    expected = tokenizer(chosen, truncation=True, padding="max_length", max_length=32)
    for key in ("input_ids", "attention_mask"):
        assert torch.cat([batch[key] for batch in batches]).tolist() == expected[key]


def test_the_state_is_where_composer_looks_for_it(make):
    unbroken, first, second = (make("sequence_packing=true") for _ in range(3))
    assert isinstance(first, torch.utils.data.DataLoader) and first.batch_size == 6
    batches = list(islice(first, 2))
    second.dataset.load_state_dict(first.dataset.state_dict(12, True))
    assert list(map(documents_in, [*batches, *second])) == list(map(documents_in, unbroken))
    with pytest.raises(raypipe.RaypipeError, match="Do not wrap"):
        next(iter(torch.utils.data.DataLoader(first.dataset)))


@pytest.mark.parametrize("shuffle", ["true", "blocks"])
@pytest.mark.parametrize("seen", [96, 0])
def test_a_checkpoint_on_an_epochs_last_step_adds_no_epoch(make, shuffle, seen):
    """Composer ends the epoch after it resumes, unless it had done so and begun to count from 0."""
    first, resumed = (make(f"dataset.shuffle={shuffle}") for _ in range(2))
    list(first)
    resumed.dataset.load_state_dict(first.dataset.state_dict(seen, True))
    if seen:
        assert list(resumed) == []
    assert list(map(documents_in, resumed)) == list(map(documents_in, first))


@pytest.mark.parametrize(
    ("change", "message"),
    [
        ("dataset.group_method=concat", "packing.strategy: concat"),
        ("dataset.shufle=true", 'unknown key "shufle". Did you mean "shuffle"'),
        ("max_seq_len=8", 'Did you mean "dataset.max_seq_len"'),
        ("dataset.streams.a.weight=1", 'unknown key "weight"'),
        ("name=finetuning", "name"),
        ("prefetch_factor=0", "prefetch_factor"),
        ("dataset.max_seq_len=null", "max_seq_len is required"),
        ("dataset.split=val", "no val/index.json"),
    ],
)
def test_a_wrong_section_is_refused(make, change, message):
    with pytest.raises(raypipe.ConfigError, match=message):
        make(change)


@pytest.mark.parametrize("shuffle", ["true", "blocks"])
@pytest.mark.parametrize(("packed", "ranks"), [(False, 16), (True, 40)])
def test_no_row_is_only_padding(make, monkeypatch, shuffle, packed, ranks):
    """ModernBERT's loss would be NaN. Its own loaders repeat samples too."""
    changes = ("drop_last=false", f"sequence_packing={packed}", f"dataset.shuffle={shuffle}", "num_workers=0")
    monkeypatch.setenv("WORLD_SIZE", str(ranks))
    seen = []
    for rank in range(ranks):
        monkeypatch.setenv("RANK", str(rank))
        for batch in make(*changes):
            assert batch["attention_mask"].any(dim=1).all()
            ids = torch.where(batch["labels"] >= 0, batch["labels"], batch["input_ids"])
            seen += ids[:, 1:][ids[:, :-1] == CLS].tolist()
    assert set(seen) == set(range(10, 110))
    assert len(seen) > 100 if packed else len(seen) == 96 + ranks
