"""Rows whose input is deleted, renamed or reached by two names, and what --rebuild does."""

import gzip
import json
import os
import shutil

import pytest

import raypipe
from tests.faults import die_after
from tests.maintenance.test_maintenance import flip
from tests.support import aws_environment, jsonl, snapshot, write, write_jsonl
from tests.town import documents, held, texts_of

KEEP = {"on_deleted_input": "keep"}
WHOLE = {"packing": {"strategy": "none"}}


def edit_unseen(path):
    """Swaps two lines' words, and keeps the size and the time. Gives the texts."""
    before, texts = path.stat(), [json.loads(line)["text"] for line in path.read_text().splitlines()]
    texts[0] = " ".join(texts[0].split()[::-1])
    write_jsonl(path, texts)
    os.utime(path, ns=(before.st_atime_ns, before.st_mtime_ns))
    return texts


@pytest.fixture
def bereft(town):
    """Version 1 has a and b in one unit, and c in another. Then c is deleted."""
    town.put(*"abc")
    town.build()
    (town.inputs / "c.jsonl").unlink()
    return town


def test_a_rebuild_keeps_rows_that_it_cannot_build(bereft, cli):
    data = bereft.build(rebuild=True, **KEEP)
    assert (data.version, data.stats["units_built"]) == (2, 1)
    assert "c.jsonl are kept as they were" in data.stats["notes"][-1]
    assert cli("gc", bereft.output, "--keep", 1, "--yes")[0] == cli("verify", bereft.output)[0] == 0
    assert held(raypipe.open(bereft.output)) == documents(*"abc")


@pytest.mark.parametrize(
    ("settings", "message"),
    [({}, "c.jsonl is in version 1"), ({"seq_len": 16, **KEEP}, "c.jsonl cannot be built .* seq_len was 32")],
)
def test_or_it_refuses_and_names_them(bereft, settings, message):
    before = snapshot(bereft.output)
    with pytest.raises(raypipe.RaypipeError, match=message.replace(" seq_len", " packing.seq_len")):
        bereft.build(rebuild=True, **settings)
    assert snapshot(bereft.output) == before


@pytest.mark.parametrize("flags", [[], ["--rebuild"]])
def test_documents_that_leave_are_counted(bereft, cli, flags):
    write(bereft.inputs / "a.jsonl", jsonl(["the town"]))
    out = cli("build", *bereft.arguments, *flags, "--set", "on_deleted_input=drop")[1]
    assert "dropped    7 documents of the version before, from deleted inputs" in out
    assert raypipe.open(bereft.output).stats["superseded_documents"] == {"changed": 7, "deleted": 7}


def test_the_count_is_of_documents_and_not_of_lines(town):
    town.put("a")
    write(town.inputs / "b.jsonl", b"\n" + jsonl(["the town", "", "old " * 40]) + b"\n")
    town.build()
    (town.inputs / "b.jsonl").unlink()
    assert town.build(on_deleted_input="drop").stats["superseded_documents"] == {"deleted": 2}


def test_a_rebuild_reads_everything_again(town, cli):
    town.put(*"abc")
    town.build(**WHOLE)
    texts = edit_unseen(town.inputs / "c.jsonl")
    for shard in town.shards():
        flip(shard)
    data = town.build(rebuild=True, **WHOLE)
    assert (data.version, data.stats["units_built"]) == (2, 2) and cli("verify", town.output)[0] == 0
    assert json.loads(cli("inspect", town.output, "--row", 14, "--json")[1])["row"]["pieces"][0]["text"] == (
        f"{texts[0]} </s>"
    )
    assert held(raypipe.open(town.output, 1)) == documents(*"abc")
    assert town.build(**WHOLE).stats["run"]["status"] == "up_to_date"


def test_a_rebuild_takes_the_other_engine(read, tmp_path):
    path = write_jsonl(tmp_path / "a.jsonl", ["some text"])
    assert read(path).stats["engine"] == "gigatoken"
    tokenizer = {"name": "openai-community/gpt2", "engine": "reference"}
    assert read(path, job={"tokenizer": tokenizer, "rebuild": True}).stats["engine"] == "tokenizers"


def test_an_interrupted_rebuild_goes_on_but_misses_no_edit(town):
    town.put(*"abcdef")
    town.build()
    die_after(town, 2, rebuild=True)
    edit_unseen(town.inputs / "a.jsonl")
    data = town.build(rebuild=True)
    assert (data.stats["units_built"], data.stats["units_reused"]) == (2, 1)
    assert held(data) == held(town.build(town.output.with_name("fresh"))) != documents(*"abcdef")


