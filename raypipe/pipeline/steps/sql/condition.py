"""A condition with a slot for each mention of a field, and what the condition expects there."""

import re
from collections.abc import Collection, Iterator
from dataclasses import dataclass
from typing import Self

from raypipe.pipeline.steps.sql.engine import SqlError, query
from raypipe.pipeline.steps.sql.syntax import Node, children, parse, render, text_constant

_SLOT = re.compile(r"raypipe_slot_(\d+)")
_NUMBER = re.compile(r"U?(TINY|SMALL|BIG|HUGE)INT|U?INTEGER|FLOAT|DOUBLE|DECIMAL\(.*\)")
_FRACTION = re.compile(r"\s*[-+]?(\d*\.\d+([eE][-+]?\d+)?|\d+\.?[eE]-\d+)\s*")
_NO_TYPE = '"NULL"'
_LOGIC = ("CONJUNCTION_AND", "CONJUNCTION_OR", "OPERATOR_NOT")
_ORDERING = ("COMPARE_LESS", "COMPARE_GREATER", "COMPARE_BETWEEN")


@dataclass
class Slot:
    field: str
    column: str
    kind: str | None = None  # as `lookup` takes it: "int" is any number
    is_strict: bool = False  # whether another kind of value is an error, where DuckDB would guess
    as_float: bool = False  # beside '0.5', which DuckDB would round to compare it with an integer
    null: str = "NULL"  # with a type, if a function cannot do without


@dataclass(frozen=True)
class Condition:
    template: str
    slots: list[Slot]
    keys: frozenset[str]  # those that it takes from objects in lists

    @classmethod
    def of(cls, text: str) -> Self:
        """Raises SqlError."""
        root, analysis = parse(text), _Analysis()
        analysis.make_slots(root, None, frozenset())
        analysis.type_nulls(root)
        condition = cls(render(root), analysis.slots, frozenset(analysis.keys))
        query(f"SELECT 1 WHERE ({condition.sql(())}) IS NULL")  # WHERE takes no aggregate or unnest
        if (kind := analysis.type_of(root)) not in ("BOOLEAN", _NO_TYPE):
            raise SqlError(f"it gives {kind}, not true or false. Compare that with something.")
        analysis.find_kinds()
        analysis.find_quoted_fractions(root)
        return condition

    def sql(self, columns: Collection[str]) -> str:
        """The slots that have no column are null."""
        return _filled(self.template, self.slots, columns)


def _filled(template: str, slots: list[Slot], columns: Collection[str] = ()) -> str:
    return _SLOT.sub(lambda at: at[0] if at[0] in columns else f"({slots[int(at[1])].null})", template)


def _path(node: Node) -> list[str]:
    """Of a.b or a['b']. For any other node it is empty."""
    if node["type"] in ("ARRAY_EXTRACT", "STRUCT_EXTRACT"):
        outer, key = _path(node["children"][0]), text_constant(node["children"][1])
        return [*outer, key] if outer and key else []
    return node.get("column_names", [])


def _descendants(node: Node) -> Iterator[Node]:
    yield node
    for child in children(node):
        yield from _descendants(child)


class _Analysis:
    def __init__(self) -> None:
        self.slots: list[Slot] = []
        self.keys: set[str] = set()
        self._places: list[tuple[Node, Node | None]] = []  # each slot's node and its parent

    def make_slots(self, node: Node, parent: Node | None, parameters: frozenset[str]) -> None:
        if (path := _path(node)) and path[0].lower() in parameters:
            self.keys.update(path[1:])
        elif path:
            self.slots.append(slot := Slot(".".join(path), f"raypipe_slot_{len(self.slots)}"))
            self._places.append((node, parent))
            column = parse(slot.column) | {"alias": node["alias"]}
            node.clear()
            node.update(column)
        elif node["class"] == "LAMBDA" and node["expr"]["class"] != "CONSTANT" and parent:  # not JSON's ->
            own = {name.lower() for each in _descendants(node["lhs"]) for name in _path(each)}
            self.make_slots(node["expr"], node, parameters | own)
        else:
            if node["type"] in ("ARRAY_EXTRACT", "STRUCT_EXTRACT"):
                node["type"] = "ARRAY_EXTRACT"  # the same, but it takes a null
                self.keys.update(filter(None, [text_constant(node["children"][1])]))
            for child in children(node):
                self.make_slots(child, node, parameters)

    def type_of(self, node: Node) -> str | None:
        """With all fields null. None if DuckDB refuses it."""
        try:
            return query(f"SELECT typeof({_filled(render(node), self.slots)})")[0]
        except SqlError:
            return None

    def type_nulls(self, node: Node) -> None:
        """DuckDB cannot choose a function for year(NULL), and yet a record may lack its date."""
        if node["class"] == "LAMBDA" or self.type_of(node):
            return
        for child in children(node):
            self.type_nulls(child)
        below = (self.slots[int(number)] for number in _SLOT.findall(render(node)))
        untyped = [slot for slot in below if slot.null == "NULL"]
        for null in ("NULL", "NULL::TIMESTAMP", "NULL::DOUBLE", "NULL::VARCHAR", "NULL::VARCHAR[]", "NULL"):
            for slot in untyped:
                slot.null = null
            if self.type_of(node):
                return

    def find_kinds(self) -> None:
        for slot, (node, parent) in zip(self.slots, self._places, strict=True):
            if parent is None or parent["type"] in _LOGIC:
                slot.kind = "bool"
            elif parent["type"].startswith(("COMPARE_", "OPERATOR_COALESCE")):
                types = {self.type_of(other) or "" for other in children(parent) if other is not node}
                if any(map(_NUMBER.fullmatch, types)):
                    slot.kind, slot.is_strict = "int", True
                elif "BOOLEAN" in types:
                    slot.kind = "bool"
                elif types == {_NO_TYPE} and parent["type"].startswith(_ORDERING):
                    slot.kind = "int"
            elif not self._takes(parent, slot, "VARCHAR") and self._takes(parent, slot, "BIGINT"):
                slot.kind = "int"

    def find_quoted_fractions(self, root: Node) -> None:
        for node in _descendants(root):
            if any(_FRACTION.fullmatch(text_constant(child) or "") for child in children(node)):
                for number in _SLOT.findall(render(node)) if node["type"].startswith("COMPARE_") else ():
                    self.slots[int(number)].as_float = True

    def _takes(self, parent: Node, slot: Slot, kind: str) -> bool:
        null, slot.null = slot.null, f"NULL::{kind}"
        takes = self.type_of(parent) is not None
        slot.null = null
        return takes
