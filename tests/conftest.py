"""Shared parts: Ray, one S3 server, and an environment in which nothing looks beyond this machine."""

import os
import secrets
import shutil
import subprocess
import sys
import tempfile
import time
import urllib.request
from functools import cache, partial
from pathlib import Path

import pytest

# Set before any library is imported. Ray asks cloud metadata services which cloud it is on unless
# ~/ray_bootstrap_config.yaml exists, so the tests get a home of their own that has one.
_HOME = Path(tempfile.mkdtemp(prefix="raypipe-home-"))
(_HOME / "ray_bootstrap_config.yaml").write_text("{}")
os.environ.setdefault(
    "HF_HOME", str(Path(os.environ.get("XDG_CACHE_HOME", Path.home() / ".cache"), "huggingface"))
)
_CLOUDS = ("AWS_", "AZURE_", "GOOGLE_", "GCE_", "GCSFS_", "CLOUDSDK_", "STORAGE_EMULATOR_HOST", "FSSPEC_")
for _key in [key for key in os.environ if key.startswith((*_CLOUDS, "RAY_", "RANK", "WORLD_SIZE"))]:
    del os.environ[_key]
os.environ.update(
    HOME=str(_HOME),
    XDG_CACHE_HOME=str(_HOME / "cache"),
    HF_DATASETS_CACHE=str(_HOME / "datasets"),
    RAY_AUTH_TOKEN=secrets.token_hex(16),
    RAY_USAGE_STATS_ENABLED="0",
    RAY_ENABLE_WINDOWS_OR_OSX_CLUSTER="0",  # Ray takes 127.0.0.1 as the node's address
    RAY_ENABLE_UV_RUN_RUNTIME_ENV="0",
    AWS_EC2_METADATA_DISABLED="true",
    NO_GCE_CHECK="true",
    GCSFS_NO_TELEMETRY="1",  # it would ask a metadata service what it runs on
    FSSPEC_GS_TOKEN="anon",
    AZURE_STORAGE_ANON="true",  # rather than look for a managed identity
    HF_HUB_OFFLINE="1",
    HF_HUB_DISABLE_TELEMETRY="1",
    HF_UPDATE_DOWNLOAD_COUNTS="false",
    MINIO_UPDATE="off",
    MINIO_BROWSER="off",
)

from hypothesis import HealthCheck, settings  # noqa: E402

from tests import library  # noqa: E402
from tests.blocks import build_many  # noqa: E402
from tests.proxy import Proxy  # noqa: E402
from tests.service import Service  # noqa: E402
from tests.support import GPT2, Bucket, free_port, hub_file, jsonl, real_texts, write, write_jsonl  # noqa: E402
from tests.town import Town, job_settings, texts_of  # noqa: E402

settings.register_profile(
    "seeded", derandomize=True, database=None, deadline=None, suppress_health_check=list(HealthCheck)
)
settings.load_profile("seeded")


def pytest_make_parametrize_id(val, argname):
    """Bytes may hold a time, as gzip's do, and then two test processes would name a test differently."""
    return argname if isinstance(val, bytes) else None


def pytest_unconfigure():
    shutil.rmtree(_HOME, ignore_errors=True)


@pytest.fixture(scope="module")
def cluster():
    """While it runs, `executor: auto` takes it. So it ends with its module, and no other depends on order."""
    import ray

    context = ray.init("local", num_cpus=2, include_dashboard=False, log_to_driver=False)
    yield context.address_info["gcs_address"]
    ray.shutdown()


@pytest.fixture
def build(tmp_path):
    """raypipe.build in this process, into tmp_path/out with GPT-2 unless told otherwise."""
    import raypipe

    def run(inputs=None, output=None, **settings):
        settings = {"tokenizer": GPT2, "progress": False, "executor": "in_process", **settings}
        return raypipe.build(inputs, output or tmp_path / "out", **settings)

    return run


@pytest.fixture
def build_on_ray(build, cluster):
    return partial(build, executor="ray")


def _library(folder, sources):
    return Path(library.build(folder, sources).url)


@pytest.fixture(scope="session")
def numbered(tmp_path_factory):
    """Whole documents for the loader: the numbers 10 to 110 in the source web, and 200 to 229 in books."""
    return _library(tmp_path_factory.mktemp("numbered"), {"web": range(10, 111), "books": range(200, 230)})


@pytest.fixture(scope="session")
def large(tmp_path_factory):
    """The same, with 2,000 documents in 100 shards or more."""
    return _library(tmp_path_factory.mktemp("large"), {"web": range(10, 2010)})


