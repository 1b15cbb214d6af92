"""Each command as a call, and what it returns."""

import copy
import io
import json
import pickle
import typing
from xml.etree import ElementTree

import pytest
import torch
import yaml

import raypipe
from raypipe import ConfigError
from raypipe.cli.arguments import _HELP
from tests.support import GPT2, gpt2_documents, pieces, write_jsonl

TEXTS = ["one <script>alert(1)</script>", "two", "two", "three $x$"]
PASSING = ("seconds", "cpu_seconds", "sources")  # estimates of time


@pytest.fixture
def job(tmp_path):
    source = {"path": str(write_jsonl(tmp_path / "in/a.jsonl", TEXTS)), "id_field": "id"}
    settings = {
        "tokenizer": GPT2,
        "dedup": "exact",
        "executor": "in_process",
        "packing": {"strategy": "none"},
    }
    return settings | {"output": str(tmp_path / "<b>out"), "sources": {"web": source}}


@pytest.fixture
def data(job):
    return raypipe.build(**job, progress=False)


def test_every_command_is_a_function():
    assert {command.__name__ for command in _HELP} <= set(raypipe.__all__)


def test_a_call_returns_what_its_command_prints(data, job, cli, tmp_path, capsys):
    url, page, copied, state = data.url, tmp_path / "page.html", tmp_path / "copy", tmp_path / "state.json"
    (config := tmp_path / "job.yaml").write_text(yaml.safe_dump(job))
    state.write_text(json.dumps(raypipe.dataloader(data, shuffle="blocks").state_dict()))
    calls = {
        ("plan", "--config", config): lambda: raypipe.plan(**job),
        ("inspect", url, "--row", 0): lambda: raypipe.inspect(data, row=0),
        ("inspect", "--state", state, "--step", 1): lambda: raypipe.inspect(state=state, step=1),
        ("find", url, 2, "none"): lambda: raypipe.find(data, [2, "none"]),
        ("report", url, "-o", page): lambda: raypipe.report(data, page),
        ("verify", url): lambda: raypipe.verify(data),
        ("export", url, copied): lambda: raypipe.export(data, copied),
        ("pin", url, "--name", "a"): lambda: raypipe.pin(data, name="a"),
        ("gc", url): lambda: raypipe.gc(data),
    }
    for command, call in calls.items():
        capsys.readouterr()
        result = call()
        assert capsys.readouterr() == ("", "")
        found, printed = json.loads(json.dumps(result)), json.loads(cli(*command, "--json")[1])
        assert found.keys() == printed.keys()
        assert all(found[key] == printed[key] for key in found.keys() - PASSING)
        assert cli(*command)[1] == f"{result}\n"
        check_result(result)


def check_result(result):
    types = typing.get_type_hints(type(result))
    assert result.keys() <= types.keys()
    for key, kind in types.items():
        assert getattr(result, key) is result.get(key)
        assert key in result or type(None) in typing.get_args(kind), key
        assert kind not in (int, str, bool) or type(result[key]) is kind, key
    assert not {"script", "pre/b"} & {
        each.tag for each in ElementTree.fromstring(f"<p>{result._repr_html_()}</p>").iter()
    }


def test_stats_still_serve_as_a_dict(data):
    check_result(stats := data.stats)
    assert stats.tokens == stats["tokens"] == sum(map(len, gpt2_documents(dict.fromkeys(TEXTS))))
    assert repr(stats) == repr(dict(stats)) and copy.deepcopy(stats) == stats
    assert yaml.safe_load(yaml.safe_dump(stats)) == json.loads(json.dumps(stats)) == stats
    assert type(pickle.loads(pickle.dumps(stats))) is dict
    torch.save({"data": stats}, checkpoint := io.BytesIO())
    assert torch.load(io.BytesIO(checkpoint.getvalue()), weights_only=True) == {"data": stats}


def test_the_life_of_a_version(data, job, tmp_path):
    write_jsonl(tmp_path / "in/a.jsonl", ["four"])
    later = raypipe.build(**job, progress=False)
    assert raypipe.pin(data).versions == [1]  # an open dataset means its own version
    assert raypipe.gc(later, keep=1, yes=True).kept_versions == [1, 2]
    raypipe.export(data, tmp_path / "copy")
    check_result(raypipe.unpin(data.url))
    dry = raypipe.gc(later, keep=1)
    assert dry.versions == [1] and "Pass yes=True" in str(dry) and raypipe.verify(data).ok
    with pytest.raises(ConfigError, match="yes must be True or False"):
        raypipe.gc(later, keep=1, yes="no")
    assert raypipe.gc(later, keep=1, yes=True).kept_versions == [2]
    assert pieces(raypipe.open(tmp_path / "copy")["train"]) == gpt2_documents(dict.fromkeys(TEXTS))


def test_damage_is_returned(data, tmp_path):
    (shard,) = tmp_path.glob("*out/parquet/*/*/*")
    shard.unlink()
    result = raypipe.verify(data.url)
    assert not result.ok and result.problems == [{"file": str(shard), "cause": "it is missing"}]
    check_result(result)


def test_removals_are_read_as_they_are_used(data):
    removed = raypipe.removed(data, reason="duplicate")
    assert [(each["id"], each["match"]) for each in removed] == [("2", "1")]
    assert removed.to_arrow().equals(data.removed()) and "duplicate" in removed._repr_html_()


def test_storage_options_reach_every_call(job, bucket, tmp_path):
    url, reach = f"{bucket.url}/out", {"storage_options": bucket.options}
    data = raypipe.build(**job | {"output": url}, **reach, progress=False)
    assert raypipe.verify(url, **reach).ok and raypipe.pin(url, **reach).versions == [1]
    assert raypipe.gc(data, yes=True).kept_versions == raypipe.unpin(url, **reach).versions == [1]
    assert (
        raypipe.export(url, f"{bucket.url}/copy", **reach).files == raypipe.export(data, tmp_path / "c").files
    )
    assert raypipe.report(data, f"{bucket.url}/page.html").bytes == bucket.fs.size(f"{bucket.url}/page.html")


def test_keywords_that_are_no_options(job, data):
    with pytest.raises(ConfigError, match=r'unknown key "dedupe"\. Did you mean "dedup"'):
        raypipe.build(**job, dedupe="near")
    with pytest.raises(ConfigError, match='Did you mean "batch_size"'):
        raypipe.dataloader(data, batchsize=2)
    short = raypipe.build(**job, **{"packing.seq_len": 2}, overrides=["formats=mds"], rebuild=True)
    assert max(short["train"].lengths) == 2 and short.stats.formats == ["mds"]
