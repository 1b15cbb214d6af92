"""The real mosaicml-streaming, in its own environment: it on our MDS, and we on its."""

import json

import pyarrow.parquet as pq
import pytest

import raypipe
from tests import library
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


WRITE_EVERY_KIND = """
import json, sys
import numpy as np
from streaming import MDSWriter
documents = json.load(sys.stdin)
for number, (encoding, dtype, compression) in enumerate(json.loads(sys.argv[2])):
    columns = {"a": "pkl", "id": "str", "input_ids": encoding, "len": "int", "text": "str"}
    options = {"compression": compression, "hashes": ["xxh64"], "size_limit": 4000}
    with MDSWriter(out=f"{sys.argv[1]}/{number}", columns=columns, **options) as writer:
        for ids in documents:
            array = np.array(ids[:3] if encoding.endswith(":3") else ids, dtype)
            value = array.tobytes() if encoding == "bytes" else array
            writer.write({"a": {1}, "id": "é", "input_ids": value, "len": len(ids), "text": f"w{ids[1]}"})
"""
KINDS = [
    ("bytes", "int64", None),
    ("ndarray", "uint16", "br"),
    ("ndarray", "int64", "bz2:9"),
    ("ndarray:int32", "int32", "gz"),
    ("ndarray:uint32", "uint32", "snappy"),
    ("ndarray:int16:3", "int16", "zstd:7"),
]
COUNT = """
import json, sys
from streaming import Stream, StreamingDataset
found = []
for streams, size in json.loads(sys.argv[1]):
    rows = StreamingDataset(streams=[Stream(**each) for each in streams], epoch_size=size, batch_size=1)
    found.append([int(stream.choose) for stream in rows.streams])
print(json.dumps(found))
"""


def test_the_loader_and_a_build_read_what_its_writer_makes(tmp_path):
    documents = [
        *map(library.document, range(10, 60)),
        [library.CLS, *[7] * 300],
        [library.CLS, *[8] * 66_000],
    ]
    result = mosaic(WRITE_EVERY_KIND, tmp_path, json.dumps(KINDS), input=json.dumps(documents))
    assert result.returncode == 0, result.stderr
    tokenizer = library.save_tokenizer(tmp_path / "tokenizer")
    for number, (encoding, _, _) in enumerate(KINDS):
        expected, folder = (
            [ids[:3] if encoding.endswith(":3") else ids for ids in documents],
            tmp_path / str(number),
        )
        loader = raypipe.dataloader(folder, validate_hash="xxh64")
        assert [batch["input_ids"][0].tolist() for batch in loader] == expected
        loader = raypipe.dataloader(folder, sequence_packing=True, max_seq_len=70_000)
        assert sorted(ids for batch in loader for ids in library.documents_in(batch)) == sorted(expected)
        sources = {"a": {"path": folder, "format": "mds"}}
        data = raypipe.build(output=tmp_path / f"out{number}", sources=sources, tokenizer=tokenizer)
        assert sorted(piece[1] for piece in pieces(data["train"])) == sorted(ids[1] for ids in documents)


def test_weights_mean_what_they_mean_to_it(numbered):
    cases = [
        ([{"proportion": 3}, {"proportion": 1}], "1k"),
        ([{"proportion": 0.3}, {"proportion": 0.7}], None),
        ([{"repeat": 0.29}, {"repeat": 2.5}], None),
        ([{"choose": 7}, {}], None),
        ([{}, {}], 262),
    ]
    for weights, _ in cases:
        for stream, name in zip(weights, ("web", "books"), strict=True):
            stream["local"] = str(numbered / "mds/train" / name)
    result = mosaic(COUNT, json.dumps(cases))
    assert result.returncode == 0, result.stderr
    for (streams, size), theirs in zip(cases, json.loads(result.stdout), strict=True):
        stats = raypipe.dataloader(streams=streams, epoch_size=size).stats
        ours = [stream["epoch_rows"] for stream in stats["streams"].values()]
        # It gives the row that rounding leaves over to a random stream.
        assert ours == pytest.approx(theirs, abs=int(streams[0].get("proportion") == 0.3))
        assert sum(ours) == sum(theirs)
