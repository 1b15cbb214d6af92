"""Two ways to give one setting: the stronger wins, equals must agree, and neither is ignored."""

import json
import threading
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from pathlib import Path
from types import SimpleNamespace

import pytest
import tenacity
import yaml

import raypipe
from raypipe.storage import faults
from tests import library
from tests.library import document, numbers, token_shards, write_mds
from tests.support import aws_environment, cut, pieces, write

WEB, BOOKS, LATER = set(range(10, 40)), set(range(200, 220)), set(range(100, 120))
FIRST, SECOND = WEB | BOOKS, WEB | BOOKS | LATER  # the documents in the two versions
OTHER, OTHER_LATER, FOREIGN = set(range(300, 305)), set(range(400, 405)), set(range(500, 505))
UNPACKED = {"strategy": "none"}
SHARES = {"train": 0.6, "test": 0.4}


@pytest.fixture(scope="module")
def world(tmp_path_factory):
    """`out` has two sources, splits and versions, `other` two versions, and `mixed` stores streams."""
    folder = tmp_path_factory.mktemp("arguments")
    for web in (WEB, LATER):
        data = library.build(folder, {"web": sorted(web), "books": sorted(BOOKS)}, splits=SHARES)
    for own in (OTHER, OTHER_LATER):
        other = library.build(folder / "other", {"wiki": sorted(own)})
    stored = {"streams": {"web": {"repeat": 2}, "books": {}}}
    mixed = library.build(folder / "mixed", {"web": [10, 11], "books": [200]}, loader=stored)
    out = Path(data.url)
    test = {int(row["input_ids"][1]) for row in data["test"]}
    assert all(part & test and part - test for part in (WEB, BOOKS, LATER))
    return SimpleNamespace(
        out=out,
        other=other.url,
        mixed=mixed.url,
        foreign=write_mds(folder / "foreign", token_shards(sorted(FOREIGN))),
        inputs=folder / "in",
        tokenizer=folder / "tokenizer",
        newest=raypipe.open(out),
        first=raypipe.open(out, 1),
        test=test,
    )


def call(*arguments, **keywords):
    return arguments, keywords


def both(**keys):
    return {"web": keys, "books": keys}


def check(expected, run):
    """Text is what the error must say. Anything else is the documents, in any order."""
    if isinstance(expected, str):
        with pytest.raises(raypipe.ConfigError, match=expected):
            run()
    else:
        assert sorted(run()) == sorted(expected)


