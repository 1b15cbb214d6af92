"""Tokenizers, datasets and `hf://` paths on a Hugging Face Hub that changes and misbehaves."""

import itertools
import json
import pickle
import re
import shutil

import datasets
import huggingface_hub
import pytest

import raypipe
from raypipe.config import TokenizerConfig
from raypipe.storage import Location, file_fingerprint, files_below, matching, pinning_revisions
from raypipe.tokenizer_files import fetch_tokenizer
from tests.hub import blob_id, hub_for_this_process
from tests.support import jsonl
from tests.town import TOKENIZER, VOCABULARY, WORDS, documents, held, job_settings, texts_of

MODEL, NAME = "someone/model", "someone/texts"
REPOSITORY = f"datasets/{NAME}"
FAULTS = [503, *(pytest.param(each, marks=pytest.mark.full) for each in (429, "reset"))]
# Each file that is lost leaves another to give a wrong answer in its place.
MODEL_FILES = {
    "tokenizer.json": TOKENIZER.read_bytes(),
    "tokenizer.model": b"another kind of tokenizer",
    "tokenizer_config.json": json.dumps({"eos_token": "</s>", "chat_template": "old"}).encode(),
    "config.json": json.dumps({"eos_token_id": VOCABULARY[WORDS[0]]}).encode(),
    "chat_template.jinja": b"new",
}
RIGHT = ((VOCABULARY["</s>"],), "new")


@pytest.fixture
def hub(monkeypatch, tmp_path):
    with hub_for_this_process(monkeypatch, tmp_path / "cache") as server:
        server.commit(MODEL, MODEL_FILES)
        server.commit(REPOSITORY, {f"data/{name}.jsonl": jsonl(texts_of(name)) for name in "abcde"})
        yield server


@pytest.fixture
def forget(tmp_path):
    """Makes this a machine that has never used the Hub, and has built nothing."""

    def run():
        huggingface_hub.HfFileSystem.clear_instance_cache()
        for folder in ("cache", "out"):
            shutil.rmtree(tmp_path / folder, ignore_errors=True)

    return run


def tokenizer(name=MODEL, **settings):
    spec = fetch_tokenizer(TokenizerConfig(name=name, **settings), {}, with_chat=True)
    return spec.rules.suffix, spec.chat.templates["default"]


def go_offline(monkeypatch):
    monkeypatch.setattr(huggingface_hub.constants, "HF_HUB_OFFLINE", True)


def failing(request, fault, times):
    count = itertools.count()
    return lambda each: fault if each == request and next(count) < times else None


def outcome(action):
    """What the action gives, or else the command's exit status."""
    try:
        return action()
    except raypipe.RaypipeError as error:
        return 2 if isinstance(error, raypipe.ConfigError) else 1


def check_every_request(hub, forget, action, right, fault):
    """A fault that passes changes nothing, and one that lasts gives the same result or exit status 1."""
    assert action() == right
    lasting = {}
    for request in dict.fromkeys(hub.requests):
        forget()
        hub.fault = failing(request, fault, 2)
        assert outcome(action) == right, request
        forget()
        hub.fault = failing(request, fault, 10**6)
        lasting[request] = outcome(action)
    assert {request: got for request, got in lasting.items() if got not in (1, right)} == {}
    assert 1 in lasting.values()


@pytest.mark.parametrize("fault", FAULTS)
@pytest.mark.parametrize("name", [MODEL, f"hf://{MODEL}"])
def test_no_fault_changes_a_tokenizer(hub, forget, name, fault):
    check_every_request(hub, forget, lambda: tokenizer(name), RIGHT, fault)


@pytest.mark.parametrize("name", [MODEL, f"hf://{MODEL}"])
def test_a_tokenizers_files_come_from_one_commit(hub, name):
    def commit_midway(request):
        if "tokenizer_config.json" in request.path:
            hub.commit(MODEL, {"chat_template.jinja": b"newer"})

    hub.fault = commit_midway
    assert tokenizer(name) == RIGHT
    assert tokenizer(name)[1] == "newer"


@pytest.mark.parametrize("name", [MODEL, f"hf://{MODEL}"])
def test_a_mirrors_bare_404_is_a_missing_file(hub, name):
    hub.fault = lambda request: 404 if re.search("jinja|special_tokens|/else", request.path) else None
    assert tokenizer(name) == (RIGHT[0], "old")
    assert outcome(lambda: tokenizer(name.replace("/model", "/else"))) == 2


@pytest.mark.parametrize("how", ["outage", "offline", "no token"])
def test_a_tokenizer_that_was_used_once_needs_no_hub(hub, monkeypatch, caplog, how):
    hub.commit(MODEL, {"chat_template.jinja": None})
    fetch_tokenizer(TokenizerConfig(name=MODEL), {})  # for plain text, which needs no template
    hub.fault = lambda _: 503 if how == "outage" else None
    hub.gated.add(MODEL)
    if how == "offline":
        go_offline(monkeypatch)
    assert tokenizer() == (RIGHT[0], "old")
    assert "cache does not say" not in caplog.text


