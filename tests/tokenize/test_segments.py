"""Long documents are tokenized in segments, and get the ids that the libraries give for the whole."""

import random

import pytest

import raypipe
from raypipe.tokenize import segments
from raypipe.tokenize.encoder import Encoder
from tests import tokenizer_zoo as zoo
from tests.engines import encode, resolve
from tests.support import GPT2, gpt2_documents, jsonl, pieces, write, write_jsonl
from tests.tokenizer_zoo import BERT, MODERNBERT, SMOLLM2, T5, random_strings, reference_ids

KINDS = [GPT2, MODERNBERT, SMOLLM2, BERT, T5, "llama3.json", "fallback.json"]
MODELS = ["llama2.model", "nfkc.model", "phrases.model", "spiece.model"]


@pytest.fixture(autouse=True)
def short_segments(monkeypatch):
    monkeypatch.setattr(segments, "SEGMENT_BYTES", 700)


def books(texts):
    chance = random.Random(0)
    runs = [" ", "\n", "a ", "1", "= ", "\n ", "self, ", "\u3000", "the", "x.", "    \n"]
    return [
        "\n\n".join(texts[:200]),
        "".join(random_strings(1500)),
        "".join(chance.choice(runs) * chance.randrange(900) for _ in range(40)),
        "\u3000\u3000日本語の本、中文的书。\n" * 300,
        "short",
        *("b" * shift + run * 1500 for run in ("a ", "self, ", "=") for shift in range(3)),
    ]


@pytest.mark.parametrize("name", [*KINDS, *MODELS])
def test_segments_give_the_ids_of_the_whole(file_of, texts, name):
    special_text = "plain" if name in MODELS else "token"
    spec = resolve(file_of(name), eos=False, special_text=special_text)
    expected = reference_ids(file_of(name), books(texts), plain=False)
    for fast in (True, False):
        assert encode(Encoder(spec, fast), books(texts)) == expected


@pytest.mark.parametrize("name", [GPT2, BERT, T5, "llama2.model", "llama3.json"])
def test_ordinary_books_are_cut_in_any_script(read, tmp_path, file_of, texts, name):
    chosen = ["\n\n".join(texts[:200]), "\u3000\u3000日本語の本、中文的书。\n" * 300]
    tokenizer = {"name": file_of(name), "bos": False, "eos": False}
    data = read(
        write_jsonl(tmp_path / "a.jsonl", chosen), max_stretch_bytes=3000, job={"tokenizer": tokenizer}
    )
    assert pieces(data["train"]) == reference_ids(file_of(name), chosen)


def test_one_rare_character_sends_only_its_segment_to_the_reference(texts, monkeypatch):
    encoder, sizes = Encoder(resolve(GPT2), fast=True), []
    honest = encoder._reference.encode_some
    monkeypatch.setattr(
        encoder._reference, "encode_some", lambda some: sizes.extend(map(len, some)) or honest(some)
    )
    book = "\u088f's".join(["\n\n".join(texts[:100])] * 2)
    assert encode(encoder, [book]) == [gpt2_documents([book])[0][:-1]]
    assert max(sizes) < 2000 < len(book)


@pytest.mark.parametrize(("name", "long"), [(GPT2, "x" * 5000), ("spiece.model", "a word " * 1000)])
def test_what_cannot_be_cut_is_a_bad_record(read, tmp_path, file_of, name, long):
    path = write(tmp_path / "a.jsonl", jsonl(["one", long, None, long, "two"]))
    job = {"tokenizer": {"name": file_of(name), "eos": False}}
    message = rf"a\.jsonl, line 2: .* {len(long):,} bytes .* sources\.web\.max_stretch_bytes, 4,000"
    with pytest.raises(raypipe.RaypipeError, match=message):
        read(path, max_stretch_bytes=4000, job=job)
    data = read(path, "skip", max_stretch_bytes=4000, job=job)
    assert pieces(data["train"]) == reference_ids(file_of(name), ["one", "two"])
    assert [bad["record"] for bad in data.stats["bad_record_list"]] == [2, 4]
    assert (data.stats["records"], data.stats["text_bytes"]) == (5, 6)


def test_a_tokenizer_that_looks_far_is_not_cut(tmp_path):
    normalizer = {"type": "Replace", "pattern": {"Regex": "<!--[^>]*-->"}, "content": ""}
    path = write(tmp_path / "tokenizer.json", zoo.edited(GPT2, normalizer=normalizer))
    book = "Before <!--" + "some more words " * 400 + "--> after"
    assert encode(Encoder(resolve(path, eos=False), fast=True), [book]) == reference_ids(path, [book])


@pytest.mark.parametrize("seq_len", [None, 64])
def test_a_book_is_written_in_portions(read, tmp_path, monkeypatch, texts, seq_len):
    monkeypatch.setattr("raypipe.pipeline.publishing.shard_files._LONG_DOCUMENT_TOKENS", 1000)
    chosen = ["one", "\n".join(texts[:100]), "two"]
    data = read(
        write_jsonl(tmp_path / "a.jsonl", chosen), job={"packing": {"strategy": "none", "seq_len": seq_len}}
    )
    expected = [id_ for ids in gpt2_documents(chosen) for id_ in ids]
    assert [id_ for ids in pieces(data["train"]) for id_ in ids] == expected
    assert (data.stats["documents"], data.stats["shards"]) == (3, -(-len(expected) // 1000) if seq_len else 3)


def test_a_document_larger_than_a_shard(read, tmp_path, monkeypatch, texts):
    monkeypatch.setattr("raypipe.pipeline.publishing.shard_files.SHARD_TOKENS", 100)
    chosen = ["one", "\n".join(texts[:100]), "two"]
    assert pieces(read(write_jsonl(tmp_path / "a.jsonl", chosen))["train"]) == gpt2_documents(chosen)
