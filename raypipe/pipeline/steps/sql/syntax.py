"""An expression as DuckDB's parser sees it, and the things that it may not hold."""

import json
import re
from collections.abc import Iterator
from functools import cache
from typing import Any

from raypipe.pipeline.steps.sql.engine import SqlError, query

Node = dict[str, Any]

_REFUSED = {
    "SUBQUERY": "a subquery. To look in a list, write list_contains(tags, 'news')",
    "WINDOW": "a window function",
    "STAR": "* or COLUMNS",
    "PARAMETER": "a parameter",
    "POSITIONAL_REFERENCE": "a field's position",
}
# They read the clock or the installation, though DuckDB does not call them volatile.
_UNSTABLE = re.compile(
    r"(get_)?current_\w+|pg_\w+|txid_current|transaction_timestamp|now|today|age|ago|version|getvariable"
)
_CLOCKS = ("current_date", "current_time", "current_timestamp", "localtime", "localtimestamp")


def _serialized(expression: str) -> Node:
    return json.loads(query("SELECT json_serialize_sql(?::VARCHAR)", f"SELECT {expression}")[0])


@cache
def _frame() -> Node:
    return _serialized("1")


def _around(expressions: list[Node]) -> Node:
    (statement,) = _frame()["statements"]
    return _frame() | {"statements": [statement | {"node": statement["node"] | {"select_list": expressions}}]}


def parse(text: str) -> Node:
    tree = _serialized(text)
    if tree["error"]:
        raise SqlError(f"it is not valid SQL: {tree['error_message']}.")
    found = tree["statements"][0]["node"].get("select_list", [])
    if len(found) != 1 or found[0]["alias"] or _selected(tree) != _selected(_around(found)):
        raise SqlError("expected one condition and nothing after it, such as lang = 'en' AND score > 0.5.")
    _check(found[0])
    return found[0]


def _selected(tree: Node) -> str:
    return query("SELECT json_deserialize_sql(?::JSON)", json.dumps(tree))[0]


def render(node: Node) -> str:
    return _selected(_around([node])).removeprefix("SELECT ")


def children(parent: Node | list[Any]) -> Iterator[Node]:
    for value in parent.values() if isinstance(parent, dict) else parent:
        if isinstance(value, dict) and "class" in value:
            yield value
        elif isinstance(value, dict | list):
            yield from children(value)


def text_constant(node: Node) -> str | None:
    quoted = re.fullmatch(r"(?s)'(.*)'", render(node)) if node["class"] == "CONSTANT" else None
    return quoted[1].replace("''", "'") if quoted else None


@cache
def _volatile() -> frozenset[str]:
    names = query("SELECT function_name FROM duckdb_functions() WHERE stability = 'VOLATILE'")
    return frozenset(names) - {"error"}


def _check(node: Node) -> None:
    if refused := _REFUSED.get(node["class"]):
        raise SqlError(f"a condition sees one record, and cannot hold {refused}.")
    function, column = node.get("function_name", "").lower(), ".".join(node.get("column_names", ())).lower()
    if column in _CLOCKS or (function and (_UNSTABLE.fullmatch(function) or function in _volatile())):
        raise SqlError(
            f"{column or function} would make one build differ from the next. "
            "Write out a date. For a sample, write md5_number(id::VARCHAR) % 10 = 0."
        )
    if function and node.get("schema") not in (None, "", "main"):
        raise SqlError(f"write {function}({node['schema']}), not {node['schema']}.{function}().")
    for child in children(node):
        _check(child)
