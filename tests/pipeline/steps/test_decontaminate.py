"""Decontamination, against a plain reference of its rules and through builds."""

import gzip
import json
import os
import pickle
import random
import re
import unicodedata
from itertools import accumulate

import datasets
import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from raypipe.config import Config
from raypipe.errors import ConfigError
from raypipe.pipeline.steps.decontaminate import Decontaminate
from tests.hub import hub_for_this_process
from tests.support import SMOL, jsonl, write, write_jsonl

ITEM = "A farmer has twelve sheep and buys seven more at the market. How many sheep does she have now?"
OTHER = "Name the longest river that flows through more than five countries before it reaches the open sea."
CLEAN = "Nothing in this text was taken from any test."
DOCUMENTS = [CLEAN, f"Homework: {ITEM} Answer below.", OTHER.upper()]


def words(text, in_item):
    """For text in Latin, Greek, Cyrillic, Chinese or Japanese."""
    text = "".join(each for each in unicodedata.normalize("NFKD", text) if not unicodedata.combining(each))
    text = re.sub("['\u2019\xad\u200d]", "" if in_item else " ", text).upper().casefold()
    return re.findall(r"[^\W_]+", re.sub("([\u3040-\u30ff\u4e00-\u9fff])", r" \1 ", text))


def reference(items, documents, ngram=13, min_words=5):
    """For each contaminated document, its item."""
    ngrams = {}
    for number, own in enumerate(words(item, True) for item in items):
        if len(own) >= min(ngram, min_words):
            for at in range(max(1, len(own) - ngram + 1)):
                ngrams.setdefault("".join(own[at : at + ngram]), number)
    found, longest = {}, max(map(len, ngrams))
    for number, own in enumerate(words(document, False) for document in documents):
        letters, edges = "".join(own), list(accumulate(map(len, own), initial=0))
        for at, start in enumerate(edges):
            runs = (
                letters[start:stop] for stop in edges[at + 1 : at + 1 + longest] if stop - start <= longest
            )
            if matches := [ngrams[run] for run in runs if run in ngrams]:
                found[number] = min(matches)
                break
    return found


def make(against, **more):
    job = {"output": "unused", "sources": {"web": {"path": "unused"}}}
    return Decontaminate(Config.checked({**job, "decontaminate": {"against": against, **more}}))


def matches(step, documents):
    drops = step.drops(pa.array(["sliced off", *documents], pa.large_string())[1:])
    return dict(zip(drops.indices.tolist(), drops.matches, strict=True))


def records(*values):
    return "".join(json.dumps(value) + "\n" for value in values).encode()


def removed(data):
    return [(row["record"], row["reason"], row["match"]) for row in data.removed().to_pylist()]


@pytest.fixture(scope="module")
def step_of(tmp_path_factory):
    path = tmp_path_factory.mktemp("items") / "items.jsonl"
    return lambda items, **more: make({"path": write_jsonl(path, items), "id_field": "id"}, **more)


@pytest.fixture(scope="module")
def found(step_of):
    def run(items, documents, **more):
        return {at: int(name) for at, name in matches(step_of(items, **more), documents).items()}

    return run


@pytest.fixture
def web(tmp_path):
    return write_jsonl(tmp_path / "web.jsonl", DOCUMENTS)


@pytest.fixture
def evals(tmp_path):
    return write_jsonl(tmp_path / "evals" / "a.jsonl", [ITEM, OTHER])


@pytest.mark.parametrize("ngram", [1, 4, 13, 64])
def test_real_text_is_matched_as_the_reference_does(found, texts, ngram):
    chance = random.Random(ngram)
    items = []
    for own in map(str.split, chance.sample(texts, 60)):
        start = chance.randrange(max(1, len(own) - 5))
        items.append(" ".join(own[start : start + chance.choice([2, 6, 12, 30, 90])]))
    expected = reference(items, texts, ngram)
    assert 10 < len(expected) < len(texts)
    assert found(items, texts, ngram=ngram) == expected


PIECES = [*"abAé1ßя日本が", "e\u0301", "\uff41", "ss", "word", "x" * 15, "y" * 31, *"   ,-'\u2019\n\xa0\xad"]
TEXTS = st.lists(st.sampled_from(PIECES), min_size=1, max_size=30).map("".join)


