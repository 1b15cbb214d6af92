"""Weights, where streams come from, and the layers of settings."""

import json
import shlex
from collections import Counter

import numpy as np
import pytest
import yaml
from hypothesis import given, settings
from hypothesis import strategies as st

import raypipe
from tests import library
from tests.library import CLS, SEP, document, documents_in, numbers, text, token_shards, write_mds
from tests.support import write


def rows_of(loader):
    return [ids for batch in loader for ids in documents_in(batch)]


def by_source(found):
    return [number for number in found if number < 200], [number for number in found if number >= 200]


@pytest.mark.parametrize("shuffle", [False, True])
@pytest.mark.parametrize(
    ("web", "books", "epoch_size", "expected"),
    [
        ({}, {}, None, [101, 30]),
        ({"proportion": 1}, {"proportion": 3}, None, [33, 98]),
        ({"proportion": 0.5}, {"proportion": 0.5}, "0.4k", [200, 200]),
        ({"proportion": 1}, {"proportion": 0}, 7, [7, 0]),
        ({"repeat": 0.5}, {"choose": 75}, None, [50, 75]),
        ({}, {"repeat": 2}, None, [101, 60]),
        ({}, {}, 65, [50, 15]),
    ],
)
def test_weights_give_whole_passes_and_a_remainder_that_is_sampled_anew(
    numbered, shuffle, web, books, epoch_size, expected
):
    streams = {"web": web, "books": books}
    loader = raypipe.dataloader(
        numbered, streams=streams, epoch_size=epoch_size, shuffle=shuffle, batch_size=16
    )
    epochs = [by_source(numbers(loader)) for _ in range(2)]
    for first, second, size, count in zip(*epochs, (101, 30), expected, strict=True):
        passes, remainder = divmod(count, size)
        times = Counter(Counter(first).values())
        assert times == +Counter({passes + 1: remainder, passes: (size - remainder) * bool(passes)})
        assert (Counter(first) != Counter(second)) == bool(remainder)
    reported = loader.stats["streams"].values()
    assert [(each["epoch_rows"], each["rows"]) for each in reported] == [(n, 2 * n) for n in expected]
    assert [each["row_share"] for each in reported] == pytest.approx([n / sum(expected) for n in expected])


@given(st.lists(st.integers(0, 70), min_size=1, max_size=5).filter(any), st.integers(1, 9), st.booleans())
@settings(max_examples=25)
def test_streams_are_interleaved_evenly(numbered, counts, cursors, shuffle):
    streams = [{"source": "books", "choose": count} for count in counts]
    loader = raypipe.dataloader(
        numbered, streams=streams, shuffle=shuffle, shuffle_shards=cursors, batch_size=999
    )
    order = np.array([int(row["stream"]) for row in loader.explain(0)])
    for stream, count in enumerate(counts):
        due = np.arange(1, len(order) + 1) * count / sum(counts)
        assert np.abs(np.cumsum(order == stream) - due).max() <= len(counts) / 2


def test_weights_in_tokens(tmp_path):
    for name, length in (("short", 10), ("long", 90)):
        write_mds(tmp_path / name, [[[np.full(length, 7).tobytes()]] * 50])
    streams = {name: {"local": tmp_path / name, "token_proportion": 0.5} for name in ("short", "long")}
    for limit, rows in ((None, [90, 10]), (30, [75, 25])):
        loader = raypipe.dataloader(streams=streams, max_seq_len=limit, batch_size=50)
        list(loader)
        reported = loader.stats["streams"].values()
        assert [(each["rows"], each["token_share"]) for each in reported] == [(n, 0.5) for n in rows]
    assert len(raypipe.dataloader(streams=[{"local": tmp_path / "long", "choose_tokens": "9k"}])) == 100


def test_our_own_records_give_the_weight_in_tokens(numbered):
    tokens = sum(len(document(number)) for number in range(200, 230))
    assert len(raypipe.dataloader(numbered, streams={"books": {"choose_tokens": 3 * tokens}})) == 90


