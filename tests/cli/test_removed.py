"""`raypipe removed` and `raypipe find`."""

import json
import subprocess

import pytest

from tests.support import COMMAND, REPOSITORY, aws_environment, jsonl, run, write, write_jsonl

HOSTILE = "a\x1b[2J\x9b\tb\nc"
SHOWN = r"a\x1b[2J\x9b\tb\nc"
EARLIER = REPOSITORY / "tests/stored/format-2/sampled"


def write_records(path, *records):
    return write(
        path, "".join(json.dumps({"id": id_, "text": text}) + "\n" for id_, text in records).encode()
    )


@pytest.fixture
def find(cli, tmp_path):
    def call(*ids, output=tmp_path / "out"):
        status, out, err = cli("find", output, *ids, "--json")
        assert status == 0, err
        return [{k: v for k, v in each.items() if v is not None} for each in json.loads(out)["records"]]

    return call


def test_removed_prints_a_line_for_each(read, cli, tmp_path):
    file = write_records(tmp_path / "a.jsonl", (1, "kept"), (HOSTILE, ""), (3, None))
    data = read(file, id_field="id")
    assert cli("removed", data.url)[1].splitlines() == [
        "id\tsource\tfile\trecord\treason\tdetail\tmatch",
        f"{SHOWN}\tweb\t{file}\t2\tempty\t\t",
        f"3\tweb\t{file}\t3\tnull\t\t",
    ]
    status, out, err = cli("removed", data.url, "--json", "--reason", "empty", "--source", "web")
    assert (status, err, out.isascii(), "\x1b" in out) == (0, "", True, False)
    removal = {"id": HOSTILE, "source": "web", "file": str(file), "record": 2, "reason": "empty"}
    assert json.loads(out) == {
        "output": data.url,
        "version": 1,
        "removed": [removal | {"detail": None, "match": None}],
        "warnings": [],
    }
    assert json.loads(cli("removed", data.url, "--json", "--reason", "short")[1])["removed"] == []
    status, out, err = cli("removed", data.url, "--source", "books")
    assert (status, out) == (2, "") and "It has: web." in err


def test_both_read_an_earlier_version(read, cli, find, tmp_path):
    write_records(tmp_path / "in/a.jsonl", (1, "kept"))
    read(tmp_path / "in", id_field="id")
    write_records(tmp_path / "in/b.jsonl", (2, ""))
    data = read(tmp_path / "in", id_field="id")
    assert [len(cli("removed", data.url, "--version", n)[1].splitlines()) for n in (1, 2)] == [1, 2]
    assert [find(2, "--version", n)[0]["status"] for n in (1, 2)] == ["not_found", "removed"]


def test_a_long_list_is_whole_and_a_closed_pipe_is_quiet(read, cli, tmp_path):
    data = read(write_jsonl(tmp_path / "a.jsonl", ["kept", *[""] * 12_000]), unit_bytes=150_000)
    listed = json.loads(cli("removed", data.url, "--json")[1])["removed"]
    assert [each["record"] for each in listed] == list(range(2, 12_002))
    pipes = {"stdout": subprocess.PIPE, "stderr": subprocess.PIPE}
    with subprocess.Popen([*COMMAND, "removed", data.url], **pipes) as process:
        assert process.stdout.readline().startswith(b"id\t")
        process.stdout.close()
        assert (process.stderr.read(), process.wait()) == (b"", 0)


def test_a_dataset_without_lists_does_not_look_complete(cli, find):
    status, out, err = cli("removed", EARLIER, "--json")
    assert status == 0 and "an earlier release" in err and json.loads(out)["warnings"][0] in err
    file = json.loads((EARLIER / ".raypipe/versions/1.json").read_text())["units"][0]["parts"][0]["file"]
    assert find(f"{file}:1", output=EARLIER)[0]["status"] == "unknown"


