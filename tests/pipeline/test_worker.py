"""A unit on its own, without Ray, so that faults can be put inside it."""

import dataclasses

import pytest

import raypipe
from raypipe.pipeline import unit
from raypipe.pipeline import writing
from raypipe.pipeline.readers import lines
from raypipe.tokenize import fast
from raypipe.tokenize.encoder import cached_encoder
from tests.support import GPT2, cut, gpt2_documents, pieces


@pytest.fixture
def build_here(without_ray, tmp_path):
    return lambda inputs, **more: raypipe.build(
        inputs, tmp_path / "out", tokenizer=GPT2, progress=False, **more
    )


def test_a_difference_in_the_sample_redoes_the_unit_on_the_reference(build_here, monkeypatch, corpus, texts):
    honest = fast.FastEngine.encode

    def wrong_past_the_probes(self, batch):
        ids = honest(self, batch)
        if not (len(batch) and batch[0].as_py().startswith("The quick brown fox")):
            ids.values[:] += 1
        return ids

    cached_encoder.cache_clear()
    monkeypatch.setattr(fast.FastEngine, "encode", wrong_past_the_probes)
    data = build_here(corpus, packing={"strategy": "none"})
    assert pieces(data["train"]) == gpt2_documents(texts)
    assert data.stats["engine"] == "tokenizers"
    assert "differed on a sample of" in data.stats["notes"][0]


@pytest.mark.parametrize("lost", ["tokens", "records"])
def test_books_that_do_not_balance_publish_nothing(build_here, monkeypatch, corpus, tmp_path, lost):
    honest = writing.in_portions

    def lossy(*arguments):
        for rows, documents in honest(*arguments):
            yield (rows.slice(1, len(rows)), documents) if lost == "tokens" else (rows, documents - 1)

    monkeypatch.setattr(writing, "in_portions", lossy)
    with pytest.raises(raypipe.RaypipeError, match=f"do not balance: [0-9,]+ {lost} went in"):
        build_here(corpus)
    with pytest.raises(raypipe.ConfigError, match="No raypipe dataset"):
        raypipe.open(tmp_path / "out")


@pytest.mark.parametrize(("limit", "value"), [("SHARD_TOKENS", 10_000), ("SHARD_DOCUMENTS", 100)])
def test_a_long_unit_streams_into_several_shards(build_here, monkeypatch, corpus, texts, limit, value):
    monkeypatch.setattr(lines, "BATCH_BYTES", 3000)
    monkeypatch.setattr("raypipe.pipeline.documents.reading.BATCH_BYTES", 3000)
    monkeypatch.setattr(writing, limit, value)
    data = build_here(corpus, seq_len=128, splits={"train": 0.8, "test": 0.2})
    assert data.stats["units_built"] == 1
    assert data.stats["shards"] > 4
    assert sorted(pieces(data["train"]) + pieces(data["test"])) == sorted(cut(gpt2_documents(texts), 128))


def test_shards_that_the_driver_cannot_see_are_not_published(build_here, monkeypatch, corpus, tmp_path):
    honest = unit.run_unit

    def on_another_disk(job, task):
        return honest(dataclasses.replace(job, store=type(job.store)(job.store.root.parent / "other")), task)

    monkeypatch.setattr(unit, "run_unit", on_another_disk)
    with pytest.raises(raypipe.RaypipeError, match="storage that all nodes share"):
        build_here(corpus)
