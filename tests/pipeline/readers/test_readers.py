"""Every kind of input gives the same documents, and bad input a message that says where and why."""

import bz2
import csv
import gzip
import io
import json
import lzma
import os
import threading
import zipfile

import pyarrow as pa
import pyarrow.feather
import pyarrow.parquet as pq
import pytest

import raypipe
from raypipe.formats.zstd import zstd as zstd_library
from tests.support import AWKWARD_TEXTS, gpt2_documents, jsonl, pieces, snapshot, write, write_jsonl, zstd

TEXTS = AWKWARD_TEXTS
LINES = [text for text in TEXTS if "\n" not in text]
CODECS = {
    "gz": gzip.compress,
    "bz2": bz2.compress,
    "xz": lzma.compress,
    "zst": zstd,
}


def delimited(texts, header=("id", "text"), **dialect):
    out = io.StringIO()
    csv.writer(out, **dialect).writerows([header, *enumerate(texts)])
    return out.getvalue().encode()


def columnar(save, column, name="text", **options):
    out = io.BytesIO()
    save(pa.table({"id": range(len(column)), name: column}), out, **options)
    return out.getvalue()


def arrow_stream(table, out):
    with pa.ipc.new_stream(out, table.schema) as writer:
        writer.write_table(table, max_chunksize=4)


def array(texts, **style):
    return json.dumps([{"id": [n, "]"], "text": text} for n, text in enumerate(texts)], **style).encode()


def long_window(data):
    """As `zstd --long=31` writes to a pipe."""
    compressor = zstd_library.ZstdCompressor(options={zstd_library.CompressionParameter.window_log: 31})
    return compressor.compress(data) + compressor.flush()


SAME_DOCUMENTS = {
    "a.jsonl": (jsonl(TEXTS), {}),
    "A.NDJSON": (jsonl(TEXTS), {}),
    "windows.jsonl": (b"\xef\xbb\xbf" + jsonl(TEXTS).replace(b"\n", b"\r\n\r\n").rstrip(), {}),
    "utf16.jsonl": (jsonl(TEXTS).decode().encode("utf-16"), {"encoding": "utf-16"}),
    "nan.json": (jsonl(TEXTS).replace(b'"id": 1,', b'"id": NaN,').replace(b'"id": 2,', b'"id": {},'), {}),
    "nested.jsonl": (jsonl([{"body": text} for text in TEXTS], "page"), {"text_field": "page.body"}),
    "array.json": (array(TEXTS), {}),
    "PRETTY.JSON": (b"\xef\xbb\xbf\r\n" + array(TEXTS, indent=2).replace(b"\n", b"\r\n") + b"\r\n", {}),
    "nan-array.json": (array(TEXTS).replace(b"[1,", b"[NaN,").replace(b'[2, "]"]', b"-Infinity"), {}),
    "arrays.json.gz": (gzip.compress(array(TEXTS[:5])) + gzip.compress(b"[]" + array(TEXTS[5:])), {}),
    "lines.json.gz": (gzip.compress(jsonl(TEXTS)), {}),
    "objects.json": ("\n".join(json.dumps({"text": text}, indent=2) for text in TEXTS).encode(), {}),
    "utf16-array.json": (array(TEXTS).decode().encode("utf-16"), {"encoding": "utf-16"}),
    "array.jsonl": (array(TEXTS), {"format": "json"}),
    "marks.jsonl": (
        b"".join(b"\xef\xbb\xbf" + part for part in (jsonl(TEXTS[:5]), b"\n", jsonl(TEXTS[5:]))),
        {},
    ),
    "window.jsonl.zst": (long_window(jsonl(TEXTS)), {}),
    "titled.csv": (b'Export of "May\r\n\r\n' + delimited(TEXTS), {"skip_lines": 1}),
    "no-extension": (jsonl(TEXTS), {"format": "jsonl"}),
    **{
        f"joined.jsonl.{name}": (compress(jsonl(TEXTS[:5])) + compress(jsonl(TEXTS[5:])), {})
        for name, compress in CODECS.items()
    },
    "a.parquet": (columnar(pq.write_table, TEXTS, row_group_size=4), {}),
    "dictionary.parquet": (columnar(pq.write_table, pa.array(TEXTS).dictionary_encode()), {}),
    "binary.parquet": (columnar(pq.write_table, [text.encode() for text in TEXTS]), {}),
    "nested.parquet": (
        columnar(pq.write_table, [{"n": 1, "body": text} for text in TEXTS], "page"),
        {"text_field": "page.body"},
    ),
    "file.arrow": (columnar(pyarrow.feather.write_feather, pa.array(TEXTS, pa.string_view())), {}),
    "stream.arrow": (columnar(arrow_stream, TEXTS), {}),
    "a.csv": (delimited(TEXTS), {}),
    "excel.csv": (b"\xef\xbb\xbf" + delimited(TEXTS, ("ID", " Text ")) + b"\r\n", {}),
    "semicolons.csv.gz": (gzip.compress(delimited(TEXTS, delimiter=";")), {"delimiter": ";"}),
    "utf16.tsv": (delimited(TEXTS, delimiter="\t").decode().encode("utf-16"), {"encoding": "utf-16"}),
}


