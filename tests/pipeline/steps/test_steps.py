import dataclasses

import numpy as np
import pyarrow.compute as pc
import pytest

import raypipe
from raypipe.pipeline import steps
from tests import chats
from tests.support import gpt2_documents, pieces, write_jsonl

TEXTS = ["keep one", None, "SPAM ad", "", "an ad", "keep two", "SPAM"]


def drop_junk(documents):
    def holding(word):
        return np.asarray(pc.match_substring(documents.texts, word))

    return documents, {"spam": holding("SPAM"), "<ads>": holding(" ad"), "unused": holding("?")}


def shout(documents):
    return dataclasses.replace(documents, texts=pc.utf8_upper(documents.texts)), {}


def erase(documents):
    return dataclasses.replace(documents, texts=pc.replace_substring(documents.texts, "keep one", "")), {}


def lose_one(documents):
    return documents.slice(1, len(documents)), {}


@pytest.fixture
def with_steps(monkeypatch, read, tmp_path):
    def run(*names, texts=TEXTS, **job):
        monkeypatch.setattr(steps, "STEPS", [*steps.STEPS, *(f"{__name__}:{name}" for name in names)])
        return read(write_jsonl(tmp_path / "in.jsonl", texts), job=job)

    return run


@pytest.mark.parametrize("job", [{}, {"splits": {"train": {"rows": 2}}}], ids=["fused", "quota"])
def test_steps_change_and_drop_and_the_accounts_take_any_reason(with_steps, cli, tmp_path, job):
    data = with_steps("drop_junk", "shout", **job)
    assert pieces(data["train"]) == gpt2_documents(["KEEP ONE", "KEEP TWO"])
    dropped = {"null": 1, "empty": 1, "overflow": 0, "spam": 2, "<ads>": 1}
    stats = raypipe.open(data.url).stats
    assert stats["dropped_documents"] == stats["sources"]["web"]["dropped_documents"] == dropped
    assert ", record 6 ---" in (shown := cli("inspect", data.url, "--row", 1)[1]) and "spam" in shown
    assert cli("verify", data.url)[0] == cli("report", data.url, "-o", tmp_path / "report.html")[0] == 0
    assert "&lt;ads&gt;" in (tmp_path / "report.html").read_text()


def test_a_document_that_a_step_leaves_empty_is_counted(with_steps):
    data = with_steps("erase", texts=["keep one", "keep two"])
    assert pieces(data["train"]) == gpt2_documents(["keep two"])
    assert data.stats["dropped_documents"]["empty"] == 1


def test_a_step_cannot_lose_a_document(with_steps):
    with pytest.raises(raypipe.RaypipeError, match="lose_one gave 4 documents for 5"):
        with_steps("lose_one")


def test_a_build_with_nothing_left_names_the_reason(with_steps):
    with pytest.raises(raypipe.RaypipeError, match=r"No document is left.* 1 were dropped as spam"):
        with_steps("drop_junk", texts=["SPAM"])


@pytest.mark.parametrize(
    "record",
    [
        {"prompt": "one", "completion": " two"},
        {"messages": [{"role": "user", "content": "one"}, {"role": "assistant", "content": "two"}]},
    ],
)
def test_a_step_may_not_move_labels(monkeypatch, tmp_path, record):
    monkeypatch.setattr(steps, "STEPS", [*steps.STEPS, f"{__name__}:erase", f"{__name__}:shout"])
    with pytest.raises(raypipe.RaypipeError, match="shout changed a conversation or a prompt"):
        chats.build(tmp_path, [record])
    assert chats.build(tmp_path / "plain", [{"text": "one"}]).stats["documents"] == 1
