import json
from itertools import chain

import datasets
import pyarrow.parquet as pq
import pytest
import yaml

import raypipe
from tests.support import (
    EOS,
    GPT2,
    REPOSITORY,
    as_lists,
    cut,
    gpt2_documents,
    jsonl,
    pieces,
    snapshot,
    write,
    write_jsonl,
    zstd,
)


def test_the_default_loses_no_token(build, corpus, texts):
    data, documents = build(corpus), gpt2_documents(texts)
    rows, tokens = as_lists(data["train"]), sum(map(len, documents))
    assert sorted(pieces(rows)) == sorted(cut(documents, 2048))
    assert data["train"].lengths.tolist() == [row["length"] for row in rows]
    expected = {
        "version": 1,
        "documents": len(texts),
        "rows": len(rows),
        "tokens": tokens,
        "special_tokens": len(texts),
        "fill": tokens / (2048 * len(rows)),
        "bad_records": 0,
        "units_built": 1,
        "units_reused": 0,
    }
    assert {key: data.stats[key] for key in expected} == expected
    assert len(rows) == -(-tokens // 2048)


def test_concat_keeps_the_order(build, corpus, texts):
    data = build(corpus, packing={"strategy": "concat", "seq_len": 100})
    stream = list(chain.from_iterable(gpt2_documents(texts)))
    assert [row["input_ids"] for row in as_lists(data["train"])] == cut([stream], 100)


@pytest.mark.parametrize("strategy", ["best_fit", "concat", "none"])
@pytest.mark.parametrize(
    ("overflow", "tokens", "dropped_tokens", "documents"),
    [
        ("split", 16, {"truncated": 0, "overflow": 0}, 3),
        ("truncate", 9, {"truncated": 7, "overflow": 0}, 3),
        ("drop", 5, {"truncated": 0, "overflow": 11}, 2),
    ],
)
def test_overflow_is_counted(build, tmp_path, strategy, overflow, tokens, dropped_tokens, documents):
    path = write_jsonl(tmp_path / "in.jsonl", [" the" * 10, " the", " the the"])  # 11, 2 and 3 with the EOS
    data = build(path, packing={"strategy": strategy, "seq_len": 4, "overflow": overflow})
    ids = list(chain.from_iterable(pieces(data["train"])))
    assert (len(ids), ids.count(EOS), data["train"].lengths.max() <= 4) == (tokens, documents, True)
    stats = data.stats
    assert (stats["tokens"], stats["dropped_tokens"], stats["documents"]) == (
        tokens,
        dropped_tokens,
        documents,
    )


def test_overflow_as_an_error_names_the_document(build, tmp_path):
    path = write_jsonl(tmp_path / "in.jsonl", [None, "", "short", " the" * 10])
    with pytest.raises(raypipe.RaypipeError, match=r"in\.jsonl, line 4: the document has 11 tokens"):
        build(path, packing={"seq_len": 4, "overflow": "error"})


def test_a_documents_split_depends_on_its_text_alone(build, tmp_path):
    texts = [f"document {number}" for number in range(3000)]
    settings = {"packing": {"strategy": "none"}, "splits": {"train": 0.8, "validation": 0.15, "test": 0.05}}
    first = build(write_jsonl(tmp_path / "a.jsonl", texts), tmp_path / "first", **settings)
    other = write_jsonl(tmp_path / "b.jsonl", texts[::-1] * 2)
    second = build(other, tmp_path / "second", unit_bytes="50KB", seed=1, **settings)
    assert sorted(piece for split in first.values() for piece in pieces(split)) == sorted(
        gpt2_documents(texts)
    )
    for name, share in settings["splits"].items():
        assert sorted(pieces(second[name])) == sorted(pieces(first[name]) * 2)
        assert first.stats["splits"][name]["documents"] == pytest.approx(3000 * share, abs=70)


def test_files_with_the_same_text_get_shards_of_their_own(build, tmp_path):
    paths = [write_jsonl(tmp_path / folder / "x.jsonl", ["word " * 150]) for folder in "ab"]
    build(paths, unit_bytes=1000)
    assert len(list(tmp_path.glob("out/parquet/train/default/*.parquet"))) == 2
    assert len(datasets.load_dataset(str(tmp_path / "out"), split="train")) == 2


@pytest.mark.parametrize("streaming", [False, True])
def test_datasets_reads_the_same_rows(build, corpus, tmp_path, streaming):
    # `dev` and `test` are words that `datasets` would take for splits, and `tiny` gets no document.
    sources = {"dev": corpus / "part-0.jsonl", "test": corpus / "part-[12].jsonl"}
    splits = {"train": 0.7, "retrieval": 0.3 - 1e-9, "tiny": 1e-9}
    data = build(sources=sources, seq_len=128, splits=splits, unit_bytes=30_000)
    loaded = datasets.load_dataset(str(tmp_path / "out"), streaming=streaming)
    assert {name: as_lists(rows) for name, rows in loaded.items()} == {
        name: as_lists(data[name]) for name in ("train", "retrieval")
    }
    assert len(data["tiny"]) == 0


def test_the_layout(build, corpus, tmp_path):
    data = build(sources={"web": corpus / "part-0.jsonl", "books": corpus / "part-1.jsonl"}, seq_len=64)
    output = tmp_path / "out"
    assert {path.name for path in output.iterdir()} == {".raypipe", "README.md", "mds", "parquet"}
    for source, stats in data.stats["sources"].items():
        table = pq.read_table(output / "parquet/train" / source)
        assert [str(field.type) for field in table.schema] == [
            "list<element: uint16>",
            "list<element: int32>",
            "int32",
        ]
        (shard,) = json.loads((output / "mds/train" / source / "index.json").read_text())["shards"]
        assert len(table) == shard["samples"] == stats["rows"]
    for shard in json.loads((output / "mds/train/index.json").read_text())["shards"]:
        assert (output / "mds/train" / shard["raw_data"]["basename"]).stat().st_size == shard["raw_data"][
            "bytes"
        ]


def test_s3_in_and_out_gives_the_bytes_of_a_local_build(build, bucket, corpus, tmp_path):
    for name, content in snapshot(corpus).items():
        bucket.put(f"raw/{name}", content)
    settings = {"seq_len": 256, "unit_bytes": 20_000}
    build(corpus, **settings)
    data = build(
        f"{bucket.url}/raw/**/*.jsonl", f"{bucket.url}/tokens", storage_options=bucket.options, **settings
    )
    remote, local = bucket.snapshot("tokens"), snapshot(tmp_path / "out")
    assert not any(bucket.options["secret"].encode() in content for content in remote.values())
    for files in (remote, local):  # these name the inputs
        for name in [name for name in files if name.startswith((".raypipe/units", ".raypipe/versions"))]:
            del files[name]
    assert remote == local
    assert as_lists(data["train"]) == as_lists(raypipe.open(tmp_path / "out")["train"])


def test_the_example_job(bucket, texts):
    bucket.put("web/2026/a.jsonl.zst", zstd(jsonl(texts[:300])))
    bucket.put("books/b.jsonl", jsonl(texts[300:], "content"))
    text = (REPOSITORY / "jobs/mix.yaml").read_text()
    config = yaml.safe_load(text.replace("s3://raw", bucket.url).replace("s3://tokens", bucket.url))
    data = raypipe.build(config=config, storage_options=bucket.options, progress=False)
    assert {name: source["documents"] for name, source in data.stats["sources"].items()} == {
        "web": 300,
        "books": len(texts) - 300,
    }
    assert sorted(pieces(data["train"]) + pieces(data["validation"])) == sorted(
        cut(gpt2_documents(texts), 2048)
    )


def test_a_config_may_be_a_file_a_dict_or_typed(corpus, tmp_path):
    settings = {
        "sources": {"web": {"path": str(corpus)}},
        "tokenizer": {"name": GPT2},
        "packing": {"seq_len": 64},
    }
    configs = {
        "file": write(tmp_path / "job.yaml", yaml.safe_dump(settings).encode()),
        "dict": settings,
        "typed": raypipe.Config(output="elsewhere", **settings),
    }
    for name, config in configs.items():
        assert (
            raypipe.build(output=tmp_path / name, config=config, progress=False)["train"].lengths.max() == 64
        )
    assert snapshot(tmp_path / "file") == snapshot(tmp_path / "dict") == snapshot(tmp_path / "typed")
    assert "output" not in settings
