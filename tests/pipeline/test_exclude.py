"""Takedowns."""

import io
import subprocess

import numpy as np
import pyarrow.parquet as pq
import pytest

import raypipe
from tests.curation import is_balanced, page, removals, shard_names, write_records
from tests.support import GPT2, gpt2_documents, pieces, snapshot, write, write_jsonl

TEXTS = {f"{file}{n}": page(f"{file}{n}", 20) for file in "abc" for n in range(8)}
WHOLE = {"strategy": "none"}
JOBS = {
    "fused": {},
    "dedup": {"dedup": "near"},
    "quota": {"splits": {"train": 0.5, "validation": {"share": 0.5, "rows": 2}}},
    "tails": {
        "splits": {"train": {"rows": 5}},
        "packing": {"strategy": "concat", "seq_len": 250, "tail": "drop"},
    },
}


@pytest.fixture
def run(build, tmp_path):
    for file in "abc":
        write_records(tmp_path / f"in/{file}.jsonl", {k: text for k, text in TEXTS.items() if k[0] == file})

    def call(exclude=(), output=None, source=None, **job):
        sources = {"web": {"path": tmp_path / "in", "id_field": "id", **(source or {})}}
        return build(
            output=output, sources=sources, exclude=exclude, **{"unit_bytes": 2000, "packing": WHOLE, **job}
        )

    return call


@pytest.mark.parametrize("job", JOBS)
def test_a_takedown_gives_what_a_fresh_build_would_and_can_be_undone(run, tmp_path, job):
    first = run(**JOBS[job])
    for step, ids in enumerate([["b1"], ["b1", "b7", "c0"], ["c0"]]):
        data, fresh = (run(ids, output, **JOBS[job]) for output in (None, tmp_path / f"fresh{step}"))
        assert sorted(removals(data, "excluded")) == ids and is_balanced(data.stats)
        assert data._version.units == fresh._version.units and data._version.pool == fresh._version.pool
    assert shard_names(run(**JOBS[job])) == shard_names(first)


@pytest.mark.parametrize("job", ["fused", "dedup"])
def test_only_the_shard_that_held_it_is_written(run, cli, tmp_path, job):
    first = run(**JOBS[job])
    data = run(["b1"], **JOBS[job])
    assert pieces(data["train"]) == gpt2_documents([text for name, text in TEXTS.items() if name != "b1"])
    assert [old == new for old, new in zip(shard_names(first), shard_names(data), strict=True)] == [
        True,
        False,
        True,
    ]
    assert (data.version, data.stats["units_built"]) == (2, 1)
    assert data.stats["dropped_tokens"]["excluded"] == len(gpt2_documents([TEXTS["b1"]])[0])
    assert run(["b1"], **JOBS[job]).stats["run"]["status"] == "up_to_date"
    assert len(raypipe.open(data.url, 1)["train"]) == 24 and cli("verify", data.url)[0] == 0


@pytest.mark.parametrize("job", ["fused", "dedup", "quota"])
def test_gc_purges_the_tokens_and_the_excerpts(run, cli, tmp_path, job):
    def traces():
        files = snapshot(tmp_path / "out")
        tokens = np.array(gpt2_documents([TEXTS["b1"]])[0], np.uint16).tobytes()
        tables = [pq.read_table(io.BytesIO(data)) for name, data in files.items() if "/removed/" in name]
        excerpts = [text for table in tables for text in table["excerpt"].to_pylist()]
        return any(tokens in data for data in files.values()), TEXTS["a2"] in excerpts

    settings = {"steps": [{"where": "id <> 'a2'"}], **JOBS[job]}
    run(**settings)
    assert traces() == (True, True)
    data = run(["a2", "b1"], **settings)
    assert cli("gc", data.url, "--keep", 1, "--yes")[0] == 0
    assert traces() == (False, False)


