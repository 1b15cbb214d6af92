"""What `raypipe plan` says of a job with steps."""

import json
import random
import re

import pytest

from raypipe.pipeline.documents import ledger
from raypipe.pipeline.steps.where import Where
from tests.pipeline.sampled_inputs import ENCODINGS, as_jsonl, shrink_samples
from tests.support import write
from tests.town import WORDS, job_settings

ONLY_LENGTH = dict.fromkeys(["min_mean_word_length", "min_stop_words"]) | {"min_words": 60}


@pytest.fixture(scope="module")
def records():
    """Every fourth is English and long."""
    chance = random.Random(0)
    return [
        {
            "id": n,
            "lang": "de" if n % 4 else "en",
            "text": " ".join(chance.choices(WORDS, k=30 if n % 4 else 70)),
        }
        for n in range(8000)
    ]


@pytest.fixture
def plan(town, cli, monkeypatch, tmp_path):
    shrink_samples(monkeypatch, 10_000)

    def run(*flags, **settings):
        job = job_settings(town.inputs, town.output) | {"unit_bytes": "500KB", "packing": {"seq_len": 256}}
        file = write(tmp_path / "job.yaml", json.dumps(job | settings).encode())
        status, out, err = cli("plan", "--config", file, *flags)
        assert status == 0, err
        return json.loads(out) if flags else out

    return run


@pytest.mark.parametrize("name", ENCODINGS)
@pytest.mark.parametrize("step", [{"where": "lang = 'en'"}, {"gopher_quality": ONLY_LENGTH}], ids=min)
def test_a_step_that_drops_most(town, plan, records, name, step):
    write(town.inputs / name, ENCODINGS[name](records))
    result = plan("--json", steps=[step])
    assert result["records"] == pytest.approx(8000, rel=0.1)
    assert result["sources"]["web"]["dropped_documents"] == {min(step): pytest.approx(6000, rel=0.1)}
    assert result["tokens"] == pytest.approx(2000 * 71, rel=0.15)
    rule = "lang = 'en'" if "where" in step else "min_words"
    (warning,) = result["warnings"]
    assert f"of the source web. Its top rule is {rule} (100% of these)." in warning
    assert ("English web text" in warning) == ("where" not in step)
    if name == "a.jsonl":
        town.build(unit_bytes="500KB", packing={"seq_len": 256}, steps=[step])
        stored = sum(path.stat().st_size for path in (*town.shards(), *town.shards("mds")))
        assert result["output_bytes"] == pytest.approx(stored, rel=0.2)


@pytest.mark.parametrize("name", ENCODINGS)
def test_a_step_that_drops_all_sees_only_a_sample(town, plan, records, monkeypatch, name):
    write(town.inputs / name, ENCODINGS[name](records))
    seen, apply = [], Where.apply
    monkeypatch.setattr(
        Where, "apply", lambda self, own, request: seen.extend(own) or apply(self, own, request)
    )
    result = plan("--json", steps=[{"where": "lang = 'fr'"}, "gopher_quality"])
    assert result["dropped_documents"] == {"where": pytest.approx(8000, rel=0.1), "gopher_quality": 0}
    assert (result["tokens"], result["output_bytes"]) == (0, 0) and result["cpu_seconds"] > 0
    assert 0 < len({record["text"] for record in seen}) < len(records) / 3


def test_the_places_where_all_is_dropped_count_too(town, plan, records):
    write(town.inputs / "a.jsonl", as_jsonl(sorted(records, key=lambda record: record["lang"])))
    assert plan("--json", steps=[{"where": "lang = 'en'"}])["tokens"] == pytest.approx(2000 * 71, rel=0.15)


def test_each_source_has_its_own_and_nothing_is_written(town, plan, records, monkeypatch, tmp_path):
    monkeypatch.setattr(ledger, "_IDS_A_FILE", 1)
    file = str(write(tmp_path / "a.jsonl", as_jsonl(records[:8])))
    sources = {
        "english": {"path": file, "id_field": "id", "steps": [{"where": "lang = 'en'"}]},
        "german": {"path": file, "steps": [{"where": "lang = 'de'"}, {"where": "id > 1", "name": "late"}]},
    }
    assert plan("--json", sources=sources)["dropped_documents"] == {"where": 8, "late": 1}
    text = plan(sources=sources, dedup="exact")
    assert re.findall(r"^(\w+: \w+) +8 +(\d) +([\d.]+%)$", text, re.M) == [
        ("english: where", "6", "75.0%"),
        ("german: where", "2", "25.0%"),
        ("german: late", "1", "12.5%"),
    ]
    assert re.findall(r"^warning .* drops (\S+) of the source (\w+)", text, re.M) == [("75.0%", "english")]
    assert "duplicates are not estimated" in text and "duplicates" not in plan(sources=sources)
    assert not town.output.exists()
