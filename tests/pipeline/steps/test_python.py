import dataclasses
import functools
import json
import os
import sys
from pathlib import Path

import datasets
import numpy as np
import pytest

import raypipe
from tests.library import write_mds
from tests.pipeline.steps.records import FORMATS, dropped, lettered, put, texts_in
from tests.support import GPT2, SMOL, pieces, run, write


@pytest.fixture
def five(tmp_path):
    return put(tmp_path / "a.jsonl", lettered(*({"n": n} for n in range(5))))


@pytest.fixture
def module(tmp_path, monkeypatch):
    """Writes a module in the current folder."""
    monkeypatch.chdir(tmp_path)
    return lambda source, name="cleaning": write(tmp_path / f"{name}.py", source.encode())


def from_n(record, least=3):
    return record | {"text": record["text"].upper()} if int(record["n"]) >= least else None


@dataclasses.dataclass
class From:
    least: int = 3

    def __call__(self, record):
        return from_n(record, self.least)

    def many(self, records):
        return list(map(self, records))


def closure(least):
    return lambda record: from_n(record, least)


@pytest.mark.parametrize(
    "step",
    [
        closure(2),
        {"python": functools.partial(from_n, least=2)},
        {"python": From(2)},
        {"python": functools.partial(From, 2)},
        {"python": {"function": From, "options": {"least": 2}}},
        {"python": {"function": from_n, "options": {"least": 2}, "version": 3}},
        {"python": {"function": f"{__name__}:from_n", "options": {"least": 2}}},
        {"python": {"function": From(2).many, "batched": True}},
    ],
)
def test_the_ways_to_give_a_function(read, five, step):
    data = read(five, steps=[step])
    assert (texts_in(data), dropped(data)) == (["C", "D", "E"], {"python": 2})


def test_an_installed_function_and_a_file(read, five, tmp_path):
    write(tmp_path / "code/words.py", b"END = '!'")
    write(tmp_path / "code/ends.py", b"import words\ndef add(r): return r | {'text': r['text'] + words.END}")
    data = read(five, steps=[{"python": "copy:deepcopy"}, {"python": f"{tmp_path}/code/ends.py:add"}])
    assert texts_in(data) == ["a!", "b!", "c!", "d!", "e!"]


@pytest.mark.parametrize("format", [*FORMATS, "dataset"])
def test_every_format_may_have_its_text_made_of_other_fields(build, tmp_path, format):
    records = [{"title": "a", "body": "b"}, {"title": "c", "body": "d"}]
    source = (
        datasets.Dataset.from_list(records) if format == "dataset" else put(tmp_path / f"a.{format}", records)
    )
    data = build(source, steps=[lambda record: {"text": record["title"] + record["body"]}])
    assert texts_in(data) == ["ab", "cd"]


def test_mds_gives_whole_records(read, tmp_path):
    rows = [[b"a", b'{"n": 1}', b"\xff"], [b"b", b'{"n": 2}', b"\xff"]]
    folder = write_mds(tmp_path / "in", [rows], {"title": "str", "meta": "json", "image": "bytes"})
    steps = [{"where": "meta.n > 1"}, lambda record: {"text": record["title"] + record["image"].hex()}]
    assert texts_in(read(folder, format="mds", steps=steps)) == ["bff"]


def test_plain_text_has_the_fields_of_its_folders(read, tmp_path):
    write(tmp_path / "in/year=2024/a.txt", b"a\n")
    steps = [lambda record: record | {"text": record["text"] + record["year"]}, {"where": "year > 999"}]
    data = read(tmp_path / "in", steps=steps, job={"keep_columns": {"year": "int"}})
    assert (texts_in(data), data["train"][0]["year"]) == (["a2024"], 2024)


def scored(record):
    return record | {"score": np.float32(record["n"] / 4), "tags": np.array([1, record["n"]])}


def test_added_fields_serve_a_condition_and_kept_columns(read, five):
    steps = [scored, {"where": "score > 0.5 AND len(tags) = 2"}]
    data = read(five, steps=steps, job={"keep_columns": ["score", "n"]})
    assert [(row["n"], row["score"]) for row in data["train"]] == [(3, 0.75), (4, 1.0)]


def test_a_field_that_no_function_adds_fails_before_any_work(read, five, no_tasks):
    with pytest.raises(raypipe.ConfigError, match=r'steps\.1\.where: .*Did you mean "score"'):
        read(five, steps=[scored, {"where": "scor > 0.5"}])
    with pytest.raises(raypipe.ConfigError, match='keep_columns: no source has a field "scor"'):
        read(five, steps=[scored], job={"keep_columns": ["scor"]})
    with pytest.raises(raypipe.ConfigError, match=r"Give it, as in \{score: float\}"):
        read(five, steps=[lambda _: None], job={"keep_columns": ["score"]})


