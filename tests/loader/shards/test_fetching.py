"""Prefetch, downloads and the cache."""

import contextlib
import gc
import os
import shutil
import signal
import subprocess
import sys
import threading
import weakref
from collections import Counter
from concurrent.futures import ThreadPoolExecutor
from itertools import islice
from types import SimpleNamespace

import pytest
import tenacity

import raypipe
from raypipe.config import LoaderConfig
from raypipe.loader.batches import Batcher
from raypipe.loader.shards import catalog
from raypipe.loader.stats import LoaderStats
from raypipe.storage import faults
from tests import library
from tests.library import numbers, ranks, token_shards, write_mds
from tests.proxy import Gate
from tests.support import snapshot, wait_until, write

NUMBERS = list(range(10, 130))


@pytest.fixture
def remote(bucket, proxy, tmp_path, monkeypatch):
    """Twelve compressed shards on S3. Gives the settings that read them through the proxy."""
    monkeypatch.setattr(faults, "WAIT", tenacity.wait_none())
    for name, data in snapshot(write_mds(tmp_path / "mds", token_shards(NUMBERS), codec="zstd")).items():
        bucket.put(f"data/{name}", data)
    options = {**bucket.options, "endpoint_url": proxy.url, "config_kwargs": {"retries": {"max_attempts": 0}}}
    return {"remote": f"{bucket.url}/data", "storage_options": options}


def downloads(proxy):
    return Counter(each.path for each in proxy.requests if each.method == "GET" and "/shard." in each.path)


def cached(folder):
    return [path for path in folder.glob(".raypipe-cache/*") if path.is_file()]


@pytest.mark.parametrize("streams", [None, {"web": {"proportion": 1}, "books": {"proportion": 1}}])
@pytest.mark.parametrize(
    ("how", "depth"),
    [
        ({"num_workers": 0, "prefetch_factor": 7}, 0),
        ({"num_workers": 1, "prefetch_factor": None}, 2),
        ({"num_workers": 2, "prefetch_factor": 3}, 6),
        ({"config": b"num_workers: 3\nprefetch_factor: 3"}, 9),
        ({"config": b"num_workers: 2\nprefetch_factor: 3", "overrides": ["prefetch_factor=5"]}, 10),
        ({"stored": {"num_workers": 2, "prefetch_factor": 4}}, 8),
        ({"num_workers": 1, "sequence_packing": True, "max_seq_len": 32, "packing_prefetch_factor": 3}, 5),
    ],
)
def test_workers_times_prefetch_factor_batches_are_in_flight(
    numbered, monkeypatch, tmp_path, streams, how, depth
):
    how, data = dict(how), numbered
    if "config" in how:
        how["config"] = write(tmp_path / "loader.yaml", how["config"])
    if "stored" in how:
        data = library.build(
            tmp_path, {"web": range(10, 20), "books": range(20, 30)}, loader=how.pop("stored")
        )
    library.settle()
    honest, begun = Batcher.arrays, threading.Semaphore(0)
    monkeypatch.setattr(Batcher, "arrays", lambda *arguments: begun.release() or honest(*arguments))
    batches = iter(raypipe.dataloader(data, streams=streams, **how))
    for expected in (1 + depth, 1):
        next(batches)
        assert all(begun.acquire(timeout=30) for _ in range(expected))
        assert not begun.acquire(timeout=0.05)


@pytest.mark.parametrize("packing", [False, True])
@pytest.mark.parametrize("broken", ["arrays", "open", "lengths"])
def test_an_error_in_any_thread_reaches_the_trainer(numbered, monkeypatch, packing, broken):
    loader = raypipe.dataloader(numbered, num_workers=2, sequence_packing=packing, max_seq_len=32)
    target = (Batcher, "arrays") if broken == "arrays" else (catalog.Catalog, broken if packing else "open")
    with monkeypatch.context() as patch:
        patch.setattr(*target, lambda *_: 1 / 0)
        with pytest.raises(ZeroDivisionError):
            next(iter(loader))
    assert len(numbers(loader)) == 131


def test_a_pass_that_is_left_leaves_no_thread(numbered):
    batches = iter(raypipe.dataloader(numbered, num_workers=3, sequence_packing=True, max_seq_len=32))
    next(batches)
    threads = [thread for thread in threading.enumerate() if thread.name.startswith("raypipe_")]
    del batches
    library.settle()
    assert threads and not any(thread.is_alive() for thread in threads)


@pytest.mark.parametrize("options", [{}, {"shuffle": True}, {"shuffle": True, "sequence_packing": True}])
def test_few_shards_are_open_at_a_time_and_each_about_once(large, monkeypatch, options):
    honest, opened, most = catalog.open_shard, [], 0

    def opening(*arguments):
        opened.append(weakref.ref(shard := honest(*arguments)))
        return shard

    monkeypatch.setattr(catalog, "open_shard", opening)
    limits = {"shuffle_shards": 4, "packing_buffer_size": 40, "predownload": 20, "max_seq_len": 32}
    gc.disable()  # they must go at once, not when the collector comes by
    try:
        for _ in raypipe.dataloader(large, batch_size=4, **limits, **options):
            most = max(most, sum(shard() is not None for shard in opened))
    finally:
        gc.enable()
    assert most <= 24 and len(opened) <= len(list(large.glob("mds/train/*/*.mds"))) + 4