# Each case takes the world, and gives a call and what comes of it.
LOADER = {
    # A split as the first argument
    "split, argument": lambda w: (
        call(w.newest["train"], "test"),
        '"train", but the argument split is "test"',
    ),
    "split, unknown": lambda w: (call(w.newest["train"], split="nosuch"), '"train", but .* "nosuch"'),
    "split, config": lambda w: (
        call(w.newest["train"], config={"split": "test"}),
        '"train", but split in config is "test"',
    ),
    "split, job": lambda w: (
        call(w.newest["train"], config={"loader": {"split": "test"}}),
        "split in config",
    ),
    "split, the same": lambda w: (call(w.newest["test"], "test", config={"split": "train"}), w.test),
    "split, override": lambda w: (call(w.newest["train"], overrides=["split=test"]), w.test),
    "split, every stream": lambda w: (
        call(w.newest["train"], streams=both(split="test")),
        "first argument's split, train, .* streams.web.split",
    ),
    "split, one stream": lambda w: (
        call(w.newest["train"], streams={"web": {}, "books": {"split": "test"}}),
        ((WEB | LATER) - w.test) | (BOOKS & w.test),
    ),
    # The argument split
    "argument, config": lambda w: (call(w.newest, "test", config={"split": "train"}), w.test),
    "argument, override": lambda w: (call(w.out, "train", overrides=["split=test"]), w.test),
    "argument, streams": lambda w: (call(w.out, "train", streams=both(split="test")), w.test),
    "argument, streams in config": lambda w: (
        call(w.out, "test", config={"streams": both(split="train")}),
        "split, test, .* streams.web.split",
    ),
    "argument, streams that agree": lambda w: (
        call(w.out, "test", config={"streams": both(split="test")}),
        w.test,
    ),
    "argument, override of streams": lambda w: (
        call(w.out, "train", config={"streams": {"books": {}}}, overrides=["streams.books.split=test"]),
        BOOKS & w.test,
    ),
    "override, streams": lambda w: (
        call(w.out, streams=both(split="train"), overrides=["split=test"]),
        "override split, test, .* streams.web.split",
    ),
    # A URL inside a dataset
    "folder, other split": lambda w: (call(w.out / "mds/train", "test"), '"test", but .* the split "train"'),
    "folder, its split": lambda w: (call(w.out / "mds/test", "test"), w.test),
    "folder, subfolder": lambda w: (call(w.out / "mds/test", "books"), BOOKS & w.test),
    "folder, version": lambda w: (call(w.out / "parquet/test", version=1), FIRST & w.test),
    "source's folder, other split": lambda w: (call(w.out / "mds/train/web", "test"), 'the split "train"'),
    "source's folder, its split": lambda w: (call(w.out / "mds/test/books", "test"), BOOKS & w.test),
    "source's folder, source": lambda w: (
        call(w.out / "mds/test/web", streams=[{"source": "books"}]),
        'source "books", but .* source "web"',
    ),
    "source's folder, name": lambda w: (
        call(w.out / "mds/test/web", streams=both()),
        '"books", but .* "web"',
    ),
    "source's folder, the same": lambda w: (
        call(w.out / "mds/test/books", streams={"books": {}, "again": {}, "web": {"source": "books"}}),
        3 * [*BOOKS & w.test],
    ),
    # The place
    "URL, remote": lambda w: (call(w.out, remote=w.other), "named twice: .*/out by .*/other/out by"),
    "URL, remote in config": lambda w: (call(w.out, config={"remote": w.other}), "by remote in config"),
    "URL, the same remote": lambda w: (call(w.out, "test", remote=f"{w.out}/"), w.test),
    "URL, job": lambda w: (call(w.out, "test", config={"output": w.other}), w.test),
    "one override as text": lambda w: (call(w.out, overrides="split=test"), w.test),
    "URL, override": lambda w: (call(w.out, overrides=[f"remote={w.foreign}"]), FOREIGN),
    "URL, every stream": lambda w: (call(w.out, streams=[{"remote": w.other}]), "first argument's remote"),
    "URL, one stream": lambda w: (
        call(w.foreign, streams=[{}, {"remote": w.other, "version": 1}]),
        FOREIGN | OTHER,
    ),
    "URL, streams inside": lambda w: (call(w.out, streams=[{"remote": w.out / "mds/test"}]), w.test),
    "open, remote": lambda w: (call(w.newest, remote=w.other), "named twice"),
    "open, the same remote": lambda w: (call(w.first, "test", config={"remote": w.out}), FIRST & w.test),
    "open, job": lambda w: (call(w.first["test"], config={"output": w.other}), FIRST & w.test),
    "open, every stream": lambda w: (call(w.first, streams=[{"remote": w.out}]), "version 1 of .*streams.0"),
    "open, options": lambda w: (call(w.first, storage_options={"anon": True}), "Pass them to raypipe"),
    "remote, config": lambda w: (call(remote=w.foreign, config={"remote": w.out}), FOREIGN),
    "remote, streams in config": lambda w: (
        call(remote=w.out, config={"streams": [{"remote": w.other}]}),
        "keyword remote, .* streams.0.remote",
    ),
    "local, job": lambda w: (
        call(local=w.out.parent / "cache", split="test", config={"output": w.out}),
        w.test,
    ),
    "local, streams in config": lambda w: (
        call(local=w.out, config={"streams": [{"local": w.foreign}]}),
        "keyword local, .* streams.0.local",
    ),
    "job, streams": lambda w: (call(config={"output": w.out}, streams=[{"remote": w.foreign}]), FOREIGN),
    # The version
    "version, config": lambda w: (call(w.out, "test", version=1, config={"version": 2}), FIRST & w.test),
    "version, override": lambda w: (call(w.other, version=2, overrides=["version=1"]), OTHER),
    "version, open": lambda w: (call(w.first, version=2), "version is 2, but .* at version 1"),
    "version in config, open": lambda w: (call(w.first, config={"version": 2}), "is 2, but .* at version 1"),
    "version, the same open": lambda w: (call(w.first["test"], version=1), FIRST & w.test),
    "version, a stream's remote": lambda w: (
        call(version=1, streams=[{"remote": w.other}, {"remote": w.foreign}]),
        OTHER | FOREIGN,
    ),
    "version, the same remote": lambda w: (call(w.other, version=1, streams=[{"remote": w.other}]), OTHER),
    "version, another dataset": lambda w: (
        call(w.out, version=1, streams={"books": {"split": "test"}, "more": {"remote": w.other}}),
        (BOOKS & w.test) | OTHER | OTHER_LATER,
    ),
    "version, none to have it": lambda w: (call(version=1, streams=[{"remote": w.foreign}]), "version is 1"),
    "version, streams in config": lambda w: (
        call(w.other, version=1, config={"streams": {"wiki": {"version": 2}}}),
        "keyword version, 1, .* streams.wiki.version",
    ),
    # Stored streams, and the column
    "stored, override": lambda w: (call(w.mixed, overrides=["streams.web.repeat=1"]), [10, 11, 200]),
    "stored, override by local": lambda w: (
        call(local=w.mixed, overrides=["streams.web.repeat=1"]),
        [10, 11, 200],
    ),
    "stored, override of remote": lambda w: (
        call(overrides=[f"remote={w.mixed}", "streams.books.repeat=2"]),
        2 * [10, 11, 200],
    ),
    "stored, config": lambda w: (call(w.mixed, config={"streams": {"books": {}}}), [200]),
    "stored, source's folder": lambda w: (call(f"{w.mixed}/mds/train/web"), [10, 11]),
    "list of streams, override": lambda w: (
        call(streams=[{"remote": w.foreign, "repeat": 3}], overrides=["streams.0.repeat=1"]),
        FOREIGN,
    ),
    "column, our own": lambda w: (call(w.other, token_column="labels"), '"labels", but .* in "input_ids"'),
    "column, the same": lambda w: (call(w.other, version=1, token_column="input_ids"), OTHER),
}


