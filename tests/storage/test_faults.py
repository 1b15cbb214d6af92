"""Builds on S3 behind a proxy that misbehaves."""

import itertools
import random
import traceback
from collections import Counter

import pytest
import tenacity

import raypipe
from raypipe.config import TokenizerConfig
from raypipe.storage import Location, faults, matching
from raypipe.tokenizer_files import fetch_tokenizer
from tests.support import jsonl, snapshot, write
from tests.town import TOKENIZER, documents, held, job_settings, texts_of


@pytest.fixture
def options(bucket, proxy, monkeypatch):
    """Leaves all retrying to raypipe, with no pause."""
    monkeypatch.setenv("AWS_MAX_ATTEMPTS", "1")
    monkeypatch.setattr(faults, "WAIT", tenacity.wait_none())
    return {**bucket.options, "endpoint_url": proxy.url}


@pytest.fixture
def remote(bucket, options):
    for name in "abc":
        bucket.put(f"in/{name}/{name}.jsonl", jsonl(texts_of(name)))

    def build(output="out"):
        job = job_settings(f"{bucket.url}/in/*/*.jsonl", f"{bucket.url}/{output}")
        return raypipe.build(config=job, storage_options=options, progress=False)

    return build


@pytest.mark.full
@pytest.mark.parametrize("fault", ["throttle", "server error", "reset", "cut off", "lost reply"])
def test_a_passing_fault_on_every_kind_of_request_changes_no_byte(remote, bucket, proxy, fault):
    remote("clean")
    seen = Counter()
    times = 2 if fault in ("reset", "lost reply") else 1  # aiohttp itself absorbs the first of these

    def first_of_each(request):
        seen[request.method, request.path] += 1
        return fault if seen[request.method, request.path] <= times else None

    proxy.fault = first_of_each
    stats = remote().stats
    assert (stats["version"], stats["run"]["status"]) == (1, "published")
    assert stats["run"]["storage_retries"] > 10
    assert bucket.snapshot("out") == bucket.snapshot("clean")


@pytest.mark.full
def test_a_denial_from_any_write_on_then_a_rerun_gives_the_same_bytes(remote, bucket, proxy):
    remote("clean")
    changes = ("PUT", "DELETE")
    for at in range(sum(request.method in changes for request in proxy.requests)):
        count = itertools.count()
        proxy.fault = lambda each: "denied" if each.method in changes and next(count) >= at else None  # noqa: B023
        try:
            remote(f"out-{at}")
        except raypipe.RaypipeError as error:
            assert bucket.url in str(error) and "credentials" in str(error)
        proxy.fault = lambda _: None
        remote(f"out-{at}")
        assert bucket.snapshot(f"out-{at}") == bucket.snapshot("clean"), at


@pytest.mark.parametrize(
    ("fault", "tries", "message"),
    [
        ("throttle", 5, r"SlowDown.*It was tried 5 times"),
        ("reset", 5, r"It was tried 5 times"),
        ("denied", 2, r"AccessDenied.*credentials that allow this"),
        ("expired", 2, r"ExpiredToken.*have not expired"),
        ("full", 1, r"XMinioStorageFull"),
    ],
)
def test_a_lasting_fault_names_the_file_and_keeps_finished_work(remote, bucket, proxy, fault, tries, message):
    def second_unit(request):
        committed = any("/units/" in each.path and each.method == "PUT" for each in proxy.requests)
        return fault if committed and request.method == "PUT" and "/parquet/" in request.path else None

    proxy.fault = second_unit
    with pytest.raises(
        raypipe.RaypipeError, match=rf"Cannot write {bucket.url}/out/parquet/\S+: .*{message}"
    ):
        remote()
    made = sum(each.method == "PUT" and "/parquet/" in each.path for each in proxy.requests) - 1
    assert tries <= made <= 2 * tries  # aiohttp repeats a request once if its connection was an old one
    proxy.fault = lambda _: None
    data = remote()
    assert (data.stats["units_reused"], held(data)) == (1, documents(*"abc"))


def test_a_body_that_is_cut_off_is_fetched_again(bucket, options, proxy):
    bucket.put("file", b"0123456789")
    count = itertools.count()
    proxy.fault = lambda _: "cut off" if next(count) < 2 else None
    assert Location.of(f"{bucket.url}/file", options).read(2, 8) == b"234567"
    assert len(proxy.requests) == 3


def test_a_create_whose_reply_was_lost_knows_that_it_won(bucket, options, proxy):
    count = itertools.count()
    proxy.fault = lambda _: "lost reply" if next(count) == 0 else None
    file = Location.of(f"{bucket.url}/file", options)
    assert (file.create(b"ours"), file.create(b"theirs")) == (True, False)


