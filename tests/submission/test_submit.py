import json
import signal
import subprocess
import sys
from collections import Counter
from functools import partial

import datasets
import pytest

import raypipe
from raypipe.config import load_config
from raypipe.submission import jobs_api
from raypipe.submission.request import make_request
from tests.proxy import Gate, Proxy
from tests.service import get
from tests.support import COMMAND, GPT2, free_port, run, wait_until, write
from tests.town import documents, held

JOB = {"sources": {"web": "s3://raw/web"}, "output": "s3://tokens/web", "tokenizer": GPT2}


def request(**more):
    return make_request(load_config({**JOB, **more}), False, False)


def test_what_is_sent_means_the_same_on_the_cluster(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    write(tmp_path / "tokenizer.json", b"{}")
    same = {"packing": {"strategy": "none"}, "unit_bytes": "1MB", "splits": {"no": 0.5, "1": 0.5}}
    sent = request(
        output="out", sources={"a": "in/*.txt"}, tokenizer="tokenizer.json", ray={"address": "local"}, **same
    )
    absolute = {"output": tmp_path / "out", "sources": {"a": tmp_path / "in/*.txt"}}
    assert load_config(sent.settings) == load_config(
        {**absolute, "tokenizer": tmp_path / "tokenizer.json", **same}
    )


def test_credentials_are_left_out():
    options = {
        "endpoint_url": "http://store",
        "secret": "hidden",
        "client_kwargs": {"aws_session_token": "hidden"},
    }
    sent = request(storage_options=options, sources={"web": {"path": "s3://a/b", "storage_options": options}})
    assert "hidden" not in repr(sent) and len(sent.withheld) == 4
    assert sent.settings["storage_options"] == {"endpoint_url": "http://store", "client_kwargs": {}}
    assert options["secret"] == "hidden"


@pytest.mark.parametrize(
    "unfit",
    [
        {"storage_options": {"s3_additional_kwargs": {"SSECustomerKey": "hidden"}}},
        {"storage_options": {"headers": {"X-Api": "hidden"}}},
        {"storage_options": {"endpoint_url": "http://me:hidden@store"}},
        {"sources": {"web": "https://store/a.jsonl?signature=hidden"}},
        {"sources": {"web": "zip://a.jsonl::https://store/a.zip?signature=hidden"}},
        {"output": "sftp://me:hidden@store/out"},
        {"storage_options": {"session": object()}},
        {"sources": {"web": {"dataset": datasets.Dataset.from_dict({"text": ["hidden"]})}}},
    ],
)
def test_what_cannot_be_sent_or_left_out_is_refused(unfit):
    with pytest.raises(raypipe.ConfigError) as error:
        request(**unfit)
    assert "hidden" not in str(error.value)


def test_an_address_that_is_wrong(monkeypatch):
    with pytest.raises(raypipe.ConfigError, match="Give the dashboard's"):
        raypipe.submit(config=JOB, address="127.0.0.1:6379")
    monkeypatch.setattr(jobs_api, "CONNECT_SECONDS", 0.1)
    with pytest.raises(raypipe.RaypipeError, match=r"Cannot use the Jobs API at http://127\.0\.0\.1"):
        raypipe.submit(config=JOB, address=f"http://127.0.0.1:{free_port()}")


@pytest.fixture
def job(remote_job, service, bucket, tmp_path):
    """Four units, in a config that holds credentials. Gives the command."""
    config = remote_job | {"storage_options": {key: bucket.options[key] for key in ("key", "secret")}}
    path = write(tmp_path / "job.yaml", json.dumps(config).encode())
    return [*COMMAND, "submit", "--config", str(path), "--address", service.url, "--json"]


def start(command):
    return subprocess.Popen(command, stdout=subprocess.PIPE, stderr=subprocess.PIPE, text=True)


@pytest.mark.full
def test_a_retry_reattaches_and_no_secret_reaches_the_cluster(service, bucket, job):
    service.proxy.fault = gate = Gate("PUT", "/out/parquet/", after=1)
    before = len(service.jobs())
    with start(job) as first:
        gate.wait()
        assert any("Building 4 units" in line for line in first.stderr)  # while the job runs
        first.kill()
    with start(job) as second:
        assert any("Reattached" in line for line in second.stderr)
        gate.open()
        out, err = second.communicate()
    assert second.returncode == 0, err
    assert (json.loads(out)["units_built"], len(service.jobs())) == (4, before + 1)
    assert held(raypipe.open(f"{bucket.url}/out", storage_options=bucket.options)) == documents(*"abcdefgh")

    secret = bucket.options["secret"]
    assert secret not in get(f"{service.url}/api/jobs/") + out + err
    files = [path for path in service.folder.glob("ray/session_2*/**/*") if path.is_file()]
    assert any("job-driver" in path.name for path in files)
    assert [path for path in files if path.exists() and secret.encode() in path.read_bytes()] == []


@pytest.mark.full
@pytest.mark.parametrize("how", ["command", "function", "by someone else"])
def test_a_stopped_job_is_no_success_and_the_next_one_resumes(service, bucket, job, how):
    service.proxy.fault = gate = Gate("PUT", "/out/parquet/", after=2)
    program = f"import raypipe; raypipe.submit(config={job[-4]!r}, address={service.url!r})"
    with start([sys.executable, "-c", program] if how == "function" else job) as submitter:
        gate.wait()
        if how == "by someone else":
            jobs_api.JobsApi(service.url).stop(service.jobs()[-1]["submission_id"])
        else:
            submitter.send_signal(signal.SIGTERM)
        err = submitter.communicate(timeout=100)[1]
    gate.open()
    assert submitter.returncode == (1 if how == "by someone else" else 143), err
    assert service.jobs()[-1]["status"] == "STOPPED"
    if how == "function":
        stats = raypipe.submit(config=job[-4], address=service.url, progress=False)
        assert (stats["version"], stats["units_reused"], stats["units_built"]) == (1, 2, 2)


@pytest.mark.full
def test_the_exit_status_follows_the_job_on_each_retry(service, bucket, job):
    assert run(*job, env={"RAY_AUTH_TOKEN": "wrong"}).stderr.strip().endswith("to the cluster's.")
    bucket.put("in/a.jsonl", b"oops\n")
    for _ in range(2):
        # Ray would take this variable over --address.
        result = run(*job, env={"RAY_ADDRESS": f"http://127.0.0.1:{free_port()}"})
        assert (result.returncode, result.stdout) == (1, "")
        assert result.stderr.splitlines()[-1].startswith(f"raypipe: {bucket.url}/in/a.jsonl, line 1"), (
            result.stderr
        )
    assert run(*job, "--set", f"sources.web={bucket.url}/absent").returncode == 2


@pytest.mark.full
def test_an_outage_of_the_jobs_api_fails_nothing_and_repeats_nothing(service, job):
    before = len(service.jobs())
    service.proxy.fault = gate = Gate("PUT", "/out/parquet/")
    with Proxy(service.url) as api:
        posts = iter(["lost reply"])
        api.fault = lambda request: next(posts, None) if request.method == "POST" else None
        with start([*job, "--address", api.url]) as submitter:
            gate.wait()
            api.fault, seen = lambda _: "reset", len(api.requests)
            gate.open()
            wait_until(lambda: len(api.requests) > seen + 1 and service.jobs()[-1]["status"] == "SUCCEEDED")
            api.fault = lambda _: None
            err = submitter.communicate(timeout=100)[1]
    assert submitter.returncode == 0, err
    assert (err.count("Building 4 units"), len(service.jobs())) == (1, before + 1)


@pytest.mark.full
def test_a_500_at_every_call_fails_nothing_and_repeats_nothing(service, job):
    before, seen = len(service.jobs()), Counter()

    def first_of_each(request):
        seen[request.method, request.path] += 1
        if request.method == "POST" and seen["POST", request.path] == 2:
            return "lost reply"  # so the third meets the job that the second started
        return "server error" if seen[request.method, request.path] == 1 else None

    with Proxy(service.url) as api:
        api.fault = first_of_each
        stats = raypipe.submit(config=job[-4], address=api.url, progress=False)
    assert (stats["units_built"], len(service.jobs())) == (4, before + 1)
    assert min(seen.values()) > 1 and seen["POST", "/api/jobs/"] == 3


@pytest.mark.full
def test_a_job_is_stopped_despite_a_500(service, job):
    service.proxy.fault = gate = Gate("PUT", "/out/parquet/")
    with Proxy(service.url) as api, start([*job, "--address", api.url]) as submitter:
        gate.wait()
        errors = ["server error"] * 2
        api.fault = lambda request: errors.pop() if request.path.endswith("/stop") and errors else None
        submitter.send_signal(signal.SIGTERM)
        submitter.communicate(timeout=100)
    gate.open()
    assert (errors, submitter.returncode, service.jobs()[-1]["status"]) == ([], 143, "STOPPED")


@pytest.mark.full
def test_lasting_500s_come_to_an_end_but_not_those_of_a_running_jobs_log(service, job, monkeypatch):
    monkeypatch.setattr(jobs_api, "OUTAGE_SECONDS", 0.1)
    with Proxy(service.url) as api:
        for part, message in {"/api/jobs/": "Cannot use the Jobs API", "/logs": "ended as SUCCEEDED"}.items():
            api.fault = lambda request: "server error" if part in request.path else None  # noqa: B023
            with pytest.raises(raypipe.RaypipeError, match=f"{message}.*status code 500") as error:
                raypipe.submit(config=job[-4], address=api.url, progress=False)
            assert not isinstance(error.value, raypipe.ConfigError)


@pytest.mark.full
def test_a_request_that_the_agent_refuses_is_not_sent_again(service):
    """The dashboard passes the agent's 400 on as a 500, with a traceback."""
    with Proxy(service.url) as proxy:
        api = jobs_api.JobsApi(proxy.url)
        refused = partial(api._client.submit_job, entrypoint="true", entrypoint_label_selector={"-": "-"})
        with pytest.raises(raypipe.RaypipeError, match="status code 500: ValueError: Invalid label"):
            api._patiently(refused, 20)
    assert sum(request.method == "POST" for request in proxy.requests) == 1
