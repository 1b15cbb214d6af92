"""Sending functions, evaluation sets and exclusions."""

import json
import pickle
from dataclasses import replace
from pathlib import Path

import datasets
import pytest
import yaml

import raypipe
from raypipe.config import load_config
from raypipe.pipeline.steps import make_steps, recorded
from raypipe.submission.request import make_request, with_functions
from tests.support import COMMAND, GPT2, jsonl, run, write
from tests.town import documents, held, texts_of

JOB = {"sources": {"web": "s3://raw/web"}, "output": "s3://tokens/web", "tokenizer": GPT2}


def request(**more):
    return make_request(load_config({**JOB, **more}), False, False)


def received(sent, folder):
    for name, content in sent.files.items():
        write(folder / name, content)
    return load_config(with_functions(yaml.safe_load(yaml.safe_dump(sent.settings)), folder))


def test_steps_mean_the_same_on_the_cluster(tmp_path):
    module = write(tmp_path / "cleaning.py", b"def keep(records, among): return records")
    own = {
        "function": f"{module}:keep",
        "options": {"among": (Path("a"), {1})},
        "batched": True,
        "version": 2,
    }
    job = {
        "sources": {"web": {"path": "s3://raw/web", "steps": [{"python": own | {"name": "mine"}}]}},
        "steps": [lambda record: record, {"where": "n > 1", "name": "small"}, "gopher_quality"],
    }
    expected, sent = recorded(make_steps(load_config(JOB | job))["web"]), request(**job)
    module.unlink()
    assert recorded(make_steps(received(sent, tmp_path / "job"))["web"]) == expected


def test_the_name_follows_the_code_and_its_options(tmp_path):
    def name(source, **options):
        path = write(tmp_path / "cleaning.py", f"def keep(record, n=0): return {source}".encode())
        return request(steps=[{"python": {"function": f"{path}:keep", "options": options}}]).name

    assert name("record") == name("record  # a remark")
    assert len({name("record"), name("None"), name("record", n=1)}) == 3


def test_another_python_is_refused(tmp_path):
    sent = request(steps=[lambda record: record])
    files = {
        name: pickle.dumps(replace(pickle.loads(each), python="3.0")) for name, each in sent.files.items()
    }
    with pytest.raises(raypipe.ConfigError, match=r"steps\.0\.python: .*sent from Python 3\.0"):
        make_steps(received(replace(sent, files=files), tmp_path))


def test_paths_become_absolute_and_credentials_stay(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    (tmp_path / "saved").mkdir()
    remote = {"path": "s3://evals/a", "storage_options": {"secret": "hidden"}}
    against = ["evals/a.jsonl", remote, {"dataset": "saved"}, {"dataset": "some/name"}]
    dedup = {"mode": "near", "prefer": ["web"]}
    sent = request(exclude="ids.txt", decontaminate={"against": against}, dedup=dedup)
    assert "hidden" not in repr(sent) and sent.withheld == ["decontaminate.against.1.storage_options.secret"]
    config = received(sent, tmp_path)
    assert [each.dataset or each.path[0] for each in config.decontaminate.against] == [
        *(f"{tmp_path}/evals/a.jsonl", "s3://evals/a", f"{tmp_path}/saved", "some/name")
    ]
    assert (config.exclude, config.dedup) == (
        f"{tmp_path}/ids.txt",
        load_config(JOB | {"dedup": dedup}).dedup,
    )
    assert received(request(exclude=["https://a/b?id=1", 7]), tmp_path).exclude == ("7", "https://a/b?id=1")


def with_options(**options):
    return {"steps": [{"python": {"function": lambda record, **_: record, "options": options}}]}


@pytest.mark.parametrize(
    ("unfit", "key"),
    [
        ({"exclude": "https://store/ids.txt?signature=hidden"}, "exclude"),
        ({"decontaminate": {"against": "https://store/a.jsonl?signature=hidden"}}, "decontaminate.against"),
        ({"decontaminate": {"against": [datasets.Dataset.from_dict({"a": ["hidden"]})]}}, "against.0"),
        (with_options(eos_token="a", api_key="hidden"), "steps.0.python.options.api_key"),
        (with_options(model={"url": "https://me:hidden@store"}), "options.model.url"),
        ({"steps": [{"python": "absent:function"}]}, "steps.0.python"),
    ],
)
def test_what_cannot_be_sent_is_refused(unfit, key):
    with pytest.raises(raypipe.ConfigError, match=key) as error:
        request(**unfit)
    assert "hidden" not in str(error.value)


@pytest.mark.full
def test_a_curated_job_on_a_cluster_that_lacks_its_module(remote_job, service, bucket, tmp_path):
    write(tmp_path / "lists.py", f"UNWANTED = {set(texts_of('a'))}".encode())
    source = "import lists\ndef keep(record): return None if record['text'] in lists.UNWANTED else record"
    write(tmp_path / "cleaning.py", source.encode())
    write(tmp_path / "evals.jsonl", jsonl(texts_of("b")))
    write(tmp_path / "ids.txt", b"unknown\n")
    bucket.put("in/copy.jsonl", jsonl(texts_of("c")))
    job = remote_job | {"steps": [{"where": "id >= 0"}, {"python": "cleaning:keep"}], "dedup": "exact"}
    job |= {"decontaminate": {"against": "evals.jsonl", "ngram": 8}, "exclude": "ids.txt"}
    write(tmp_path / "job.yaml", json.dumps(job).encode())
    result = run(*COMMAND, "submit", "--config", "job.yaml", "--address", service.url, cwd=tmp_path)
    assert result.returncode == 0, result.stderr
    assert held(raypipe.open(f"{bucket.url}/out", storage_options=bucket.options)) == documents(*"cdefgh")

    other = remote_job | {"output": f"{bucket.url}/other"}
    with pytest.raises(raypipe.RaypipeError, match=r'(?s)jsonl, line 1: .*KeyError.*record\["absent"\]'):
        raypipe.submit(config=other, steps=[lambda record: record["absent"]], address=service.url)
