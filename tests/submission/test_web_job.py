"""jobs/web.yaml on MinIO and a cluster of several nodes, with a kill in every pass."""

import json
import os
import random
import signal
import subprocess
import sys
from pathlib import Path

import pytest

import raypipe
from tests.curation import is_balanced
from tests.proxy import Gate, Proxy
from tests.support import REPOSITORY, Bucket, gpt2_documents, pieces, zstd

OUTPUT = "s3://tokens/killed"  # other tests build the job's own
# Small units and partitions, so that a few hundred pages need every pass and a real shuffle. The quota
# brings in the select pass.
SETTINGS = [f"output={OUTPUT}", "unit_bytes=20KB", "splits.train.tokens=50000"]
SPLITS = {"train": {"share": 0.99, "tokens": 50_000}, "validation": 0.01}
DRIVER = (
    "import os, pathlib, sys; from raypipe.cli import main; from raypipe.pipeline.dedup import rounds; "
    "pathlib.Path(sys.argv[1]).write_text(str(os.getpid())); "
    "rounds.PARTITION_DOCUMENTS = 100; sys.exit(main(sys.argv[2:]))"
)


def prose(seed):
    chance = random.Random(seed)
    words = ("".join(chance.choices("abcdefghilmnoprstu", k=chance.randint(4, 8))) for _ in range(100))
    return f"{' '.join(words)} and the end"


def lines(records):
    return "".join(json.dumps(record) + "\n" for record in records).encode()


@pytest.fixture
def world(s3_options):
    """Writes the inputs. Gives the texts that stay by id, and the reason and the match of the others."""
    raw, crawl, kept, removed = Bucket(s3_options, "raw"), [], {}, {}
    Bucket(s3_options, "tokens")

    def add(name, text, reason=None, match=None, lang="en"):
        meta = {"lang": lang, "lang_score": 0.9}
        crawl.append({"id": name, "text": f"Home | News | Contact\n{text}", "meta": meta})
        removed.update({name: (reason, match)} if reason else {})
        kept.update({} if reason else {name: text})

    for number in range(200):
        add(f"page-{number}", prose(number))
    for number in range(0, 200, 10):
        add(f"copy-{number}", f"{prose(number)} again", "duplicate", f"page-{number}")
    add("german", prose("german"), "where", lang="de")
    add("menu", "", "only_menus")
    add("stub", "Too short to be of use.", "gopher_quality")
    add("loop", "\n".join([prose("loop")] * 3), "gopher_repetition")
    question = " ".join(prose("question").split()[:20])
    add("leak", f"{prose('leak')} {question.upper()}", "contaminated", "s3://raw/evals/questions.jsonl:1")
    add("mirror", prose("article"), "duplicate", "article")
    add("seen", f"{prose('held')} too", "duplicate", "held")
    add("private", prose("private"), "excluded")
    kept |= {"article": prose("article"), "held": prose("held")}
    raw.put("crawl/a.jsonl.zst", zstd(lines(crawl[:100]) + b"{broken\n"))
    raw.put("crawl/b.jsonl.zst", zstd(lines(crawl[100:])))
    raw.put("wiki/a.jsonl", lines([{"id": "article", "text": kept["article"]}]))
    raw.put("heldout/a.jsonl", lines([{"id": "held", "text": kept["held"]}]))
    raw.put("evals/questions.jsonl", lines([{"question": question}]))
    raw.put("takedowns.txt", b"private\n")
    return raw, kept, removed


class Cluster:
    def __init__(self, service, endpoint, log):
        self._service, self._endpoint, self._log = service, endpoint, log

    def build(self, node_kills=(), driver_kill=None):
        """For each request in `node_kills`, a node joins and is killed when it makes one. The head waits."""
        service, pid = self._service, self._log.with_name("pid")
        gates = [Gate(*request) for request in (*node_kills, *filter(None, [driver_kill]))]
        service.proxy.fault = lambda request: next(filter(None, (gate(request) for gate in gates)), None)
        command = [Path(sys.executable).with_name("ray"), "job", "submit", "--address", service.url]
        # No working_dir: nodes on one machine share its folder, and one that joins replaces it.
        command += [
            "--",
            "env",
            "-C",
            REPOSITORY,
            "python",
            "-c",
            DRIVER,
            pid,
            "build",
            "--config",
            "jobs/web.yaml",
        ]
        command += [argument for setting in SETTINGS for argument in ("--set", setting)]
        with (
            open(self._log, "a") as log,
            subprocess.Popen(command, cwd=REPOSITORY, stdout=log, stderr=log) as submitter,
        ):
            try:
                for request, head in zip(node_kills, gates, strict=False):
                    head.wait()
                    self._kill_a_node_at(request)
                    head.open()
                if driver_kill:
                    gates[-1].wait()
                    os.kill(int(pid.read_text()), signal.SIGKILL)
            finally:
                for gate in gates:
                    gate.open()
        assert bool(submitter.returncode) == bool(driver_kill), self._log.read_text()

    def _kill_a_node_at(self, request):
        with Proxy(self._endpoint) as proxy:
            proxy.fault = gate = Gate(*request)
            self._service.command(f"add {proxy.url}")
            try:
                gate.wait()
            finally:
                self._service.command("kill")
                gate.open()


@pytest.mark.full
def test_kills_in_every_pass_change_nothing(service, s3_options, world, tmp_path, monkeypatch):
    raw, kept, removed = world
    monkeypatch.chdir(REPOSITORY)
    cluster = Cluster(service, s3_options["endpoint_url"], tmp_path / "log")

    def check(reference):
        data = raypipe.open(OUTPUT, storage_options=s3_options)
        listed = {row["id"]: (row["reason"], row["match"]) for row in data.removed().to_pylist()}
        unsampled = {name for name, (reason, _) in listed.items() if reason == "unsampled"}
        assert listed == removed | dict.fromkeys(unsampled, ("unsampled", None))
        found = [piece for split in data.values() for piece in pieces(split)]
        assert sorted(found) == sorted(gpt2_documents([kept[name] for name in kept.keys() - unsampled]))
        assert pieces(data["test"]) == gpt2_documents([kept["held"]])
        assert data.stats["bad_records"] == 1 and is_balanced(data.stats)
        job = {
            "unit_bytes": "20KB",
            "splits": SPLITS,
            "storage_options": s3_options,
            "executor": "in_process",
        }
        local = raypipe.build(output=reference, config="jobs/web.yaml", progress=False, **job)
        assert data._version.units == local._version.units

    decompress, documents = ("PUT", ".piece"), ("PUT", "/ids/")
    dedup_begins, dedup_ends = ("GET", "/signatures/"), ("PUT", "/duplicates/")
    select, pack, publish = ("GET", "/lengths/"), ("PUT", "/parquet/"), ("PUT", "/versions/")
    cluster.build([decompress], driver_kill=(*documents, 3))
    cluster.build([documents, dedup_begins, dedup_ends], driver_kill=(*pack, 1))
    cluster.build(driver_kill=select)
    cluster.build([pack], driver_kill=publish)
    cluster.build()
    check("s3://tokens/unbroken")

    raw.put("takedowns.txt", b"private\npage-0\npage-55\npage-155\n")
    removed |= {name: ("excluded", None) for name in ("page-0", "page-55", "page-155") if kept.pop(name)}
    del removed["copy-0"]
    kept["copy-0"] = f"{prose(0)} again"
    cluster.build([("GET", "/pool/")])
    check("s3://tokens/fresh")
