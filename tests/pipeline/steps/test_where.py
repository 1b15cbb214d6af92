import pickle
from datetime import UTC, date, datetime, timedelta, timezone
from decimal import Decimal
from types import SimpleNamespace

import datasets
import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

import raypipe
from raypipe.pipeline.steps import make_step
from raypipe.pipeline.steps.sql.engine import SqlError, query
from tests.pipeline.steps.records import FORMATS, dropped, lettered, put, texts_in
from tests.support import write


def where(condition):
    return pickle.loads(pickle.dumps(make_step({"where": condition}, "steps.0")))


def verdicts(step, records, format="jsonl"):
    """For each record: + if it is kept, - if it is dropped, and ! if it is bad."""
    request = SimpleNamespace(format=format, location=SimpleNamespace(path="/in/a"))
    return "".join({dict: "+", str: "!"}.get(type(each), "-") for each in step.apply(records, request))


NOON = datetime(2020, 12, 31, 12)
CHAT = [{"role": "system", "content": "a"}, {"role": "user", "content": [{"type": "text"}]}]


@pytest.mark.parametrize(
    ("condition", "values", "expected"),
    [
        ("x > 0.5", [1, 0.7, 0, 0.5, None, float("nan"), 2**70, Decimal("0.6")], "++----++"),
        ("x > 0.5", [1, "0.7", True, [1], {"a": 1}], "+!!!!"),
        ("x > '0.5'", [0, 0.4, 0.6, 1, 1.0, 2], "--++++"),
        ("x + 0 BETWEEN '0.4' AND '1.6' OR x IN ('2.9')", [0, 1, 2, 3], "-+--"),
        ("x = '1.5'", ["1.5", "1.50", 2], "+--"),
        ("x = 1", [1, 1.0, 1.4, "1.4"], "++-!"),
        ("x = 9007199254740993", [2**53 + 1, 2**53, 0.5], "+--"),
        ("x = 'en'", ["en", "EN", None, 5, "\ud800"], "+--!!"),
        ("NOT x", [True, False, None], "-+-"),
        ("x", [True, False, None, 1, "yes"], "+--!!"),
        ("x IS NULL", [None, float("nan"), 0, ""], "++--"),
        ("coalesce(x, 1) > 0 -- a remark", [None, 0], "+-"),
        ("x::INT > 1", ["2", "1", "many", "3"], "+-!+"),
        ("try_cast(x AS INT) > 1", ["2", "many", 3], "+-+"),
        ("list_contains(x, 'a')", [["a"], ["b", None], [], None, ["a", 1]], "+---+"),
        ("list_max(x) > 1.2", [[1, 1.5], [1], np.array([2.0])], "+-+"),
        ("len(x) > 1", [[1, 2], [], "ab", CHAT, 7], "+-++!"),
        ("x[1].role = 'system'", [CHAT, CHAT[1:], [], [{}], None], "+----"),
        ("len([m FOR m IN x IF m.name IS NULL]) = 2", [CHAT, [{"name": "a"}, {}]], "+-"),
        ("x.a.b = 1", [{"a": {"b": 1}}, '{"a": {"b": 1}}', {"a": None}, {}, "{a"], "++--!"),
        ("x['a'] = 1", [{"a": 1}, '{"a": 1}', [("a", 1)], {"b": 1}], "+++-"),
        ("(x->>'a') = 'b'", [{"a": "b"}, '{"a": "b"}', {"a": "c"}], "++-"),
        ("x IS NOT NULL AND x.a = 1", [{"a": 1}, {}], "+-"),
        ("year(x) = 2020", [NOON, NOON.date(), date(2021, 1, 1), None], "++--"),
        (
            "year(x) = 2020",
            [NOON.replace(tzinfo=zone) for zone in (UTC, timezone(-timedelta(hours=13)))],
            "+-",
        ),
        ("x - x < INTERVAL 1 DAY", [NOON, None], "+-"),
        ("x > 0.5", [np.float32(0.7), np.int64(0)], "+-"),
        ("x LIKE '%;--%' OR regexp_matches(x, '^\\d')", ["a;--", "1", "a"], "++-"),
        ("md5_number(x::VARCHAR) % 10 BETWEEN 0 AND 9", [1, "a", None], "++-"),
        ("x::DATE >= DATE '2020-01-01'", ["2020-01-02", "2019-12-31", "soon"], "+-!"),
        ("1 < 2", [0, 0], "++"),
    ],
)
def test_verdicts(condition, values, expected):
    step, records = where(condition), [{"x": value} for value in values]
    assert verdicts(step, records) == expected
    assert "".join(verdicts(step, [record]) for record in records) == expected


_SCALARS = st.sampled_from([None, True, 0, 1, 2**63, 0.5, 1.0, "", "1", "en"])
_VALUES = _SCALARS | st.lists(_SCALARS, max_size=2) | st.dictionaries(st.just("c"), _SCALARS)


@pytest.mark.parametrize("condition", ["a = b", "a::INT > 0 OR b = 'en'", "len(a) > 0 AND b.c IS NULL"])
@settings(max_examples=15)
@given(st.lists(st.dictionaries(st.sampled_from("ab"), _VALUES), min_size=2, max_size=12))
def test_no_verdict_depends_on_the_other_records(condition, records):
    step = where(condition)
    assert verdicts(step, records) == "".join(verdicts(step, [record]) for record in records)


