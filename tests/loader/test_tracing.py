"""From steps to documents and back, and what `exclude` and `columns` do to batches."""

import json
import math
from itertools import islice

import pytest

import raypipe
from tests import library
from tests.blocks import blocks, saved
from tests.library import document, documents_in, ranks, text
from tests.support import REPOSITORY, write

NUMBERS = range(10, 130)
KINDS = {
    "plain": {},
    "packed": {"sequence_packing": True, "max_seq_len": 32, "microbatch_size": 2},
    "grouped": {"group_by_length": True},
    "budgeted": {"max_tokens": 100},
    "repeated": {"streams": {"web": {"repeat": 2}}},
}


def fields(number):
    return {
        "score": number / 4 if number % 5 else None,
        "year": number if number % 7 else None,
        "tag": f"t{number}",
    }


def build(folder, **settings):
    for first in NUMBERS[::30]:
        records = ({"id": f"doc-{n}", "text": text(n), **fields(n)} for n in range(first, first + 30))
        write(
            folder / f"in/web/{first:04}.jsonl", "".join(f"{json.dumps(each)}\n" for each in records).encode()
        )
    source = {"path": folder / "in/web", "id_field": "id"}
    settings |= {"tokenizer": library.save_tokenizer(folder / "tokenizer"), "unit_bytes": 3000}
    return raypipe.build(
        output=folder / "out", sources={"web": source}, executor="in_process", progress=False, **settings
    ).url


@pytest.fixture(scope="module")
def whole(tmp_path_factory):
    return build(tmp_path_factory.mktemp("whole"), packing={"strategy": "none"}, keep_columns=list(fields(1)))


@pytest.fixture(scope="module")
def packed(tmp_path_factory):
    return build(tmp_path_factory.mktemp("packed"), seq_len=48)


def trained(loaders):
    """(number, step, rank, row) of each document in an epoch."""
    return [
        (ids[1], step, rank, row)
        for step, batches in enumerate(zip(*loaders, strict=True))
        for rank, batch in enumerate(batches)
        for row in range(len(batch["input_ids"]))
        if batch["attention_mask"][row].any()
        for ids in documents_in({key: values[row] for key, values in batch.items()})
    ]


@pytest.mark.parametrize("kind", [*KINDS, "stored packed"])
def test_explain_and_find_agree_with_the_batches(whole, packed, kind):
    loaders = ranks(whole if kind in KINDS else packed, 2, 8, shuffle="blocks", **KINDS.get(kind, {}))
    expected, loader = trained(loaders), loaders[1]
    explained = [
        (each, step, row["rank"], row["batch_row"])
        for step in range(expected[-1][1] + 1)
        for row in loader.explain(step, epoch=0)
        for each in row["documents"]
    ]
    assert [(int(each["id"][4:]), *place) for each, *place in explained] == expected
    assert all(
        int(each["file"][-10:-6]) + each["record"] - 1 == int(each["id"][4:]) for each, *_ in explained
    )
    wanted = NUMBERS[::9]
    found = loader.find([*(f"doc-{n}" for n in wanted), "nothing"], epoch=0)
    assert sorted(
        (int(each["id"][4:]), each["step"], each["rank"], each["batch_row"]) for each in found
    ) == sorted(each for each in expected if each[0] in wanted)


def test_find_after_a_change_in_an_endless_run_and_in_skipped_steps(whole):
    loader = blocks(whole, batch_size=7, phases=[{}])
    seen = library.numbers(islice(loader, 5))
    later = blocks(whole, batch_size=10, phases=[{}], skip=[(5, 12)])
    later.load_state_dict(saved(loader), allow_changes=True)
    found = later.find(f"doc-{n}" for n in NUMBERS)
    assert sorted(int(each["id"][4:]) for each in found[:85]) == sorted(set(NUMBERS) - set(seen))
    assert [each["skipped"] for each in found[:85]] == [True] * 70 + [False] * 15
    assert [int(each["id"][4:]) for each in found[70:80]] == library.numbers([next(iter(later))])