def test_a_cache_that_lacks_a_file_is_not_believed_in_an_outage(hub, monkeypatch, caplog):
    for filename in ("tokenizer.json", "config.json", "chat_template.jinja"):
        huggingface_hub.hf_hub_download(MODEL, filename)
    hub.fault = lambda _: 503
    assert outcome(tokenizer) == 1
    go_offline(monkeypatch)
    tokenizer()
    assert f"whether {MODEL} has tokenizer_config.json" in caplog.text


@pytest.mark.skipif(not hasattr(huggingface_hub, "get_cached_repo_tree"), reason="it caches no listing")
def test_a_cached_listing_tells_which_files_there_are(hub, forget, monkeypatch):
    huggingface_hub.snapshot_download(MODEL)
    hub.fault = lambda _: 503
    assert tokenizer() == RIGHT
    forget()
    hub.fault = lambda _: None
    hub.commit(MODEL, {"README.md": b"More."})
    huggingface_hub.snapshot_download(MODEL, allow_patterns="*.json")
    go_offline(monkeypatch)
    with pytest.raises(raypipe.ConfigError, match=r"has a chat_template\.jinja, but the cache lacks it"):
        tokenizer()


def test_an_update_that_was_cut_off_leaves_the_cached_commit_in_use(hub, monkeypatch):
    tokenizer()
    hub.commit(MODEL, {"README.md": b"More."})
    hub.fault = lambda request: 503 if "tokenizer_config.json" in request.path else None
    assert outcome(tokenizer) == 1
    go_offline(monkeypatch)
    assert tokenizer() == RIGHT


@pytest.mark.parametrize("token", [None, "hf_test"])
def test_what_the_hub_refuses_is_the_configs_fault(hub, town, monkeypatch, token):
    if token:
        monkeypatch.setenv("HF_TOKEN", token)
    town.put("a")
    wrong = {
        "no such repository": [
            {"tokenizer": "someone/else"},
            {"sources": {"web": {"dataset": "someone/else"}}},
            {"sources": {"web": "hf://datasets/someone/else/data"}},
        ],
        "no such branch": [
            {"tokenizer": {"name": MODEL, "revision": "v2"}},
            {"sources": {"web": {"dataset": NAME, "revision": "v2"}}},
            {"sources": {"web": f"hf://{REPOSITORY}@v2/data"}},
        ],
        "no file matches": [{"sources": {"web": f"hf://{REPOSITORY}/else"}}],
        "BuilderConfig 'de' not found": [{"sources": {"web": {"dataset": NAME, "name": "de"}}}],
    }
    hub.commit(REPOSITORY, {"README.md": b"---\nconfigs:\n- config_name: en\n  data_files: data/*\n---\n"})
    for message, configs in wrong.items():
        for config in configs:
            with pytest.raises(raypipe.ConfigError, match=message):
                town.build(**config)
    assert hub.pauses == [] or max(hub.pauses) <= 1  # a denial's one more try


def test_a_gated_repository_needs_a_token(hub, town, monkeypatch):
    hub.gated |= {MODEL, REPOSITORY}
    for config in ({"tokenizer": MODEL}, {"sources": {"web": {"dataset": NAME}}}):
        with pytest.raises(raypipe.ConfigError, match=r"gated.*HF_TOKEN"):
            town.build(**config)
    monkeypatch.setenv("HF_TOKEN", "hf_test")
    assert held(town.build(tokenizer=MODEL, sources={"web": {"dataset": NAME}})) == documents(*"abcde")


def test_a_repository_that_turns_private_is_not_taken_for_empty(hub, town, monkeypatch):
    monkeypatch.setenv("HF_TOKEN", "hf_test")
    job = {"sources": {"web": f"hf://{REPOSITORY}/data"}, "on_deleted_input": "drop"}
    town.build(**job)
    del hub.revisions[REPOSITORY]
    with pytest.raises(raypipe.ConfigError, match="no such repository"):
        town.build(**job)


CARD = b"---\nconfigs:\n- config_name: default\n  data_files: [data/a.%b, data/b.%b]\n---\n"


@pytest.mark.parametrize("fault", FAULTS)
@pytest.mark.parametrize("kind", ["path", "jsonl", pytest.param("csv", marks=pytest.mark.full)])
def test_no_fault_changes_a_sources_documents(hub, forget, town, kind, fault):
    tables = {f"data/{name}.csv": "\n".join(["text", *texts_of(name)]).encode() for name in "abc"}
    hub.commit(REPOSITORY, {"README.md": CARD % (kind.encode(), kind.encode()), **tables})
    source = f"hf://{REPOSITORY}/data/[ab].jsonl" if kind == "path" else {"dataset": NAME}
    check_every_request(
        hub, forget, lambda: held(town.build(sources={"web": source})), documents(*"ab"), fault
    )


def test_an_outage_does_not_bring_back_a_cached_dataset(hub, town):
    datasets.load_dataset(NAME)
    hub.commit(REPOSITORY, {"data/a.jsonl": None})
    source = {"web": {"dataset": NAME, "split": "train[:100%]"}}
    for part in ("", "/tree/", "README.md"):
        hub.fault = lambda request: 503 if part in request.path else None  # noqa: B023
        assert outcome(lambda: town.build(sources=source)) == 1
    hub.fault = lambda _: None
    assert held(town.build(sources=source)) == documents(*"bcde")


