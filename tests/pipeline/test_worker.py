"""Tasks with faults put inside them."""

import dataclasses

import pytest

import raypipe
from raypipe.pipeline import pack
from raypipe.pipeline.publishing import shard_files
from raypipe.pipeline.readers import lines
from raypipe.tokenize import fast
from raypipe.tokenize.encoder import _encoder
from tests.support import cut, gpt2_documents, pieces


def test_a_difference_in_the_sample_redoes_the_unit_on_the_reference(build, monkeypatch, corpus, texts):
    honest = fast.FastEngine.encode

    def wrong_past_the_probes(self, batch):
        ids = honest(self, batch)
        if not (len(batch) and batch[0].as_py().startswith("The quick brown fox")):
            ids.values[:] += 1
        return ids

    _encoder.cache_clear()
    monkeypatch.setattr(fast.FastEngine, "encode", wrong_past_the_probes)
    data = build(corpus, packing={"strategy": "none"})
    assert pieces(data["train"]) == gpt2_documents(texts)
    assert data.stats["engine"] == "tokenizers"
    assert "differed on a sample of" in data.stats["notes"][0]


@pytest.mark.parametrize("lost", ["tokens", "records"])
def test_accounts_that_do_not_balance_publish_nothing(build, monkeypatch, corpus, tmp_path, lost):
    honest = pack.in_portions

    def lossy(*arguments):
        for rows, documents in honest(*arguments):
            yield (rows.slice(1, len(rows)), documents) if lost == "tokens" else (rows, documents - 1)

    monkeypatch.setattr(pack, "in_portions", lossy)
    with pytest.raises(raypipe.RaypipeError, match=f"do not balance: [0-9,]+ {lost} went in"):
        build(corpus)
    with pytest.raises(raypipe.ConfigError, match="No raypipe dataset"):
        raypipe.open(tmp_path / "out")


@pytest.mark.parametrize(
    ("limit", "value"),
    [("publishing.shard_files.SHARD_TOKENS", 10_000), ("documents.run.SHARD_DOCUMENTS", 100)],
)
def test_a_long_unit_streams_into_several_shards(build, monkeypatch, corpus, texts, limit, value):
    monkeypatch.setattr(lines, "BATCH_BYTES", 3000)
    monkeypatch.setattr("raypipe.pipeline.documents.reading.BATCH_BYTES", 3000)
    monkeypatch.setattr(f"raypipe.pipeline.{limit}", value)
    data = build(corpus, seq_len=128, splits={"train": 0.8, "test": 0.2})
    assert data.stats["units_built"] == 1
    assert data.stats["shards"] > 4
    assert sorted(pieces(data["train"]) + pieces(data["test"])) == sorted(cut(gpt2_documents(texts), 128))


def test_shards_that_the_driver_cannot_see_are_not_published(build, monkeypatch, corpus, tmp_path):
    honest = shard_files.ShardFiles.__init__

    def on_another_disk(self, store, *arguments):
        honest(self, dataclasses.replace(store, root=store.root.parent / "other"), *arguments)

    monkeypatch.setattr(shard_files.ShardFiles, "__init__", on_another_disk)
    with pytest.raises(raypipe.RaypipeError, match="storage that all nodes share"):
        build(corpus)
