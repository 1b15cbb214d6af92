"""What an editor and a type checker see of the options, against what the config takes."""

import inspect
import json
import re
import sys
from typing import Literal, get_args, get_origin, get_type_hints

import griffe
import pytest

import raypipe
from raypipe import options
from raypipe.config import LoaderConfig, loader
from tests.support import REPOSITORY, run

FUNCTIONS = [name for name in raypipe.__all__ if inspect.isfunction(getattr(raypipe, name))]


@pytest.fixture
def keys(monkeypatch):
    monkeypatch.syspath_prepend(REPOSITORY / "scripts")
    from reference import keys

    return keys


def literals(kind):
    return set(get_args(kind)) if get_origin(kind) is Literal else set().union(*map(literals, get_args(kind)))


def documented(function):
    sections = griffe.Docstring(function.__doc__).parse("google", warnings=False)
    found = (each for section in sections if section.kind.value == "parameters" for each in section.value)
    return {each.name.lstrip("*"): " ".join(each.description.split()) for each in found}


def test_each_section_has_the_keys_and_choices_of_its_model(keys):
    unstored = {*loader._UNSTORED, *loader._OF_ONE_RUN, "split"}
    for section, (title, model) in keys.SECTIONS.items():
        types, fields = get_type_hints(section), model.model_fields
        assert types.keys() - {"name"} == fields.keys() - {"name"} - (
            unstored if title == "loader" else set()
        )
        for name in types.keys() & fields.keys() - {"steps", "dedup"}:  # those have short forms
            assert literals(types[name]) == literals(fields[name].annotation), f"{title}.{name}"


@pytest.mark.parametrize(
    ("function", "model"), [(raypipe.build, raypipe.Config), (raypipe.dataloader, LoaderConfig)]
)
def test_each_key_is_a_keyword_with_the_models_text_and_default(keys, function, model):
    texts, types = documented(function), get_type_hints(function)
    for name, text in keys.descriptions(model).items():
        assert texts[name].startswith(text), name
        assert literals(types[name]) >= literals(model.model_fields[name].annotation), name
        if default := re.search(r"Default: `(.*)`\.$", texts[name]):
            assert json.loads(default[1]) == keys._default(model.model_fields[name])
    assert keys.descriptions(model).keys() == model.model_fields.keys()


def test_plan_and_submit_take_the_types_that_build_does():
    assert get_type_hints(options.JobOptions).items() <= get_type_hints(raypipe.build).items()


@pytest.mark.parametrize("name", FUNCTIONS)
def test_every_argument_is_described(name):
    function = getattr(raypipe, name)
    assert list(documented(function)) == list(inspect.signature(function).parameters)


PROGRAM = """
from pathlib import Path
import raypipe

data = raypipe.build(Path("in"), "out", tokenizer="gpt2", dedup="near", packing={"strategy": "concat"})
raypipe.build([{"text": "a"}], "out", steps=[{"where": "n > 1"}, "gopher_quality", lambda record: record])
raypipe.build(sources={"a": data, "b": {"path": ["x"], "id_field": "id"}}, splits={"train": {"tokens": "1b"}})
raypipe.dataloader(data, batch_size=8, shuffle="blocks", phases=[{"until_step": 9, "weights": {"a": 1}}])
tokens: int = data.stats.tokens + raypipe.plan("in", "out", seed=1).tokens + raypipe.gc("out")["bytes"]
is_sound: bool = raypipe.verify(data).ok
raypipe.build("in", "out", dedup="fuzzy")  # wrong
raypipe.build("in", "out", packing={"length": 8})  # wrong
raypipe.build(5, "out")  # wrong
raypipe.plan("in", "out", sead=1)  # wrong
raypipe.dataloader(data, batchsize=8)  # wrong
raypipe.dataloader(data, batch_size="8")  # wrong
raypipe.gc("out").byts  # wrong
rows: str = raypipe.verify("out").rows  # wrong
"""


@pytest.mark.full
def test_mypy_finds_the_mistakes_of_a_program_and_no_others(tmp_path):
    (program := tmp_path / "program.py").write_text(PROGRAM)
    result = run(sys.executable, "-m", "mypy", "--follow-imports=silent", program, cwd=REPOSITORY)
    found = {int(line) for line in re.findall(r"program\.py:(\d+): error", result.stdout)}
    assert found == {n for n, line in enumerate(PROGRAM.split("\n"), 1) if line.endswith("# wrong")}, (
        result.stdout
    )
