import pytest

from tests.curation import page, removals, shard_names, write_records
from tests.pipeline.dedup.test_rules import sliding


@pytest.mark.parametrize("documents", [500_000, 12], ids=["one partition", "three"])
def test_the_shuffle_gives_the_same_and_the_driver_reads_no_signature(
    dedup, cluster, tmp_path, monkeypatch, documents
):
    texts = [*sliding(15), *sliding(15)[::-1], page(1), "short", "short"]
    write_records(tmp_path / "in/web/a.jsonl", dict(enumerate(texts)))
    write_records(tmp_path / "in/web/b.jsonl", {0: page(1) + " more"})
    here = dedup(output=tmp_path / "here", unit_bytes=5000)
    monkeypatch.setattr("raypipe.pipeline.dedup.rounds.PARTITION_DOCUMENTS", documents)
    monkeypatch.setattr("raypipe.formats.signatures.decode", None)
    data = dedup(executor="ray", unit_bytes=5000)
    assert len(removals(data)) == 24 and data.stats["repeated_ids"] == 1
    assert data._version == here._version and shard_names(data)
