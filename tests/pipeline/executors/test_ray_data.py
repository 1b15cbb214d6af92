import os
import threading
import time

import pytest

import raypipe
from tests.support import snapshot, write


def test_one_and_two_workers_write_identical_bytes(build_on_ray, corpus, tmp_path):
    for workers in (1, 2):
        data = build_on_ray(
            corpus, tmp_path / str(workers), seq_len=256, unit_bytes=20_000, ray={"workers": workers}
        )
        assert data.stats["units_built"] > 6
    assert snapshot(tmp_path / "1") == snapshot(tmp_path / "2")


def test_a_callers_ray_is_left_as_it_was(build_on_ray, corpus):
    import logging

    import ray.data

    def state():
        context = ray.data.DataContext.get_current()
        levels = [logging.getLogger(name).level for name in ("ray", "ray.data")]
        return ray.get_runtime_context().get_job_id(), repr(context), levels

    before, kept = state(), ray.put("still here")
    build_on_ray(corpus)
    assert (state(), ray.get(kept)) == (before, "still here")


@pytest.mark.full  # each attempt starts a worker
def test_a_unit_that_always_kills_its_worker_ends_the_run(build_on_ray, corpus, monkeypatch):
    monkeypatch.setattr("raypipe.pipeline.executors.ray_data.build_unit", lambda *_: os._exit(1))
    with pytest.raises(raypipe.RaypipeError, match=r"Ray could not run a unit: .*part-0\.jsonl"):
        build_on_ray(corpus)


def test_an_error_around_a_task_is_told_with_its_cause(build_on_ray, corpus, monkeypatch):
    monkeypatch.setattr("raypipe.pipeline.executors.ray_data.build_unit", lambda *_: __import__("nosuch"))
    with pytest.raises(raypipe.RaypipeError, match=r"No module named 'nosuch'\. The first unfinished"):
        build_on_ray(corpus)


def test_a_failed_build_leaves_no_thread_that_could_call_ray(build_on_ray, tmp_path, monkeypatch):
    from ray.data._internal.execution.streaming_executor import StreamingExecutor

    honest, late = StreamingExecutor.shutdown, []

    def shutdown(*arguments, **options):
        if threading.current_thread() is not threading.main_thread():
            late.append(threading.current_thread())
            time.sleep(0.5)
        honest(*arguments, **options)

    monkeypatch.setattr(StreamingExecutor, "shutdown", shutdown)
    for _ in range(20):  # about one time in six, Ray Data does all of its shutting down in this thread
        with pytest.raises(raypipe.RaypipeError, match="line 1"):
            build_on_ray(write(tmp_path / "in.jsonl", b"oops\n"))
        if late:
            break
    assert late and not any(thread.is_alive() for thread in late)
