"""A Ray dataset as a source."""

import os

import psutil
import pytest
import ray.data

import raypipe
from raypipe import ConfigError, RaypipeError
from tests.support import GPT2, gpt2_documents, pieces

pytestmark = pytest.mark.usefixtures("cluster")
WHOLE = {"packing": {"strategy": "none"}, "executor": "auto"}


def numbers(count, blocks):
    return ray.data.range(count, override_num_blocks=blocks).map(
        lambda row: {"text": f"n {row['id']}", **row}
    )


def documents(kept):
    return gpt2_documents(f"n {number}" for number in kept)


def test_it_keeps_its_order_and_a_rerun_builds_only_blocks_that_changed(build, bucket):
    def run(data):
        source, output = {"dataset": data, "id_field": "id"}, f"{bucket.url}/out"
        settings = {"storage_options": bucket.options, "unit_bytes": 1000, **WHOLE}
        return build(output=output, sources={"web": source}, **settings)

    first = run(given := numbers(90, 3))
    assert pieces(first["train"]) == documents(range(90)) and first.stats.executor == "ray"
    assert raypipe.find(first, 47).records[0]["rows"] == [47]
    assert not given.context.execution_options.preserve_order
    assert run(given).stats.run["status"] == "up_to_date"
    shorter = run(given.filter(lambda row: row["id"] < 50))
    assert pieces(shorter["train"]) == documents(range(50))
    assert shorter.stats.units_reused == first.stats.units_built // 3
    assert not bucket.snapshot("out/.raypipe/staging")
    assert raypipe.verify(shorter).ok


def test_its_text_does_not_reach_the_driver(build, monkeypatch):
    """Blocks would come through `ray.get`, and files through the driver's own reads and writes."""

    def noise(row):
        return {"text": os.urandom(250_000).hex(" ", 3)}

    build(numbers(2, 1), **WHOLE)  # for the imports
    received, get = [], ray.get

    def watched(*arguments, **options):
        found = get(*arguments, **options)
        received.extend(getattr(each, "nbytes", 0) for each in (found if type(found) is list else [found]))
        return found

    monkeypatch.setattr(ray, "get", watched)
    before = psutil.Process().io_counters()
    data = build(ray.data.range(40, override_num_blocks=4).map(noise), **WHOLE)
    after = psutil.Process().io_counters()
    tokenizer = 2 * 1_400_000  # it is read, and sent to the workers
    moved = after.read_chars + after.write_chars - before.read_chars - before.write_chars
    assert data.stats.text_bytes > 23_000_000
    assert 0 < sum(received) < 100_000 and moved < data.stats.text_bytes / 3 + tokenizer


def test_equal_blocks_and_mixed_types(build):
    block = ray.data.from_items([{"text": "same"}, {"text": 7}], override_num_blocks=1)
    data = build(block.union(block), on_bad_record="skip", **WHOLE)
    assert pieces(data["train"]) == gpt2_documents(["same"] * 2) and data.stats.bad_records == 2


def test_failures_say_why_and_publish_nothing(build, tmp_path):
    def failing(row):
        raise KeyError("language")

    with pytest.raises(RaypipeError, match=r"sources\.default: the Ray dataset failed with KeyError"):
        build(numbers(4, 1).map(failing), **WHOLE)
    with pytest.raises(ConfigError, match=r'^The dataset has no field "text" \(found: id\)'):
        build(ray.data.range(4, override_num_blocks=1), **WHOLE)
    with pytest.raises(ConfigError, match="has no records"):
        build(numbers(4, 1).filter(lambda row: False), **WHOLE)
    with pytest.raises(ConfigError, match="a plan would have to run"):
        raypipe.plan(numbers(4, 1), tmp_path / "out", tokenizer=GPT2)
    assert not list(tmp_path.glob("out/**/*.*"))