@pytest.mark.parametrize("name", SAME_DOCUMENTS)
def test_each_format_gives_the_same_documents(read, tmp_path, name):
    data, settings = SAME_DOCUMENTS[name]
    assert pieces(read(write(tmp_path / name, data), **settings)["train"]) == gpt2_documents(TEXTS)


@pytest.mark.parametrize("newline", ["\n", "\r\n"])
@pytest.mark.parametrize("sample_by", ["line", "document"])
def test_text_files(read, tmp_path, newline, sample_by):
    lines = [*LINES[:3], "", *LINES[3:]]
    data = read(write(tmp_path / "a.txt", newline.join(lines).encode("utf-8-sig")), sample_by=sample_by)
    assert pieces(data["train"]) == gpt2_documents(LINES if sample_by == "line" else ["\n".join(lines)])
    assert data.stats["dropped_documents"]["empty"] == (sample_by == "line")


def test_an_empty_file_is_an_empty_document_only_where_files_are_documents(read, tmp_path):
    write(tmp_path / "in/kept.txt", b"kept")
    for name in ("a.txt", "a.csv", "a.jsonl", "a.parquet", "a.arrow"):
        write(tmp_path / "in" / name, b"")
    stats = read(tmp_path / "in", sample_by="document").stats
    assert (stats["files"], stats["documents"], stats["dropped_documents"]["empty"]) == (6, 1, 1)


def test_tsv_whose_quotes_are_text(read, tmp_path):
    path = write(tmp_path / "a.tsv", b'id\ttext\n1\t"Go," he said\n')
    with pytest.raises(raypipe.RaypipeError, match=r"from line 2 on .* sources\.web\.quoting to false"):
        read(path)
    assert pieces(read(path, quoting=False)["train"]) == gpt2_documents(['"Go," he said'])


@pytest.mark.parametrize("name", ["a.jsonl", "a.parquet"])
def test_null_and_empty_texts_are_counted(read, tmp_path, name):
    column = [None, "", "kept", None]
    data = read(write(tmp_path / name, jsonl(column) if "json" in name else columnar(pq.write_table, column)))
    assert pieces(data["train"]) == gpt2_documents(["kept"])
    assert data.stats["dropped_documents"] == {"null": 2, "empty": 1, "overflow": 0}


@pytest.mark.parametrize("kind", ["jsonl", "json", "txt", "parquet", "one-group.parquet"])
def test_a_large_file_is_split_into_units(read, tmp_path, texts, kind):
    texts = [" ".join(text.split()) for text in texts if text.strip()]
    data = {
        "jsonl": jsonl(texts),
        "json": jsonl(texts),
        "txt": "\n".join(texts).encode(),
        "parquet": columnar(pq.write_table, texts, row_group_size=10),
        "one-group.parquet": columnar(pq.write_table, texts),
    }[kind]
    result = read(write(tmp_path / f"big.{kind}", data), unit_bytes=9000)
    assert result.stats["units_built"] >= 8
    assert result.stats["input_bytes"] == len(data)
    assert pieces(result["train"]) == gpt2_documents(texts)