def test_find_gives_every_record_of_an_id(read, cli, find, tmp_path):
    records = [(7, "one two"), ("7", ""), (8, 5), ("7", "three"), (HOSTILE, None)]
    data = read(file := write_records(tmp_path / "a.jsonl", *records), "skip", id_field="id")
    place = {"source": "web", "file": str(file)}
    *sevens, bad, missing = find(7, 8, 9, 7)
    assert sevens == [
        {"id": "7", "status": "kept", **place, "record": 1, "split": "train", "rows": [0]},
        {"id": "7", "status": "removed", **place, "record": 2, "reason": "empty"},
        {"id": "7", "status": "kept", **place, "record": 4, "split": "train", "rows": [1]},
    ]
    assert (bad["status"], bad["record"]) == ("bad", 3) and '"text"' in bad["detail"]
    assert missing == {"id": "9", "status": "not_found"}
    assert cli("find", data.url, HOSTILE, 9, "\udcff")[1].splitlines() == [
        f"{SHOWN}: removed as null",
        f"  from    {file}, record 5, in the source web",
        "9: not found",
        "?: not found",
    ]


@pytest.mark.parametrize("strategy", ["best_fit", "concat"])
def test_the_rows_that_find_gives_are_those_that_inspect_shows(read, cli, find, tmp_path, strategy):
    texts = [f"Text {n}:" + " word" * (n % 5 * 6) for n in range(40)]
    job = {"packing": {"strategy": strategy, "seq_len": 16}, "splits": {"train": 0.7, "test": 0.3}}
    data = read(file := write_jsonl(tmp_path / "a.jsonl", texts), unit_bytes=1000, job=job)
    assert data.stats["units_built"] > 2
    shown = {}
    for split, rows in data.items():
        for row in range(len(rows)):
            out = cli("inspect", data.url, "--split", split, "--row", row, "--json")[1]
            for record in {piece["record"] for piece in json.loads(out)["row"]["pieces"]}:
                shown.setdefault(record, (split, []))[1].append(row)
    found = find(*(f"{file}:{n}" for n in range(1, 41)))
    assert {each["record"]: (each["split"], each["rows"]) for each in found if "rows" in each} == shown
    assert all(each["reason"] == "tail" for each in found if each["record"] not in shown)
    assert len(found) == 40 and any(len(rows) > 1 for _, rows in shown.values())


@pytest.mark.parametrize(("id_field", "status"), [("id", "bad"), (None, "unknown")])
def test_a_bad_record_past_those_that_are_listed(read, find, tmp_path, id_field, status):
    read(file := write_jsonl(tmp_path / "a.jsonl", ["kept", *[5] * 30]), "skip", id_field=id_field)
    (found,) = find(30 if id_field else f"{file}:31")
    assert (found["status"], found["record"]) == (status, 31)


def test_find_helps_with_the_name_of_a_file(build, find, tmp_path):
    plain = write(tmp_path / "in/plain.jsonl", jsonl(["kept"]) + b"\n")
    named = {"path": write_jsonl(tmp_path / "named.jsonl", ["kept"]), "id_field": "id"}
    build(sources={"plain": plain, "named": named})
    found = find(
        "plain.jsonl:1", "in/plain.jsonl:1", f"{plain}:2", f"{plain}:3", "named.jsonl:1", "x.jsonl:1"
    )
    assert {each["status"] for each in found} == {"not_found"}
    assert [each.get("detail") for each in found] == [
        *[f"An id has the file's full name. Try {plain}:1"] * 2,
        *["No record of that file starts there. Records are counted from 1."] * 2,
        'The source named takes its ids from the field "id".',
        None,
    ]


def test_a_duplicate_names_the_copy_that_stays(read, cli, find, tmp_path):
    file = write_records(tmp_path / "a.jsonl", ("a", "the same"), ("b", "the same"))
    data = read(file, id_field="id", job={"dedup": "exact"})
    assert [each["status"] for each in find("a", "b")] == ["kept", "removed"]
    lines = cli("find", data.url, "b")[1].splitlines()
    assert (lines[0], lines[2:]) == ("b: removed as duplicate", ["  detail  exact", "  match   a"])


def test_on_s3(build, bucket, tmp_path):
    source = {"path": write_records(tmp_path / "a.jsonl", (1, "kept"), (2, "")), "id_field": "id"}
    build(output=f"{bucket.url}/out", sources={"web": source}, storage_options=bucket.options)
    env = aws_environment(bucket.options)
    assert run(*COMMAND, "removed", f"{bucket.url}/out", env=env).stdout.splitlines()[1].startswith("2\tweb")
    assert run(*COMMAND, "find", f"{bucket.url}/out", 1, env=env).stdout.startswith("1: kept in train, row 0")