def test_empty_and_tiny_streams(tmp_path, caplog):
    def loader(*weights):
        streams = [{"local": tmp_path / name, **weight} for name, weight in zip("abc", weights, strict=True)]
        return raypipe.dataloader(streams=streams, shuffle=True, num_workers=3, batch_size=64)

    for name, chosen in (("a", []), ("b", [10, 11]), ("c", range(200, 1200))):
        write_mds(tmp_path / name, [[], *token_shards(chosen, 300)])
    assert sorted(numbers(loader({}, {}, {}))) == [10, 11, *range(200, 1200)]
    few, many = by_source(numbers(loader(*({"proportion": share} for share in (0, 0.001, 0.999)))))
    assert (len(few), len(many), len(set(many))) == (1, 1001, 1000)
    loader({}, {"repeat": 0.001}, {})
    assert '"1" comes to less than a row' in caplog.text
    with pytest.raises(raypipe.ConfigError, match='"0" has no rows'):
        loader({"choose": 1}, {}, {})


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"streams": {"web": {"proportion": 1}, "books": {}}}, "each needs one"),
        ({"streams": {"web": {"proportion": 1}, "books": {"token_proportion": 1}}}, "each needs one"),
        ({"streams": {"web": {"repeat": 1, "choose": 1}}}, "one weight"),
        ({"streams": {"web": {"repeat": 1}}, "epoch_size": 5}, "Leave out epoch_size"),
        ({"streams": {"web": {"proportion": 0}}}, "No stream gives"),
        ({"streams": {"web": {"proportion": float("nan")}}}, "finite"),
        ({"streams": {"wbe": {}}}, 'no source "wbe". It has: books, web'),
        ({"streams": {"web": {"proportoin": 1}}}, 'Did you mean "proportion"'),
        ({"split": "test"}, 'no split "test"'),
        ({"shufle": True}, 'Did you mean "shuffle"'),
        ({"validate_hash": "sha"}, "unknown hash"),
        ({"drop_last": True, "pad_last": True}, "not both"),
        ({"sequence_packing": True}, "needs max_seq_len"),
        ({"batch_size": 2, "microbatch_size": 2}, "need sequence_packing"),
        ({"sequence_packing": True, "microbatch_size": 2}, "multiple of microbatch_size"),
        ({"sequence_packing": True, "batch_size_warmup_tokens": 5}, "together"),
        ({"remote": "elsewhere"}, "named twice"),
        ({"local": "memory://cache"}, "on this machine"),
    ],
)
def test_wrong_settings_fail_at_once(numbered, options, message):
    with pytest.raises(raypipe.ConfigError, match=message):
        raypipe.dataloader(numbered, **options)


def test_the_paths_that_mosaic_takes_lead_to_the_version(numbered):
    for options in (
        {"local": numbered / "mds/train/books"},
        {"remote": numbered / "mds", "split": "train/books"},
        {"streams": [{"remote": numbered / "mds/train", "split": "books"}]},
        {"data": raypipe.open(numbered)["train"], "streams": {"books": None}},
    ):
        loader = raypipe.dataloader(**options)
        assert numbers(loader) == list(range(200, 230))
        assert loader.state_dict()["streams"][0]["version"] == 1


def test_an_open_dataset_has_one_version(numbered):
    with pytest.raises(raypipe.ConfigError, match="Give its URL"):
        raypipe.dataloader(raypipe.open(numbered), streams={"web": {"version": 2}})


def test_ids_must_mean_the_same_in_every_stream(numbered, tmp_path):
    def other(name, words):
        tokenizer = library.save_tokenizer(tmp_path / name / "tokenizer", words)
        return library.build(tmp_path / name, {"a": range(300, 305)}, tokenizer=tokenizer).url

    longer, shifted = other("longer", range(5, 70_000)), other("shifted", range(4, 4000))
    mixed = raypipe.dataloader(streams=[{"remote": numbered}, {"remote": longer}], batch_size=200)
    assert rows_of(mixed)[-6:] == [document(number) for number in (110, *range(300, 305))]
    with pytest.raises(raypipe.ConfigError, match="whose ids differ"):
        raypipe.dataloader(streams=[{"remote": numbered}, {"remote": shifted}])
    with pytest.raises(raypipe.ConfigError, match="whose ids differ"):
        raypipe.dataloader(numbered, tokenizer=tmp_path / "shifted/tokenizer")