@pytest.mark.parametrize("source", [f"hf://{REPOSITORY}/data", {"dataset": NAME}])
def test_a_second_build_in_one_process_sees_new_commits(hub, town, source):
    town.build(sources={"web": source})
    hub.commit(REPOSITORY, {"README.md": b"More."})
    assert town.build(sources={"web": source}).stats["units_built"] == 0
    hub.commit(REPOSITORY, {"data/f.jsonl": jsonl(texts_of("f"))})
    assert held(town.build(sources={"web": source})) == documents(*"abcdef")


@pytest.mark.parametrize("revision", ["", "@main", "@refs/convert/parquet", "@refs%2Fpr%2F1"])
@pytest.mark.parametrize("repository", [REPOSITORY, MODEL, f"models/{MODEL}"])
def test_names_and_fingerprints_are_those_of_the_hubs_own_filesystem(hub, repository, revision):
    """Which are the ones that stored datasets record."""
    for branch in ("main", "refs/convert/parquet", "refs/pr/1"):
        hub.commit(repository.removeprefix("models/"), {"x/a b#%.txt": b"1", "x/y/z.txt": b"22"}, branch)
    url = f"hf://{repository}{revision}/x"
    expected = huggingface_hub.HfFileSystem().find(url, detail=True)
    assert sorted(map(file_fingerprint, expected.values())) == [f"1:{blob_id(b'1')}", f"2:{blob_id(b'22')}"]
    with pinning_revisions():
        pinned = Location.of(url)
    for folder in (pinned, Location.of(url)):
        found = matching(folder)[1]
        assert found.keys() == expected.keys()
        for path, info in expected.items():
            file = folder.at(path)
            assert file_fingerprint(found[path]) == file_fingerprint(file.info()) == file_fingerprint(info)
            assert (str(file), blob_id(file.read())) == (f"hf://{path}", info["blob_id"])


def test_a_worker_reads_the_pinned_commit_exactly_and_without_the_api(hub):
    data = bytes(range(256)) * 100
    hub.commit(REPOSITORY, {"large": data})
    with pinning_revisions():
        root = Location.of(f"hf://{REPOSITORY}")
        hub.commit(REPOSITORY, {"large": b"other", "later": b"other"})
        assert Location.of(f"hf://{REPOSITORY}/later").info() is None
    listed = files_below(root)[f"{REPOSITORY}/large"]
    file = pickle.loads(pickle.dumps(root / "large"))
    hub.requests.clear()
    assert (file.read(1000, 1010), hub.bytes_sent) == (data[1000:1010], 10)
    assert (file.read(5, 5), file.read(len(data)), file.read(len(data) - 2, 10**6)) == (b"", b"", data[-2:])
    assert file.read_with_fingerprint(len(data)) == (data, file_fingerprint(listed))
    assert [request for request in hub.requests if "/api/" in request.path] == []
    assert b"a.jsonl" not in pickle.dumps(file)


@pytest.mark.parametrize(
    ("headers", "least", "most"),
    [({"RateLimit": '"api";r=0;t=211'}, 211, 220), ({"Retry-After": "40"}, 40, 50), ({}, 75, 85)],
)
def test_a_rate_limit_is_waited_out(hub, headers, least, most):
    hub.fault = lambda _: (429, headers) if sum(hub.pauses) < 4 * least else None
    assert len(files_below(Location.of(f"hf://{REPOSITORY}"))) == 5
    assert len(hub.pauses) == 4 and all(least < pause < most for pause in hub.pauses)


def test_a_hub_that_falls_silent_is_asked_again(hub, monkeypatch):
    monkeypatch.setattr("raypipe.storage.hub.TIMEOUT_SECONDS", 0.5)
    faults = iter(["silence"])
    hub.fault = lambda _: next(faults, None)
    assert len(files_below(Location.of(f"hf://{REPOSITORY}"))) == 5


def test_a_config_on_the_hub(hub, town):
    town.put("a")
    hub.commit(MODEL, {"job.yaml": json.dumps(job_settings(town.inputs, town.output)).encode()})
    assert held(raypipe.build(config=f"hf://{MODEL}/job.yaml", progress=False)) == documents("a")


def test_a_dataset_that_was_uploaded_opens_and_loads(hub, town, tmp_path):
    for name in "ab":
        town.put(name)
        built = town.build()
        hub.commit(
            "datasets/someone/tokens",
            {
                str(path.relative_to(town.output)): path.read_bytes()
                for path in town.output.rglob("*")
                if path.is_file()
            },
        )
        data = raypipe.open("hf://datasets/someone/tokens")
        assert (data.version, held(data)) == (built.version, held(built))
    batches = raypipe.dataloader(data["train"], batch_size=1, local=str(tmp_path / "local"), num_workers=0)
    assert sum(1 for _ in batches) == len(data["train"])