@pytest.mark.parametrize(("predownload", "shards"), [(0, 1), (25, 3), (None, 12)])
def test_predownload_counts_rows_ahead(remote, proxy, predownload, shards):
    batches = iter(raypipe.dataloader(**remote, predownload=predownload))
    next(batches)
    wait_until(lambda: len(downloads(proxy)) >= shards)
    assert len(downloads(proxy)) == shards


@pytest.mark.parametrize("persistent", [False, True])
def test_persistent_workers_keep_shards_open_between_epochs(remote, proxy, persistent):
    loader = raypipe.dataloader(**remote, batch_size=40, num_workers=1, persistent_workers=persistent)
    assert numbers(loader) == numbers(loader) == NUMBERS
    assert set(downloads(proxy).values()) == {2 - persistent}


def test_a_stall_ends_in_a_timeout(remote, proxy):
    proxy.fault = gate = Gate("GET", "shard.00000")
    try:
        with pytest.raises(raypipe.RaypipeError, match=r"timeout of 0\.2 s"):
            list(raypipe.dataloader(**remote, num_workers=1, timeout=0.2, download_retry=0, predownload=0))
        with pytest.raises(raypipe.RaypipeError, match=r"shard\.00000.* download_timeout.* tried 2 times"):
            list(raypipe.dataloader(**remote, download_timeout=0.2, download_retry=1, predownload=0))
    finally:
        gate.open()


@pytest.mark.parametrize("fault", ["server error", "cut off"])
def test_download_retry(remote, proxy, fault):
    def read(retries):
        faulty = iter([fault] * 2)
        proxy.fault = lambda request: next(faulty, None) if "shard.00003" in request.path else None
        return numbers(raypipe.dataloader(**remote, batch_size=50, download_retry=retries))

    assert read(2) == NUMBERS
    with pytest.raises(raypipe.RaypipeError, match=r"shard\.00003"):
        read(1)


def test_ranks_share_one_download_and_a_later_run_needs_none(remote, proxy, tmp_path):
    loaders = ranks(None, 4, 8, **remote, local=tmp_path / "cache", shuffle=True)
    with ThreadPoolExecutor(4) as pool:
        assert sorted(number for each in pool.map(numbers, loaders) for number in each) == NUMBERS
    assert numbers(raypipe.dataloader(**remote, local=tmp_path / "cache")) == NUMBERS
    assert list(downloads(proxy).values()) == [1] * 12


@pytest.mark.parametrize("keep_zip", [False, True])
def test_a_damaged_copy_is_replaced(remote, proxy, tmp_path, keep_zip):
    options = {**remote, "local": tmp_path / "cache", "keep_zip": keep_zip, "validate_hash": "sha1"}
    assert numbers(raypipe.dataloader(**options)) == NUMBERS
    assert len(cached(tmp_path / "cache")) == 12 * (1 + keep_zip)
    short, changed, *_ = (path for path in cached(tmp_path / "cache") if not path.suffix)
    short.write_bytes(b"")
    changed.write_bytes(changed.read_bytes()[:-1] + b"!")
    assert numbers(raypipe.dataloader(**options)) == NUMBERS
    assert downloads(proxy).total() == 12 + 2 * (not keep_zip)


def test_validate_hash(numbered, tmp_path):
    write_mds(tmp_path / "theirs", token_shards(NUMBERS))
    for folder in (tmp_path / "theirs", shutil.copytree(numbered, tmp_path / "ours")):
        shard = min(folder.rglob("*.mds"))
        shard.write_bytes(shard.read_bytes().replace(b"version", b"VERSION"))
        assert numbers(raypipe.dataloader(folder, batch_size=50))
        with pytest.raises(raypipe.RaypipeError, match=f"{shard.name} is damaged: its .* hash"):
            list(raypipe.dataloader(folder, validate_hash="sha1"))
    with pytest.raises(raypipe.RaypipeError, match="is damaged"):  # a copy of ours is always checked
        list(raypipe.dataloader(tmp_path / "ours", local=tmp_path / "cache"))
    with pytest.raises(raypipe.ConfigError, match=r"no md5 hash .* It has: sha1"):
        raypipe.dataloader(tmp_path / "theirs", validate_hash="md5")


@pytest.mark.parametrize("hashed", [False, True])
def test_the_cache_never_serves_a_shard_that_was_rewritten(tmp_path, hashed):
    for order in ([10, 11], [11, 10]):
        write_mds(tmp_path / "mds", token_shards(order), hashed=hashed)
        os.utime(tmp_path / "mds/shard.00000.mds", (order[0], order[0]))
        assert numbers(raypipe.dataloader(tmp_path / "mds", local=tmp_path / "cache")) == order


