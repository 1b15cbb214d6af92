"""The real mosaicml-streaming, in its own environment, on our MDS."""

import json

import pyarrow.parquet as pq
import pytest

from tests.support import as_lists, environment, gpt2_documents, pieces, run, write_jsonl

pytestmark = pytest.mark.full

READ = """
import json, sys
from streaming import Stream, StreamingDataset
streams = [Stream(**stream) for stream in json.loads(sys.argv[1])]
rows = StreamingDataset(streams=streams, batch_size=1, shuffle=False, num_canonical_nodes=1)
print(json.dumps([{**row, "input_ids": row["input_ids"].tolist()} for row in rows]))
"""
WRITE = """
import json, sys
import numpy as np
from streaming import MDSWriter
dtype = sys.argv[2]
columns = {"input_ids": f"ndarray:{dtype}", "seq_lengths": "json", "length": "int"}
with MDSWriter(out=sys.argv[1], columns=columns, hashes=["sha1", "xxh64"], size_limit=None) as writer:
    for row in json.load(sys.stdin):
        writer.write({**row, "input_ids": np.array(row["input_ids"], dtype)})
"""


def mosaic(code, *arguments, **options):
    return run(environment(".venv-mosaic") / "python", "-c", code, *arguments, **options)


def read(*streams):
    result = mosaic(READ, json.dumps(streams, default=str))
    assert result.returncode == 0, result.stderr
    return json.loads(result.stdout)


@pytest.mark.parametrize(
    ("compression", "hash_name"), [(None, "sha1"), ("zstd", "xxh64"), ("zstd:7", "sha1")]
)
def test_it_reads_every_row_with_hashes_checked(build, corpus, tmp_path, compression, hash_name):
    sources = {"a": corpus / "part-0.jsonl", "b": corpus / "part-[12].jsonl"}
    data = build(sources=sources, seq_len=300, unit_bytes=30_000, mds={"compression": compression})
    stream = {"remote": tmp_path / "out/mds", "local": tmp_path / "cache", "split": "train"}
    assert read({**stream, "validate_hash": hash_name}) == as_lists(data["train"].to_hf())


def test_each_source_is_a_stream(build, corpus, texts, tmp_path):
    build(
        sources={"a": corpus / "part-0.jsonl", "b": corpus / "part-[12].jsonl"}, packing={"strategy": "none"}
    )
    rows = read(*({"local": tmp_path / "out/mds/train" / name} for name in "ab"))
    assert pieces(rows) == gpt2_documents(texts)


def test_its_hash_check_notices_a_changed_shard(build, corpus, tmp_path):
    build(corpus)
    (shard,) = tmp_path.glob("out/mds/train/default/*.mds")
    content = bytearray(shard.read_bytes())
    content[len(content) // 2] ^= 1
    shard.write_bytes(content)
    stream = {
        "remote": tmp_path / "out/mds",
        "local": tmp_path / "cache",
        "split": "train",
        "validate_hash": "sha1",
    }
    assert "Checksum failure" in mosaic(READ, json.dumps([stream], default=str)).stderr


@pytest.mark.parametrize("dtype", ["uint16", "int32"])
def test_its_writer_makes_the_same_bytes(build, tmp_path, dtype):
    from tokenizers import Tokenizer

    from tests.support import GPT2, hub_file

    tokenizer = Tokenizer.from_file(hub_file(GPT2))
    tokenizer.add_tokens([f"<extra {number}>" for number in range(16_000 * (dtype == "int32"))])
    tokenizer.save(path := str(tmp_path / "tokenizer.json"))
    texts = ["<extra 15999>", *(" the" * length for length in (1, 255, 256, 65535, 65536))]
    source = write_jsonl(tmp_path / "in.jsonl", texts)
    build(source, tokenizer={"name": path, "eos": False}, packing={"strategy": "none"})
    rows = pq.read_table(tmp_path / "out/parquet/train/default").to_pylist()
    assert mosaic(WRITE, tmp_path / "theirs", dtype, input=json.dumps(rows)).returncode == 0

    ours = tmp_path / "out/mds/train/default"
    (shard,) = ours.glob("*.mds")
    assert shard.read_bytes() == (tmp_path / "theirs/shard.00000.mds").read_bytes()
    index = (ours / "index.json").read_text().replace(shard.name, "shard.00000.mds")
    assert index == (tmp_path / "theirs/index.json").read_text()