def test_a_build_stores_defaults_and_the_caller_outranks_them(tmp_path):
    def build(**stored):
        return library.build(tmp_path, {"web": range(10, 20), "books": range(200, 210)}, loader=stored)

    url = build(batch_size=2, streams={"web": {"repeat": 3}, "books": {}}).url
    file = write(tmp_path / "loader.yaml", b"batch_size: 4")
    job = write(tmp_path / "job.yaml", yaml.safe_dump({"output": url, "loader": {"batch_size": 8}}).encode())
    assert len(raypipe.dataloader(url)) == 20
    assert len(raypipe.dataloader(url, config=file)) == 10
    assert len(raypipe.dataloader(config=job)) == 5
    assert len(raypipe.dataloader(url, config=file, batch_size=1)) == 40
    assert len(raypipe.dataloader(url, batch_size=1, overrides=["streams.web.repeat=5"])) == 60
    assert len(raypipe.dataloader(url, streams={"books": {}})) == 5
    changed = build(batch_size=5)
    assert (changed.version, changed.stats["units_built"], build(batch_size=5).version) == (2, 0, 2)
    assert (len(raypipe.dataloader(url)), len(raypipe.dataloader(url, version=1))) == (4, 20)
    with pytest.raises(raypipe.ConfigError, match="different defaults for batch_size"):
        raypipe.dataloader(streams=[{"remote": url, "version": 1}, {"remote": url}])
    for wrong in ({"prefetch_factor": 0}, {"local": "/"}, {"storage_options": {}}, {"streams": {"wiki": {}}}):
        with pytest.raises(raypipe.ConfigError, match=f"loader.*{next(iter(wrong))}"):
            build(**wrong)
    record = tmp_path / "out/.raypipe/versions/2.json"
    record.write_text(record.read_text().replace('"batch_size":5', '"local":"elsewhere"'))
    with pytest.raises(raypipe.ConfigError, match="local cannot be stored"):
        raypipe.dataloader(url)


@pytest.mark.parametrize("codec", [None, "zstd", "snappy"])
def test_tokens_in_another_tools_mds(tmp_path, codec):
    write_mds(tmp_path / "train", token_shards(range(10, 45)), codec=codec)
    expected = list(map(document, range(10, 45)))
    assert rows_of(raypipe.dataloader(tmp_path, batch_size=8, validate_hash="sha1")) == expected
    packed = raypipe.dataloader(tmp_path, "train", sequence_packing=True, max_seq_len=64)
    assert sorted(rows_of(packed)) == expected


def test_narrow_ids_in_bytes_are_not_misread(tmp_path):
    write_mds(tmp_path, [[[np.arange(2, 10, dtype=np.uint16).tobytes()]]], {"tokens": "bytes"})
    with pytest.raises(raypipe.RaypipeError, match=r"shard\.00000\.mds: .* Set token_encoding_type"):
        list(raypipe.dataloader(tmp_path))
    assert rows_of(raypipe.dataloader(tmp_path, token_encoding_type="uint16")) == [list(range(2, 10))]


def test_stored_padding_and_separators(tmp_path):
    rows = [([2, 7, 3, 2, 8, 3, 0], [1] * 6 + [0]), ([0, 0, 2, 9], [0, 0, 1, 1]), ([0], [0]), ([], [])]
    shard = [[np.array(values, np.int64).tobytes() for values in row] for row in rows]
    write_mds(tmp_path, [shard], {"input_ids": "bytes", "attention_mask": "bytes"})
    for separator in ({"eos_token_id": SEP}, {"bos_token_id": CLS}):
        (batch,) = raypipe.dataloader(tmp_path, batch_size=4, padding_free=True, **separator)
        assert batch["input_ids"].tolist() == [[2, 7, 3, 2, 8, 3, 2, 9]]
        assert batch["cu_seq_lens_q"].tolist() == [0, 3, 6, 8]
    (batch,) = raypipe.dataloader(tmp_path, sequence_packing=True, max_seq_len=10)
    assert batch["attention_mask"].sum() == 8


@pytest.mark.parametrize(
    ("old", "new", "message"),
    [
        ('["bytes"]', '["pkl"]', "unpickling can run any code"),
        ('["bytes"]', '["ndarray:float32"]', "stored as ndarray:float32"),
        ('"input_ids"', '"ids"', r"\(found: ids\). Set token_column"),
        ('"shard.00000', '"../shard.00000', "outside the folder"),
        ('"shard.00000', '"/shard.00000', "outside the folder"),
        ('"shard.00000', '"gone', "gone.mds: it does not exist"),
        ('"samples": 10', '"samples": 9', "header is not that of 9 rows"),
        ('"samples": 10', '"samples": 4000000000', "too small"),
        ('"format": "mds"', '"format": "csv"', "not an MDS index"),
    ],
)
def test_an_index_that_cannot_be_used(tmp_path, old, new, message):
    index = write_mds(tmp_path, token_shards(range(10, 20))) / "index.json"
    index.write_text(index.read_text().replace(old, new))
    with pytest.raises(raypipe.RaypipeError, match=message):
        list(raypipe.dataloader(tmp_path, num_workers=2))


