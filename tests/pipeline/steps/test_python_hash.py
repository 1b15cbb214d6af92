"""What the recipe holds of a function: it must change when the results may, and at no other time."""

import importlib
import pickle
import sys
from types import SimpleNamespace

import pytest

from raypipe.config import ReadConfig
from raypipe.pipeline.steps import make_step
from tests.support import run_python, write

SOURCE = '''
import collections, dataclasses, enum, functools, logging, re, typing
import numpy as np
import pydantic
import helpers
from os import environ
from random import random

LOG = logging.getLogger(__name__)
STOP = {"the", "of", "and", "to", ("a", frozenset("xyz"))}
MENU = re.compile("menu")
WEIGHTS = np.array([1.5, 2.5])
UNUSED = 1
Pair = collections.namedtuple("Pair", "left right")

class Mode(enum.Enum):
    LOOSE = 10

class Limits(pydantic.BaseModel):
    most: int = 20

@dataclasses.dataclass(frozen=True)
class Rule:
    least: int = 30

    @functools.cached_property
    def twice(self):
        return self.least * 2

    @staticmethod
    def spare():
        return 40

def logged(function):
    @functools.wraps(function)
    def wrapper(*arguments, **options):
        LOG.debug("called")
        return function(*arguments, **options)
    return wrapper

@functools.lru_cache(maxsize=None)
def depth(n):
    return depth(n - 1) if n else 50

@functools.singledispatch
def size(value):
    return 130 + int(random())

@size.register
def _(value: list):
    return sum(map(size, value)) + 140

def above(bound):
    return lambda n: n > bound

is_long = above(60)
first, second = lambda: 70, lambda: 80

def unrelated():
    return 90

@logged
def clean(record: dict, cutoff=0.25, *, mode=Mode.LOOSE):
    """Cleans."""
    from lazy import later
    # a remark
    found = [Rule().twice, Rule.spare(), Limits().most, depth(2), first(), Pair(1, 2).left, later()]
    assert size([1]) > len(environ.get("ABSENT", ""))
    words = [word for word in MENU.sub("", record["text"]).split() if word not in STOP or word in {"x", "y"}]
    return record | {"found": [*found, *words, is_long(3), helpers.size(), WEIGHTS.sum(), mode.value]}
'''
FILES = {
    "cleaning": SOURCE,
    "helpers": "SIZE = 100\ndef size(): return SIZE\ndef spared(): return 110",
    "lazy": "def later(): return 120",
}
REQUEST = SimpleNamespace(location=SimpleNamespace(path="/a"), config=ReadConfig())


def put(folder, old="", new=""):
    assert any(old in source for source in FILES.values())
    for name, source in FILES.items():
        write(folder / f"{name}.py", source.replace(old, new).encode())
    return f"{folder}/cleaning.py:clean"


def step(function, **settings):
    return make_step({"python": {"function": function, **settings}}, "steps.0")


def result(made):
    return pickle.loads(pickle.dumps(made)).apply([{"text": "the menu word"}], REQUEST)[0]


def test_all_that_the_function_uses_goes_along(tmp_path):
    assert result(step(put(tmp_path)))["found"] == [60, 40, 20, 50, 70, 1, 120, "word", False, 100, 4.0, 10]


@pytest.mark.parametrize(
    ("old", "new"),
    [
        *(
            (str(number), str(number + 1))
            for number in (0.25, 1.5, 20, 30, 40, 50, 60, 70, 100, 120, 130, 140)
        ),
        ("LOOSE = 10", "LOOSE = 11"),
        ('"of"', '"off"'),
        ('"menu"', '"menu", re.I'),
        ("least * 2", "least * 3"),
        ("not in STOP", "in STOP"),
        ('LOG.debug("called")', "arguments[0].clear()"),
    ],
)
def test_an_edit_that_matters(tmp_path, old, new):
    assert step(put(tmp_path)).recorded() != step(put(tmp_path, old, new)).recorded()


@pytest.mark.parametrize(
    ("old", "new"),
    [
        ("# a remark", "# another\n\n"),
        ('"""Cleans."""', ""),
        ("record: dict", "record"),
        ("UNUSED = 1", "UNUSED = 2\n\n\ndef more(): pass"),
        ("depth(2), ", "\n  depth( 2 ),\n"),
        ("80", "81"),
        ("90", "91"),
        ("110", "111"),
    ],
)
def test_an_edit_or_a_move_that_does_not(tmp_path, old, new):
    assert step(put(tmp_path / "a")).recorded() == step(put(tmp_path / "b", old, new)).recorded()


def test_settings_count_but_not_the_order_of_options():
    def recorded(**settings):
        return str(step(lambda record, **options: record, **settings).recorded())

    assert recorded(options={"a": 1, "b": 2}) == recorded(options={"b": 2, "a": 1})
    kinds = [{}, {"version": 2}, {"batched": True}, *({"options": {"a": a}} for a in (1, 1.0, "1", [1]))]
    assert len({recorded(**each) for each in kinds}) == len(kinds)


def test_it_is_the_same_in_any_process_and_for_the_function_itself(tmp_path):
    expected = step(put(tmp_path)).recorded()["code"]
    code = "import cleaning; from raypipe.pipeline.steps import make_step\n"
    code += "print(make_step({'python': cleaning.clean}, '').recorded()['code'])"
    for seed in "12":
        assert run_python(code, cwd=tmp_path, env={"PYTHONHASHSEED": seed}).stdout.strip() == expected


def test_the_hash_of_a_plain_function_is_pinned(tmp_path):
    """If it changes, every source with a function is built again."""
    source = b"LEAST = 3\ndef keep(record):\n    return record if len(record['text']) > LEAST else None"
    assert step(f"{write(tmp_path / 'a.py', source)}:keep").recorded() == {
        "code": "f3cdec778685189f7f1789f522830bb5"
    }


def test_a_function_that_was_imported_before_an_edit_keeps_its_own_hash(tmp_path, monkeypatch):
    path = write(tmp_path / "stale.py", b"def mark(record): return record | {'mark': 1}")
    monkeypatch.syspath_prepend(tmp_path)
    module = importlib.import_module("stale")
    try:
        path.write_bytes(b"def mark(record): return record | {'mark': 22}")
        old, new = step(module.mark), step("stale:mark")
        assert sys.modules["stale"] is module
    finally:
        del sys.modules["stale"]
    assert (result(old)["mark"], result(new)["mark"]) == (1, 22)
    assert old.recorded() != new.recorded()


def test_the_environment_is_the_workers(tmp_path, monkeypatch):
    monkeypatch.setenv("SOME_KEY", "hidden-7q")
    assert b"hidden-7q" not in pickle.dumps(step(put(tmp_path)))


def test_running_changes_nothing_of_the_users():
    class Counting:
        seen = []  # noqa: RUF012

        def __call__(self, record):
            self.seen.append(record)
            return record | {"count": len(self.seen)}

    before, method = step(Counting), Counting.__call__
    assert result(before)["count"] == 1
    assert (Counting.seen, Counting.__call__, step(Counting).recorded()) == ([], method, before.recorded())