@pytest.fixture
def cli(capsys):
    """Runs the command in this process, and gives its status, output and errors."""
    from raypipe.cli import main

    def call(*arguments):
        capsys.readouterr()
        status = main(list(map(str, arguments)))
        return (status, *capsys.readouterr())

    return call


@pytest.fixture
def no_tasks(monkeypatch):
    """Fails the test if a build has work for an executor."""
    monkeypatch.setattr(
        "raypipe.pipeline.executors.Executors.choose", lambda *_: pytest.fail("a task was to run")
    )


@pytest.fixture(scope="session")
def file_of(tmp_path_factory):
    """The file of a tokenizer on the Hub, or of one that the zoo makes."""
    from tests import tokenizer_zoo as zoo

    folder, made = tmp_path_factory.mktemp("tokenizers"), zoo.MADE | zoo.OTHERS

    @cache
    def find(name):
        if name in made:
            return write(folder / name, made[name]())
        return hub_file(zoo.T5, name) if name == "spiece.model" else hub_file(name)

    return find


@pytest.fixture(scope="session")
def texts():
    return real_texts()


@pytest.fixture(scope="session")
def corpus(tmp_path_factory, texts):
    """`texts` in three JSONL files."""
    folder = tmp_path_factory.mktemp("corpus")
    third = len(texts) // 3 + 1
    for part in range(3):
        write_jsonl(folder / f"part-{part}.jsonl", texts[part * third : (part + 1) * third])
    return folder


@pytest.fixture(scope="session")
def s3_options(tmp_path_factory):
    """Starts MinIO or, where there is none, moto's server."""
    folder, port = tmp_path_factory.mktemp("s3"), free_port()
    key, secret = "tester", secrets.token_hex(12)
    if minio := shutil.which("minio"):
        command = [minio, "server", folder / "data", "--address", f"127.0.0.1:{port}", "--certs-dir", folder]
        health = "minio/health/cluster"
    elif os.environ.get("CI"):
        pytest.fail("minio is not on the PATH")
    else:
        command, health = (
            [sys.executable, "-m", "moto.server", "-H", "127.0.0.1", "-p", str(port)],
            "moto-api/",
        )
    environment = os.environ | {"MINIO_ROOT_USER": key, "MINIO_ROOT_PASSWORD": secret}
    with open(folder / "log", "w") as log:
        server = subprocess.Popen(command, env=environment, stdout=log, stderr=log)
    try:
        for _ in range(300):
            try:
                urllib.request.urlopen(f"http://127.0.0.1:{port}/{health}", timeout=5).close()
                break
            except OSError:
                time.sleep(0.2)
        else:
            pytest.fail(f"The S3 server did not start:\n{(folder / 'log').read_text()}")
        yield {"endpoint_url": f"http://127.0.0.1:{port}", "key": key, "secret": secret}
    finally:
        server.kill()
        server.wait()


@pytest.fixture
def bucket(s3_options):
    return Bucket(s3_options)


@pytest.fixture
def proxy(s3_options):
    with Proxy(s3_options["endpoint_url"]) as server:
        yield server


@pytest.fixture(scope="session")
def service(s3_options):
    """A Ray head with a dashboard and credentials of its own, which reaches S3 through a proxy."""
    with Proxy(s3_options["endpoint_url"]) as server, Service(s3_options, server) as running:
        yield running


@pytest.fixture
def remote_job(bucket):
    """The settings of four small units, on S3."""
    for name in "abcdefgh":
        bucket.put(f"in/{name}.jsonl", jsonl(texts_of(name)))
    return job_settings(f"{bucket.url}/in", f"{bucket.url}/out")


@pytest.fixture
def read(tmp_path):
    """Builds whole documents from one source, named web. The other keywords are that source's settings."""
    import raypipe

    def run(path, on_bad_record="fail", unit_bytes=1_000_000, job=None, **source):
        settings = {"on_bad_record": on_bad_record, "unit_bytes": unit_bytes, "packing": {"strategy": "none"}}
        settings |= {"output": tmp_path / "out", "tokenizer": GPT2, "executor": "in_process", **(job or {})}
        return raypipe.build(sources={"web": {"path": path, **source}}, progress=False, **settings)

    return run


@pytest.fixture
def town(tmp_path):
    return Town(tmp_path)


@pytest.fixture(scope="session")
def many(tmp_path_factory):
    """40,000 documents of 4 to 64 tokens: enough for blocks of several rows, and packing from totals."""

    def words(chance, count):
        return chance.exponential(20, count).astype(int).clip(0, 60)

    return Path(build_many(tmp_path_factory.mktemp("many"), 40_000, words).url)