@pytest.mark.parametrize("shift", [-1, 0, 1])
def test_a_cut_at_or_beside_a_line_end_loses_and_repeats_nothing(read, tmp_path, shift):
    texts = ["a" * (999 + shift), "b" * 999, "c" * (999 - shift)]
    data = read(write(tmp_path / "a.txt", "".join(f"{text}\n" for text in texts).encode()), unit_bytes=1000)
    assert data.stats["units_built"] == 3
    assert pieces(data["train"]) == gpt2_documents(texts)


def test_small_files_are_bundled(build, tmp_path):
    for number in range(50):
        write_jsonl(tmp_path / f"in/{number}.jsonl", [f"file {number} of"])
    stats = build(tmp_path / "in", seq_len=8).stats
    assert (stats["units_built"], stats["documents"], stats["tokens"], stats["rows"]) == (1, 50, 200, 25)


@pytest.mark.parametrize("strategy", ["best_fit", "concat", "none"])
@pytest.mark.parametrize("unit_bytes", [1000, 100_000])
@pytest.mark.parametrize("files", [1, 50])
def test_no_tail_is_lost_however_many_units_there_are(read, tmp_path, strategy, unit_bytes, files):
    texts = [f"file {number} of many" for number in range(files)]
    for number, text in enumerate(texts):
        write_jsonl(tmp_path / f"in/{number}.jsonl", ["", text])
    data = read(tmp_path / "in", unit_bytes=unit_bytes, job={"packing": {"strategy": strategy, "seq_len": 8}})
    found = [id_ for row in data["train"] for id_ in row["input_ids"].tolist()]
    assert sorted(found) == sorted(id_ for ids in gpt2_documents(texts) for id_ in ids)
    assert data["train"].lengths.sum() == 5 * files


def test_small_remote_files_take_one_request_each_and_many_at_once(read, bucket, proxy):
    for number in range(40):
        bucket.put(f"in/{number:02}.json", array([f"file {number}"]))
    together = threading.Barrier(8, timeout=60)

    def wait_for_others(request):
        if request.path.endswith(".json") and "/in/" in request.path:
            together.wait()

    proxy.fault = wait_for_others
    data = read(f"{bucket.url}/in", storage_options=bucket.options | {"endpoint_url": proxy.url})
    assert pieces(data["train"]) == gpt2_documents(f"file {number}" for number in range(40))
    assert sum(request.path.endswith(".json") for request in proxy.requests) == 40


def test_a_small_remote_file_that_changes_is_planned_again(read, bucket, proxy):
    for name in "ab":
        bucket.put(f"in/{name}.jsonl", jsonl([name]))

    def change_it_first(request):
        if request.path.endswith("b.jsonl"):
            proxy.fault = lambda _: None
            bucket.put("in/b.jsonl", jsonl(["c"]))

    proxy.fault = change_it_first
    options = bucket.options | {"endpoint_url": proxy.url}
    assert pieces(read(f"{bucket.url}/in", storage_options=options)["train"]) == gpt2_documents("ac")
    assert read(f"{bucket.url}/in", storage_options=options).version == 1


BAD_LINES = {
    b'{"text": "cut': "not a JSON object on one line",
    b'{"content": "a", "id": 1}': r'no field "text" \(found: content, id\)\. Set sources\.web\.text_field',
    b'{"text": 7}': "holds a number, not text",
    b'["text"]': "holds an array, not a JSON object",
    b'{"text": "x\\ud800y"}': r"lone surrogate, U\+D800",
    b'{"text": "caf\xe9"}': r"not utf-8\. Set sources\.web\.encoding",
    b'{"a": ' + b"[" * 100_000: "nested too deeply",
}