@pytest.mark.parametrize("format", ["jsonl", "parquet"])
def test_a_conversation_is_edited_before_its_template(build, tmp_path, format):
    turns = [{"role": "user", "content": "Hi"}, {"role": "assistant", "content": "Hello", "name": "a"}]
    system = {"role": "system", "content": "Be brief."}

    def built(name, messages, **more):
        source = {"path": put(tmp_path / f"{name}.{format}", [{"messages": messages}]), "kind": "messages"}
        data = build(output=tmp_path / name, sources={"chats": source}, tokenizer=SMOL, **more)
        return pieces(data["train"]), data["train"][0]["labels"].tolist()

    steps = [
        lambda record: {"messages": [system, *record["messages"]], "new": 1},
        {"where": "len(messages) = 3"},
    ]
    assert built("edited", turns, steps=steps) == built("plain", [system, *turns])


def test_a_class_is_made_once_in_each_build(read, tmp_path):
    class Noting:
        def __init__(self, log):
            with open(log, "a") as file:
                file.write("made ")

        def __call__(self, record):
            return record

    for name in "abc":
        put(tmp_path / f"in/{name}.jsonl", [{"text": name * 900}])
    for version in (1, 2):
        step = {"function": Noting, "options": {"log": tmp_path / "log"}, "version": version}
        data = read(tmp_path / "in", unit_bytes=1000, steps=[{"python": step}])
        assert (data.stats["units_built"], (tmp_path / "log").read_text()) == (3, "made " * version)


def test_options_are_not_stored(read, five, tmp_path):
    read(five, steps=[{"python": {"function": lambda record, key: record, "options": {"key": "hidden-7q"}}}])
    assert not any(
        b"hidden-7q" in path.read_bytes() for path in (tmp_path / "out").rglob("*") if path.is_file()
    )


def failing(record):
    record["n"] -= 3
    return record | {"share": 1 / record["n"]}