@pytest.mark.parametrize(
    ("condition", "cells", "expected"),
    [
        ("x > 9", ["10", " 9.5", "9", "", "many"], "++--!"),
        ("x IN (1, 2)", ["1", "1.4", "2.0"], "+-+"),
        ("x = '007'", ["007", "7"], "+-"),
        ("len(x) = 3 AND x > 5", ["100", "7"], "+-"),
        ("abs(x) + 1 > 2", ["-3", "0"], "+-"),
        ("x > y", ["10", "8"], "+-"),
        ("x", ["true", "False", ""], "+--"),
    ],
)
def test_a_cell_is_a_number_where_the_condition_needs_one(condition, cells, expected):
    assert verdicts(where(condition), [{"x": cell, "y": "9"} for cell in cells], "csv") == expected


def test_only_the_fields_that_it_names_are_read():
    step = where(
        """meta.lang = 'a' AND len(list_filter(tags, lambda t: t != "Odd name")) > 0 AND user = 'b'"""
    )
    assert step.fields == ("meta.lang", "tags", "Odd name", "user")


RECORDS = lettered(
    {"meta": {"lang": "en"}, "score": 0.9},
    {"meta": {"lang": "de"}, "score": 0.9},
    {"meta": {"lang": "en"}, "score": None},
    {"meta": {"lang": "en"}, "score": 10},
)
GOOD = [{"where": "meta.lang = 'en' AND score > 0.5"}]


@pytest.mark.parametrize("format", FORMATS)
def test_every_format(read, tmp_path, format):
    data = read(put(tmp_path / f"a.{format}", RECORDS), steps=GOOD)
    assert (texts_in(data), dropped(data)) == (["a", "d"], {"where": 2})


def test_plain_text_a_dataset_and_partition_folders(read, build, tmp_path):
    for folder in ("year=999/lang=en", "year=2024/lang=en", "year=2024/lang=de"):
        write(tmp_path / f"in/{folder}/a.txt", f"{folder}\nshort\n".encode())
    data = read(tmp_path / "in", steps=[{"where": "year > 2000 AND lang = 'en' AND len(text) > 5"}])
    assert texts_in(data) == ["year=2024/lang=en"]
    data = build(datasets.Dataset.from_list(RECORDS), tmp_path / "other", steps=GOOD)
    assert texts_in(data) == ["a", "d"]


@pytest.mark.parametrize(
    ("condition", "message"),
    [
        ("score >", "not valid SQL"),
        ("score > 0; SELECT 1", "one condition"),
        ("score > 0 FROM other", "one condition"),
        ("score > 0 UNION SELECT true", "one condition"),
        ("score > 0, true", "one condition"),
        ("score > 0 LIMIT 1", "one condition"),
        ("score high", "one condition"),
        ("score > (SELECT 1)", "subquery"),
        ("score > avg(score)", "aggregate"),
        ("row_number() OVER () < 5", "window"),
        ("unnest([true])", "UNNEST"),
        ("score > ?", "parameter"),
        ("random() < 0.5", "random would make one build differ"),
        ("year(NOW()) > score", "now would make"),
        ("current_date > DATE '2020-01-01'", "current_date would make"),
        ("score + 1", "not true or false"),
        ("score", "other than true or false"),
        ("lenght(text) > 1", 'Did you mean "length"'),
        ("text.lower() = 'a'", r"write lower\(text\)"),
        ("scor > 1", 'no field "scor". Did you mean "score"'),
        ("lang = 'en'", 'Did you mean "meta.lang"'),
        ("meta.lnag = 'en'", 'Did you mean "meta.lang"'),
        ('meta.lang = "en"', "For text, write 'en'"),
        ("meta.lang > 1", "holds 'en', not a number"),
        (True, "string"),
    ],
)
def test_a_wrong_condition_fails_before_any_work(read, tmp_path, no_tasks, condition, message):
    with pytest.raises(raypipe.ConfigError, match=rf"^sources\.web\.steps\.0\.where.*{message}"):
        read(put(tmp_path / "a.jsonl", [*RECORDS, {"text": "e", "meta": None}]), steps=[{"where": condition}])
    assert not (tmp_path / "out").exists()


def test_the_engine_opens_no_file(tmp_path):
    with pytest.raises(SqlError, match="disabled"):
        query("SELECT content FROM read_text(?)", str(write(tmp_path / "a.txt", b"a")))


def test_a_value_that_cannot_be_compared_is_a_bad_record(read, tmp_path):
    path = put(tmp_path / "a.jsonl", [*RECORDS, {"text": "e", "score": "high"}])
    with pytest.raises(
        raypipe.RaypipeError, match=r"a\.jsonl, line 5: sources\.web\.steps\.0\.where.*'high'"
    ):
        read(path, steps=GOOD)
    data = read(path, "skip", steps=GOOD)
    assert (texts_in(data), dropped(data), data.stats["bad_records"]) == (["a", "d"], {"where": 2}, 1)
