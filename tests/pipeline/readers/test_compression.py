"""Archives of several streams."""

import io

import pyarrow as pa
import pyarrow.feather
import pytest

import raypipe
from tests.pipeline.readers.test_readers import CODECS
from tests.support import gpt2_documents, jsonl, pieces, write

TEXTS = [[f"{stream} {number * 7919}" for number in range(300)] for stream in "abc"]


def streams(codec):
    return [CODECS[codec](jsonl(texts)) for texts in TEXTS]


@pytest.mark.parametrize("unit_bytes", [1000, 1_000_000])
@pytest.mark.parametrize("padding", [0, 4, 200_000])
@pytest.mark.parametrize("codec", ["xz", "bz2", "gz"])
def test_streams_between_padding_are_all_read(read, tmp_path, codec, padding, unit_bytes):
    path = write(tmp_path / f"a.jsonl.{codec}", b"".join(each + bytes(padding) for each in streams(codec)))
    data = read(path, unit_bytes=unit_bytes)
    assert pieces(data["train"]) == gpt2_documents([text for texts in TEXTS for text in texts])


@pytest.mark.parametrize("harm", ["start", "middle", "cut", "garbage"])
@pytest.mark.parametrize("codec", CODECS)
def test_a_damaged_later_stream_fails_the_run(read, tmp_path, codec, harm):
    first, second, third = streams(codec)
    at = 0 if harm == "start" else len(second) // 2
    rest = {"cut": second[:at], "garbage": b"<html>"}.get(
        harm, second[:at] + b"?" * 8 + second[at + 8 :] + third
    )
    with pytest.raises(raypipe.RaypipeError, match=f"a.jsonl.{codec}"):
        read(write(tmp_path / f"a.jsonl.{codec}", first + rest))


@pytest.mark.parametrize("codec", CODECS)
def test_an_arrow_file_is_read_from_its_end(read, tmp_path, codec):
    pyarrow.feather.write_feather(pa.table({"text": TEXTS[0]}), file := io.BytesIO(), chunksize=100)
    halves = file.getvalue()[:500], file.getvalue()[500:]
    path = write(tmp_path / f"a.arrow.{codec}", b"".join(map(CODECS[codec], halves)))
    assert pieces(read(path)["train"]) == gpt2_documents(TEXTS[0])


def test_files_of_no_bytes_get_a_warning(read, tmp_path):
    write(tmp_path / "in/a.jsonl", jsonl(["a"]))
    for name in ("b.jsonl.gz", "c.parquet", "d.jsonl"):
        write(tmp_path / "in" / name, b"")
    (note,) = read(tmp_path / "in").stats["notes"]
    assert note.startswith(f"2 files of 0 bytes, such as {tmp_path}/in/b.jsonl.gz")