@settings(max_examples=200)
@given(
    st.lists(TEXTS, max_size=6), st.lists(TEXTS, max_size=4), st.integers(1, 7), st.integers(1, 4), st.data()
)
def test_any_text_is_matched_as_the_reference_does(found, items, others, ngram, min_words, data):
    items = [*items, "one item that can be used"]
    cuts = st.integers(0, 8)
    copies = [data.draw(TEXTS) + item[data.draw(cuts) :] + data.draw(TEXTS) for item in items]
    documents = [*others, *copies, *items]
    expected = reference(items, documents, ngram, min_words)
    assert found(items, documents, ngram=ngram, min_words=min_words) == expected


@pytest.mark.parametrize(
    "spellings",
    [
        ["don't", "don\u2019t", "dont", "DON T", "do n't", "don\u02bct", "don\u00b4t"],
        ["well-known", "well known", "wellknown", "well\u2014known", "well-\nknown", "well\xadknown"],
        ["a,b", "a, b", "a ,\r\n\tb", "a\xa0b", "\uff21\uff0c\uff22", "**a** _b_", "a\u200bb"],
        ["café", "cafe\u0301", "CAFÉ", "cafe"],
        ["1,000", "1000", "1 000", "\uff11\uff10\uff10\uff10"],
        ["Straße", "STRASSE"],
        ["\ufb01ne", "fine", "\U0001d41f\U0001d422\U0001d427\U0001d41e"],
        ["οδός", "ΟΔΟΣ"],
        ["\u0131l\u0131k iz", "ILIK \u0130Z"],
        ["한국어", unicodedata.normalize("NFD", "한국어")],
        ["ガス", "\uff76\uff9e\uff7d", "カ\u3099ス"],
        ["\u0623\u064e\u0628", "\u0627\u064e\u0654\u0628"],
    ],
)
def test_spellings_match_each_other(found, spellings):
    texts = [f"one two three {each} four five" for each in spellings]
    for item in texts:
        assert list(found([item], [*texts, "one two three other four five"])) == list(range(len(texts)))


def test_a_match_takes_n_whole_words(found):
    own = [f"word{number}" for number in range(20)]
    documents = [
        own[:13],
        own[7:],
        own[:12],
        [*own[:12], "word120"],
        ["sword0", *own[1:13]],
        own[:7],
        own[7:13],
    ]
    assert found([" ".join(own)], list(map(" ".join, documents))) == {0: 0, 1: 0}


def test_no_ngram_spans_two_items(found):
    assert found(["a b c d e", "f g h i j"], ["c d e f g", "f g h i j"], ngram=5) == {1: 1}


def test_characters_are_words_in_scripts_without_spaces(found):
    item = "农夫有十二只羊又在市场上买了七只现在有多少只"
    assert found([item], [f"问{item[2:8]}、{item[8:15]}吗", item[2:14]]) == {0: 0}


def test_vowel_signs_tell_words_apart(found):
    assert found(["वह काम कर रहा है"], ["वह कम कर रहा है", "वह काम, कर रहा है।"]) == {1: 0}


def test_the_longest_expansion_fits(found):
    assert found(["\ufdfa " * 20], ["\ufdfa" * 5000, "\ufdfa " * 13, "\U0010ffff\0"]) == {1: 0}


def test_many_items_may_share_their_start(found):
    start = (
        "considering everything mentioned throughout the preceding paragraphs determine whether the number"
    )
    items = [f"{start} {number} is prime" for number in range(100, 3000)]
    assert found(items, [items[2500], f"{start} 7 is prime", items[0]]) == {0: 2500, 2: 0}
    assert found([OTHER, *[ITEM] * 100], [ITEM]) == {0: 1}


def test_equal_hashes_drop_nothing(step_of):
    step = step_of([ITEM])
    assert matches(step, [ITEM]) == {0: "0"}
    own = step._index.words
    step._index = step._index._replace(words=own._replace(letters=own.letters ^ (own.letters == ord("e"))))
    assert matches(step, [ITEM]) == {}


def test_short_items_are_matched_whole_or_reported(step_of):
    items = [ITEM, "What is the capital of Peru?", "Yes it is.", "?!", None, "no"]
    documents = ["So, what is the capital of Peru, Tom?", "What is the capital of Chile?", "Yes it is.", "?!"]
    step = step_of(items)
    assert matches(step, documents) == {0: "1"}
    assert step.notes == [
        "decontaminate.against.0: 2 of 6 items cannot be matched: no words. One is 3, '?!'.",
        "decontaminate.against.0: 2 of 6 items cannot be matched: too short, with fewer than 5 words "
        "(decontaminate.min_words). One is 2, 'Yes it is.'.",
    ]
    assert matches(step_of(items, min_words=3), documents) == {0: "1", 2: "2"}
    with pytest.raises(ConfigError, match=r"No evaluation item can be matched.*min_words"):
        step_of(items[2:])


