"""The results of `removed` and `find`."""

import json
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from itertools import islice
from typing import Any

from raypipe.display.words import one_line

_LINES_AT_ONCE, _SHOWN_ROWS = 4096, 10

Removals = Iterable[Mapping[str, Any]]


def _portions(removals: Removals) -> Iterator[Removals]:
    rest = iter(removals)
    while portion := list(islice(rest, _LINES_AT_ONCE)):
        yield portion


def removed_text(columns: Sequence[str], removals: Removals) -> Iterator[str]:
    """With tabs between the cells, since their widths are not known ahead."""
    yield "\t".join(columns)
    for rows in _portions(removals):
        yield "\n".join(
            "\t".join("" if cell is None else one_line(str(cell)) for cell in row.values()) for row in rows
        )


def removed_json(
    place: str, version: int, removals: Removals, warnings: Callable[[], list[str]]
) -> Iterator[str]:
    """One object, with a line for each removal. `warnings` is called once all are read."""
    yield f'{{\n  "output": {json.dumps(place)},\n  "version": {version},\n  "removed": ['
    held = ""  # until it is known whether a comma follows
    for rows in _portions(removals):
        if held:
            yield f"{held},"
        held = ",\n".join(f"    {json.dumps(row)}" for row in rows)
    if held:
        yield held
    yield f'  ],\n  "warnings": {json.dumps(warnings())}\n}}'


def found_text(records: Iterable[Mapping[str, Any]]) -> str:
    return "\n".join(one_line(line) for record in records for line in _found(record))


def _found(record: Mapping[str, Any]) -> Iterator[str]:
    outcome = {"bad": "a bad record", "not_found": "not found"}.get(record["status"], record["status"])
    if rows := record["rows"]:
        more = f" and {len(rows) - _SHOWN_ROWS:,} more (see --json)" * (len(rows) > _SHOWN_ROWS)
        numbers = ", ".join(map(str, rows[:_SHOWN_ROWS]))
        outcome += f" in {record['split']}, row{'s' * (len(rows) > 1)} {numbers}{more}"
    if record["reason"]:
        outcome += f" as {record['reason']}"
    yield f"{record['id']}: {outcome}"
    if record["file"]:
        yield f"  from    {record['file']}, record {record['record']}, in the source {record['source']}"
    yield from (f"  {key:<7} {record[key]}" for key in ("detail", "match") if record[key] is not None)
