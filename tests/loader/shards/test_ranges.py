"""The range reads of shuffle="blocks": how much they fetch, and that they are checked."""

import json
import random
import shutil
import threading
from functools import partial
from http.server import SimpleHTTPRequestHandler, ThreadingHTTPServer
from itertools import count

import pytest

import raypipe
from raypipe.loader import open_blocks
from raypipe.loader.open_blocks import OpenBlocks
from raypipe.loader.shards import ranges
from raypipe.storage.hedging import Hedging
from tests import library
from tests.blocks import blocks, build_many, flat, steps
from tests.library import listed, numbers


@pytest.fixture
def reads(monkeypatch):
    """The bytes of each range that is read from a local disk."""
    found, honest = [], ranges._read_local
    monkeypatch.setattr(ranges, "_read_local", lambda *a: found.append(a[3] - a[2]) or honest(*a))
    return found


@pytest.fixture(scope="module")
def longer(tmp_path_factory):
    def words(chance, count):
        return chance.exponential(250, count).astype(int).clip(0, 500)

    return build_many(tmp_path_factory.mktemp("longer"), 120_000, words, unit_bytes=3_000_000)


@pytest.mark.full
@pytest.mark.parametrize("settings", [{}, {"sequence_packing": True, "max_seq_len": 512}])
@pytest.mark.parametrize("world_size", [8, 64, 1024])
def test_ranks_read_little_more_than_they_train_on(longer, reads, world_size, settings):
    """Of many ranks, an even sample runs."""
    tokens = 0
    for rank in range(0, world_size, max(4, world_size // 16)):
        loader = blocks(
            longer, batch_size=4, rank=rank, world_size=world_size, keys=["input_ids"], **settings
        )
        assert sum(1 for _ in loader) == len(loader)
        tokens += loader.stats["tokens"]
    assert 1 < sum(reads) / (2 * tokens) < 1.3


@pytest.mark.parametrize(("predownload", "ahead"), [(0, 0), (64, 64), (None, 192)])
def test_blocks_are_asked_for_as_far_ahead_as_is_set(many, monkeypatch, predownload, ahead):
    """The first window is 32 blocks for 16 steps, the next 64 for 32, and the third has 128."""
    asked, honest = [], OpenBlocks._start
    monkeypatch.setattr(OpenBlocks, "_start", lambda *given: asked.append(1) or honest(*given))
    monkeypatch.setattr(open_blocks, "_SLOW_SECONDS", -1)
    monkeypatch.setattr(open_blocks, "_THREADED_AFTER_SLOW", 10**6)
    batches = iter(blocks(many, batch_size=32, predownload=predownload))
    next(batches)
    assert len(asked) <= 32
    steps(batches, 15)
    assert len(asked) - 32 == pytest.approx(ahead, abs=8)


def test_blocks_come_from_s3_in_ranges_and_survive_faults(numbered, bucket, proxy):
    bucket.fs.put(str(numbered), f"{bucket.url}/out", recursive=True)
    faults = iter(["server error", "cut off"])
    proxy.fault = lambda request: next(faults, None) if request.path.endswith(".mds") else None
    options = bucket.options | {"endpoint_url": proxy.url}
    remote = blocks(f"{bucket.url}/out", storage_options=options, batch_size=16, num_workers=2)
    assert list(map(listed, remote)) == list(map(listed, blocks(numbered, batch_size=16)))
    assert next(faults, None) is None


def without_checksums(folder):
    """As the releases before them stored a dataset."""
    file = folder / ".raypipe/versions/1.json"
    version = json.loads(file.read_text())
    for shard in (shard for unit in version["units"] for shard in unit["shards"]):
        del shard["checksums"], shard["longest"]
    file.write_text(json.dumps(version))
    shutil.rmtree(folder / ".raypipe/checksums")
    return folder


def test_a_dataset_without_checksums_gives_the_same_batches(many, tmp_path, caplog):
    old = without_checksums(shutil.copytree(many, tmp_path / "old"))
    for settings in ({}, {"sequence_packing": True, "max_seq_len": 64}):
        pairs = zip(
            blocks(old, batch_size=64, **settings),
            blocks(many, batch_size=64, **settings),
            range(9),
            strict=False,
        )
        assert all(listed(found) == listed(expected) for found, expected, _ in pairs)
    assert "checks only that their rows are well formed" in caplog.text
    shard = min(old.rglob("*.mds"))
    shard.write_bytes(shard.read_bytes()[:-30] + b"\1" + shard.read_bytes()[-29:])
    with pytest.raises(raypipe.RaypipeError, match=f"{shard.name} is damaged"):
        list(blocks(old, batch_size=4096, validate_hash="xxh64"))


@pytest.mark.parametrize("settings", [{}, {"sequence_packing": True, "max_seq_len": 32}])
@pytest.mark.parametrize("kind", ["mds", "checksums", "parquet", "bin", "zstd", "old"])
def test_damage_anywhere_is_an_error_that_names_the_shard_and_never_a_batch(tmp_path, kind, settings):
    formats = {"parquet": ["parquet"], "bin": ["megatron"]}.get(kind, ["mds"])
    more = {"mds": {"compression": "zstd"}} if kind == "zstd" else {}
    library.build(tmp_path, {"web": range(10, 22)}, formats=formats, **more)
    out, chance, failures = tmp_path / "out", random.Random(0), 0
    if kind == "old":
        without_checksums(out)
    (shard,) = out.glob(f"{formats[0]}/train/web/*.{kind if kind in ('parquet', 'bin', 'zstd') else 'mds'}")
    (file,) = out.glob(".raypipe/checksums/*") if kind == "checksums" else [shard]
    expected, data = list(map(listed, blocks(out, batch_size=12, **settings))), file.read_bytes()
    flips = [
        data[:at] + bytes([data[at] ^ 1 << at % 8]) + data[at + 1 :]
        for at in chance.sample(range(len(data)), 24)
    ]
    for damaged in [*flips, data[: len(data) // 2]]:
        file.write_bytes(damaged)
        try:
            assert list(map(listed, blocks(out, batch_size=12, **settings))) == expected
        except raypipe.RaypipeError as error:
            assert shard.name in str(error)
            failures += 1
    assert failures > 5


def test_a_missing_shard_is_named(numbered, tmp_path):
    (shard := min(shutil.copytree(numbered, tmp_path / "out").rglob("*.mds"))).unlink()
    with pytest.raises(raypipe.RaypipeError, match=f"{shard.name}: it does not exist"):
        numbers(blocks(tmp_path / "out", batch_size=50, num_workers=2))


def test_verify_finds_and_a_build_mends_damaged_checksums(tmp_path, cli):
    url = library.build(tmp_path, {"web": range(10, 50)}).url
    min(tmp_path.glob("out/.raypipe/checksums/*")).write_bytes(b"?")
    assert cli("verify", url)[0] == 1
    assert sorted(flat(steps(blocks(library.build(tmp_path, {"web": ()}).url)))) == list(range(10, 50))


def test_a_request_that_hangs_is_sent_again():
    hedging, calls, released = Hedging(), count(), threading.Event()
    assert hedging.run(lambda: "quick") == "quick"
    assert hedging.run(lambda: "second" if next(calls) else released.wait(60)) == "second"
    released.set()
    with pytest.raises(ZeroDivisionError):
        hedging.run(lambda: 1 / 0)


def test_a_web_server_that_knows_no_ranges(tmp_path):
    library.write_mds(tmp_path, library.token_shards(range(10, 40)))
    with ThreadingHTTPServer(
        ("127.0.0.1", 0), partial(SimpleHTTPRequestHandler, directory=tmp_path)
    ) as server:
        threading.Thread(target=server.serve_forever).start()
        try:
            found = steps(blocks(f"http://127.0.0.1:{server.server_port}", batch_size=8))
        finally:
            server.shutdown()
    assert found == steps(blocks(tmp_path, batch_size=8))
