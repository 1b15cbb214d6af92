"""The reference pages, as Markdown."""

import argparse
import json
from collections.abc import Iterable
from typing import get_type_hints

import raypipe
from raypipe import options
from raypipe.cli.arguments import parser
from reference.keys import SECTIONS, Key, keys_of
from reference.schema import Schema, forms

_MADE = "<!-- Written by `make reference` from the code. Edit the code, not this page. -->"
_OF_LOADER = {"loader": options.LoaderOptions, "stream": options.StreamOptions, "phase": options.PhaseOptions}


def commands() -> str:
    parts = [
        "# Commands",
        "Results go to standard output, and progress and errors to standard error. The exit status is 0 for "
        "success, 1 if the run failed, and 2 if an argument or a setting is wrong. Each command is also a "
        "[Python function](api.md) of the same name.",
    ]
    (choices,) = (each for each in parser()._actions if isinstance(each, argparse._SubParsersAction))
    for name, command in choices.choices.items():
        rows = [(f"`{_spelled(each)}`", each.help) for each in command._actions if each.dest != "help"]
        rows.sort(key=lambda row: (row[0].startswith("`-"), row[0] == "`--json`"))
        example = f"```sh\n{command.epilog.removeprefix('Example: ')}\n```"
        parts += [f"## {name}", command.description, example, _table(("Argument", "Meaning"), rows)]
    return _page(parts)


def _spelled(action: argparse.Action) -> str:
    value = "" if action.nargs == 0 else str(action.metavar or action.dest.upper())
    return f"{', '.join(action.option_strings)} {value}{' ...' * (action.nargs in ('+', '*'))}".strip()


def job_keys() -> str:
    parts = [
        "# Keys of a job",
        "These are the keys of a job's YAML file, and the keywords of `raypipe.build`. "
        "[Configuration](../configuration.md) shows how to write one, and how an editor can check it with "
        "[the JSON Schema](job.schema.json).",
    ]
    for section, (title, _) in SECTIONS.items():
        parts += [] if title in _OF_LOADER else [f"## {title}", _keys(keys_of(section))]
    return _page(parts)


def loader_settings() -> str:
    parts = [
        "# Settings of the loader",
        "These are the keywords of `raypipe.dataloader`, and the keys of its YAML file. "
        "[The loader](../loader.md) shows how to use them.",
    ]
    for title, section in _OF_LOADER.items():
        types = get_type_hints(raypipe.dataloader) if title == "loader" else None
        parts += [f"## {title}", _keys(keys_of(section, types))]
    return _page(parts)


def _keys(keys: list[Key]) -> str:
    def default(key: Key) -> str:
        shown = "" if key.default is None else "`" + json.dumps(key.default).replace('"', "") + "`"
        return "required" if key.is_required else shown

    rows = ((f"`{key.name}`", _values(forms(key.type)), default(key), key.description) for key in keys)
    return _table(("Key", "Values", "Default", "Meaning"), rows)


def _values(schemas: list[Schema]) -> str:
    def named(form: Schema) -> str:
        if title := form.get("$ref", "").rpartition("/")[2]:
            return f"[{title}]({'loader-settings.md' * (title == 'loader')}#{title})"
        if "enum" in form:
            return ", ".join(f"`{each}`" for each in form["enum"])
        if "items" in form:
            is_repeat = all(each in schemas for each in form["items"]["anyOf"])
            return "a list of these" if is_repeat else f"a list of ({_values(form['items']['anyOf'])})"
        if inner := form.get("additionalProperties"):
            return "a mapping" if inner["anyOf"] == [{}] else f"names, each with ({_values(inner['anyOf'])})"
        kind: str = form.get("type", "any")
        return {"string": "text", "boolean": "`true`, `false`"}.get(kind, kind)

    return ", ".join(named(form) for form in schemas if form != {"type": "null"})


def _table(header: tuple[str, ...], rows: Iterable[tuple[str, ...]]) -> str:
    lines = (header, ("---",) * len(header), *rows)
    return "\n".join(f"| {' | '.join(cells)} |" for cells in lines)


def _page(parts: list[str]) -> str:
    return "\n\n".join([parts[0], _MADE, *parts[1:]]) + "\n"
