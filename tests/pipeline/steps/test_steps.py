"""How steps are ordered, named, counted and recorded."""

import pytest

import raypipe
from tests.pipeline.steps.records import dropped, lettered, put, texts_in
from tests.support import write


def adding(suffix):
    return lambda record: record | {"text": record["text"] + suffix}


@pytest.fixture
def sources(tmp_path):
    return {name: {"path": put(tmp_path / f"{name}.jsonl", [{"text": name}])} for name in ("books", "web")}


def test_a_sources_own_steps_run_in_order_and_then_the_jobs(build, sources):
    sources["web"]["steps"] = [adding("1"), {"where": "text = 'web1'"}, adding("2")]
    data = build(sources=sources, steps=[adding("3")])
    assert sorted(texts_in(data)) == ["books3", "web123"]


def test_a_document_is_charged_to_the_first_step_that_drops_it(read, tmp_path):
    records = [*lettered(*({"n": n} for n in range(6))), {"text": None, "n": 0}, {"text": "", "n": 0}]
    steps = [
        {"where": "n > 0"},
        {"where": "n > 2", "name": "small"},
        {"python": {"function": lambda record: record if record["n"] > 3 else None, "name": "mine"}},
        {"where": "n > 4"},
    ]
    data = read(put(tmp_path / "a.jsonl", records), steps=steps)
    assert dropped(data) == {"where": 2, "small": 2, "mine": 1, "null": 1, "empty": 1}
    removed = {row["record"]: (row["reason"], row["detail"]) for row in data.removed().to_pylist()}
    assert [removed[line] for line in (1, 2, 5)] == [
        ("where", "n > 0"),
        ("small", "n > 2"),
        ("where", "n > 4"),
    ]


@pytest.mark.parametrize("later", [[], [adding("!")]])
def test_a_text_that_a_step_leaves_empty_is_counted_as_that(read, tmp_path, later):
    steps = [lambda record: {"text": {"a": "", "b": None}.get(record["text"], "kept")}, *later]
    data = read(put(tmp_path / "a.jsonl", lettered({}, {}, {})), steps=steps)
    assert (texts_in(data), dropped(data)) == (["kept" + "!" * len(later)], {"empty": 1, "null": 1})


def test_a_step_on_texts_sees_the_edits_before_it_and_not_those_after(read, tmp_path):
    prose = "The birds of the town sing to each other and fly off with the first light. " * 5
    path = put(tmp_path / "a.jsonl", [{"text": "a", "body": prose}, {"text": prose, "body": "b"}])
    data = read(path, steps=[lambda each: {"text": each["body"]}, "gopher_quality", lambda _: {"text": "c"}])
    assert (texts_in(data), dropped(data)) == (["c"], {"gopher_quality": 1})
    assert data.removed()["record"].to_pylist() == [2]


@pytest.mark.parametrize(
    ("step", "message"),
    [
        ({"where": "true", "name": "duplicate"}, r"steps\.0\.where\.name: expected text other than"),
        ({"where": {"condition": "true", "name": " "}}, r"steps\.0\.where\.name"),
        ({"wher": "true"}, 'Did you mean "where"'),
        ({"python": "a:b", "batched": True}, "check its indentation"),
        ("where", r"steps\.0\.where\.condition"),
        ({"gopher_quality": 5}, "expected its settings"),
    ],
)
def test_a_step_that_is_written_wrongly(build, sources, no_tasks, step, message):
    with pytest.raises(raypipe.ConfigError, match=message):
        build(sources=sources, steps=[step])


def test_editing_a_function_rebuilds_its_source_and_no_other(build, sources, tmp_path):
    def built(web, remark=""):
        lines = (
            f"def {name}(r): return {{'text': {text!r}}}\n" for name, text in [("web", web), ("books", "b")]
        )
        path = write(tmp_path / "cleaning.py", (remark + "".join(lines)).encode())
        data = build(
            sources={n: each | {"steps": [{"python": f"{path}:{n}"}]} for n, each in sources.items()}
        )
        return data.stats["version"], data.stats["units_built"], sorted(texts_in(data))

    assert built("w") == (1, 2, ["b", "w"])
    assert built("w", "# a remark\n") == (1, 0, ["b", "w"])
    assert built("x") == (2, 1, ["b", "x"])