@pytest.mark.parametrize("case", LOADER)
def test_the_loader(world, case):
    (arguments, keywords), expected = LOADER[case](world)
    check(expected, lambda: numbers(raypipe.dataloader(*arguments, batch_size=64, **keywords)))


@pytest.mark.parametrize("form", ["loader", "job", "file", "Config"])
@pytest.mark.parametrize("ways", ["", "c", "k", "o", "ck", "co", "ko", "cko"])
def test_the_strongest_way_wins_in_any_form_of_config(world, tmp_path, form, ways):
    """The ways are config, keyword and override, and all of them outrank the stored repeat of 2."""
    own = {"streams": {"web": {"repeat": 3}}} if "c" in ways else {}
    job = {"output": world.mixed, "sources": {"web": {"path": "in"}}, "loader": own}
    file = write(tmp_path / "job.yaml", yaml.safe_dump(job).encode())
    config = {"loader": own, "job": job, "file": file, "Config": raypipe.Config(**job)}[form]
    keywords = {"streams": {"web": {"repeat": 4}}} if "k" in ways else {}
    overrides = ["streams.web.repeat=5"] * ("o" in ways)
    data = world.mixed if form == "loader" else None
    found = numbers(raypipe.dataloader(data, config=config, overrides=overrides, **keywords))
    assert found.count(10) == {"": 2, "c": 3, "k": 4, "o": 5}[ways[-1:]]


