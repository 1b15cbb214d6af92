import random
from collections import Counter

import numpy as np
import pytest

import raypipe
from raypipe.loader.sampling.blocks import packed_rows
from raypipe.loader.shards.catalog import Catalog
from tests import library
from tests.blocks import blocks, build_many, number_of, saved
from tests.library import document, documents_in, listed, ranks

PACKING = {"sequence_packing": True, "max_seq_len": 32}


@pytest.mark.parametrize("microbatch_size", [1, 4])
def test_every_document_comes_once_and_whole(large, microbatch_size):
    loaders = ranks(large, 2, 24, shuffle="blocks", microbatch_size=microbatch_size, **PACKING)
    batches = [batch for loader in loaders for batch in loader]
    assert {tuple(batch["input_ids"].shape) for batch in batches} == {
        (12 // microbatch_size, 32 * microbatch_size)
    }
    assert len(batches) == 2 * len(loaders[0]) and loaders[0].stats["divided_rows"] == 0
    assert sorted(ids for batch in batches for ids in documents_in(batch)) == sorted(
        map(document, range(10, 2010))
    )


@pytest.mark.parametrize("width", [128, 64, 24])
def test_a_large_source_is_packed_from_its_totals(many, monkeypatch, width):
    if width >= 64:  # no document is cut
        monkeypatch.setattr(Catalog, "read_lengths", lambda *_: pytest.fail("a file of lengths was read"))
    loader, lengths = (
        blocks(many, batch_size=256, sequence_packing=True, max_seq_len=width),
        raypipe.open(many)["train"].lengths,
    )
    count, batches = len(loader), list(loader)
    ids = np.concatenate([batch["input_ids"][batch["attention_mask"].bool()] for batch in batches])
    stats = loader.stats
    assert len(batches) == count and len(ids) == stats["tokens"] == lengths.clip(None, width).sum()
    assert (stats["rows"], stats["truncated_tokens"]) == (40_000, lengths.sum() - len(ids)) and stats[
        "fill"
    ] > 0.93
    if width == 128:
        assert stats["divided_rows"] == 0
        assert sorted(number_of(ids[at : at + 3]) for at in np.flatnonzero(ids == library.CLS)) == list(
            range(40_000)
        )


def test_documents_that_cannot_be_fitted_whole_are_divided_and_counted(tmp_path, monkeypatch):
    monkeypatch.setattr(packed_rows, "_MAX_DOCUMENTS_KEPT_WHOLE", 0)
    data = build_many(tmp_path, 300, lambda chance, count: chance.randint(14, 18, count), files=1)
    loader, stored = (
        blocks(data, batch_size=16, **PACKING),
        [row["input_ids"].tolist() for row in data["train"]],
    )
    explained, parts = [loader.explain(step) for step in range(len(loader))], {}
    for batch, rows in zip(loader, explained, strict=True):
        spans = [(row["row"], *row.get("tokens", (0, None))) for row in rows]
        expected = [stored[number][start:stop] for number, start, stop in spans]
        mask = batch["attention_mask"].bool()
        assert batch["input_ids"][mask].tolist() == [id_ for ids in expected for id_ in ids]
        assert batch["position_ids"][mask].tolist() == [at for ids in expected for at in range(len(ids))]
        parts |= {span[:2]: ids for span, ids in zip(spans, expected, strict=True)}
    assert [id_ for key in sorted(parts) for id_ in parts[key]] == [id_ for ids in stored for id_ in ids]
    counts = Counter(number for number, _ in parts)
    assert loader.stats["divided_rows"] == sum(count > 1 for count in counts.values()) > 50
    assert (loader.stats["rows"], loader.stats["tokens"]) == (300, sum(map(len, stored)))
    divided = counts.most_common(1)[0][0]
    assert len(loader.find(f"{tmp_path}/in/000.jsonl:{divided + 1}", epoch=0)) == counts[divided]


def test_any_lengths_fill_exactly_the_planned_rows():
    chance = random.Random(0)
    for _ in range(300):
        width = chance.choice([2, 3, 5, 64])
        low = chance.randint(1, width)
        lengths = np.array(
            chance.choices(range(low, chance.randint(low, width) + 1), k=chance.choice([1, 2, 40, 200]))
        )
        for method in (packed_rows._even_groups, packed_rows._whole_groups):
            count, *firsts = method(lengths, width).tolist()
            rows = [
                row
                for at, (first, stop) in enumerate(zip(firsts, [*firsts[1:], None], strict=True))
                for row in packed_rows._fit(lengths[first:stop], min(32, count - 32 * at), width, first)
            ]
            tokens = [
                [(n, at) for n, start, stop in row for at in range(start, min(stop, lengths[n]))]
                for row in rows
            ]
            assert len(rows) == count and all(0 < len(row) <= width for row in tokens)
            assert sorted(each for row in tokens for each in row) == [
                (n, at) for n, size in enumerate(lengths) for at in range(size)
            ]
            assert method is packed_rows._even_groups or sum(map(len, rows)) == len(lengths)


def test_weights_count_documents(numbered):
    streams = {"web": {"proportion": 0.5}, "books": {"proportion": 0.5}}
    loader = blocks(numbered, streams=streams, epoch_size=3000, batch_size=64, **PACKING)
    list(loader)
    assert [round(each["rows"], -2) for each in loader.stats["streams"].values()] == [1500, 1500]


def test_the_warm_up(large):
    settings = {"batch_size": 8, "microbatch_size": 2, "batch_size_warmup_min_size": 2, **PACKING}
    loader = blocks(large, batch_size_warmup_tokens=6000, **settings)
    batches, states = zip(*((batch, saved(loader)) for batch in loader), strict=True)
    sizes = [len(batch["input_ids"]) for batch in batches]
    assert sizes == sorted(sizes) and set(sizes) == {1, 2, 3, 4}
    assert 5500 < sum(int(batch["attention_mask"].sum()) for batch in batches[: sizes.index(4)]) < 6500
    assert (
        sorted(library.numbers(batches)) == list(range(10, 2010))
        and len(next(iter(loader))["input_ids"]) == 4
    )
    loader.load_state_dict(states[20])
    assert list(map(listed, loader)) == list(map(listed, batches[21:]))
    with pytest.raises(raypipe.ConfigError, match="must end within an epoch"):
        blocks(large, batch_size_warmup_tokens="1b", **settings)
