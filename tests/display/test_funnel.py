"""What the stats, the summary and the report say of removals."""

import json
import re

import pytest

import raypipe
from tests.support import GPT2, program, write

HOSTILE = "</pre></small><script>document.title='taken'</script><img src=x> &"
PROSE = "The ships of the town have gone to sea, and those that stay behind mend nets with care. " * 4
QUESTION = "which of these ships was the first to sail around the cape in a winter storm"
WARNING = (
    "the step gopher_quality drops 60.0% of the source web. Its top rule is min_words (83% of these). "
    "Gopher's rules are for English web text."
)


def write_records(path, records):
    lines = (json.dumps({"id": id_, "text": text, "lang": lang}) + "\n" for id_, text, lang in records)
    return write(path, "".join(lines).encode())


@pytest.fixture(scope="module")
def data(tmp_path_factory):
    folder = tmp_path_factory.mktemp("funnel")
    web = [
        (HOSTILE, HOSTILE, "en"),
        *((f"short-{n}", "Too short.", "en") for n in range(9)),
        *((f"tags-{n}", PROSE + " #tag" * 30, "en") for n in range(2)),
        ("german", PROSE, "de"),
        ("empty", "", "en"),
        ("original", PROSE, "en"),
        ("copy", PROSE, "en"),
        ("leak", PROSE + QUESTION, "en"),
        ("taken-down", PROSE + "Private.", "en"),
        ("twice", PROSE + "Once.", "en"),
        ("twice", PROSE + "Again.", "en"),
    ]
    steps = [{"where": "lang = 'en'", "name": "<i>english"}, "gopher_quality"]
    books = write_records(folder / "books.jsonl", [("book", "A book.", "en"), ("roman", "Un roman.", "fr")])
    return raypipe.build(
        output=folder / "out",
        sources={
            "web": {"path": write_records(folder / "web.jsonl", web), "id_field": "id", "steps": steps},
            "books": {
                "path": books,
                "steps": [{"where": "lang = 'en'"}, {"where": "id != ''", "name": "ids"}],
            },
        },
        dedup="exact",
        decontaminate={"against": [str(write_records(folder / "eval.jsonl", [("q", QUESTION, "en")]))]},
        exclude=["taken-down"],
        tokenizer=GPT2,
        executor="in_process",
        progress=False,
    )


def test_whatever_the_job_asks_for_has_a_count(data):
    web, books = (data.stats["sources"][name]["dropped_documents"] for name in ("web", "books"))
    shared = {"contaminated": 1, "overflow": 0, "excluded": 1, "duplicate": 1}
    expected = {"null": 0, "empty": 1, "<i>english": 1, "gopher_quality": 12, **shared}
    assert list(web.items()) == list(expected.items())
    assert books == {"null": 0, "empty": 0, "where": 1, "ids": 0, **dict.fromkeys(shared, 0)}
    assert data.stats["dropped_documents"] == expected | {"where": 1, "ids": 0}
    assert data.stats["dropped_rules"]["gopher_quality"] == {"min_words": 10, "max_hashes_per_word": 2}
    assert (data.stats["repeated_ids"], data.stats["documents"]) == (1, 4)


def test_only_more_than_half_brings_a_warning(data, cli):
    assert data.stats["warnings"] == [WARNING]
    out = cli("inspect", data.url)[1]
    assert f"\nwarning    {WARNING}\n" in out
    assert 'note       1 record repeats the id of another, such as "twice".' in out
    dropped = re.search(r"^dropped +(.*)", out, re.M)[1]
    assert re.sub(r" \(\d+ tokens\)", "", dropped).split(", ") == [
        "1 empty document",
        "1 document by the step where",
        "1 document by the step <i>english",
        "12 documents by the step gopher_quality",
        "1 contaminated document",
        "1 excluded document",
        "1 duplicate",
    ]


def test_the_closing_summary_warns_of_dedup_and_decontamination(build, capsys, tmp_path):
    sources = {
        "copies": write_records(tmp_path / "a.jsonl", [(n, PROSE, "en") for n in range(4)]),
        "leaks": write_records(tmp_path / "b.jsonl", [(1, QUESTION, "en")]),
    }
    build(sources=sources, dedup="exact", decontaminate={"against": [str(sources["leaks"])]}, progress=True)
    assert re.findall(r"^warning +(.*)", capsys.readouterr().err, re.M) == [
        "dedup drops 75.0% of the source copies as duplicate.",
        "decontamination drops 100.0% of the source leaks as contaminated.",
    ]


def test_a_plain_job_has_no_new_reason(read, tmp_path):
    stats = read(write_records(tmp_path / "a.jsonl", [(1, "kept", ""), (1, "", ""), (1, "", "")])).stats
    assert stats["dropped_documents"] == {"null": 0, "empty": 2, "overflow": 0}
    assert (stats["warnings"], stats["repeated_ids"]) == ([], 0)


def test_the_lists_agree_with_the_counts(data, cli):
    assert cli("verify", data.url)[0] == 0


def test_the_report_keeps_examples_as_text(data, cli, tmp_path):
    assert cli("report", data.url, "-o", tmp_path / "page.html")[0] == 0
    page = (tmp_path / "page.html").read_text()
    assert page.count("&lt;script&gt;") == 2 and not re.search("<script|<img|<i>", page)
    assert "id: copy · detail: exact · kept copy: original" in page and "Private" not in page


@pytest.mark.full
def test_the_funnel_in_chromium(data, cli, tmp_path):
    from playwright.sync_api import sync_playwright

    assert cli("report", data.url, "-o", tmp_path / "page.html")[0] == 0
    with sync_playwright() as playwright:
        browser = playwright.chromium.launch(executable_path=program("chromium"), args=["--no-sandbox"])
        (page := browser.new_page()).goto((tmp_path / "page.html").as_uri())
        assert page.locator(".warning").all_inner_texts() == [f"Warning: {WARNING}"]
        rows = page.locator("h3:text('The funnel of web') + table tr").all_inner_texts()[1:]
        assert [(cells[0], cells[3]) for cells in (row.split("\t") for row in rows)] == [
            ("Records", "20"),
            ("The text gives no token", "19"),
            ("The step <i>english", "18"),
            ("The step gopher_quality", "6"),
            ("Contaminated by an evaluation item", "5"),
            ("On the exclude list", "4"),
            ("A duplicate of a kept document", "3"),
            ("Kept", "3"),
        ]
        quality = page.locator("details", has_text="The step gopher_quality")
        assert "min_words\t10\t83.3%" in quality.inner_text()
        assert quality.locator("pre").all_inner_texts() == [HOSTILE, "Too short.", "Too short."]
        page.set_viewport_size({"width": 380, "height": 800})
        assert page.evaluate("document.documentElement.scrollWidth") <= 380
