import contextlib
import json
import os
import pty
import re
import subprocess
import sys
import termios
import uuid

import pytest

from tests.support import (
    COMMAND,
    GPT2,
    REPOSITORY,
    aws_environment,
    free_port,
    jsonl,
    run,
    survivors,
    write,
    write_jsonl,
    zstd,
)


def test_build_then_inspect(cli, tmp_path):
    write_jsonl(tmp_path / "web.jsonl", ["Hello there", ""])
    write(tmp_path / "books.txt", b"A \x1b[2Jbook\n")
    job = f"sources: {{web: {tmp_path}/web.jsonl, books: {tmp_path}/books.txt}}\ntokenizer: {GPT2}\n"
    arguments = ("--config", write(tmp_path / "job.yaml", job.encode()), "-o", tmp_path / "out")
    status, out, _ = cli("build", *arguments, "--seq-len", 10, "--set", "formats=mds")
    assert status == 0
    assert re.search(r"^web +1 +1 +3 +30\.00%$", out, re.M)
    assert re.search(r"^books +1 +1 +8 +80\.00%$", out, re.M)
    assert re.search(r"^engine +gigatoken$", out, re.M)
    assert re.search(r"^dropped +1 empty document$", out, re.M)

    _, shown, _ = cli("inspect", tmp_path / "out", "--row", 0)
    assert shown.startswith(out.rpartition("\nthis run")[0])
    assert re.search(r"^--- piece 1 of 1, tokens 0:8, from /.+, record 1 ---$", shown, re.M)
    assert shown.endswith(" ---\nA \\x1b[2Jbook<|endoftext|>\n")
    assert cli("inspect", tmp_path / "out", "--row", 2) == (
        2,
        "",
        "raypipe: train: there is no row 2 among 2 rows\n",
    )


def test_inspect_shows_the_boundaries_in_a_row(build, cli, tmp_path):
    build(file := str(write_jsonl(tmp_path / "in.jsonl", ["One document", "Two"])))
    result = json.loads(cli("inspect", tmp_path / "out", "--row", 0, "--json")[1])
    assert (result["documents"], result["rows"]) == (2, 1)
    assert result["row"]["pieces"] == [
        {"start": 0, "stop": 3, "file": file, "record": 1, "text": "One document<|endoftext|>"},
        {"start": 3, "stop": 5, "file": file, "record": 2, "text": "Two<|endoftext|>"},
    ]


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        (f"in.jsonl --tokenizer {GPT2}", "No output"),
        ("in.jsonl -o out", "No tokenizer"),
        (f"*.parquet -o out --tokenizer {GPT2}", "no file matches"),
        (f"in.jsonl typo.jsonl -o out --tokenizer {GPT2}", "typo.jsonl"),
        (f"in.xyz -o out --tokenizer {GPT2}", "Set sources.default.format"),
        (f"nope://a/b.jsonl -o out --tokenizer {GPT2}", "Cannot use nope://a/b.jsonl"),
        (f"in.jsonl -o in.xyz --tokenizer {GPT2}", "is a file"),
        ("in.jsonl -o out --tokenizer nobody/nothing", '"nobody/nothing" is not a file or folder'),
        ("in.jsonl -o out --tokenizer missing.model", "missing.model does not exist"),
        ("in.jsonl -o out --tokenizer .", "holds none of tokenizer.json"),
        ("in.jsonl -o out --tokenizer in.jsonl", "neither a tokenizer.json nor a SentencePiece model"),
        ("in.jsonl -o out --tokenizer in.xyz", "neither a tokenizer.json nor a SentencePiece model"),
        (f"in.jsonl -o out --tokenizer {GPT2} --set packing.overfow=drop", 'Did you mean "overflow"?'),
        (f"in.jsonl -o out --tokenizer {GPT2} --set ray.address=ray://127.0.0.1:1", "ray job submit"),
        (
            f"in.jsonl -o out --tokenizer {GPT2} --seq-len 1 --set packing.overflow=truncate",
            "no room for text",
        ),
        ("--config missing.yaml", "Cannot read the config missing.yaml"),
    ],
)
def test_a_wrong_call_gets_one_line_before_ray_starts(
    cli, no_tasks, tmp_path, monkeypatch, arguments, message
):
    monkeypatch.chdir(tmp_path)
    write_jsonl(tmp_path / "in.jsonl", ["a"])
    write(tmp_path / "in.xyz", b"")
    status, out, err = cli("build", *arguments.split())
    (line,) = err.splitlines()
    assert (status, out) == (2, "")
    assert message in line
    assert not (tmp_path / "out").exists()