def test_an_index_that_an_editor_saved(tmp_path):
    index = write_mds(tmp_path, token_shards(range(10, 20))) / "index.json"
    index.write_text(json.dumps(json.loads(index.read_text()), indent=2), "utf-8-sig", newline="\r\n")
    assert numbers(raypipe.dataloader(tmp_path)) == list(range(10, 20))


@given(st.integers(0, 2000), st.integers(0, 255))
@settings(max_examples=80)
def test_any_damage_to_a_shard_gives_rows_or_names_it(tmp_path, at, byte):
    rows = [[b"\x10\x04\x02\x07\x00\x08\x00", b"[1, 1]"], [b"\x21\x04\x01\x09\x00\x00\x00", b"[1]"]]
    shard = write_mds(tmp_path, [rows], {"input_ids": "ndarray", "seq_lengths": "json"}) / "shard.00000.mds"
    data = bytearray(shard.read_bytes())
    data[(at % 16) if at % 3 == 0 else -(at % 40)] = byte
    shard.write_bytes(data)
    try:
        assert len(list(raypipe.dataloader(tmp_path))) == 2
    except raypipe.RaypipeError as error:
        assert shard.name in str(error)


@pytest.mark.parametrize("codec", [None, "snappy"])
def test_text_is_tokenized_on_the_fly_or_by_the_command_in_the_message(cli, tmp_path, codec):
    shards = [[[text(number).encode()] for number in range(at, at + 10)] for at in (10, 20)]
    folder = write_mds(tmp_path / "it's text", shards, {"text": "str"}, codec)
    tokenizer, expected = library.save_tokenizer(tmp_path / "tokenizer"), list(map(document, range(10, 30)))
    with pytest.raises(raypipe.ConfigError, match="Give the loader a tokenizer"):
        raypipe.dataloader(folder)
    loader = raypipe.dataloader(folder, tokenizer=tokenizer, max_seq_len=8, num_workers=2)
    assert rows_of(loader) == [[*ids[:-1][:7], SEP] for ids in expected]
    assert loader.stats["truncated_tokens"] == sum(len(ids[8:]) for ids in expected)
    with pytest.raises(raypipe.ConfigError, match="raypipe build") as error:
        raypipe.dataloader(folder, tokenizer=tokenizer, sequence_packing=True, max_seq_len=32)
    filled = {"OUTPUT": tmp_path / "out", "TOKENIZER": tokenizer}
    command = [filled.get(word, word) for word in shlex.split(str(error.value).partition(": raypipe ")[2])]
    assert (cli("plan", *command[1:])[0], cli(*command)[0]) == (0, 0)
    assert (
        sorted(rows_of(raypipe.dataloader(tmp_path / "out", sequence_packing=True, max_seq_len=32)))
        == expected
    )


def test_a_build_reads_each_indexed_shard_once(tmp_path):
    def build(**source):
        sources = {"a": {"path": tmp_path / "in", "format": "mds", **source}}
        tokenizer = library.save_tokenizer(tmp_path / "tokenizer")
        return raypipe.build(output=tmp_path / "out", tokenizer=tokenizer, sources=sources, progress=False)

    shards = [[[b"w10"], [b"\xff"]], [[b"w11"]]]
    write_mds(tmp_path / "in", shards, {"text": "str"}, "zstd")
    with pytest.raises(raypipe.RaypipeError, match=r"mds\.zstd, row 2: the text is not UTF-8"):
        build()
    with pytest.raises(raypipe.RaypipeError, match=r'no field "body" \(found: text\)'):
        build(text_field="body")
    del shards[0][1]
    decompressed = (write_mds(tmp_path / "plain", shards, {"text": "str"}) / "shard.00000.mds").read_bytes()
    write(write_mds(tmp_path / "in", shards, {"text": "str"}, "zstd") / "shard.00000.mds", decompressed)
    assert sorted(numbers(raypipe.dataloader(build()))) == [10, 11]
    (tmp_path / "in/shard.00001.mds.zstd").unlink()
    with pytest.raises(raypipe.ConfigError, match="not among the inputs"):
        build()