def test_an_interrupted_rebuild_misses_no_later_damage(town, cli):
    town.put(*"abcdef")
    town.build()
    die_after(town, 2, rebuild=True)
    for shard in town.shards():
        flip(shard)
    town.build(rebuild=True)
    assert cli("verify", town.output)[0] == 0


def test_a_repair_that_finds_an_unseen_edit_counts_it(town):
    town.put("a")
    town.build()
    edit_unseen(town.inputs / "a.jsonl")
    town.shards()[0].unlink()
    data = town.build()
    assert (data.version, data.stats["superseded_documents"]) == (2, {"changed": 7})


def test_a_repair_does_not_mix_two_states_of_a_file(town):
    texts = [text for name in "abcde" for text in texts_of(name)]
    path = write_jsonl(town.inputs / "a.jsonl", texts)
    assert town.build().stats["units_built"] > 1
    before = path.stat()
    write_jsonl(path, sorted(texts))
    os.utime(path, ns=(before.st_atime_ns, before.st_mtime_ns))
    town.shards()[0].unlink()
    for _ in range(2):
        with pytest.raises(raypipe.RaypipeError, match="mix its old rows with new ones"):
            town.build()
    assert held(town.build(rebuild=True)) == documents(*"abcde")


def test_text_from_before_a_rebuild_never_comes_back(town):
    town.put("a")
    town.build()
    town.put("b")
    edit_unseen(town.inputs / "a.jsonl")
    town.build(rebuild=True)
    (town.inputs / "b.jsonl").unlink()
    assert held(town.build(on_deleted_input="drop")) == held(town.build(town.output.with_name("fresh")))


@pytest.fixture
def two_sources(town, tmp_path):
    town.put("a")
    records = "".join(json.dumps({"body": text, "title": "the town"}) + "\n" for text in texts_of("b"))
    books = {"path": write(tmp_path / "books.jsonl", records.encode()), "text_field": "body"}
    town.build(sources={"web": town.inputs, "books": books}, **WHOLE)
    town.put("c")
    return books


def test_a_source_that_left_the_config_is_known_to_every_reader(town, two_sources, tmp_path):
    data = town.build(loader={"streams": {"books": {}}}, **WHOLE, **KEEP)
    assert held(raypipe.build(data, tmp_path / "packed", progress=False)) == documents(*"abc")
    assert raypipe.dataloader(data).stats["streams"]["books"]["stored_rows"] == 7
    other = {"web": town.inputs, "books": two_sources | {"text_field": "title"}}
    with pytest.raises(raypipe.ConfigError, match='text_field was "body" and is now "title"'):
        town.build(sources=other, **WHOLE, **KEEP)
    stats = town.build(sources={"web": town.inputs, "books": two_sources}, **WHOLE).stats
    assert (stats["units_built"], stats["documents"]) == (0, 21)


def test_a_repacked_dataset_follows_a_renamed_source(town, tmp_path):
    town.put("a")
    for name, more in (("web", "b"), ("crawl", "c")):
        data = town.build(sources={name: town.inputs}, **WHOLE)
        packed = raypipe.build(data, tmp_path / "packed", progress=False, **KEEP)
        assert held(packed) == held(data)
        town.put(more)


@pytest.mark.parametrize("link", ["folder", "file", "hard", "path"])
@pytest.mark.parametrize("policy", ["fail", "keep"])
def test_one_file_is_read_once_whatever_its_names(town, tmp_path, link, policy):
    file = write_jsonl(town.inputs / "2026-01/a.jsonl", texts_of("a"))
    town.build()
    paths = [town.inputs]
    if link == "folder":
        (town.inputs / "0-latest").symlink_to("2026-01")
    elif link == "path":
        paths.insert(0, tmp_path / "link")
        paths[0].symlink_to(town.inputs)
    else:
        (os.link if link == "hard" else os.symlink)(file, town.inputs / "0.jsonl")
    again = town.build(sources={"web": paths}, on_deleted_input=policy)
    fresh = town.build(tmp_path / "fresh", sources={"web": paths})
    assert again.version == 1 and held(fresh) == documents("a")
    assert [why.startswith("the same file as") for why in fresh.stats["ignored_files"].values()] == [True]


def test_copies_with_the_same_size_and_time_are_two_files(town):
    town.put("a")
    shutil.copy2(town.inputs / "a.jsonl", town.inputs / "b.jsonl")
    assert held(town.build()) == documents(*"aa")


