"""`inspect --row` leads from each piece of a row back to the record that holds its text."""

import gzip
import json

import pyarrow as pa
import pyarrow.parquet as pq
import pytest

import raypipe
from raypipe.dataset.tracing import Tracer
from tests.support import GPT2, REPOSITORY, jsonl, write

LAYOUTS = {
    "best fit": {"packing": {"seq_len": 16}, "splits": {"train": 0.7, "test": 0.3}},
    "concat": {"packing": {"strategy": "concat", "seq_len": 50, "min_tokens": 9}},
    "truncated": {
        "packing": {"strategy": "none", "seq_len": 9, "overflow": "truncate"},
        "formats": "megatron",
    },
    "sampled": {
        "packing": {"strategy": "window", "seq_len": 8, "stride": 4},
        "splits": {"train": {"rows": 200}},
    },
}


def texts_in(name, count):
    return [f"{name} {number} " * (1 + number % 9) for number in range(1, count + 1)]


@pytest.fixture
def records(tmp_path):
    """Files of each kind, small and large, and the text at each place in them."""
    found = {
        name: texts_in(name[0], 80 if name[0] in "abcd" else 3)
        for name in ("a.jsonl", "b.jsonl.gz", "c.parquet", "d.json", "e.txt", "f.jsonl")
    }
    folder = tmp_path / "in"
    write(folder / "a.jsonl", b"\noops\n" + jsonl(found["a.jsonl"]))
    found["a.jsonl"][:0] = [None, None]
    write(folder / "b.jsonl.gz", gzip.compress(jsonl(found["b.jsonl.gz"]), 0))
    pq.write_table(pa.table({"text": found["c.parquet"]}), folder / "c.parquet", row_group_size=20)
    write(folder / "d.json", json.dumps([{"text": text} for text in found["d.json"]]).encode())
    write(folder / "e.txt", "\n".join(found["e.txt"]).encode())
    write(folder / "f.jsonl", jsonl(found["f.jsonl"]))
    return {str(folder / name): texts for name, texts in found.items()}


@pytest.mark.parametrize("layout", LAYOUTS)
def test_every_piece_is_in_the_record_that_it_names(read, tmp_path, records, layout):
    data = read(tmp_path / "in", "skip", 1000, LAYOUTS[layout])
    tracer, files = Tracer(data), set()
    for split in data:
        for number in range(len(data[split])):
            for piece in tracer.row(split, number)["pieces"]:
                text = records[piece["file"]][piece["record"] - 1]
                assert piece["text"].removesuffix("<|endoftext|>") in text
                files.add(piece["file"])
    assert len(files) >= 4


def test_the_command(read, cli, tmp_path, records):
    read(tmp_path / "in", "skip", 1000)
    assert (
        f"from {tmp_path}/in/a.jsonl, record 73 ---\na 71 a 71"
        in cli("inspect", tmp_path / "out", "--row", 70)[1]
    )
    row = json.loads(cli("inspect", tmp_path / "out", "--row", -1, "--json")[1])["row"]
    assert (row["source"], row["files"], row["pieces"][0]["record"]) == ("web", [f"{tmp_path}/in/f.jsonl"], 3)


def test_a_repacked_row_leads_to_a_row_of_its_source(tmp_path):
    texts = texts_in("a", 9)
    source = write(tmp_path / "a.jsonl", jsonl(texts))
    whole = raypipe.build(
        source, tmp_path / "whole", tokenizer=GPT2, packing={"strategy": "none"}, progress=False
    )
    for piece in Tracer(raypipe.build(whole, tmp_path / "out", progress=False)).row(None, 0)["pieces"]:
        assert piece["text"] == texts[piece["record"] - 1] + "<|endoftext|>"
        assert piece["file"].startswith(str(tmp_path / "whole"))


def test_a_shard_stored_without_origins_names_its_files(cli):
    text = cli("inspect", REPOSITORY / "tests/stored/format-1/packed", "--row", 0)[1]
    assert "stored without origins" in text and "s3://format-1/" in text
