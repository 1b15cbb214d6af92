"""A dataset of whole documents as a source, and fields that are carried to the rows."""

import json
import shutil
from datetime import date

import datasets
import pyarrow as pa
import pyarrow.parquet as pq
import pytest

import raypipe
from tests import library
from tests.library import CLS, SEP, document, text, write_mds
from tests.support import GPT2, as_lists, cut, pieces, write

SOURCES = {"web": range(10, 110), "books": range(200, 240)}
SHARES = {"train": 0.7, "test": 0.3}
UNPACKED = {"strategy": "none"}


def repack(source, output, **settings):
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr("raypipe.pipeline.documents.run.cached_encoder", lambda *_: pytest.fail("it tokenized"))
        return raypipe.build(source, output, progress=False, **settings)


def documents(*names):
    return [document(number) for name in names for number in SOURCES[name]]


@pytest.mark.parametrize(
    "stored",
    [{"formats": "parquet"}, {"formats": "megatron"}, {"formats": "mds", "mds": {"compression": "zstd"}}],
)
def test_a_new_length_keeps_sources_and_splits(tmp_path, cli, stored):
    whole = library.build(tmp_path, SOURCES, splits=SHARES, **stored)
    shutil.rmtree(tmp_path / "in")
    status, out, err = cli("build", whole.url, "-o", tmp_path / "packed", "--seq-len", 16, "--json")
    assert status == 0, err
    data = raypipe.open(tmp_path / "packed")
    for split in SHARES:
        assert sorted(pieces(data[split])) == sorted(cut(pieces(whole[split]), 16))
    assert {name: own["documents"] for name, own in json.loads(out)["sources"].items()} == {
        "web": 100,
        "books": 40,
    }
    assert "[CLS] w" in cli("inspect", data.url, "--row", 0)[1]
    plan = json.loads(cli("plan", whole.url, "-o", tmp_path / "other", "--json")[1])
    assert plan["tokens"] == pytest.approx(whole.stats["tokens"], rel=0.5)


def test_a_preset_from_stored_documents_equals_one_from_text(tmp_path):
    settings = {"preset": "modernbert", "packing": {"seq_len": 8}}
    direct = library.build(tmp_path / "direct", SOURCES, **settings)
    data = repack(library.build(tmp_path, SOURCES), tmp_path / "again", **settings)
    assert as_lists(data["train"]) == as_lists(direct["train"])
    assert all((ids[0], ids[-1]) == (CLS, SEP) for ids in pieces(data["train"]))


def test_one_split_or_source_can_be_taken_sampled_and_divided_anew(tmp_path):
    whole = library.build(tmp_path, SOURCES, splits=SHARES)
    data = repack(whole["test"], tmp_path / "halves", packing=UNPACKED, splits={"a": 0.5, "b": 0.5})
    assert (
        sorted(pieces(data["a"]) + pieces(data["b"])) == sorted(pieces(whole["test"])) and len(data["a"]) > 5
    )
    sources = {
        "books": {"path": whole.url, "split": "train", "weight": 1},
        "other": {"dataset": whole.url, "source": "web", "split": "train", "weight": 3},
    }
    data = repack(None, tmp_path / "mix", sources=sources, packing=UNPACKED, splits={"train": {"rows": 40}})
    assert [ids[1] >= 200 for ids in pieces(data["train"])] == [True] * 10 + [False] * 30


def test_it_follows_the_versions_of_its_source(tmp_path):
    whole = library.build(tmp_path, SOURCES)
    settings = {"packing": UNPACKED, "unit_bytes": 1000}
    assert repack(whole.url, tmp_path / "copy", **settings).version == 1
    write(tmp_path / "in/books/0200.jsonl", json.dumps({"text": text(999)}).encode())
    newer = library.build(tmp_path, SOURCES)
    data = repack(whole.url, tmp_path / "copy", **settings)
    assert sorted(pieces(data["train"])) == sorted(pieces(newer["train"]))
    assert (data.version, data.stats["units_built"]) == (2, 1)
    first = repack(None, tmp_path / "first", sources={"all": {"path": whole.url, "version": 1}}, **settings)
    assert pieces(first["train"]) == documents("books", "web")