MODERNBERT = {
    "version": lambda w: ({"version": 1, "streams": {"a": {"remote": w.other}}}, OTHER),
    "a name alone": lambda w: (
        {"remote": w.mixed, "streams": {"web": None, "books": {"repeat": 2}}},
        [10, 11, 200, 200],
    ),
    "a stream's split": lambda w: (
        {"remote": w.out, "split": "train", "streams": both(split="test")},
        w.test,
    ),
    "folder, its split": lambda w: ({"local": w.out / "mds/test", "split": "test"}, w.test),
    "folder, other split": lambda w: ({"local": w.out / "mds/test", "split": "train"}, 'the split "test"'),
}


@pytest.mark.parametrize("case", MODERNBERT)
def test_modernberts_section(world, case):
    dataset, expected = MODERNBERT[case](world)
    section = {"dataset": {"max_seq_len": 32, **dataset}, "pin_memory": False}
    check(expected, lambda: numbers(raypipe.build_text_dataloader(section, world.tokenizer, 64)))


def test_a_split_has_lengths_only_of_its_tokens(world):
    assert raypipe.lengths(world.first["test"], "input_ids").tolist() == list(
        map(len, pieces(world.first["test"]))
    )
    with pytest.raises(raypipe.ConfigError, match='not those of "title"'):
        raypipe.lengths(world.first["test"], "title")


def whole(chosen):
    return [document(number) for number in chosen]


def at(seq_len):
    return cut(whole(BOOKS), seq_len)


def default(**keys):
    return {"default": keys}


def own_packing(**packing):
    return {"train": {"packing": packing}}


BUILD = {
    "inputs, sources": lambda w: (
        call(w.inputs / "books", sources={"default": w.inputs / "web"}),
        "inputs and sources disagree on sources.default.path",
    ),
    "inputs, a source's dataset": lambda w: (
        call(w.inputs / "books", sources=default(dataset=w.first)),
        "inputs and sources disagree on sources.default.dataset",
    ),
    "inputs, the same": lambda w: (
        call(w.inputs / "books", sources={"default": [f"{w.inputs}/books/"]}),
        at(32),
    ),
    "inputs, another source": lambda w: (
        call(w.inputs / "books", sources={"web": w.inputs / "web"}),
        whole(SECOND),
    ),
    "inputs, config": lambda w: (
        call(w.inputs / "books", config={"sources": {"default": w.inputs / "web"}}),
        at(32),
    ),
    "seq_len, packing": lambda w: (
        call(w.inputs / "books", seq_len=8, packing={"seq_len": 4}),
        "seq_len and packing disagree on packing.seq_len",
    ),
    "seq_len, the same": lambda w: (call(w.inputs / "books", seq_len=8, packing={"seq_len": 8}), at(8)),
    "seq_len, other keys": lambda w: (call(w.inputs / "books", seq_len=8, packing=UNPACKED), at(8)),
    "seq_len, config": lambda w: (
        call(w.inputs / "books", seq_len=8, config={"packing": {"seq_len": 4}}),
        at(8),
    ),
    "dotted key, its section": lambda w: (
        call(w.inputs / "books", **{"packing.seq_len": 8}, packing=UNPACKED),
        at(8),
    ),
    "dotted key, tokenizer": lambda w: (
        call(w.inputs / "books", **{"tokenizer.name": "other"}),
        "tokenizer and tokenizer.name disagree",
    ),
    "seq_len, splits": lambda w: (call(w.inputs / "books", seq_len=8, splits=own_packing(seq_len=4)), at(4)),
    "seq_len, splits in config": lambda w: (
        call(w.inputs / "books", seq_len=8, config={"splits": own_packing(seq_len=4)}),
        "packing.seq_len, 8, .* splits.train.packing.seq_len",
    ),
    "packing, splits in config": lambda w: (
        call(w.inputs / "books", packing={"overflow": "drop"}, config={"splits": own_packing(**UNPACKED)}),
        "packing.overflow, drop, .* splits.train.packing.overflow",
    ),
    "split, the source's": lambda w: (
        call(w.newest["train"], sources=default(split="test")),
        'sources.default.split is "test", but the input is the split "train"',
    ),
    "split, config": lambda w: (
        call(w.newest["train"], config={"sources": default(split="nosuch")}),
        '"nosuch", but .* "train"',
    ),
    "split, the same": lambda w: (
        call(w.first["test"], sources=default(split="test", version=1, source="web")),
        whole(WEB & w.test),
    ),
    "open, split": lambda w: (call(w.first, sources=default(split="test")), whole(FIRST & w.test)),
    "open, version": lambda w: (call(w.newest, sources=default(version=1)), whole(FIRST)),
    "opened at a version, another": lambda w: (
        call(w.first, sources=default(version=2)),
        "sources.default.version is 2, but the input was opened with version=1",
    ),
    "its split, another version": lambda w: (
        call(sources={"web": {"dataset": w.first["test"], "version": 2}}),
        "sources.web.version is 2, but .* version=1",
    ),
}