def test_the_step_travels_as_arrays_without_its_settings(tmp_path):
    path = write_jsonl(tmp_path / "a.jsonl", [f"{ITEM} {number}" for number in range(2000)])
    buffers = []
    step = make({"path": path, "storage_options": {"secret": "hunter2"}})
    data = pickle.dumps(step, 5, buffer_callback=buffers.append)
    assert len(data) < 5000
    assert b"hunter2" not in data
    copy = pickle.loads(data, buffers=[np.frombuffer(bytes(each), np.uint8) for each in buffers])
    assert matches(copy, DOCUMENTS) == {1: f"{path}:1"}


def test_a_build_drops_and_explains(build, web, evals, tmp_path):
    short = write(tmp_path / "short.txt", b"Too short\n")
    data = build(web, decontaminate={"against": [short, evals]})
    assert removed(data) == [(2, "contaminated", f"{evals}:1"), (3, "contaminated", f"{evals}:2")]
    assert (data.stats["documents"], data.stats["dropped_documents"]["contaminated"]) == (1, 2)
    assert any(f"One is {short}:1, 'Too short'" in note for note in data.stats["notes"])


def test_a_build_on_ray_agrees_with_the_reference(build_on_ray, texts, tmp_path):
    items = texts[5::20]
    against = {"path": write_jsonl(tmp_path / "items.jsonl", items), "id_field": "id"}
    web = write_jsonl(tmp_path / "web.jsonl", texts)
    data = build_on_ray(web, decontaminate={"against": against}, unit_bytes=40_000)
    assert removed(data) == [
        (at + 1, "contaminated", str(item)) for at, item in reference(items, texts).items()
    ]


def test_only_a_change_of_items_or_settings_builds_again(build, web, evals):
    def run(**more):
        data = build(web, decontaminate={"against": evals, **more})
        return data.stats["units_built"], len(removed(data))

    assert run() == (1, 2)
    os.utime(evals, (1, 1))
    assert run() == (0, 2)
    write_jsonl(evals, [ITEM])
    assert run() == (1, 1)
    assert run(ngram=1) == (1, 2)


def test_formats_folders_and_globs(tmp_path):
    folder = tmp_path / "evals"
    write(folder / "a.jsonl.gz", gzip.compress(jsonl([ITEM, OTHER], "q")))
    write(folder / "a.json", json.dumps([{"q": ITEM}, {"q": OTHER}]).encode())
    write(folder / "a.csv", f"q,answer\n{ITEM},19\n{OTHER},Danube\n".encode())
    write(folder / "a.txt", f"{ITEM}\n{OTHER}\n".encode())
    pq.write_table(pa.table({"q": [ITEM, OTHER]}), folder / "a.parquet")
    for path in folder.iterdir():
        first = 2 if path.suffix == ".csv" else 1
        step = make({"path": path, "text_field": "q"})
        assert matches(step, DOCUMENTS) == {1: f"{path}:{first}", 2: f"{path}:{first + 1}"}
    assert matches(make({"path": folder / "*.txt"}), DOCUMENTS)[1] == f"{folder}/a.txt:1"
    write(folder / "b.unknown", b"more")
    step = make({"path": folder, "text_field": "q"})
    assert matches(step, DOCUMENTS)[1] == f"{folder}/a.csv:2"
    assert re.match(r"decontaminate.against.0: 1 file not read, .*against.0.format would", step.notes[0])


def test_s3(bucket):
    bucket.put("evals/a.jsonl", jsonl([ITEM]))
    step = make({"path": f"{bucket.url}/evals", "storage_options": bucket.options})
    assert matches(step, DOCUMENTS) == {1: f"{bucket.url}/evals/a.jsonl:1"}
    assert bucket.options["secret"] not in json.dumps(step.recorded())


def test_datasets(tmp_path):
    dataset = datasets.Dataset.from_dict({"q": [ITEM, OTHER], "meta": [{"n": 7}, {"n": 8}]})
    splits = datasets.DatasetDict(train=dataset.select([0]), test=dataset.select([1]))
    splits.save_to_disk(tmp_path / "saved")
    assert matches(make(dataset.rename_column("q", "text")), DOCUMENTS)[2] == "decontaminate.against.0:2"
    for each in (splits, tmp_path / "saved"):
        entry = {"dataset": each, "text_field": "q", "id_field": "meta.n"}
        assert matches(make({**entry, "split": "test"}), DOCUMENTS) == {2: "8"}
        with pytest.raises(ConfigError, match=r"Set decontaminate\.against\.0\.split to one of"):
            make(entry)
    with pytest.raises(ConfigError, match=r"found: q, meta\)\. Set decontaminate\.against\.0\.text_field"):
        make(dataset)