@pytest.mark.parametrize("pattern", ["*/*.jsonl", "**/*.jsonl", ""])
def test_a_folder_that_cannot_be_listed_is_never_taken_for_empty(bucket, options, proxy, pattern):
    for name in "ab":
        bucket.put(f"in/{name}/{name}.jsonl", b"{}")
    location = Location.of(f"{bucket.url}/in/{pattern}", options)
    assert len(matching(location)[1]) == 2
    for request in set(proxy.requests):
        proxy.fault = lambda each: "denied" if each.path == request.path else None  # noqa: B023
        if request.method == "HEAD":  # as under a policy for in/*, where the listings still tell all
            assert len(matching(location)[1]) == 2
            continue
        with pytest.raises(raypipe.RaypipeError, match="credentials"):
            matching(location)


def test_renewed_credentials_are_picked_up(bucket, proxy, options, monkeypatch):
    bucket.put("file", b"data")
    monkeypatch.setenv("AWS_ACCESS_KEY_ID", "stale")
    monkeypatch.setenv("AWS_SECRET_ACCESS_KEY", options["secret"])
    proxy.fault = lambda request: "expired" if "stale" in request.authorization else None
    file = Location.of(f"{bucket.url}/file", {"endpoint_url": proxy.url})
    with pytest.raises(raypipe.RaypipeError, match="have not expired"):
        file.info()
    monkeypatch.setenv("AWS_ACCESS_KEY_ID", options["key"])
    assert file.read() == b"data"


def test_a_build_needs_no_right_to_delete(remote, bucket, proxy):
    proxy.fault = lambda request: "denied" if request.method == "DELETE" else None
    assert held(remote()) == documents(*"abc")
    assert bucket.snapshot("out")[".huggingface.yaml"] == b""


def test_no_secret_is_stored_or_shown(remote, bucket, options, proxy, town, capsys):
    remote()
    assert not any(
        options["secret"].encode() in bucket.fs.cat_file(path) for path in bucket.fs.find(bucket.url)
    )

    town.put("a")
    town.build()
    url = f"{proxy.url}/{bucket.url.removeprefix('s3://')}/a.jsonl?X-Amz-Signature=hidden"
    for fault in ("denied", "server error"):
        proxy.fault = lambda _: fault  # noqa: B023
        with pytest.raises(raypipe.RaypipeError, match=r"a\.jsonl") as error:
            town.build(sources={"web": url})
        assert "hidden" not in "".join(traceback.format_exception(error.value))
    assert "hidden" not in f"{snapshot(town.output)}{town.runs()}{capsys.readouterr()}"


@pytest.mark.parametrize("fault", ["throttle", "reset", "denied"])
@pytest.mark.parametrize("file", ["tokenizer.json", "tokenizer_config.json", "chat.jinja"])
def test_an_outage_is_not_the_fault_of_a_tokenizers_settings(bucket, options, proxy, file, fault):
    bucket.put("tokenizer.json", TOKENIZER.read_bytes())
    bucket.put("tokenizer_config.json", b'{"eos_token": "</s>"}')
    bucket.put("chat.jinja", b"template")
    config = TokenizerConfig(name=f"{bucket.url}/tokenizer.json", chat_template=f"{bucket.url}/chat.jinja")
    proxy.fault = lambda request: fault if file in request.path else None
    with pytest.raises(raypipe.RaypipeError, match=file) as error:
        fetch_tokenizer(config, options, with_chat=True)
    assert isinstance(error.value, raypipe.ConfigError) == (fault == "denied")


@pytest.fixture(params=["write", "create", "upload"])
def put_in_parts(request, bucket, options, tmp_path):
    """Stores a file of the least size that s3fs sends in parts, and checks what arrived."""

    def put():
        data, file = random.Random(0).randbytes(1 << 20) * 100, Location.of(f"{bucket.url}/file", options)
        given = str(write(tmp_path / "file", data)) if request.param == "upload" else data
        assert getattr(file, request.param)(given) is (True if request.param == "create" else None)
        assert hash(bucket.fs.cat_file(f"{bucket.url}/file")) == hash(data)

    return put


@pytest.mark.full
@pytest.mark.parametrize("botocore_attempts", ["1", "2"])
def test_an_upload_in_parts_whose_last_reply_was_lost(put_in_parts, proxy, monkeypatch, botocore_attempts):
    monkeypatch.setenv("AWS_MAX_ATTEMPTS", botocore_attempts)
    losses = ["lost reply"]
    proxy.fault = lambda each: (
        losses.pop() if each.method == "POST" and "uploadId" in each.path and losses else None
    )
    put_in_parts()
    assert not losses


@pytest.mark.full
def test_an_abort_that_fails_does_not_hide_why_the_upload_did(put_in_parts, proxy):
    proxy.fault = lambda request: {"PUT": "full", "DELETE": "denied"}.get(request.method)
    with pytest.raises(raypipe.RaypipeError, match="XMinioStorageFull"):
        put_in_parts()
    assert any(request.method == "DELETE" for request in proxy.requests)