@pytest.mark.parametrize("line", BAD_LINES, ids=range(len(BAD_LINES)))
def test_a_bad_record_names_its_file_line_and_cause(read, tmp_path, line):
    path = write(tmp_path / "a.jsonl", jsonl(["one"]) + b"\n" + line + b"\n" + jsonl(["two"]))
    with pytest.raises(raypipe.RaypipeError, match=rf"a\.jsonl, line 3: .*{BAD_LINES[line]}"):
        read(path)
    assert not (tmp_path / "out/README.md").exists()
    data = read(path, on_bad_record="skip")
    assert pieces(data["train"]) == gpt2_documents(["one", "two"])
    assert [(bad["file"], bad["record"]) for bad in data.stats["bad_record_list"]] == [(str(path), 3)]
    assert data.stats["bad_records"] == 1


def test_a_bad_item_of_an_array(read, tmp_path):
    path = write(tmp_path / "a.json", json.dumps([{"text": "one"}, {"body": 1}, "two"], indent=1).encode())
    with pytest.raises(
        raypipe.RaypipeError, match=r'a\.json, item 2, line 5: no field "text" \(found: body\)'
    ):
        read(path)
    data = read(path, "skip")
    assert pieces(data["train"]) == gpt2_documents(["one"])
    assert [bad["record"] for bad in data.stats["bad_record_list"]] == [2, 3]


@pytest.mark.parametrize("style", [{}, {"indent": 2}])
def test_an_array_in_a_file_of_lines_names_the_setting(read, tmp_path, style):
    with pytest.raises(raypipe.RaypipeError, match=r"line 1: .* set sources\.web\.format to json"):
        read(write(tmp_path / "a.jsonl", array(TEXTS, **style)))


def test_records_that_cross_blocks(read, tmp_path, texts):
    cells = [f"{number}\n{text}" for number in range(30) for text in texts]
    data = read(write(tmp_path / "a.csv", delimited(cells)), job={"formats": "mds"})
    assert data.stats["text_bytes"] == len("".join(cells).encode()) > 4 << 20
    assert data.stats["documents"] == len(cells)
    assert pieces([data["train"][-1]]) == gpt2_documents(cells[-1:])


def test_line_numbers_count_from_the_top_of_a_split_file(read, tmp_path):
    path = write(tmp_path / "a.jsonl", jsonl(["some text"] * 100) + b"oops\n" + jsonl(["more"] * 20))
    assert read(path, "skip", unit_bytes=1000).stats["bad_record_list"][0]["record"] == 101
    with pytest.raises(raypipe.RaypipeError, match="line 101:"):
        read(path, unit_bytes=1000)


def test_bad_rows_in_csv_and_parquet(read, tmp_path):
    write(tmp_path / "in/a.csv", b'id,text\n1,"two\nlines"\n2,one,too many\n')
    write(tmp_path / "in/b.parquet", columnar(pq.write_table, pa.array([b"fine", b"\xff"]).view(pa.string())))
    data = read(tmp_path / "in", on_bad_record="skip")
    assert pieces(data["train"]) == gpt2_documents(["two\nlines", "fine"])
    assert [bad["record"] for bad in data.stats["bad_record_list"]] == [4, 2]