@pytest.mark.parametrize(
    ("settings", "message"),
    [
        ({"function": failing}, r'line 4: .*ZeroDivisionError.*in failing\n +return record \| \{"share'),
        ({"function": lambda records: list(map(failing, records)), "batched": True}, "line 4: .*in failing"),
        (
            {"function": lambda records: records[len(records) // 5 * 9 :][0], "batched": True},
            "or one of the 4",
        ),
        ({"function": lambda record: sys.exit(0)}, "line 1: .*SystemExit: 0"),
        ({"function": lambda record: record["absent"]}, "line 1: .*KeyError: 'absent'"),
        ({"function": lambda record: {}["text"]}, "line 1: .*KeyError: 'text'"),
        ({"function": lambda record: record["n"] > 0}, "returned False. Return the record"),
        ({"function": lambda record: record["text"]}, "returned 'a'.*To change the text"),
        ({"function": lambda record: {"txt": "a"}}, 'returned a record without "text"'),
        ({"function": lambda records: records[1:], "batched": True}, "a list of 4 for a list of 5"),
        ({"function": lambda records: None, "batched": True}, "returned None for a list of 5"),
        ({"function": lambda records: [*records[:4], "e"], "batched": True}, "line 5: .*returned 'e'"),
    ],
)
def test_a_failure_is_never_a_skipped_record(read, five, tmp_path, settings, message):
    with pytest.raises(raypipe.RaypipeError, match=f"(?s){message}") as error:
        read(five, "skip", steps=[{"python": settings}])
    assert str(error.value).startswith(f"{five}, line") and "sources.web.steps.0.python" in str(error.value)
    assert "raypipe/pipeline" not in str(error.value)
    assert not list(tmp_path.glob("out/.raypipe/versions/*"))


def test_a_class_that_cannot_be_made_shows_its_traceback(read, five, module):
    module("class Model:\n  def __init__(self): open('absent.bin')\n  def __call__(self, record): pass")
    with pytest.raises(raypipe.RaypipeError, match=r"(?s)cannot set up Model: FileNotFound.*open\('absent"):
        read(five, steps=[{"python": "cleaning:Model"}])


@pytest.mark.parametrize("batched", [False, True])
def test_a_record_without_the_text_that_the_function_wants_is_bad(read, tmp_path, batched):
    def doubled(record):
        record["text"] = record.pop("title", None) or record["text"] * 2
        return record

    path = put(tmp_path / "a.jsonl", [{"text": "a"}, {"title": "b"}, {"other": "c"}, {"text": "d"}])
    steps = [
        {
            "python": {
                "function": (lambda each: list(map(doubled, each))) if batched else doubled,
                "batched": batched,
            }
        }
    ]
    with pytest.raises(raypipe.RaypipeError, match=r'line 3: no field "text" \(found: other\)'):
        read(path, steps=steps)
    data = read(path, "skip", steps=steps)
    assert (texts_in(data), dropped(data), data.stats["bad_records"]) == (["aa", "b", "dd"], {}, 1)


FAULTY = """
LOG = open(__file__)
LOG.close()
CONNECTION = (line for line in "")
def two(record, other): pass
def one(record, cutoff=1): pass
def connected(record): return CONNECTION
async def later(record): pass
class Mute: pass
class Model:
    def __init__(self, cutoff): pass
    def __call__(self): pass
"""


@pytest.mark.parametrize(
    ("step", "message"),
    [
        ("cleaning.one", "expected module:function"),
        ("absent:one", "No module named 'absent'. It was sought in"),
        ("absent.py:one", "there is no file"),
        ("cleaning:on", "has no attribute 'on'"),
        ("broken:one", r"ZeroDivisionError.*broken\.py.*1 / 0"),
        ("exiting:one", "SystemExit"),
        ("cleaning:LOG", "not a function or a class"),
        ("cleaning:two", "missing a required argument: 'other'"),
        ({"function": "cleaning:one", "options": {"cutof": "hidden"}}, "'cutof'. It takes: record, cutoff"),
        ({"function": "cleaning:one", "batch": True}, 'Did you mean "batched"'),
        ("cleaning:connected", 'uses "CONNECTION".*__init__'),
        ("cleaning:later", "cannot be async"),
        ("cleaning:Mute", "no __call__"),
        ("cleaning:Model", "cannot be made: missing a required argument: 'cutoff'"),
        ({"function": "cleaning:Model", "options": {"cutoff": 1}}, "__call__ cannot be called with a record"),
    ],
)
def test_a_wrong_function_fails_before_any_work(read, five, module, no_tasks, step, message):
    module(FAULTY)
    module("1 / 0", "broken")
    module("raise SystemExit", "exiting")
    with pytest.raises(
        raypipe.ConfigError, match=rf"(?s)^sources\.web\.steps\.0\.python.*{message}"
    ) as error:
        read(five, steps=[{"python": step}])
    assert "hidden" not in str(error.value)


CLEANING = """
import functools, threading
import words
from words import Suffix

LOCK = threading.Lock()

@functools.cache
def ending():
    from extra.marks import MARK
    with LOCK:
        return Suffix().text + MARK

def clean(record):
    if record["text"] == words.FATAL:
        raise ValueError("not this one")
    words.count()
    return record | {"text": record["text"] + ending()} if words.calls else None
"""
WORDS = """
FATAL, calls, unused = "z", 0, (each for each in "")
class Suffix:
    @property
    def text(self): return "1"
def count():
    global calls
    calls += 1
"""


@pytest.mark.parametrize("executor", ["in_process", pytest.param("ray", marks=pytest.mark.full)])
def test_an_edited_module_runs_as_it_is_now(read, five, module, request, executor):
    if executor == "ray":
        with pytest.MonkeyPatch.context() as patch:
            patch.chdir(request.config.rootpath)  # so that the workers cannot import the module
            request.getfixturevalue("cluster")

    def built():
        return read(five, steps=[{"python": "cleaning:clean"}], job={"executor": executor})

    module(CLEANING)
    for suffix, mark in ("1!", "2!", "2?", "1!"):
        for path in (
            module(WORDS.replace('"1"', f'"{suffix}"'), "words"),
            module(f"MARK = {mark!r}", "extra/marks"),
        ):
            os.utime(path, (0, 0))
        assert texts_in(built()) == [letter + suffix + mark for letter in "abcde"]
    assert not {"cleaning", "words", "extra"} & sys.modules.keys()
    module(WORDS.replace('"z"', '"c"'), "words")
    with pytest.raises(raypipe.RaypipeError, match=r'(?s)line 3: .*in clean\n +raise ValueError\("not this'):
        built()


@pytest.mark.full
@pytest.mark.parametrize("executor", ["in_process", "ray"])
def test_the_console_script_finds_a_module_in_the_current_folder(five, module, tmp_path, executor):
    module("import sys\ndef odd(record): return record if record['n'] % 2 else None\ndef end(_): sys.exit(0)")
    command = (Path(sys.executable).with_name("raypipe"), "build", five, "-o", "out", "--tokenizer", GPT2)
    command += ("--set", f"executor={executor}", "--set", "ray.address=local", "--json", "--set")
    result = run(*command, "steps=[{python: 'cleaning:odd'}]")
    assert json.loads(result.stdout)["documents"] == 2, result.stderr
    result = run(*command, "steps=[{python: 'cleaning:end'}]")
    assert result.returncode == 1 and "def end(_): sys.exit(0)" in result.stderr, result.stderr


def test_a_script_that_names_itself_is_told_to_guard_its_build(five, module):
    call = f"raypipe.build({str(five)!r}, 'out', tokenizer={GPT2!r}, steps=[{{'python': 'job:same'}}])"
    module(f"import raypipe\ndef same(record): return record\n{call}", "job")
    assert 'Put that under if __name__ == "__main__"' in run(sys.executable, "job.py").stderr


@pytest.mark.parametrize(
    ("function", "source"),
    [
        (lambda records: records[::-1], {}),
        (lambda records: records.reverse() or records, {}),
        (lambda records: [dict(each) for each in reversed(records)], {"id_field": "n"}),
    ],
)
def test_a_batched_function_must_keep_the_order(read, five, function, source):
    with pytest.raises(raypipe.RaypipeError, match=r"line 1: .* must keep the order"):
        read(five, steps=[{"python": {"function": function, "batched": True}}], **source)