def built(data):
    return [ids for split in data.values() for ids in pieces(split)]


@pytest.mark.parametrize("case", BUILD)
def test_a_build(world, tmp_path, case):
    (arguments, keywords), expected = BUILD[case](world)
    keywords |= {"output": tmp_path / "out", "tokenizer": world.tokenizer, "progress": False}
    check(expected, lambda: built(raypipe.build(*arguments, **keywords)))
    assert (tmp_path / "out").exists() != isinstance(expected, str)


def test_submit_checks_its_arguments_before_it_looks_for_a_cluster(tmp_path):
    with pytest.raises(raypipe.ConfigError, match="seq_len and packing disagree"):
        raypipe.submit("in", tmp_path, address="none", seq_len=8, packing={"seq_len": 4})


@pytest.mark.parametrize("form", [dict, raypipe.Config])
def test_a_keyword_reaches_what_a_config_left_to_defaults(world, tmp_path, form):
    def build(name, settings, **keywords):
        job = {"sources": {"books": {"path": world.inputs / "books"}}, "tokenizer": {"name": world.tokenizer}}
        return raypipe.build(
            config=form(output=tmp_path / name, **job, **settings), progress=False, **keywords
        )

    splits = {"train": 0.5, "test": {"share": 0.5, "packing": {"min_tokens": 1}}}
    data = build("splits", {"packing": {"seq_len": 4}, "splits": splits}, seq_len=8)
    assert sorted(built(data)) == sorted(at(8))
    row = build("prefix", {"preset": "cepe", "packing": {"seq_len": 4}}, seq_len=8)["train"][0]
    assert (row["labels"] >= 0).tolist() == [False] * 4 + [True] * 4
    assert sorted(built(build("preset", {"preset": "llm-foundry"}, preset="megatron"))) == sorted(
        whole(BOOKS)
    )


@pytest.mark.parametrize(
    ("config", "flags", "expected"),
    [
        ({"packing": {"seq_len": 4}}, "--seq-len 8", at(8)),
        ({"packing": {"seq_len": 4}}, "--set packing.seq_len=6 --seq-len 8", at(6)),
        ({}, "--set packing.seq_len=6 --set packing.seq_len=5", at(5)),
        ({"splits": own_packing(seq_len=4)}, "--seq-len 8 --set splits.train.packing.seq_len=6", at(6)),
        ({"splits": own_packing(seq_len=4)}, "--seq-len 8", "No split would get packing.seq_len, 8"),
        (
            {"splits": own_packing(seq_len=4)},
            "--set packing.seq_len=8",
            "No split would get packing.seq_len, 8",
        ),
    ],
)
def test_the_command(world, cli, tmp_path, config, flags, expected):
    job = {"output": str(tmp_path / "no"), "tokenizer": "no/such", "sources": {"default": "none"}, **config}
    common = (world.inputs / "books", "-o", tmp_path / "out", "--tokenizer", world.tokenizer)
    status, _, err = cli(
        "build", *common, "--config", write(tmp_path / "job.yaml", json.dumps(job).encode()), *flags.split()
    )
    if isinstance(expected, str):
        assert status == 2 and expected in err
    else:
        assert sorted(built(raypipe.open(tmp_path / "out"))) == sorted(expected)