def test_a_missing_bucket_is_named(cli, no_tasks, corpus, s3_options):
    options = f"storage_options={json.dumps(s3_options)}"
    status, _, err = cli("build", corpus, "-o", "s3://absent/out", "--tokenizer", GPT2, "--set", options)
    assert status == 1
    assert re.search(r"s3://absent/out.*bucket does not exist", err)


@pytest.mark.full
def test_on_its_own_ray_the_output_is_clean_and_nothing_is_left_running(bucket, texts, tmp_path):
    bucket.put("raw/2026/a.jsonl.zst", zstd(jsonl(texts)))
    write(tmp_path / "ray_bootstrap_config.yaml", b"{}")
    mark = uuid.uuid4().hex
    environment = {
        **aws_environment(bucket.options),
        # As on a machine that has never run Ray.
        "HOME": str(tmp_path),
        "RAY_AUTH_TOKEN": None,
        "RAY_ADDRESS": "local",
        "STARTED_BY": mark,
    }
    arguments = (f"{bucket.url}/raw/**/*.jsonl.zst", "-o", f"{bucket.url}/web", "--tokenizer", GPT2, "--json")
    result = run(*COMMAND, "build", *arguments, "--seq-len", 2048, env=environment)
    assert result.returncode == 0, result.stderr
    assert json.loads(result.stdout)["documents"] == len(texts)
    progress = r" *\d+% \d/1 units, .* of .*, [\d.]+ MB/s, \S+ tokens, \S+ left"
    stage = r"Building 1 unit on Ray|(Loading.*|Listing inputs|Waiting for Ray|Finishing) \(\d\d:\d\d\)"
    assert [
        line for line in result.stderr.splitlines() if not re.fullmatch(f"{progress}|{stage}", line)
    ] == []
    assert "100% 1/1 units" in result.stderr

    assert survivors(mark) == []


def test_on_a_given_cluster_a_terminal_gets_a_bar(cluster, corpus, tmp_path):
    import ray

    ours, theirs = pty.openpty()
    termios.tcsetwinsize(theirs, (24, 100))
    arguments = [corpus, "-o", tmp_path / "out", "--tokenizer", GPT2, "--set", f"ray.address={cluster}"]
    jobs = len(ray._private.state.jobs())
    with subprocess.Popen(
        [*COMMAND, "build", *arguments], stdout=subprocess.DEVNULL, stderr=theirs
    ) as process:
        os.close(theirs)
        screen = b""
        with contextlib.suppress(OSError), open(ours, "rb", buffering=0) as terminal:
            while data := terminal.read(4096):
                screen += data
    assert process.returncode == 0
    assert re.search(r"\r100% \|[█#]+\| .* MB/s, \S+ tokens, 00:00 left", screen.decode())
    assert len(ray._private.state.jobs()) == jobs + 1


def test_a_failed_run_gets_one_message_and_status_1(cluster, tmp_path):
    path = write(tmp_path / "in.jsonl", b'{"content": "a"}\n')
    result = run(
        *COMMAND, "build", path, "-o", tmp_path / "out", "--tokenizer", GPT2, env={"RAY_ADDRESS": cluster}
    )
    (message,) = (
        line
        for line in result.stderr.splitlines()
        if not re.match(r"Loading|Listing|Building|Waiting| +0% ", line)
    )
    assert (result.returncode, result.stdout) == (1, "")
    assert message.startswith(f'raypipe: {path}, line 1: no field "text" (found: content).')


def test_a_cluster_that_is_not_there(corpus, tmp_path):
    address = f"127.0.0.1:{free_port()}"
    result = run(*COMMAND, "build", corpus, "-o", tmp_path, "--tokenizer", GPT2, env={"RAY_ADDRESS": address})
    assert result.returncode == 1
    assert result.stderr.splitlines()[-1].startswith(f"raypipe: Cannot join the Ray cluster at {address}")


def test_the_demo(cluster, tmp_path):
    result = run(sys.executable, REPOSITORY / "jobs/demo.py", tmp_path / "demo", env={"RAY_ADDRESS": cluster})
    assert result.returncode == 0, result.stderr
    assert re.search(r"^python +[\d,]+ +[\d,]+ +[\d,]+ +99\.\d\d%$", result.stderr, re.M)
    assert result.stdout.count("input_ids (8, 2048)") == 3


def test_a_row_prints_in_an_ascii_locale(build, tmp_path):
    build(write_jsonl(tmp_path / "in.jsonl", ["café"]))
    result = run(*COMMAND, "inspect", tmp_path / "out", "--row", 0, env={"PYTHONIOENCODING": "ascii"})
    assert result.stdout.endswith("caf\\xe9<|endoftext|>\n")
