"""A large Arrow file or stream becomes many units, which give just the rows that were written."""

import io
import random
import shutil

import pyarrow as pa
import pytest

import raypipe
from raypipe.config import ReadConfig
from raypipe.pipeline import readers
from raypipe.pipeline.readers.base import ReadRequest
from raypipe.pipeline.readers.chunks import write_chunk
from raypipe.storage import Location
from tests.support import gpt2_documents, pieces, snapshot, write


def arrow(batches, new=pa.ipc.new_stream, **options):
    out = io.BytesIO()
    with new(out, batches[0].schema, options=pa.ipc.IpcWriteOptions(**options)) as writer:
        for batch in batches:
            writer.write_batch(batch)
    return out.getvalue()


def random_file(chance):
    """Its dictionary stays, grows or, in a stream, is replaced."""
    new, words, batches = chance.choice([pa.ipc.new_stream, pa.ipc.new_file]), ["first"], []
    for number in range(chance.randint(1, 12)):
        changes = [words, [*words, f"more {number}"], *[[f"other {number}"]] * (new is pa.ipc.new_stream)]
        words, rows = chance.choice(changes), chance.choice([0, 1, 5, 5, 60])
        indices = pa.array([chance.randrange(len(words)) for _ in range(rows)], pa.int32())
        texts = pa.array(
            [chance.randbytes(chance.randrange(30)).hex() or None for _ in range(rows)], pa.string()
        )
        batches.append(
            pa.record_batch({"text": texts, "tag": pa.DictionaryArray.from_arrays(indices, words)})
        )
    options = {
        "compression": chance.choice([None, "lz4", "zstd"]),
        "use_legacy_format": chance.random() < 0.2,
    }
    data = arrow(batches, new, emit_dictionary_deltas=True, **options)
    if new is pa.ipc.new_stream and chance.random() < 0.3:  # the marker at the end is optional
        data = data[: -4 if options["use_legacy_format"] else -8]
    return data, [row for batch in batches for row in batch.to_pylist()]


def test_any_file_in_ranges_of_any_size(tmp_path):
    file, ranges = Location.of(tmp_path / "a.arrow"), 0
    for seed in range(120):
        data, rows = random_file(chance := random.Random(seed))
        file.write(data)
        place, rest = (file, len(data), "arrow", None), ("web", ReadConfig(), None, ("text", "tag"))
        found = []
        for each in readers.divide(ReadRequest(*place, 0, None, *rest), chance.randint(300, 3000), False):
            chunk = file.parent / "chunk" if each.chunk and chance.random() < 0.8 else None
            if chunk:
                write_chunk(chunk, False, each.chunk)
            request = ReadRequest(*place, each.start, each.stop, *rest, bool(each.chunk), chunk)
            assert readers.records_before(request) == len(found)
            found += [row for batch in readers.read(request) for row in batch.values]
            ranges += 1
        assert found == rows, seed
    assert ranges > 400


def saved_by_datasets(folder, texts, monkeypatch):
    import datasets

    monkeypatch.setattr(datasets.config, "DEFAULT_MAX_BATCH_SIZE", 20)
    datasets.Dataset.from_dict({"text": texts}).save_to_disk(folder)
    return folder / "data-00000-of-00001.arrow"


@pytest.mark.parametrize("form", ["datasets", "one batch"])
def test_a_build_gives_what_it_does_with_the_file_whole(read, tmp_path, texts, monkeypatch, form):
    if form == "datasets":
        path = saved_by_datasets(tmp_path / "saved", texts, monkeypatch)
    else:
        path = write(tmp_path / "a.arrow", arrow([pa.record_batch({"text": texts})], pa.ipc.new_file))
    job = {"exclude": [f"{path}:301"], "split_by": "id", "splits": {"train": 0.5, "test": 0.5}}
    whole = read(path, job=job | {"output": tmp_path / "whole"})
    data = read(path, unit_bytes=40_000, job=job)
    assert (whole.stats["units_built"], data.stats["input_bytes"]) == (1, path.stat().st_size)
    assert data.stats["units_built"] >= 4
    assert sorted(pieces([*data["train"], *data["test"]])) == sorted(
        gpt2_documents(texts[:300] + texts[301:])
    )
    assert [pieces(split) for split in data.values()] == [pieces(split) for split in whole.values()]

    before = snapshot(tmp_path / "out")
    shutil.rmtree(tmp_path / "out/parquet")
    read(path, unit_bytes=40_000, job=job)
    assert snapshot(tmp_path / "out") == before
    assert read(path, unit_bytes=40_000, job=job | {"output": tmp_path / "whole"}).stats["units_built"] == 0


@pytest.mark.parametrize("new", [pa.ipc.new_stream, pa.ipc.new_file])
def test_bad_rows_and_a_cut_off_file_on_s3(read, bucket, new):
    column = pa.array([b"some text"] * 400 + [b"\xff"] + [b"more"] * 99).view(pa.string())
    data = arrow(pa.table({"text": column}).to_batches(50), new)
    bucket.put("a.arrow", data)
    with pytest.raises(raypipe.RaypipeError, match=r"a\.arrow, row 401: the text is not UTF-8"):
        read(f"{bucket.url}/a.arrow", unit_bytes=2000, storage_options=bucket.options)
    for size in (len(data) - 2, len(data) - 30, len(data) * 2 // 3):
        bucket.put("a.arrow", data[:size])
        with pytest.raises(raypipe.RaypipeError, match=r"a\.arrow: the file is cut off"):
            read(f"{bucket.url}/a.arrow", "skip", unit_bytes=2000, storage_options=bucket.options)


def test_text_in_one_large_dictionary_stays_one_unit(read, tmp_path):
    words = pa.array([f"{number} " * 300 for number in range(1200)])
    batches = pa.table({"text": pa.DictionaryArray.from_arrays([7] * 900, words)}).to_batches(100)
    stats = read(write(tmp_path / "a.arrow", arrow(batches)), unit_bytes=1000).stats
    assert (stats["units_built"], stats["documents"]) == (1, 900)


@pytest.mark.parametrize("unit_bytes", [1000, 1_000_000], ids=["divided", "whole"])
def test_a_second_stream_in_a_file_is_not_lost_in_silence(build, tmp_path, unit_bytes):
    stream = arrow([pa.record_batch({"text": ["some words"] * 50})] * 8)
    with pytest.raises(raypipe.RaypipeError, match=r"a\.arrow.* goes on after the end of its Arrow stream"):
        build(write(tmp_path / "a.arrow", 2 * stream), unit_bytes=unit_bytes)
    padded = write(tmp_path / "a.arrow", stream + bytes(24))
    assert build(padded, unit_bytes=unit_bytes).stats["documents"] == 400
