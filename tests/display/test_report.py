"""`raypipe report`, as a browser shows it."""

import json
import re
import shutil

import pytest

import raypipe
from tests.support import GPT2, REPOSITORY, gpt2_documents, jsonl, program, write

HOSTILE = '</pre></title><script>document.title="taken"</script><img src=x onerror=alert(1)> & {x} $y$'


@pytest.fixture
def data(tmp_path, texts):
    folder = tmp_path / "<img src=x> & \"'"
    write(folder / "web/<b>a.jsonl", jsonl([*texts, "", None]) + b'{"<i>": 1}\n')
    write(folder / "web/_SUCCESS", b"")
    write(folder / "odd.jsonl", jsonl([HOSTILE]))
    return raypipe.build(
        output=folder / "out",
        sources={"web": folder / "web", "odd": folder / "odd.jsonl"},
        tokenizer=GPT2,
        packing={"seq_len": 256, "overflow": "truncate"},
        splits={"train": 0.9, "test": 0.1},
        on_bad_record="skip",
        progress=False,
    )


@pytest.mark.full
def test_in_chromium(data, cli, tmp_path, texts):
    from playwright.sync_api import sync_playwright

    assert cli("report", data.url, "-o", tmp_path / "page.html")[0] == 0
    lengths = [len(ids) for ids in gpt2_documents([*texts, HOSTILE])]
    with sync_playwright() as playwright:
        page = playwright.chromium.launch(
            executable_path=program("chromium"), args=["--no-sandbox"]
        ).new_page()
        requests, complaints = [], []
        page.on("request", lambda request: requests.append(request.url))
        page.on("console", lambda message: complaints.append(message.text))
        page.goto((tmp_path / "page.html").as_uri())

        def section(name):
            return page.locator("section", has=page.get_by_role("heading", name=name, exact=True))

        assert (len(requests), complaints) == (1, [])
        assert page.title() == f"{data.url}, version 1"
        assert page.locator("script, img, i").count() == 0
        assert page.locator(".beside b").first.inner_text() == f"{sum(min(n, 256) for n in lengths):,}"
        dropped = section("Dropped").inner_text()
        assert f"long document\t-\t{sum(max(0, n - 256) for n in lengths):,}" in dropped
        assert f"<b>a.jsonl, record {len(texts) + 3}: no field" in dropped and "_SUCCESS" in dropped
        assert section("Lengths").locator("svg").count() == 4
        assert all(bar.bounding_box()["height"] >= 1 for bar in section("Lengths").locator("rect").all())
        assert "publish" in section("Time by stage").inner_text()
        assert f"{HOSTILE}<|endoftext|>" in section("Rows").locator("pre").all_inner_texts()
        for width in (1280, 380):
            page.set_viewport_size({"width": width, "height": 800})
            assert page.evaluate("document.documentElement.scrollWidth") <= width


def test_the_command_keeps_text_as_text(data, cli, tmp_path):
    status, out, _ = cli("report", data.url, "-o", tmp_path / "new/page.html", "--json")
    page = (tmp_path / "new/page.html").read_text()
    assert (status, json.loads(out)["bytes"]) == (0, len(page.encode()))
    assert re.search(r"tokens in [2-9] pieces, from the source web", page)
    assert "&lt;script&gt;" in page and "<script" not in page and "<img" not in page


@pytest.mark.parametrize(
    "name", ["format-1/packed", "format-2/chat", "format-2/megatron", "format-2/sampled"]
)
def test_a_stored_dataset_with_no_record_of_its_run(cli, tmp_path, name):
    folder = shutil.copytree(REPOSITORY / "tests/stored" / name, tmp_path / "out")
    write(folder / ".raypipe/runs/cut-off.json", b'{"status": "pub')
    assert cli("report", folder, "-o", tmp_path / "page.html", "--version", 1)[0] == 0
    page = (tmp_path / "page.html").read_text()
    assert "no record of the run" in page and f"<b>{raypipe.open(folder, 1).stats['tokens']:,}</b>" in page
