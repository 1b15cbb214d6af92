"""Record the public interface of the raypipe that Python imports, for tests to compare later code with.

PYTHONPATH=CHECKOUT_OF_A_RELEASE python scripts/record_interface.py FOLDER

It writes stubs of the public names for griffe, and facts.txt with a line for each flag, key and default.
"""

import argparse
import pkgutil
import sys
from collections.abc import Iterator
from pathlib import Path
from typing import Any, Literal, get_args, get_origin

import griffe
from pydantic import BaseModel

import raypipe
from raypipe.cli.arguments import parser
from raypipe.config import LoaderConfig

PACKAGE = Path(raypipe.__file__).parent
_INTEGRATIONS = (f"integrations.{name}" for name in ("lightning", "megatron", "olmo", "torchtitan"))
_PROTOCOLS = ("__init__", "__getitem__", "__iter__", "__len__")
_COUNTS: dict[Any, list[Any]] = {None: [1], "?": [0, 1], "+": [1, "more"], "*": [0, 1, "more"]}
_MODULES = ("options", "results", *_INTEGRATIONS)


def stub(item: Any, name: str) -> Iterator[str]:
    if item.is_function:
        parameters = ", ".join(_parameters(item))
        yield f"def {name}({parameters}): ..."
    elif item.is_class:
        yield f"class {name}:"
        for inner, member in item.all_members.items():
            # The constructors of these are not for users.
            is_private = inner == "__init__" and name in ("Dataset", "Split", "Loader")
            if not is_private and (not inner.startswith("_") or inner in _PROTOCOLS):
                yield from (f"    {line}" for line in stub(member, inner))
        yield "    pass"
    elif item.is_attribute:
        yield f"{name}: object"


def _parameters(function: Any) -> Iterator[str]:
    has_star = False
    for each in function.parameters:
        stars = {"variadic positional": "*", "variadic keyword": "**"}.get(each.kind.value, "")
        if each.kind.value == "keyword-only" and not has_star:
            yield "*"
        has_star |= stars == "*" or each.kind.value == "keyword-only"
        name = {"*": "*args", "**": "**kwargs"}.get(stars, each.name)  # no caller can use their names
        yield name + ("" if stars or each.default is None else f"={each.default}")


def flags() -> Iterator[str]:
    (choices,) = (each for each in parser()._actions if isinstance(each, argparse._SubParsersAction))
    for name, command in {"": parser(), **choices.choices}.items():
        actions = [each for each in command._actions if not isinstance(each, argparse._SubParsersAction)]
        positions = (f"argument {number}" for number in range(1, 100))
        for action in actions:
            for label in action.option_strings or [next(positions)]:
                place = " ".join(filter(None, ["raypipe", name, label]))
                yield from (f"{place} takes {count}" for count in _COUNTS.get(action.nargs, [action.nargs]))
                yield f"{place} defaults to {action.default}"
                if action.required and action.nargs != "*":
                    yield f"{place} is required in raypipe {name}"
        yield f"raypipe {name} exists"


def keys(model: type[BaseModel], section: str) -> Iterator[str]:
    yield f"{section} exists"
    for name, field in model.model_fields.items():
        yield from _accepted(field.annotation, key := f"{section}.{name}")
        if field.is_required():
            yield f"{key} is required in {section}"
        elif not field.default_factory and not isinstance(field.default, BaseModel):
            yield f"{key} defaults to {field.default!r}"


def _accepted(kind: Any, key: str) -> Iterator[str]:
    if get_origin(kind) is Literal:
        yield from (f"{key} accepts {value!r}" for value in get_args(kind))
    elif get_args(kind):
        yield from (fact for each in get_args(kind) for fact in _accepted(each, key))
    elif isinstance(kind, type) and issubclass(kind, BaseModel):
        yield from keys(kind, key)
    elif isinstance(kind, type):
        yield f"{key} accepts {kind.__name__}"


def steps() -> Iterator[str]:
    """A release may have none."""
    if (PACKAGE / "config/steps.py").exists():
        for name, place in pkgutil.resolve_name("raypipe.config.steps:STEPS").items():
            yield from keys(pkgutil.resolve_name(f"raypipe.pipeline.steps.{place}").Settings, f"steps.{name}")


def bases() -> Iterator[str]:
    """Those that a program may rely on, as when it catches a ValueError."""
    for name in raypipe.__all__:
        for base in getattr(getattr(raypipe, name), "__mro__", ())[1:-1]:
            if base.__name__ in raypipe.__all__ or not base.__module__.startswith("raypipe"):
                yield f"raypipe.{name} is a {base.__name__}"


def main(folder: Path) -> None:
    package = griffe.load("raypipe", search_paths=[PACKAGE.parent], try_relative_path=False)
    modules = {"__init__": package}
    modules |= {name: package[name] for name in _MODULES if name.partition(".")[0] in package.modules}
    for name, module in modules.items():
        names = [str(each) for each in module.exports or () if not module[str(each)].is_module]
        lines = [f"__all__ = {names}", *(line for each in names for line in stub(module[each], each))]
        (file := folder / "raypipe" / f"{name.replace('.', '/')}.py").parent.mkdir(
            parents=True, exist_ok=True
        )
        (file.parent / "__init__.py").touch()
        file.write_text("\n".join(lines) + "\n")
    facts = {*flags(), *keys(raypipe.Config, "job"), *keys(LoaderConfig, "loader"), *steps(), *bases()}
    (folder / "facts.txt").write_text("".join(f"{fact}\n" for fact in sorted(facts)))


if __name__ == "__main__":
    main(Path(sys.argv[1]) if len(sys.argv) == 2 else sys.exit(__doc__))