def test_inspect_takes_a_split_only_where_it_counts(world, cli):
    for split in ("test", "nosuch"):
        status, out, err = cli("inspect", world.out, "--split", split)
        assert (status, out) == (2, "") and f"--split {split} goes with --row" in err
    assert cli("inspect", world.other, "--split", "train") == cli("inspect", world.other)
    row = json.loads(cli("inspect", world.out, "--split", "test", "--row", 0, "--json")[1])["row"]
    assert row["input_ids"] == document(min(BOOKS & world.test))


@pytest.fixture
def server(monkeypatch):
    """Gives `body`, after replying to the first requests with `statuses`. A status of None is no reply."""

    class Handler(BaseHTTPRequestHandler):
        def do_GET(self):
            status = served.statuses.pop(0) if served.statuses else 200
            if status:
                self.send_response(status)
                self.send_header("Content-Length", str(len(served.body)))
                self.end_headers()
                self.wfile.write(served.body * (self.command == "GET"))

        do_HEAD = do_GET

        def log_message(self, *_):
            pass

    monkeypatch.setattr(faults, "WAIT", tenacity.wait_none())
    with ThreadingHTTPServer(("127.0.0.1", 0), Handler) as served:
        served.url = f"http://127.0.0.1:{served.server_port}/job.yaml?signature=hush"
        threading.Thread(target=served.serve_forever, args=[0.01], daemon=True).start()
        yield served
        served.shutdown()


@pytest.mark.parametrize(
    ("statuses", "expected"),
    [
        *(([status] * 4, 0) for status in (503, None)),
        ([200, 500], 0),
        *(([status] * 99, 1) for status in (500, 503, 429, None)),
        *(([status] * 99, 2) for status in (404, 403)),
    ],
    ids=lambda value: f"{len(value)}x{value[-1]}" if isinstance(value, list) else None,
)
def test_a_config_at_a_url_is_wrong_only_if_no_retry_can_help(
    world, cli, server, tmp_path, statuses, expected
):
    job = {"sources": {"books": str(world.inputs / "books")}, "tokenizer": str(world.tokenizer)}
    server.statuses, server.body = list(statuses), json.dumps(job).encode()
    status, _, err = cli("build", "--config", server.url, "-o", tmp_path / "out")
    assert status == expected and "hush" not in err
    if expected:
        assert "Cannot read the config http://127.0.0.1" in err
    else:
        assert sorted(built(raypipe.open(tmp_path / "out"))) == sorted(whole(BOOKS))


def test_a_loaders_config_at_a_url(world, server):
    server.statuses, server.body = [503] * 3, b"split: test"
    assert set(numbers(raypipe.dataloader(world.out, config=server.url))) == world.test
    server.body = b"loader.yaml"
    with pytest.raises(raypipe.ConfigError, match="A config is a mapping"):
        raypipe.dataloader(world.out, config=server.url)


def test_a_folder_on_s3_is_not_taken_for_an_empty_config(world, bucket, monkeypatch):
    for key, value in aws_environment(bucket.options).items():
        monkeypatch.setenv(key, value)
    monkeypatch.setattr(type(bucket.fs), "cachable", False)  # other tests connect with other variables
    bucket.put("jobs/loader.yaml", b"split: test")
    assert set(numbers(raypipe.dataloader(world.out, config=f"{bucket.url}/jobs/loader.yaml"))) == world.test
    for name, message in (("jobs", "it is a folder"), ("typo.yaml", "it does not exist")):
        with pytest.raises(raypipe.ConfigError, match=message):
            raypipe.dataloader(world.out, config=f"{bucket.url}/{name}")