def test_the_hub(monkeypatch, tmp_path):
    with hub_for_this_process(monkeypatch, tmp_path / "cache") as hub:
        old = hub.commit("datasets/some/quiz", {"train.jsonl": jsonl([CLEAN]), "test.jsonl": jsonl([ITEM])})
        hub.commit("datasets/some/quiz", {"test.jsonl": jsonl([OTHER])})
        entry, name = {"dataset": "some/quiz", "split": "test"}, "hf://datasets/some/quiz/test.jsonl:1"
        assert matches(make(entry), DOCUMENTS) == {2: name}
        assert matches(make({**entry, "revision": old}), DOCUMENTS) == {1: name}
        with pytest.raises(ConfigError, match=r"^decontaminate\.against\.0: .*some/other"):
            make({"dataset": "some/other"})


def test_conversations_match_through_a_template_but_not_by_their_system_prompt(build, tmp_path):
    def chat(question, answer):
        contents = {"system": OTHER, "user": question, "assistant": answer}
        return {"messages": [{"role": role, "content": content} for role, content in contents.items()]}

    peru, spiders = ("What is the capital of Peru?", "Lima"), ("How many legs has a spider?", "Eight")
    items = records(chat(*peru), {"prompt": spiders[0], "completion": spiders[1]})
    path = write(tmp_path / "items.jsonl", items)
    source = {
        "path": write(tmp_path / "chats.jsonl", records(chat("Hi", "Hello"), chat(*spiders), chat(*peru)))
    }
    data = build(
        sources={"chats": {**source, "kind": "messages"}}, tokenizer=SMOL, decontaminate={"against": path}
    )
    assert removed(data) == [(2, "contaminated", f"{path}:2"), (3, "contaminated", f"{path}:1")]


def test_short_messages_are_matched_together(tmp_path):
    turns = [{"from": "human", "value": "Two plus two?"}, {"from": "gpt", "value": "It is four."}]
    path = write(tmp_path / "a.jsonl", records({"conversations": turns}))
    assert matches(make(path), ["It is four.", "Two plus two: it is four"]) == {1: f"{path}:1"}


@pytest.mark.parametrize(
    ("name", "content", "more", "message"),
    [
        ("a.jsonl", None, {}, "no file matches"),
        ("a.jsonl", b"", {}, "has no records"),
        ("a.parquet", b"", {}, "has no records"),
        ("a.parquet", b"not a table", {}, "cut off, damaged or not parquet"),
        ("a.jsonl.gz", gzip.compress(jsonl([ITEM]))[:-20], {}, "cut off"),
        ("a.what", b"text", {}, r"Set KEY\.format"),
        ("a.jsonl", jsonl([ITEM], "q"), {}, r"line 1: no field .*found: id, q\)\. Set KEY\.text_field"),
        ("a.csv", b"q,a\nb,c\n", {"text_field": "r"}, r'no field "r" .* Set KEY\.text_field'),
        ("a.jsonl", jsonl([ITEM]) + b"{oops}\n", {}, "line 2: not a JSON object"),
        ("a.jsonl", jsonl([ITEM, 7]), {}, 'line 2: the field "text" holds a number'),
        ("a.jsonl", b'{"text": "\\ud800"}\n', {}, "line 1: .*lone surrogate"),
        ("a.jsonl", jsonl([ITEM]), {"id_field": "n"}, r"line 1: .*\(KEY\.id_field\)"),
        ("a.jsonl", records({"messages": [{"content": ITEM}]}), {}, 'line 1: message 1 .* no "role"'),
        ("a.txt", "café\n".encode("cp1252"), {}, r"Set KEY\.encoding"),
        *(
            ("a.jsonl", jsonl([ITEM]), {key: value}, f"{key} does not apply")
            for key, value in {"into": "test", "weight": 1, "steps": [{"where": "a"}], "version": 1}.items()
        ),
        ("a.jsonl", jsonl([ITEM]), {"split": "test"}, "split goes with dataset"),
    ],
)
def test_a_bad_set_fails_before_any_work(build, no_tasks, web, evals, tmp_path, name, content, more, message):
    path = tmp_path / name if content is None else write(tmp_path / name, content)
    with pytest.raises(
        ConfigError, match=f"^KEY: .*{message}".replace("KEY", r"decontaminate\.against\.1")
    ) as error:
        build(web, on_bad_record="skip", decontaminate={"against": [evals, {"path": path, **more}]})
    assert "sources." not in str(error.value)
    assert not (tmp_path / "out").exists()
