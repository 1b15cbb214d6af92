import json
import os
import pickle
import threading
import time

import pytest

import raypipe
from raypipe.errors import DeniedError
from raypipe.manifest import leases, locks
from raypipe.storage import Location
from tests import library
from tests.blocks import saved
from tests.support import wait_until, write


def supersede(folder):
    """Publishes a version without the first shard."""
    (folder / "in/web/0010.jsonl").unlink()
    library.build(folder, {"web": ()}, on_deleted_input="drop")


@pytest.fixture
def url(tmp_path):
    return library.build(tmp_path, {"web": range(10, 70)}).url


def collect(cli, url):
    return json.loads(cli("gc", url, "--keep", 1, "--yes", "--json")[1])


@pytest.mark.parametrize("shuffle", [True, "blocks"])
def test_gc_spares_a_version_for_as_long_as_a_loader_has_it(url, tmp_path, cli, shuffle):
    loader = raypipe.dataloader(url, shuffle=shuffle, batch_size=8)
    supersede(tmp_path)
    assert (collect(cli, url)["leased_versions"], collect(cli, url)["versions"]) == ([1], [])
    assert "versions that a loader reads: 1" in cli("gc", url)[1]
    later = raypipe.dataloader(url, shuffle=shuffle, batch_size=8)
    later.load_state_dict(saved(loader))  # which takes it back to version 1
    loader = pickle.loads(pickle.dumps(later))
    del later
    assert collect(cli, url)["versions"] == [] and sorted(library.numbers(loader)) == list(range(10, 70))
    del loader
    assert collect(cli, url)["versions"] == [1] and not list(tmp_path.glob("out/.raypipe/leases/*"))


def test_the_lease_of_a_killed_loader_expires(url, tmp_path, cli):
    lease = write(tmp_path / f"out/.raypipe/leases/1-{'0' * 32}", b"held")
    supersede(tmp_path)
    assert collect(cli, url)["versions"] == []
    os.utime(lease, (time.time() - leases.EXPIRY_SECONDS - 60,) * 2)
    assert collect(cli, url)["versions"] == [1] and not lease.exists()


def test_a_lease_is_renewed(url, tmp_path, monkeypatch):
    monkeypatch.setattr(leases, "_RENEWALS", 10**6)
    loader = raypipe.dataloader(url)
    (lease,) = tmp_path.glob("out/.raypipe/leases/1-*")
    os.utime(lease, (0, 0))
    assert wait_until(lambda: lease.stat().st_mtime) and loader


def test_a_loader_waits_for_a_running_gc_and_hears_what_it_took(url, tmp_path, monkeypatch):
    monkeypatch.setattr(locks, "EXPIRY_SECONDS", 30)
    data = raypipe.open(url)
    supersede(tmp_path)
    flag = write(tmp_path / "out/.raypipe/locks/gc-1", b"held")

    def finish():
        wait_until(lambda: list(tmp_path.glob("out/.raypipe/leases/1-*")))
        (tmp_path / "out/.raypipe/versions/1.json").unlink()
        flag.unlink()

    threading.Thread(target=finish).start()
    with pytest.raises(raypipe.ConfigError, match="has no version 1"):
        raypipe.dataloader(data)


def test_a_reader_who_may_not_write_is_told_once_how_to_pin(url, monkeypatch, caplog):
    def refuse(*_):
        raise DeniedError("Access Denied")

    monkeypatch.setattr(Location, "write", refuse)
    for _ in range(2):
        assert len(library.numbers(raypipe.dataloader(url, batch_size=60))) == 60
    assert (
        caplog.text.count("is not protected from gc") == 1 and f"raypipe pin {url} --version 1" in caplog.text
    )


def test_a_lease_on_s3(url, bucket):
    bucket.fs.put(url, f"{bucket.url}/out", recursive=True)
    loader = raypipe.dataloader(f"{bucket.url}/out", storage_options=bucket.options)
    assert len(bucket.fs.find(f"{bucket.url}/out/.raypipe/leases")) == 1
    del loader
    assert not bucket.fs.find(f"{bucket.url}/out/.raypipe/leases")