@pytest.mark.parametrize("policy", ["fail", "keep", "drop"])
@pytest.mark.parametrize("name", ["web", "crawl"])
def test_a_source_with_a_new_name_or_path_holds_its_documents_once(town, tmp_path, policy, name):
    town.put(*"abc")
    town.build()
    (tmp_path / "link").symlink_to(town.inputs)
    data = town.build(sources={name: tmp_path / "link"}, on_deleted_input=policy)
    assert held(data) == documents(*"abc") and list(data.stats["sources"]) == [name]
    assert data.stats["superseded_documents"] == {"renamed": 21}


def test_a_file_that_seems_renamed_is_refused_under_keep(town):
    town.put("a")
    town.build()
    renamed = (town.inputs / "a.jsonl").rename(town.inputs / "b.jsonl")
    with pytest.raises(raypipe.RaypipeError, match=r"a\.jsonl seems to have been renamed to .*b\.jsonl"):
        town.build(**KEEP)
    town.put("b")
    os.utime(renamed, (1, 1))
    assert held(town.build(**KEEP)) == documents(*"ab")


def test_on_s3_the_etag_proves_a_rename(town, bucket):
    job = {"sources": {"web": f"{bucket.url}/in"}, "storage_options": bucket.options, **KEEP}
    bucket.put("in/a.jsonl", jsonl(texts_of("a")))
    town.build(**job)
    bucket.fs.mv(f"{bucket.url}/in/a.jsonl", f"{bucket.url}/in/b.jsonl")
    assert held(town.build(**job)) == documents("a")
    both = {"web": [f"{bucket.url}/in", f"{bucket.url}/in".replace("s3:", "s3a:")]}
    assert held(town.build(**job | {"sources": both})) == documents("a")


def test_a_copied_folder_is_not_kept_beside_its_original(town, tmp_path):
    town.put("a")
    town.build()
    copy = write_jsonl(tmp_path / "copy/a.jsonl", texts_of("a"))
    with pytest.raises(raypipe.RaypipeError, match="would be listed twice"):
        town.build(sources={"web": copy.parent}, **KEEP)
    assert held(town.build(sources={"web": copy.parent}, on_deleted_input="drop")) == documents("a")


def test_verify_notices_a_shard_that_is_listed_twice(town, cli):
    town.put("a")
    town.build()
    record = town.output / ".raypipe/versions/1.json"
    version = json.loads(record.read_text())
    record.write_text(json.dumps(version | {"units": version["units"] * 2}))
    status, out, _ = cli("verify", town.output)
    assert status == 1 and f"{town.shards()[0]}: the version lists it twice" in out
    assert held(town.build()) == documents("a") and cli("verify", town.output)[0] == 0


@pytest.mark.parametrize("verifies_again", [True, False])
def test_a_shard_without_input_must_be_restored_and_then_builds(bereft, cli, verifies_again):
    version = json.loads((bereft.output / ".raypipe/versions/1.json").read_text())
    backup = (shard := bereft.output / version["units"][1]["shards"][0]["mds"]["path"]).read_bytes()
    flip(shard)
    out = cli("verify", bereft.output)[1]
    assert f"No build can make {shard} again" in out and "next build" not in out
    with pytest.raises(raypipe.RaypipeError, match=r"is damaged, and its input .*c\.jsonl is gone too"):
        bereft.build(**KEEP)
    shard.write_bytes(backup)
    assert not verifies_again or cli("verify", bereft.output)[0] == 0
    bereft.put("d")
    assert held(bereft.build(**KEEP)) == documents(*"abcd")
    assert not list(bereft.output.glob(".raypipe/damaged/*"))


def test_the_advice_knows_of_a_deleted_input_on_s3(town, cli, bucket, monkeypatch):
    for key, value in aws_environment(bucket.options).items():
        monkeypatch.setenv(key, value)
    bucket.put("in/a.jsonl", jsonl(texts_of("a")))
    url = town.build(f"{bucket.url}/out", sources={"web": f"{bucket.url}/in"}).url
    bucket.fs.rm(bucket.fs.glob(f"{url}/mds/**/*.mds"))
    assert "The next build repairs it" in cli("verify", url)[1]
    bucket.fs.rm(f"{bucket.url}/in/a.jsonl")
    assert "No build can make" in cli("verify", url)[1]


@pytest.mark.parametrize("keeps_time", [True, False])
def test_a_file_that_is_compressed_in_place(town, keeps_time):
    town.put("a")
    town.build()
    plain = town.inputs / "a.jsonl"
    packed = write(town.inputs / "a.jsonl.gz", gzip.compress(plain.read_bytes()))
    os.utime(packed, (0, int(plain.stat().st_mtime) + (not keeps_time)))
    plain.unlink()
    data = town.build(**KEEP)
    assert held(data) == documents(*"a" if keeps_time else "aa")
    assert ("another name" if keeps_time else "now doubled") in data.stats["notes"][-1]
