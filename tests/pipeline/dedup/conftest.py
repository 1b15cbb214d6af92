import pytest

from raypipe.pipeline.dedup import rounds


@pytest.fixture(params=[500_000, 3], ids=["one partition", "many"])
def partitions(request, monkeypatch):
    monkeypatch.setattr(rounds, "PARTITION_DOCUMENTS", request.param)


@pytest.fixture
def dedup(build, tmp_path):
    """Builds whole documents from each folder in tmp_path/in, with a unit for about every file."""

    def run(setting="near", output=None, own=None, **job):
        folders = sorted((tmp_path / "in").iterdir())
        sources = {f.name: {"path": f, "id_field": "id", **(own or {}).get(f.name, {})} for f in folders}
        job = {"packing": {"strategy": "none", "seq_len": None}, "unit_bytes": 1000, **job}
        return build(output=output, sources=sources, dedup=setting, **job)

    return run
