"""verify, gc, pins and export, through the command."""

import json
import os
import shutil
import time
from collections import Counter

import datasets
import pyarrow.parquet as pq
import pytest
import xxhash

import raypipe
from tests.faults import Killed, die_after, inject
from tests.support import aws_environment, pieces, snapshot, write
from tests.town import documents, held


def flip(path):
    data = bytearray(path.read_bytes())
    data[len(data) // 2] ^= 1
    path.write_bytes(data)


def globbed(folder):
    tables = map(pq.read_table, folder.glob("parquet/**/*.parquet"))
    return Counter(tuple(piece) for table in tables for piece in pieces(table.to_pylist()))


@pytest.fixture
def four_versions(town):
    town.put(*"bc")
    for number in "1234":
        town.put("a", content=number)
        town.build()
    return town


@pytest.mark.parametrize(
    "harm", [flip, lambda path: path.write_bytes(b"cut"), os.remove], ids=["flip", "cut", "gone"]
)
@pytest.mark.parametrize(
    "pattern", ["parquet/*/*/*", "mds/*/*/*.mds*", ".raypipe/lengths/*", ".raypipe/tokenizers/*"]
)
def test_verify_names_a_bad_file_and_the_next_build_repairs_it(town, cli, harm, pattern):
    built = int("tokenizers" not in pattern)
    town.put(*"abc")
    settings = {"mds": {"compression": "zstd" if harm is flip else None}}
    town.build(**settings)
    sound = snapshot(town.output)
    assert cli("verify", town.output)[0] == 0
    assert snapshot(town.output) == sound
    harm(file := min(town.output.glob(pattern)))
    status, out, _ = cli("verify", town.output, "--json")
    assert (status, [problem["file"] for problem in json.loads(out)["problems"]]) == (1, [str(file)])
    assert town.build(**settings).stats["units_built"] == built
    assert snapshot(town.output) == sound


@pytest.mark.parametrize("view", ["README.md", "mds/train/index.json", "mds/train/web/index.json"])
def test_verify_notices_a_view_of_an_earlier_version(town, cli, view):
    town.put("a")
    town.build()
    earlier = (town.output / view).read_bytes()
    town.put("b")
    town.build()
    (town.output / view).write_bytes(earlier)
    status, out, _ = cli("verify", town.output)
    assert status == 1 and f"{town.output / view}: it does not give readers the newest version" in out
    assert cli("verify", town.output, "--version", 1)[0] == 0
    town.build()
    assert cli("verify", town.output)[0] == 0


@pytest.mark.parametrize(
    ("forgery", "message"),
    [
        ("other ids", "its rows are not those in"),
        ("rows", "rows and 126 tokens, not 99"),
        ("books", "tokens went in, but 126 were written"),
        ("index hash", "hashes are not those in the index"),
    ],
)
def test_verify_sees_what_hashes_cannot(town, cli, forgery, message):
    town.put(*"ab")
    town.build()
    record = town.output / ".raypipe/versions/1.json"
    version = json.loads(record.read_text())
    (shard,) = version["units"][0]["shards"]
    if forgery == "other ids":
        table = pq.read_table(path := town.shards()[0])
        rows = [{**row, "input_ids": row["input_ids"][::-1]} for row in table.to_pylist()]
        pq.write_table(table.from_pylist(rows, table.schema), path)
        shard["parquet"].update(
            bytes=path.stat().st_size, digest=xxhash.xxh3_128_hexdigest(path.read_bytes())
        )
    elif forgery == "rows":
        shard["rows"] = 99
    elif forgery == "books":
        version["units"][0]["counts"]["text_tokens"] += 1
    else:
        shard["mds"]["details"]["raw_hashes"]["sha1"] = "0" * 40
    record.write_text(json.dumps(version))
    status, out, _ = cli("verify", town.output)
    assert status == 1 and message in out
    assert held(town.build()) == documents(*"ab")
    assert cli("verify", town.output)[0] == 0


def test_gc_is_a_dry_run_then_keeps_recent_and_pinned_versions(four_versions, cli):
    output = four_versions.output
    assert cli("pin", output, "--version", 2, "--name", "run-7")[0] == 0
    before = snapshot(output)
    assert json.loads(cli("gc", output, "--json")[1])["versions"] == [1]
    assert "dry run" in cli("gc", output, "--keep", 1)[1]
    dry = json.loads(cli("gc", output, "--keep", 1, "--json")[1])
    assert snapshot(output) == before

    assert "2 (pinned: run-7), 4" in cli("gc", output, "--keep", 1, "--yes")[1]
    gone = before.keys() - snapshot(output).keys()
    assert (sorted(dry["files"]), dry["bytes"]) == (sorted(gone), sum(len(before[path]) for path in gone))
    for number in "24":
        assert held(raypipe.open(output, int(number))) == documents(number, *"bc")
    with pytest.raises(raypipe.ConfigError, match=r"no version 3.*gc removed"):
        raypipe.open(output, 3)

    assert cli("unpin", output)[0] == 2
    assert cli("unpin", output, "--name", "run-7")[0] == 0
    assert cli("gc", output, "--keep", 1, "--yes")[0] == 0
    assert globbed(output) == documents("4", *"bc")
    assert four_versions.build().stats["run"]["status"] == "up_to_date"


def test_an_open_version_stays_as_it_was(town):
    town.put(*"ab")
    town.build()
    first = raypipe.open(town.output)
    town.put("a", content="other")
    town.build(rebuild=True, packing={"seq_len": 16})
    assert held(first) == held(raypipe.open(town.output, version=1)) == documents(*"ab")


def test_a_build_says_when_a_glob_would_mislead(town, cli):
    town.put("a")
    assert "A glob" not in cli("build", *town.arguments)[1]
    town.put("a", content="other")
    assert "2 superseded or unpublished shard files" in cli("build", *town.arguments)[1]
    cli("gc", town.output, "--keep", 1, "--yes")
    assert "A glob" not in cli("build", *town.arguments)[1]


def test_nothing_of_other_peoples_is_deleted(four_versions, cli, tmp_path):
    output = four_versions.output
    other = shutil.copytree(output / "mds/train/web", tmp_path / "other")
    (output / "mds/train/linked").symlink_to(other)
    names = [
        *("notes.txt", "parquet/train/web/mine.parquet", "mds/mine/index.json", ".raypipe/notes.json"),
        f"parquet/train/web/{'a' * 12}-000-{'b' * 16}.parquet",
    ]
    theirs = [*(write(output / name, b'{"basename": "shard.0.mds"}') for name in names), *other.iterdir()]
    for path in theirs:
        os.utime(path, (0, 0))
    four_versions.put("d")
    four_versions.build()
    assert cli("gc", output, "--keep", 1, "--yes")[0] == 0
    assert [path for path in theirs if not path.exists()] == []


def test_gc_spares_unfinished_work_until_it_is_abandoned(town, cli, monkeypatch):
    town.put("a")
    town.build()
    published = snapshot(town.output)
    town.put(*"bcde")
    die_after(town, 1)
    write(town.output / f"mds/train/web/.{'0' * 32}.draft", b"half")
    unfinished = snapshot(town.output)
    assert "from a running or interrupted build" in cli("gc", town.output, "--keep", 1, "--yes")[1]
    assert snapshot(town.output) == unfinished != published
    now = time.time
    monkeypatch.setattr(time, "time", lambda: now() + 8 * 24 * 3600)
    cli("gc", town.output, "--yes")
    assert snapshot(town.output) == published


def test_a_gc_killed_at_any_point_leaves_whole_versions_and_can_be_finished(four_versions, cli, tmp_path):
    unbroken = shutil.copytree(four_versions.output, tmp_path / "unbroken")
    with pytest.MonkeyPatch.context() as patch:
        writes = inject(patch, -1, None)
        cli("gc", unbroken, "--keep", 1, "--yes")
    for at in range(len(writes)):
        output = shutil.copytree(four_versions.output, tmp_path / f"broken-{at}")
        with pytest.MonkeyPatch.context() as patch, pytest.raises(Killed):
            inject(patch, at, "killed")
            cli("gc", output, "--keep", 1, "--yes")
        for record in output.glob(".raypipe/versions/*"):
            assert cli("verify", output, "--version", record.stem)[0] == 0
        cli("gc", output, "--keep", 1, "--yes")
        assert snapshot(output) == snapshot(unbroken)


def test_gc_first_brings_stale_views_up_to_date(town, cli):
    town.put("a")
    town.build()
    earlier = (town.output / "README.md").read_bytes()
    town.put("a", content="other")
    town.build()
    (town.output / "README.md").write_bytes(earlier)
    cli("gc", town.output, "--keep", 1, "--yes")
    rows = datasets.load_dataset(str(town.output), split="train")
    assert held({"train": rows}) == documents("other")


def test_an_export_holds_one_version_and_stays_as_it_is(four_versions, cli, tmp_path):
    arguments = ("export", four_versions.output, copy := tmp_path / "copy")
    assert cli(*arguments, "--version", 2)[0] == 0
    expected, whole = documents("2", *"bc"), snapshot(copy)
    assert globbed(copy) == held(datasets.load_dataset(str(copy))) == held(raypipe.open(copy, 2)) == expected
    index = json.loads((copy / "mds/train/index.json").read_text())
    listed = [copy / "mds/train" / shard["raw_data"]["basename"] for shard in index["shards"]]
    assert sorted(listed) == sorted(copy.glob("mds/**/*.mds"))

    assert "other than an export of this version" in cli(*arguments)[2]
    with pytest.raises(raypipe.ConfigError, match="is an export"):
        four_versions.build(copy, rebuild=True)
    flip(listed[0])
    assert "Run the export again" in cli("verify", copy)[1]
    assert cli(*arguments, "--version", 2)[0] == 0
    assert snapshot(copy) == whole


def test_an_export_killed_at_any_point_can_be_finished(town, cli, tmp_path):
    town.put("a")
    town.build()
    with pytest.MonkeyPatch.context() as patch:
        writes = inject(patch, -1, None)
        cli("export", town.output, tmp_path / "unbroken")
    for at in range(len(writes)):
        with pytest.MonkeyPatch.context() as patch, pytest.raises(Killed):
            inject(patch, at, "killed")
            cli("export", town.output, tmp_path / f"broken-{at}")
        assert cli("export", town.output, tmp_path / f"broken-{at}")[0] == 0
        assert snapshot(tmp_path / f"broken-{at}") == snapshot(tmp_path / "unbroken")


def test_a_damaged_shard_is_not_exported(town, cli, tmp_path):
    town.put("a")
    town.build()
    flip(shard := town.shards()[0])
    status, _, err = cli("export", town.output, tmp_path / "copy")
    assert status == 1 and f"{shard} is damaged" in err
    assert cli("inspect", tmp_path / "copy")[0] == 2


def test_the_commands_on_s3(town, cli, bucket, monkeypatch):
    for key, value in aws_environment(bucket.options).items():
        monkeypatch.setenv(key, value)
    url = f"{bucket.url}/out"
    for content in "12":
        town.put("a", content=content)
        town.build(url)
    assert json.loads(cli("gc", url, "--keep", 1, "--yes", "--json")[1])["versions"] == [1]
    (shard,) = bucket.fs.glob(f"{url}/mds/**/*.mds")
    bucket.fs.pipe_file(shard, bytes(bucket.fs.size(shard)))
    assert f"s3://{shard}: its content has changed" in cli("verify", url)[1]
    assert town.build(url).stats["run"]["status"] == "repaired"
    assert cli("export", url, f"{bucket.url}/copy")[0] == cli("verify", f"{bucket.url}/copy")[0] == 0
    assert held(raypipe.open(f"{bucket.url}/copy")) == documents("2")


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ("gc out --keep 0 --yes", "at least 1"),
        ("gc in --yes", "not a raypipe dataset"),
        ("verify in", "No raypipe dataset"),
        ("pin out --version 9", "no version 9"),
        ("pin out --name ../x", "A pin's name"),
        ("export out out/copy", "inside the dataset"),
        ("export out in", "holds something other than"),
        ("export out in/a.jsonl", "is a file"),
    ],
)
def test_a_wrong_call_changes_nothing(town, cli, tmp_path, monkeypatch, arguments, message):
    town.put("a")
    town.build()
    monkeypatch.chdir(tmp_path)
    before = snapshot(tmp_path)
    status, _, err = cli(*arguments.split())
    assert status == 2 and message in err
    assert snapshot(tmp_path) == before