def test_it_follows_its_source_through_a_link(tmp_path):
    (tmp_path / "link").symlink_to(library.build(tmp_path, SOURCES).url)
    settings = {"packing": UNPACKED, "unit_bytes": 1000, "on_deleted_input": "keep"}
    repack(tmp_path / "link", tmp_path / "copy", **settings)
    write(tmp_path / "in/books/0200.jsonl", json.dumps({"text": text(999)}).encode())
    newer = library.build(tmp_path, SOURCES)
    assert sorted(pieces(repack(newer.url, tmp_path / "copy", **settings)["train"])) == sorted(
        pieces(newer["train"])
    )


def test_a_name_does_not_switch_between_one_source_and_all(tmp_path):
    url = library.build(tmp_path, SOURCES).url

    def run(output, *names, **more):
        return repack(None, tmp_path / output, sources=dict.fromkeys(names, url) | more, packing=UNPACKED)

    assert run("both", "web", "books").stats["notes"] == []
    assert "takes all of its sources as one: books, web" in run("all", "novels").stats["notes"][0]
    library.build(tmp_path, {"web": SOURCES["web"], "novels": range(300, 310)}, on_deleted_input="drop")
    with pytest.raises(raypipe.ConfigError, match='no longer has the source "books"'):
        run("both", "web", "books")
    with pytest.raises(raypipe.ConfigError, match='now has a source "novels"'):
        run("all", "novels")
    assert len(run("both", "web", books={"path": url, "source": "novels"})["train"]) == 110
    assert len(run("all", "everything")["train"]) == 110


@pytest.mark.parametrize("path", ["", "ou*"])
def test_a_dataset_among_input_files_is_named(tmp_path, path):
    library.build(tmp_path / "a", SOURCES, formats="megatron")
    with pytest.raises(raypipe.ConfigError, match="a/out is a raypipe dataset"):
        repack(tmp_path / "a" / path, tmp_path / "b", tokenizer=GPT2)


def test_text_and_stored_documents_in_one_job(tmp_path):
    whole = library.build(tmp_path, {"web": SOURCES["web"]})
    library.write_inputs(tmp_path, "books", SOURCES["books"])
    sources = {"web": whole.url, "books": tmp_path / "in/books"}
    data = raypipe.build(None, tmp_path / "both", sources=sources, packing=UNPACKED, progress=False)
    assert pieces(data["train"]) == documents("books", "web")


def test_what_cannot_be_a_source(tmp_path):
    whole = library.build(tmp_path, SOURCES, splits=SHARES)
    cases = {
        "differs from that in its file": {"tokenizer": GPT2},
        "its documents stay in them": {"splits": {"train": 1}},
        'has no split "dev"': {"sources": {"a": {"path": whole.url, "split": "dev"}}},
        "text_field does not apply": {"sources": {"a": {"path": whole.url, "text_field": "body"}}},
        "no raypipe dataset is published there": {"sources": {"a": {"path": tmp_path / "in", "split": "a"}}},
        'was built without "id"': {"keep_columns": ["id"], "packing": UNPACKED},
    }
    for message, settings in cases.items():
        with pytest.raises(raypipe.ConfigError, match=message):
            repack(None if "sources" in settings else whole.url, tmp_path / "no", **settings)
    for number, packing in enumerate([{"seq_len": 64}, UNPACKED | {"seq_len": 8}]):
        packed = repack(whole, tmp_path / f"packed-{number}", packing=packing)
        with pytest.raises(raypipe.ConfigError, match="only whole documents can be a source"):
            repack(packed.url, tmp_path / "no")
    with pytest.raises(raypipe.ConfigError, match="cannot be its own source"):
        repack(whole.url, whole.url)
    shard = next((tmp_path / "out/mds/train/web").glob("*.mds"))
    shard.write_bytes(shard.read_bytes()[:-3] + b"[9]")
    with pytest.raises(raypipe.RaypipeError, match=f"{shard.name} is damaged"):
        repack(whole.url, tmp_path / "no")


RECORDS = [
    {"text": text(n), "id": n, "url": f"é/{n}" if n % 3 else None, "meta": {"score": n / 4, "ok": n % 2 == 0}}
    for n in range(10, 40)
]
KEPT = ["id", "url", "meta.score", "meta.ok"]
EXPECTED = [[each["id"], each["url"], *each["meta"].values()] for each in RECORDS]


def as_jsonl(folder, records):
    return write(folder / "in.jsonl", "".join(json.dumps(record) + "\n" for record in records).encode())