def test_explain_gives_documents_under_any_shuffle_if_they_were_stored(whole):
    assert raypipe.dataloader(whole).explain(3)[0]["documents"][0]["id"] == "doc-13"
    old = REPOSITORY / "tests/stored/format-1/packed"
    assert blocks(old).explain(0)[0]["documents"] is None
    with pytest.raises(raypipe.ConfigError, match=r"exclude needs the id, file .* --rebuild"):
        blocks(old, exclude=["a"])
    with pytest.raises(raypipe.ConfigError, match='find needs shuffle="blocks"'):
        raypipe.dataloader(whole).find(["doc-13"])


@pytest.mark.parametrize("kind", KINDS)
def test_inspect_prints_the_text_of_a_step(whole, kind, cli, tmp_path):
    loaders = ranks(whole, 2, 8, shuffle="blocks", **KINDS[kind])
    expected = [number for number, step, *_ in trained(loaders) if step == 2]
    state = write(tmp_path / "state.json", json.dumps(saved(loaders[0]), indent=1).encode("utf-8-sig"))
    rows = json.loads(cli("inspect", "--state", state, "--step", 2, "--json")[1])["rows"]
    assert [(each["id"], each["text"]) for row in rows for each in row["documents"]] == [
        (f"doc-{number}", f"[CLS] {text(number)} [SEP]") for number in expected
    ]
    status, printed, _ = cli("inspect", whole, "--state", state, "--step", 2)
    assert status == 0 and f"doc-{expected[0]}, from " in printed and text(expected[-1]) in printed


def test_inspect_says_what_is_wrong(whole, cli, tmp_path):
    state = write(tmp_path / "blocks.json", json.dumps(saved(blocks(whole))).encode())
    shards = write(tmp_path / "shards.json", json.dumps(saved(raypipe.dataloader(whole))).encode())
    for arguments, message in [
        ([], "needs the dataset's folder"),
        (["--state", state], "go together"),
        (["--state", state, "--step", 500], "no step 500"),
        (["--state", state, "--step", 1, "--row", 1], "--row does not go with --state"),
        (["--state", write(tmp_path / "model.pt", b"PK\3\4\xff"), "--step", 1], "is not JSON"),
        (["--state", shards, "--step", 1], 'not saved with shuffle="blocks"'),
    ]:
        status, _, error = cli("inspect", *arguments)
        assert status == 2 and message in error


@pytest.mark.parametrize(
    "settings",
    [
        {"shuffle": True},
        {"mlm_probability": 1.0},
        {"padding_free": True},
        {"sequence_packing": True, "max_seq_len": 96},
    ],
)
def test_excluded_documents_lose_their_labels_and_nothing_else_changes(packed, settings, caplog, tmp_path):
    settings, numbers = {"shuffle": "blocks", "batch_size": 4, **settings}, NUMBERS[::4]
    file = write(
        tmp_path / "ids.txt", "\r\n".join([*(f"doc-{n}" for n in numbers), "typo"]).encode("utf-8-sig")
    )
    loader = raypipe.dataloader(packed, exclude=file, **settings)
    assert "streams lack 1 of the 31 ids, such as 'typo'" in caplog.text
    for batch, plain in zip(loader, raypipe.dataloader(packed, **settings), strict=True):
        ids, labels = plain["input_ids"].ravel(), plain["labels"].ravel()
        for at in (ids == library.CLS).nonzero().ravel().tolist():
            if (number := int(labels[at + 1])) in numbers:
                labels[at : at + len(document(number))] = -100
        assert library.listed(batch) == library.listed(plain)
    assert loader.stats["excluded_tokens"] == sum(len(document(number)) for number in numbers)


@pytest.mark.parametrize("settings", [{"shuffle": False}, {"pad_last": True}, KINDS["packed"]])
def test_kept_columns_come_with_their_rows(whole, settings):
    for batch in raypipe.dataloader(
        whole, **{"shuffle": "blocks", **settings}, batch_size=14, columns=list(fields(1))
    ):
        expected = [fields(number) for number in library.numbers([batch])]
        expected += [dict.fromkeys(fields(1))] * (14 - len(expected) if "pad_last" in settings else 0)
        assert batch["tag"] == [each["tag"] for each in expected]
        assert batch["year"].tolist() == [each["year"] or -100 for each in expected]
        assert [None if math.isnan(n) else n for n in batch["score"].tolist()] == [
            each["score"] for each in expected
        ]


def test_an_unknown_column_is_named(whole):
    with pytest.raises(raypipe.ConfigError, match=r'"scor" \(found: score, tag, year\)'):
        blocks(whole, columns="scor")
