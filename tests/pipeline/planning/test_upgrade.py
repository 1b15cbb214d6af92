"""Datasets in which a release stored a wrong result. The next build corrects them and says why."""

import shutil

import pytest
import yaml

import raypipe
from tests.support import REPOSITORY, Bucket, pieces, write_jsonl
from tests.town import TOKENIZER, VOCABULARY, documents, held, texts_of

STORED = REPOSITORY / "tests/stored/wrong"
JOBS = yaml.safe_load((STORED / "jobs.yaml").read_text())
WORDS = {id_: word for word, id_ in VOCABULARY.items()}


def texts(data):
    return sorted(" ".join(map(WORDS.get, piece)).removesuffix(" </s>") for piece in pieces(data["train"]))


@pytest.fixture
def upgrade(s3_options, tmp_path):
    bucket = Bucket(s3_options, "wrong")
    bucket.fs.put(f"{STORED}/inputs/", "wrong", recursive=True)
    for file in (TOKENIZER, STORED.with_name("format-2") / "inputs/chat.jinja"):
        bucket.put(file.name, file.read_bytes())

    def build(name, **more):
        if not (output := tmp_path / name).exists():
            shutil.copytree(STORED / name, output)
        job = JOBS["common"] | JOBS[name] | more
        return raypipe.build(output=output, config=job, storage_options=s3_options, progress=False)

    return build


@pytest.mark.parametrize(
    ("name", "expected", "built", "why"),
    [
        (
            "misdescribed",
            ["a river", "new road", "the town", "the town"],
            1,
            "other settings of their source",
        ),
        ("renamed", ["the town"], 0, "under another name or in another source"),
        ("delta", ["the mill"], 1, "no longer current in"),
        ("partition", ["a river", "the town"], 1, "null for a kept column"),
        ("numbers", ["a river", "the town"], 1, "skipped a record whose kept number"),
        ("chat", ["the bridge </s> long and quiet", "the town"], 1, "parts of a conversation"),
    ],
)
def test_only_what_was_wrong_is_built_again(upgrade, cli, name, expected, built, why):
    old = raypipe.open(STORED / name)
    data = upgrade(name)
    assert (texts(data), data.version, data.stats["units_built"]) == (expected, old.version + 1, built)
    assert any(why in note for note in data.stats["notes"])
    assert name != "partition" or [row["lang"] for row in data["train"]] == [None, "en"]
    assert texts(raypipe.open(data.url, old.version)) == texts(old)
    assert cli("verify", data.url)[0] == 0
    assert upgrade(name).stats["run"]["status"] == "up_to_date"


def test_a_source_that_the_recipe_lacks_is_read_and_then_described(upgrade, tmp_path):
    everything, old = ["a river", "old mill", "the town"], raypipe.open(STORED / "forgotten")
    assert texts(raypipe.build(old, tmp_path / "packed", progress=False)) == everything
    assert len(raypipe.dataloader(old, streams={"books": {}})) == 1
    data = upgrade("forgotten")
    assert (texts(data), data.stats["units_built"]) == (everything, 0)
    with pytest.raises(raypipe.ConfigError, match='text_field was "body"'):
        upgrade("forgotten", sources=JOBS["forgotten"]["sources"] | {"books": "s3://wrong/books.jsonl"})


def test_verify_notices_a_source_that_was_kept_beside_its_new_name(cli, tmp_path):
    status, out, _ = cli("verify", shutil.copytree(STORED / "renamed", tmp_path / "out"))
    assert status == 1 and "it holds one file twice: as s3://wrong/a.jsonl in web" in out


@pytest.mark.parametrize("policy", ["fail", "keep"])
def test_a_file_that_was_taken_by_two_names_loses_one(town, cli, policy):
    copy = shutil.copytree(
        write_jsonl(town.inputs / "day/a.jsonl", texts_of("a")).parent, town.inputs / "latest"
    )
    assert held(town.build()) == documents(*"aa")
    shutil.rmtree(copy)
    copy.symlink_to("day")  # now the version is what a release made of this folder
    assert "it holds one file twice" in cli("verify", town.output)[1]
    assert held(town.build(on_deleted_input=policy)) == documents("a")