def as_parquet(folder, records):
    pq.write_table(pa.Table.from_pylist(records), folder / "in.parquet")
    return folder / "in.parquet"


def keeping(folder, inputs, columns, **settings):
    settings = {"tokenizer": library.save_tokenizer(folder / "tokenizer"), "packing": UNPACKED, **settings}
    return raypipe.build(inputs, folder / "out", keep_columns=columns, progress=False, **settings)


def values(rows, names):
    return [[row[name] for name in names] for row in rows]


@pytest.mark.parametrize(
    "save", [as_jsonl, as_parquet, lambda _, records: datasets.Dataset.from_list(records)]
)
def test_kept_columns_keep_their_values_in_every_reader(tmp_path, cli, save):
    data = keeping(tmp_path, save(tmp_path, RECORDS), KEPT)
    again = repack(data, tmp_path / "again", keep_columns=KEPT, packing=UNPACKED, formats="parquet")
    stock = datasets.load_dataset(data.url, split="train")
    for rows in (data["train"], data["train"].to_hf(), stock, again["train"]):
        assert json.dumps(values(rows, KEPT)) == json.dumps(EXPECTED)
        assert pieces(rows) == [document(number) for number in range(10, 40)]
    assert cli("verify", data.url)[0] == 0


def test_pieces_drops_splits_and_quotas_keep_each_value_with_its_document(tmp_path):
    records = [{"text": None, "id": 1}, {"text": "", "id": 2}, *RECORDS]
    packing = UNPACKED | {"seq_len": 6, "min_tokens": 5}
    splits = {"train": {"share": 0.7, "rows": 25}, "test": 0.3}
    data = keeping(tmp_path, as_jsonl(tmp_path, records), "id", packing=packing, splits=splits)
    rows = [*data["train"], *data["test"]]
    assert len(rows) > 30 and all(row["input_ids"].tolist() in cut([document(row["id"])], 6) for row in rows)


def test_csv_and_mds_as_sources_of_kept_columns(tmp_path):
    csv = write(tmp_path / "in.csv", b" ID ,Text\n007,w10\n")
    assert values(keeping(tmp_path / "a", csv, ["id"])["train"], ["id"]) == [["007"]]
    folder = write_mds(tmp_path / "mds", [[[b"[1, 2]", b"w10"]]], {"id": "json", "text": "str"})
    data = keeping(tmp_path / "b", None, ["id"], sources={"old": {"path": folder, "format": "mds"}})
    assert values(data["train"], ["id", "length"]) == [["[1, 2]", 3]]
    table = as_parquet(tmp_path, [{"text": "w10", "day": date(2026, 1, 31)}])
    assert values(keeping(tmp_path / "c", table, ["day"])["train"], ["day"]) == [["2026-01-31"]]


def test_a_file_that_cannot_be_read_is_not_blamed_on_a_kept_column(tmp_path):
    with pytest.raises(raypipe.RaypipeError, match='seem to be separated by ";"'):
        keeping(tmp_path, write(tmp_path / "in.csv", b"id;text\n1;w10\n"), ["id"])


def test_a_kept_field_that_changes_its_type_is_named(tmp_path):
    as_jsonl(tmp_path / "in/a", RECORDS)
    assert keeping(tmp_path, tmp_path / "in", ["id"]).version == 1
    as_jsonl(tmp_path / "in/0", [{"text": "w10"}, {"text": "w11", "id": "x"}])
    with pytest.raises(raypipe.RaypipeError, match=r'line 2: the field "id" holds a string.* column of int'):
        keeping(tmp_path, tmp_path / "in", ["id"])
    data = keeping(tmp_path, tmp_path / "in", {"id": "str"}, rebuild=True)
    assert values(data["train"], ["id"])[:3] == [[None], ["x"], ["10"]]


@pytest.mark.parametrize(
    ("columns", "settings", "message"),
    [
        (["idd"], {}, 'no source has a field "idd"'),
        (["text"], {}, "a meaning of its own"),
        (["id"], {"packing": {}}, "needs one document a row"),
        (["id"], {"formats": "megatron"}, "no room for keep_columns"),
    ],
)
def test_columns_that_cannot_be_kept(tmp_path, columns, settings, message):
    with pytest.raises(raypipe.ConfigError, match=message):
        keeping(tmp_path, as_jsonl(tmp_path, RECORDS), columns, **settings)
