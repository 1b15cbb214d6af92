"""Builds and gc at once on one output, with the other party let in at each write in turn."""

import itertools
import os
import shutil
import threading
import time
from concurrent.futures import ThreadPoolExecutor

import pytest

import raypipe
from raypipe.display.progress import Progress
from raypipe.maintenance.gc import collect
from raypipe.maintenance.verify import verify
from raypipe.manifest import locks
from raypipe.manifest.store import Store
from raypipe.storage import Location
from tests.support import snapshot, wait_until, write
from tests.town import documents, held


def store(url, options=None):
    return Store(Location.of(url, options))


def gc(url, options=None):
    return collect(store(url, options), 1, True, Progress(False))


def is_sound(url, options=None):
    return verify(store(url, options), None, Progress(False))["problems"] == []


def interleave(first, second, at):
    """Runs `second` just before write number `at` of `first`, until it ends or waits for a lock."""
    count, may_go_on, started = itertools.count(), threading.Event(), []

    def run_second():
        try:
            return second()
        finally:
            may_go_on.set()

    def pausing(honest):
        def change(self, *arguments):
            if not threading.current_thread().name.startswith("second") and not started and next(count) == at:
                started.append(None)
                started[0] = pool.submit(run_second)
                assert may_go_on.wait(60)
            return honest(self, *arguments)

        return change

    def waiting(*_):
        may_go_on.set()
        return 0.02

    with pytest.MonkeyPatch.context() as patch, ThreadPoolExecutor(1, "second") as pool:
        patch.setattr(locks.random, "uniform", waiting)
        for name in ("write", "create", "remove"):
            patch.setattr(Location, name, pausing(getattr(Location, name)))
        result = first()
        return (result, started[0].result()) if started else None


def at_every_write(start, first, second):
    """Yields a copy of `start` and both results for each point at which the two can meet."""
    for at in itertools.count():
        output = shutil.copytree(start, start.with_name(f"copy-{at}"))
        results = interleave(lambda: first(output), lambda: second(output), at)  # noqa: B023
        if not results:
            assert at > 5
            return
        yield output, *results


def test_two_builds_of_the_same_inputs_leave_one_version(town, tmp_path):
    town.put(*"abc")
    town.build(tmp_path / "alone")
    town.output.mkdir()
    for output, first, second in at_every_write(town.output, town.build, town.build):
        assert (first.version, second.version) == (1, 1)
        assert snapshot(output) == snapshot(tmp_path / "alone")


@pytest.mark.parametrize("policy", ["fail", "drop"])
def test_a_slow_build_does_not_undo_one_that_saw_more_files(town, policy):
    town.put("a")
    town.build()
    town.put("b")

    def slow(output):
        (town.inputs / "c.jsonl").unlink(missing_ok=True)
        return town.build(output, on_deleted_input=policy)

    def quick(output):
        town.put("c")
        return town.build(output, on_deleted_input=policy)

    for output, *_ in at_every_write(town.output, slow, quick):
        assert held(raypipe.open(output)) == documents(*"abc")
        assert is_sound(output)


def test_of_two_recipes_on_a_new_output_one_is_refused(town):
    town.put("a")
    with pytest.raises(raypipe.ConfigError, match="seed was 1 and is now 0"):
        interleave(town.build, lambda: town.build(seed=1), at=3)
    assert is_sound(town.output)


@pytest.fixture
def reverting(town):
    """The next build would reuse version 1's unit, and rewrite one of its shards. gc removes both."""
    town.put(*"abcd")
    town.build()
    original = shutil.copytree(town.inputs, town.inputs.with_name("original"))
    town.put("a", "c", content="other")
    town.build()
    shutil.copy2(original / "a.jsonl", town.inputs)
    town.put("c", "e")
    return town


@pytest.mark.parametrize("paused", ["build", "gc"])
def test_gc_beside_a_build_harms_nothing(reverting, paused):
    parties = (reverting.build, gc) if paused == "build" else (gc, reverting.build)
    for output, *_ in at_every_write(reverting.output, *parties):
        data = raypipe.open(output)
        assert (data.version, held(data)) == (3, documents(*"abcde"))
        assert is_sound(output)
        assert not (output / ".raypipe/versions/1.json").exists()


def test_a_slow_build_does_not_take_a_number_that_gc_has_freed(town):
    town.put("a")

    def two_versions_and_gc():
        for name in "bc":
            town.put(name)
            town.build()
        gc(town.output)

    slow, _ = interleave(town.build, two_versions_and_gc, at=6)  # its unit is committed, and not yet its lock
    assert (slow.version, held(slow)) == (2, documents(*"abc"))
    assert store(town.output).version_numbers() == [2]


@pytest.mark.parametrize("remote", [False, True])
def test_builds_and_gc_left_to_race(town, bucket, monkeypatch, remote):
    monkeypatch.setattr(locks.random, "uniform", lambda *_: 0.05)
    url = f"{bucket.url}/out" if remote else town.output
    town.put("a")
    town.build(url, storage_options=bucket.options)
    with ThreadPoolExecutor(4) as pool:
        for number, names in enumerate(["bcd", "efg"], 2):
            town.put(*names)
            town.put("a", content=names)
            builds = [pool.submit(town.build, url, storage_options=bucket.options) for _ in range(3)]
            pool.submit(gc, url, bucket.options).result()
            assert [build.result().version for build in builds] == [number] * 3
    assert held(raypipe.open(url, storage_options=bucket.options)) == documents("efg", *"bcdefg")
    assert is_sound(url, bucket.options)


def test_the_lock_of_a_killed_gc_holds_a_build_up_only_until_it_expires(town, monkeypatch):
    monkeypatch.setattr(locks.random, "uniform", lambda *_: 0.02)
    town.put("a")
    flag = write(town.output / ".raypipe/locks/gc-dead", b"held")
    with ThreadPoolExecutor(1) as pool:
        build = pool.submit(town.build)
        wait_until(lambda: list(flag.parent.glob("publish-*")))
        time.sleep(0.2)
        assert not build.done()
        os.utime(flag, (time.time() - 61,) * 2)
        assert build.result().version == 1
    assert list(flag.parent.iterdir()) == []


def test_a_gc_that_slept_past_its_lock_deletes_no_more(reverting, monkeypatch):
    before = snapshot(reverting.output)
    honest, now = locks.Lock.check, time.time

    def check(self):
        monkeypatch.setattr(time, "time", lambda: now() + 45)
        honest(self)

    monkeypatch.setattr(locks.Lock, "check", check)
    with pytest.raises(raypipe.RaypipeError, match="could not be renewed in time"):
        gc(reverting.output)
    assert snapshot(reverting.output) == before


def test_a_lock_is_renewed_while_it_is_held(tmp_path, monkeypatch):
    monkeypatch.setattr(locks, "EXPIRY_SECONDS", 3.0)
    with locks.locked(Location.of(tmp_path), "gc", print):
        (flag,) = tmp_path.glob(".raypipe/locks/gc-*")
        first = flag.stat().st_mtime_ns
        assert wait_until(lambda: flag.stat().st_mtime_ns > first, 30)
    assert not flag.exists()