def halved(data):
    return data[: len(data) // 2]


UNREADABLE = {
    **{f"a.jsonl.{name}": (halved(pack(jsonl(TEXTS))), "cut off") for name, pack in CODECS.items()},
    "a.parquet": (halved(columnar(pq.write_table, TEXTS)), "cut off"),
    "a.arrow": (columnar(arrow_stream, TEXTS)[:-30], "cut off"),
    "field.parquet": (columnar(pq.write_table, TEXTS, "body"), r'no field "text" \(found: id, body\)'),
    "number.parquet": (columnar(pq.write_table, [1, 2]), "holds int64, not text"),
    "semicolons.csv": (
        delimited(LINES[:3], delimiter=";"),
        r'separated by ";"\. Set sources\.web\.delimiter',
    ),
    "title.csv": (
        b"Export\n" + delimited(LINES),
        r"header seems to be on line 2\. Set sources\.web\.skip_lines to 1",
    ),
    "quoted.csv": (delimited(LINES, delimiter=";", quoting=csv.QUOTE_ALL), 'separated by ";"'),
    "sep.csv": (b"sep=|\n" + delimited(LINES, delimiter="|"), r'skip_lines to 1\. .* separated by "\|"'),
    "field.csv": (delimited(LINES, ("id", "body")), r'no field "text" \(found: id, body\)'),
    "half.json": (halved(array(TEXTS)), "cut off"),
    "open.json": (array(TEXTS)[:-1], "cut off"),
    "more.json": (array(TEXTS) + b"\n" + jsonl(TEXTS), "goes on after the end of its JSON array"),
    "comma.json": (
        b'[{"text": "a"},\n{"text": "b"}\n{"text": "c"}]',
        "item 2, line 2: the JSON is not valid",
    ),
    "old-mac.jsonl": (jsonl(TEXTS).replace(b"\n", b"\r"), "CR alone"),
    "twice.csv": (delimited(LINES, ("text", "text")), '2 columns named "text"'),
    "latin.csv": (b"text\ncaf\xe9\n", r"Set sources\.web\.encoding"),
    "utf16.txt": ("one\ntwo\n".encode("utf-16"), r"Set sources\.web\.encoding"),
    "latin.txt": (b"one\r\ncaf\xe9\r\n", "line 2: the text is not utf-8"),
    "old-mac.txt": (b"one\rtwo\r", "CR alone"),
    "quote.csv": (b'text\n"open\nnever closed\n', "quotes from line 2"),
}


@pytest.mark.parametrize("name", UNREADABLE)
def test_an_unreadable_file_fails_even_when_bad_records_are_skipped(read, tmp_path, name):
    data, message = UNREADABLE[name]
    with pytest.raises(raypipe.RaypipeError, match=f"{name}.*{message}"):
        read(write(tmp_path / name, data), on_bad_record="skip")


@pytest.mark.parametrize(
    ("bad", "good", "share", "passes"),
    [
        (100, 1, None, True),
        (101, 909, None, True),
        (101, 908, None, False),
        (1, 9, 0.1, True),
        (1, 8, 0.1, False),
    ],
)
def test_skipping_stops_at_a_share(read, tmp_path, bad, good, share, passes):
    path = write(tmp_path / "a.jsonl", jsonl(["fine"] * good) + b"oops\n" * bad)
    if not passes:
        message = rf"{bad} of the [0-9,]+ new records .* allows 10%.*a\.jsonl, record {good + 1}: not"
        with pytest.raises(raypipe.RaypipeError, match=message):
            read(path, "skip", job={"max_bad_share": share})
        assert not (tmp_path / "out/README.md").exists()
    stats = read(path, "skip", job={"max_bad_share": share if passes else 1}).stats
    assert (stats["bad_records"], stats["documents"], stats["units_built"]) == (bad, good, passes)


def test_the_share_is_of_what_a_version_adds(read, tmp_path):
    write(tmp_path / "in/a.jsonl", jsonl(["fine"] * 100) + b"oops\n" * 20)
    read(tmp_path / "in", "skip")
    assert read(tmp_path / "in", "skip", job={"max_bad_share": 0}).version == 1
    write(tmp_path / "in/b.jsonl", jsonl(["fine"]) + b"oops\n")
    with pytest.raises(raypipe.RaypipeError, match="1 of the 2 new records"):
        read(tmp_path / "in", "skip", job={"max_bad_share": 0.4})


def test_a_build_with_nothing_left_fails(read, tmp_path):
    with pytest.raises(raypipe.RaypipeError, match=r"No document is left .* 1 were bad, 1 empty"):
        read(write(tmp_path / "a.jsonl", jsonl([""]) + b"oops\n"), on_bad_record="skip")


def test_a_folder_gives_its_data_and_lists_the_rest(build, tmp_path):
    folder = tmp_path / "in [1]"
    write_jsonl(folder / "a.jsonl", ["a"])
    write_jsonl(folder / "deep/er/b.jsonl", ["b"])
    write(folder / os.fsdecode(b"empty \xe9.jsonl.zst"), b"")
    write(folder / "empty.jsonl.gz", gzip.compress(b""))
    os.symlink(write_jsonl(tmp_path / "elsewhere/c.jsonl", ["c"]).parent, folder / "linked")
    os.symlink(folder, folder / "deep/loop")
    passed_over = ["_SUCCESS", "README.md", ".hidden/d.jsonl", "_temporary/0/e.jsonl", "no-extension"]
    for name in passed_over:
        write_jsonl(folder / name, ["no"])
    for _ in range(2):  # the second time, the output lies among the inputs
        data = build(folder, folder / "out", packing={"strategy": "none"})
        assert pieces(data["train"]) == gpt2_documents("abc")
        assert set(data.stats["ignored_files"]) == {str(folder / name) for name in passed_over}


@pytest.mark.parametrize(
    ("patterns", "expected"),
    [
        (["*.jsonl"], "a"),
        (["**/*.jsonl"], "abc"),
        (["**.jsonl"], "abc"),
        (["x*"], "bc"),
        (["*/b.jsonl"], "b"),
        (["x", "**/*.jsonl"], "bca"),
    ],
)
@pytest.mark.parametrize("remote", [False, True])
def test_globs_match_alike_everywhere_and_each_file_is_read_once(
    build, bucket, tmp_path, patterns, expected, remote
):
    for name in ("a.jsonl", "x/b.jsonl", "x/y/c.jsonl"):
        bucket.put(
            f"in/{name}", write(tmp_path / "in" / name, json.dumps({"text": name[-7]}).encode()).read_bytes()
        )
    paths = [f"{bucket.url if remote else tmp_path}/in/{pattern}" for pattern in patterns]
    data = build(paths, packing={"strategy": "none"}, storage_options=bucket.options)
    assert pieces(data["train"]) == gpt2_documents(expected)


def test_equal_names_in_two_archives_are_two_files(build, tmp_path):
    for name in "ab":
        with zipfile.ZipFile(tmp_path / f"{name}.zip", "w") as archive:
            archive.writestr("data.jsonl", jsonl([name]))
    data = build([f"zip://*.jsonl::{tmp_path}/{name}.zip" for name in "ab"], packing={"strategy": "none"})
    assert pieces(data["train"]) == gpt2_documents("ab")


def test_a_signed_url_is_read_and_its_signature_is_not_stored(build, bucket, tmp_path):
    bucket.put("a.jsonl.gz", gzip.compress(jsonl(TEXTS)))
    url, other = (bucket.fs.url(f"{bucket.url}/a.jsonl.gz", expires=seconds) for seconds in (600, 900))
    with pytest.raises(raypipe.ConfigError, match="differ only in their query"):
        build([url, other])
    assert pieces(build(url, packing={"strategy": "none"})["train"]) == gpt2_documents(TEXTS)
    signature = url.partition("Signature=")[2].partition("&")[0].encode()
    assert not any(signature in content for content in snapshot(tmp_path / "out").values())


@pytest.mark.parametrize(
    ("name", "data"),
    [
        ("a.jsonl", '{"text": "a"}\n{"text": "日本'.encode()[:-1]),
        ("a.jsonl", b'{"text": "a"}\n{"text": "b'),
        ("a.jsonl", b'{"text": "a"}\n{"text": "b", "meta": {"id": 1}'),
        ("a.txt", "a\n日本".encode()[:-1]),
        ("a.csv", "text\na\n日本".encode()[:-1]),
        ("a.csv", b'text\na\n"b, c'),
    ],
)
def test_a_download_that_is_cut_off_is_called_so(read, tmp_path, name, data):
    with pytest.raises(raypipe.RaypipeError, match="be cut off") as caught:
        read(write(tmp_path / name, data))
    assert "encoding" not in str(caught.value)