def test_cache_limit(remote, proxy, tmp_path):
    expected = numbers(raypipe.dataloader(tmp_path / "mds", shuffle=True, shuffle_shards=6))
    own = write(tmp_path / "cache/notes.txt", b"mine")
    options = {**remote, "local": own.parent, "shuffle": True, "shuffle_shards": 6}
    with pytest.raises(raypipe.ConfigError, match=r"is 1,024 bytes, and the largest shard needs 1,\d+"):
        raypipe.dataloader(**options, cache_limit="1kb")
    assert numbers(raypipe.dataloader(**options, cache_limit="4kb")) == expected
    assert 0 < sum(path.stat().st_size for path in cached(own.parent)) <= 4096
    assert downloads(proxy).total() == 12 and own.exists()


def test_a_full_disk_does_not_stop_training(numbered, tmp_path, monkeypatch, caplog):
    def full(*_):
        raise OSError(28, "No space left on device")

    monkeypatch.setattr("pathlib.Path.write_bytes", full)
    assert len(numbers(raypipe.dataloader(numbered, local=tmp_path))) == 131
    assert caplog.text.count("No space left") == 1


KILLED = """
import os, pathlib, signal, sys, raypipe
def half(path, data):
    path.open("wb", 0).write(data[: len(data) // 2])
    os.kill(os.getpid(), signal.SIGKILL)
pathlib.Path.write_bytes = half
list(raypipe.dataloader(sys.argv[1], local=sys.argv[2], num_workers=2))
"""


@pytest.mark.full
def test_a_kill_while_the_cache_is_written_needs_no_cleaning_up(numbered, tmp_path):
    assert subprocess.run([sys.executable, "-c", KILLED, numbered, tmp_path]).returncode == -signal.SIGKILL
    assert [path.name for path in cached(tmp_path)] == ["draft"]
    assert numbers(raypipe.dataloader(numbered, local=tmp_path)) == numbers(raypipe.dataloader(numbered))
    assert "draft" not in [path.name for path in cached(tmp_path)]


def test_another_tools_shards_are_scanned_for_lengths_only_once(remote, proxy, monkeypatch, tmp_path):
    monkeypatch.setenv("XDG_CACHE_HOME", str(tmp_path))
    options = {**remote, "sequence_packing": True, "max_seq_len": 32}
    assert len(raypipe.dataloader(**options)) == len(raypipe.dataloader(**options))
    assert downloads(proxy).total() == 12


def test_the_wait_is_reported(numbered, monkeypatch):
    clock, honest = SimpleNamespace(now=0.0), Batcher.arrays

    def slow(*arguments):
        clock.now += 1
        return honest(*arguments)

    monkeypatch.setattr("raypipe.loader.loader.time", SimpleNamespace(perf_counter=lambda: clock.now))
    monkeypatch.setattr(Batcher, "arrays", slow)
    loader = raypipe.dataloader(numbered)
    for _ in islice(loader, 5):
        clock.now += 3
    stats = loader.stats
    assert (stats["first_batch_seconds"], stats["waited_seconds"], stats["waiting_share"]) == (1, 4, 0.25)


@pytest.mark.parametrize(
    ("workers", "waits", "building", "advice"),
    [
        (2, [0] * 30 + [0.5], 0.02, ["prefetch_factor=7"]),  # 4 batches, and the 10 steps of the stall
        (0, [0.01], 0.01, ["num_workers=2"]),
        (2, [0.05], 0.2, []),  # too slow at any depth
        (2, [0.0005], 0.01, []),
    ],
)
def test_a_deeper_prefetch_is_advised_once_and_only_if_it_would_help(
    caplog, workers, waits, building, advice
):
    meter = LoaderStats(1, LoaderConfig.checked({"num_workers": workers}), 2 * workers)
    for wait in islice(waits * 2000, 2000):
        meter.time(0.0501, wait, building)
    assert [message.rpartition("set ")[2].rstrip(".") for message in caplog.messages] == advice


def test_memory_is_pinned_on_the_trainers_gpu_and_only_if_there_is_one(numbered, monkeypatch):
    import torch

    assert numbers(raypipe.dataloader(numbered, pin_memory=True, batch_size=200))
    devices, pinned = set(), []
    monkeypatch.setattr(torch.cuda, "is_available", lambda: True)
    monkeypatch.setattr(
        torch.cuda, "current_device", lambda: 3 * (threading.current_thread().name == "MainThread")
    )
    monkeypatch.setattr(torch.cuda, "device", lambda index: contextlib.nullcontext(devices.add(index)))
    monkeypatch.setattr(torch.Tensor, "pin_memory", lambda tensor: pinned.append(tensor) or tensor)
    (batch,) = raypipe.dataloader(numbered, pin_memory=True, batch_size=200, num_workers=1)
    assert (devices, len(pinned)) == ({3}, len(batch))
