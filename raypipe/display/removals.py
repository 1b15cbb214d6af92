"""The results of `removed` and `find`."""

import json
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from typing import Any

import pyarrow as pa

from raypipe.display.words import one_line

_LINES_AT_ONCE, _SHOWN_ROWS = 4096, 10


def _portions(tables: Iterable[pa.Table]) -> Iterator[list[dict[str, Any]]]:
    return (batch.to_pylist() for table in tables for batch in table.to_batches(_LINES_AT_ONCE) if len(batch))


def removed_text(columns: Sequence[str], tables: Iterable[pa.Table]) -> Iterator[str]:
    """With tabs between the cells, since their widths are not known ahead."""
    yield "\t".join(columns)
    for rows in _portions(tables):
        yield "\n".join(
            "\t".join("" if cell is None else one_line(str(cell)) for cell in row.values()) for row in rows
        )


def removed_json(
    place: str, version: int, tables: Iterable[pa.Table], warning: Callable[[], str | None]
) -> Iterator[str]:
    """One object, with a line for each removal. `warning` is asked once the tables are read."""
    yield f'{{\n  "output": {json.dumps(place)},\n  "version": {version},\n  "removed": ['
    held = ""  # until it is known whether a comma follows
    for rows in _portions(tables):
        if held:
            yield f"{held},"
        held = ",\n".join(f"    {json.dumps(row)}" for row in rows)
    if held:
        yield held
    yield f'  ],\n  "warnings": {json.dumps(list(filter(None, [warning()])))}\n}}'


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
