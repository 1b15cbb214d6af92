"""The generated pages and the JSON Schema."""

import json
import re
import sys

import jsonschema
import pytest
import yaml

from raypipe import ConfigError
from raypipe.config import load_config
from tests.support import REPOSITORY, run

REFERENCE = REPOSITORY / "docs/reference"
JOB = {"output": "out", "tokenizer": "gpt2", "sources": {"web": "in"}}


@pytest.fixture(scope="module")
def validator():
    schema = json.loads((REFERENCE / "job.schema.json").read_text())
    jsonschema.Draft7Validator.check_schema(schema)
    return jsonschema.Draft7Validator(schema)


def test_they_are_up_to_date(tmp_path):
    result = run(sys.executable, REPOSITORY / "scripts/write_reference.py", tmp_path)
    assert result.returncode == 0, result.stderr
    written = {file.name: file.read_text() for file in tmp_path.iterdir()}
    assert len(written) == 4
    assert written == {name: (REFERENCE / name).read_text() for name in written}, "Run: make reference"


def test_the_schema_takes_every_job_in_the_repository_and_the_manual(validator):
    files = [
        *REPOSITORY.glob("jobs/*.yaml"),
        *REPOSITORY.glob("tests/stored/*/job.yaml"),
        REPOSITORY / "k8s/job.yaml",
    ]
    texts = [file.read_text() for file in files]
    for page in REPOSITORY.glob("docs/*.md"):
        texts += re.findall(r"^```yaml.*?\n(.*?)^```", page.read_text(), re.M | re.S)
    known = validator.schema["properties"].keys()
    jobs = [job for job in map(yaml.safe_load, texts) if isinstance(job, dict) and job.keys() & known]
    assert len(jobs) > 20
    for job in jobs:
        validator.validate(json.loads(json.dumps(job, default=str)))


@pytest.mark.parametrize(
    ("settings", "is_right"),
    [
        ({"dedup": "near", "formats": "mds", "unit_bytes": "1GB", "steps": ["gopher_quality"]}, True),
        ({"splits": {"train": {"share": 0.9, "tokens": "1.5b"}, "test": 0.1}, "packing": None}, True),
        ({"sources": {"a": ["x", "y"], "b": {"dataset": "name", "steps": {"where": "n > 1"}}}}, True),
        ({"loader": {"shuffle": "blocks", "streams": {"web": None}}}, True),
        ({"seq_len": 8}, False),
        ({"dedup": "fuzzy"}, False),
        ({"dedup": {"threshold": 0.9}}, False),
        ({"packing": {"seq_len": "long"}}, False),
        ({"sources": {"web": {"path": "in", "textfield": "body"}}}, False),
        ({"steps": ["gopher"]}, False),
        ({"loader": {"rank": 0}}, False),
    ],
)
def test_the_schema_and_a_build_agree(validator, settings, is_right):
    assert validator.is_valid(JOB | settings) == is_right
    if is_right:
        load_config(JOB | settings)
    else:
        with pytest.raises(ConfigError):
            load_config(JOB | settings)
