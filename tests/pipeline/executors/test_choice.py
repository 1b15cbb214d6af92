"""Which executor runs, and that it makes no difference."""

import gzip
import json
import re
import sys
import tempfile
import threading
from concurrent.futures import ThreadPoolExecutor

import pytest

import raypipe
from raypipe.pipeline import runner
from tests.support import GPT2, gpt2_documents, jsonl, pieces, run, snapshot, write
from tests.town import documents, held, job_settings

BUILD = """
import json, sys, raypipe
from raypipe.pipeline import executors
executors.MIN_RAY_BYTES = int(sys.argv[2])
stats = raypipe.build(config=json.loads(sys.argv[1])).stats
print(stats["executor"], stats["run"]["executor"], "ray" in sys.modules)
"""


def in_a_new_process(town, limit, env=None, **settings):
    job = json.dumps(job_settings(town.inputs, town.output) | settings)
    with tempfile.TemporaryDirectory() as folder:  # tmp_path is too long for Ray's sockets
        result = run(sys.executable, "-c", BUILD, job, limit, env={"RAY_TMPDIR": folder, **(env or {})})
    assert result.returncode == 0, result.stderr
    return result.stdout.split(), re.search(r"^this run .*", result.stderr, re.M)[0]


def test_only_the_new_work_counts_and_little_of_it_needs_no_ray(town):
    town.put(*"abcdef")
    town.build()
    town.put("g")
    said, line = in_a_new_process(town, limit=1000)
    assert said == ["in_process", "in_process", "False"] and line.endswith(" s in process")
    assert held(raypipe.open(town.output)) == documents(*"abcdefg")
    assert in_a_new_process(town, limit=1000)[0] == ["None", "None", "False"]


def test_plan_counts_one_worker_in_process(town, cli):
    town.put(*"abcdef")
    assert json.loads(cli("plan", *town.arguments, "--json", "--set", "ray.workers=64")[1])["workers"] == 1


@pytest.mark.full
def test_more_work_starts_ray(town):
    town.put(*"abcdef")
    said, line = in_a_new_process(town, limit=1000)
    assert said == ["ray", "ray", "True"] and line.endswith(" s on Ray")


def test_in_process_leaves_a_configured_cluster_alone(town):
    town.put(*"abcdef")
    said, _ = in_a_new_process(town, 1000, {"RAY_ADDRESS": "ray://unused"}, executor="in_process")
    assert said == ["in_process", "in_process", "False"]


def test_tasks_run_in_the_callers_thread(town, monkeypatch):
    honest, threads = runner.run_task, []
    monkeypatch.setattr(runner, "run_task", lambda *a: threads.append(threading.get_ident()) or honest(*a))
    town.put(*"abcd")
    town.build()
    assert threads == [threading.get_ident()] * 2


def test_builds_in_two_threads_do_not_disturb_each_other(build, corpus, texts, tmp_path):
    def whole(name):
        return pieces(build(corpus, tmp_path / name, unit_bytes=5000, packing={"strategy": "none"})["train"])

    with ThreadPoolExecutor(2) as pool:
        assert list(pool.map(whole, "ab")) == [gpt2_documents(texts)] * 2


def test_auto_takes_a_ray_that_is_running(cluster, town):
    town.put("a")
    assert town.build(executor="auto").stats["executor"] == "ray"


@pytest.mark.parametrize(
    "splits", [{"train": 0.9, "test": 0.1}, {"train": {"rows": 50}}], ids=["fused", "quota"]
)
def test_both_write_the_same_bytes_in_every_pass(cluster, texts, tmp_path, splits):
    write(tmp_path / "in/large.jsonl.gz", gzip.compress(jsonl(texts[50:])))
    write(tmp_path / "in/small.jsonl", jsonl([*texts[:50], None, ""]))
    settings = {"tokenizer": GPT2, "seq_len": 128, "unit_bytes": 40_000, "splits": splits, "progress": False}
    for name in ("ray", "in_process"):
        formats = ["parquet", "mds", "megatron"]
        stats = raypipe.build(
            tmp_path / "in", tmp_path / name, executor=name, formats=formats, **settings
        ).stats
        assert stats["executor"] == name and "inflate" in stats["run"]["unit_stages"]
    assert snapshot(tmp_path / "ray") == snapshot(tmp_path / "in_process")


THREADS = """
import json, os, sys, time, raypipe, ray
from concurrent.futures import ThreadPoolExecutor

def build(executor, output):
    return raypipe.build(config=json.loads(sys.argv[1]), output=output, executor=executor).stats["executor"]

with ThreadPoolExecutor(3) as pool:
    builds = [pool.submit(build, "ray", name) for name in "ab"]
    while not (ray.is_initialized() or builds[0].done()):
        time.sleep(0.01)
    builds.append(pool.submit(build, "auto", "c"))
print(*(each.result() for each in builds), ray.is_initialized(), os.environ.get("PYTHONBREAKPOINT"))
"""


@pytest.mark.full
def test_a_ray_that_one_thread_starts_is_its_own_and_leaves_breakpoints_working(town, tmp_path):
    town.put(*"abcd")
    job = json.dumps(job_settings(town.inputs, town.output))
    result = run(sys.executable, "-c", THREADS, job, cwd=tmp_path, env={"PYTHONBREAKPOINT": "pdb.set_trace"})
    assert result.stdout.split() == ["ray", "ray", "in_process", "False", "pdb.set_trace"], result.stderr
    assert all(held(raypipe.open(tmp_path / name)) == documents(*"abcd") for name in "abc")
