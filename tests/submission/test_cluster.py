"""`ray job submit` with the files in jobs/, against real clusters and MinIO."""

import json
import os
import re
import shlex
import signal
import subprocess
import sys
import tempfile
import tomllib
from pathlib import Path

import pytest
import yaml
from packaging.requirements import Requirement

import raypipe
from tests.proxy import Gate, Proxy
from tests.service import get, put_example_inputs
from tests.support import (
    COMMAND,
    GPT2,
    REPOSITORY,
    aws_environment,
    cut,
    environment,
    free_port,
    gpt2_documents,
    jsonl,
    pieces,
    run,
    wait_until,
)


def test_the_runtime_environment_lists_the_dependencies():
    declared = tomllib.loads((REPOSITORY / "pyproject.toml").read_text())["project"]["dependencies"]
    listed = yaml.safe_load((REPOSITORY / "jobs/runtime-env.yaml").read_text())["pip"]
    assert set(map(Requirement, listed)) == {
        each for each in map(Requirement, declared) if each.name != "ray"
    }


def test_every_example_config_has_a_test():
    assert {path.name for path in REPOSITORY.glob("jobs/*.yaml")} == {
        "cepe.yaml",
        "chat.yaml",
        "mix.yaml",
        "modernbert.yaml",
        "nightly.yaml",
        "runtime-env.yaml",
        "web.yaml",
    }


@pytest.mark.full
def test_two_nodes_one_of_them_killed_give_the_bytes_of_a_local_build(
    service, bucket, build, texts, tmp_path
):
    for part in range(12):
        bucket.put(f"in/{part:02}.jsonl", jsonl(texts[part::12]))
    job = (f"{bucket.url}/in", "-o", f"{bucket.url}/out", "--tokenizer", GPT2, "--set", "unit_bytes=8KB")
    command = [Path(sys.executable).with_name("ray"), "job", "submit", "--address", service.url]
    command += ["--working-dir", ".", "--", "python", "jobs/build.py", *job]

    with Proxy(bucket.options["endpoint_url"]) as other, open(tmp_path / "log", "w") as log:
        # The head waits in its second unit until the other node is half through its third.
        service.proxy.fault = head = Gate("PUT", "/out/parquet/", after=1)
        other.fault = doomed = Gate("PUT", "/out/mds/", after=2)
        node = service.command(f"add {other.url}")
        with subprocess.Popen(command, cwd=REPOSITORY, stdout=log, stderr=log) as submitter:
            try:
                doomed.wait()
            finally:
                service.command("kill")
                head.open()
        doomed.open()
    assert submitter.returncode == 0, (tmp_path / "log").read_text()

    (record,) = (
        json.loads(bucket.fs.cat_file(path)) for path in bucket.fs.ls(f"{bucket.url}/out/.raypipe/runs")
    )
    assert record["units_by_node"].keys() == {service.head, node}
    lost = next(request.path for request in reversed(other.requests) if "/out/mds/" in request.path)
    assert lost in {request.path for request in service.proxy.requests if request.method == "PUT"}
    assert record["unit_stages"].keys() >= {"read", "tokenize", "pack", "write"}
    local = build(f"{bucket.url}/in", f"{bucket.url}/local", unit_bytes="8KB", storage_options=bucket.options)
    assert bucket.snapshot("out") == bucket.snapshot("local")
    assert sorted(pieces(local["train"])) == sorted(cut(gpt2_documents(texts), 2048))

    def counted(name):
        line = rf'^ray_raypipe_{name}_total{{.*output="{bucket.url}/out".*}} (\S+)$'
        return sum(map(float, re.findall(line, get(service.metrics_url), re.M)))

    wait_until(lambda: counted("tokens") == local.stats["tokens"], 60)
    assert counted("units") == local.stats["units_built"]


@pytest.fixture(scope="module")
def bare_cluster(s3_options):
    """One node that has Ray and nothing else, and finds packages in a folder of wheels."""
    programs, dashboard = environment(".venv-node"), free_port()
    assert run(programs / "python", "-c", "import raypipe", cwd="/").returncode == 1
    with tempfile.TemporaryDirectory(prefix="ray", ignore_cleanup_errors=True) as folder:
        settings = {
            **aws_environment(s3_options),
            "PATH": f"{programs}{os.pathsep}{os.environ['PATH']}",
            "RAY_TMPDIR": folder,
            "PIP_NO_INDEX": "1",
            "PIP_FIND_LINKS": str(REPOSITORY / ".tools/wheels"),
        }
        command = [programs / "ray", "start", "--head", "--block", "--num-cpus=1", f"--port={free_port()}"]
        command += [f"--dashboard-port={dashboard}", "--dashboard-agent-listen-port=0"]
        with subprocess.Popen(command, env=os.environ | settings, cwd=folder, start_new_session=True) as head:
            try:
                wait_until(lambda: get(f"http://127.0.0.1:{dashboard}/api/jobs/"))
                yield f"http://127.0.0.1:{dashboard}"
            finally:
                os.killpg(head.pid, signal.SIGKILL)


@pytest.mark.full
def test_the_readmes_command_on_a_node_without_raypipe(bare_cluster, s3_options):
    web, books = put_example_inputs(s3_options)
    readme = (REPOSITORY / "README.md").read_text().replace("\\\n", "")
    line = re.search(r"^ray (job submit .*)", readme, re.M)[1].replace("http://127.0.0.1:8265", bare_cluster)
    result = run(environment(".venv-node") / "ray", *shlex.split(line), cwd=REPOSITORY)
    assert result.returncode == 0, result.stdout + result.stderr
    data = raypipe.open("s3://tokens/mix", storage_options=s3_options)
    found = pieces(data["train"]) + pieces(data["validation"])
    assert sorted(found) == sorted(cut(gpt2_documents(web + books), 2048))


@pytest.mark.full
def test_submit_on_a_node_without_raypipe(bare_cluster, s3_options):
    web, _ = put_example_inputs(s3_options)
    command = (*COMMAND, "submit", "--config", REPOSITORY / "jobs/nightly.yaml", "--address", bare_cluster)
    result = run(*command)
    assert result.returncode == 1 and "pass --install" in result.stderr
    result = run(*command, "--install")
    assert result.returncode == 0, result.stderr
    rows = raypipe.open("s3://tokens/nightly", storage_options=s3_options)["train"]
    assert [id_ for piece in pieces(rows) for id_ in piece] == [
        id_ for ids in gpt2_documents(web) for id_ in ids
    ]