@pytest.mark.parametrize("job", [{}, {"dedup": "exact"}])
def test_without_an_id_field_a_file_and_a_record_are_excluded(build, tmp_path, job):
    texts = list(TEXTS.values())
    file = write_jsonl(tmp_path / "in.jsonl", texts)
    build(file, unit_bytes=1000, packing=WHOLE, **job)
    data = build(file, unit_bytes=1000, packing=WHOLE, exclude=[f"{file}:20", f"{file}:25"], **job)
    assert pieces(data["train"]) == gpt2_documents(texts[:19] + texts[20:]) and data.stats["units_built"] == 1
    assert f'exclude: no record has 1 id of the 2 listed: "{file}:25"' in data.stats["notes"]


def test_a_list_is_read_as_people_save_it(run, tmp_path):
    file = write(tmp_path / "ids.txt", b"\xef\xbb\xbfa1\r\n\r\n b2 \r\nb2\r\xef\xbb\xbfc3")
    assert sorted(removals(run(file), "excluded")) == ["a1", "b2", "c3"]
    assert run(["c3", "b2", "a1"]).stats["run"]["status"] == "up_to_date"


def test_a_list_that_cannot_be_read_fails_before_any_work(run, tmp_path, no_tasks):
    wide = write(tmp_path / "ids.txt", "a1\n".encode("utf-16"))
    for exclude, message in [
        (wide, "not text in UTF-8"),
        ("a1", "one id goes in a list"),
        ([1.5], "1.5 is neither"),
        (tmp_path, "exclude"),
    ]:
        with pytest.raises(raypipe.ConfigError, match=message):
            run(exclude)


def test_the_pool_serves_where_the_input_is_gone_and_otherwise_the_build_says_so(run, tmp_path):
    run(), run(output=tmp_path / "pooled", dedup="exact")
    (tmp_path / "in/b.jsonl").unlink()
    assert removals(run(["b1"], tmp_path / "pooled", dedup="exact", on_deleted_input="keep"), "excluded")
    with pytest.raises(raypipe.RaypipeError, match=r"built together with .*b\.jsonl"):
        run(["b1"], on_deleted_input="keep")


def test_work_that_was_finished_under_another_list_is_not_published(run, tmp_path):
    write(tmp_path / "in/d.jsonl", b"{" * 1500)
    with pytest.raises(raypipe.RaypipeError, match=r"d\.jsonl"):
        run(["a1"])
    (tmp_path / "in/d.jsonl").unlink()
    data = run(["b1"])
    assert list(removals(data, "excluded")) == ["b1"] and data.stats["units_built"] == 2


@pytest.mark.parametrize("way", ["file", "flag"])
def test_ids_in_yaml_are_taken_as_they_are_typed(cli, tmp_path, way):
    ids = ["000123", "1_000", "12:30", "0x1F", "1.50", "no", "2024-01-01", "7"]
    file = write_records(tmp_path / "a.jsonl", dict.fromkeys([*ids, "83", "1000", "750", "31"], "text"))
    job, listed = f"sources: {{web: {{path: {file}, id_field: id}}}}\n", f"[{', '.join(ids)}]"
    config = write(tmp_path / "job.yaml", (job + f"exclude: {listed}" * (way == "file")).encode())
    flags = ["--set", f"exclude={listed}"] * (way == "flag")
    assert cli("build", "--config", config, "-o", tmp_path / "out", "--tokenizer", GPT2, *flags)[0] == 0
    assert list(removals(raypipe.open(tmp_path / "out"), "excluded")) == ids


def test_a_takedown_is_not_undone_by_compressing_its_file(build, tmp_path):
    file = write_jsonl(tmp_path / "in/a.jsonl", list(TEXTS.values()))
    job = {"packing": WHOLE, "splits": {"train": 0.5, "test": 0.5}, "split_by": "id"}
    first = build(file.parent, exclude=[f"{file}:2"], **job)
    subprocess.run(["gzip", file], check=True)
    with pytest.raises(raypipe.ConfigError, match="Put the new name in those ids"):
        build(file.parent, exclude=[f"{file}:2"], **job)
    second = build(file.parent, exclude=[f"{file}.gz:2"], **job)
    assert all(pieces(first[split]) == pieces(second[split]) for split in first)
