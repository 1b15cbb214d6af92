"""The hash of one function's code.

It is that of the syntax tree, which holds across Python versions. But a file may have changed since it was
imported, so its text counts only if it compiles to the code that runs. Otherwise the bytecode is hashed.
"""

import __future__

import ast
import contextlib
import copy
import linecache
import warnings
from collections.abc import Iterator
from types import CodeType
from typing import Any

from raypipe.hashing import digest

_Function = ast.FunctionDef | ast.AsyncFunctionDef | ast.Lambda
_IGNORED = ("annotation", "returns", "type_comment", "kind", "ctx")
_ANNOTATIONS = __future__.annotations.compiler_flag
_MARK = "function "  # no name in a program has a space


def nested(code: CodeType) -> Iterator[CodeType]:
    """It and all that are defined inside it."""
    yield code
    for constant in code.co_consts:
        if isinstance(constant, CodeType):
            yield from nested(constant)


def _bytecode(value: Any) -> str:
    """Without file names and line numbers."""
    if isinstance(value, frozenset):
        return repr({"set": sorted(map(_bytecode, value))})
    if isinstance(value, tuple):
        return repr(list(map(_bytecode, value)))
    if not isinstance(value, CodeType):
        return repr(value)
    arguments = value.co_argcount, value.co_posonlyargcount, value.co_kwonlyargcount
    names = value.co_names, value.co_varnames, value.co_freevars, value.co_cellvars
    parts = value.co_code, value.co_exceptiontable, value.co_consts, value.co_flags & ~_ANNOTATIONS
    return digest(_bytecode((arguments, names, parts)).encode())


def _syntax(node: Any) -> Any:
    """Without empty fields, which come and go with Python's versions, and without docstrings."""
    if isinstance(node, list):
        is_remark = (isinstance(each, ast.Expr) and isinstance(each.value, ast.Constant) for each in node)
        return [_syntax(each) for each, skip in zip(node, is_remark, strict=True) if not skip]
    if not isinstance(node, ast.AST):
        return ascii(node)
    fields = ((name, value) for name, value in sorted(ast.iter_fields(node)) if name not in _IGNORED)
    return type(node).__name__, [(name, _syntax(value)) for name, value in fields if value not in (None, [])]


def _functions(tree: ast.Module, flags: int) -> Iterator[tuple[CodeType, _Function]]:
    """A copy in which each function has a numbered argument tells which code came from which node."""
    marked = copy.deepcopy(tree)
    nodes = [node for node in ast.walk(tree) if isinstance(node, _Function)]
    for number, node in enumerate([node for node in ast.walk(marked) if isinstance(node, _Function)]):
        node.args.kwonlyargs.append(ast.copy_location(ast.arg(f"{_MARK}{number}"), node))
        node.args.kw_defaults.append(None)
    flags |= ast.PyCF_ALLOW_TOP_LEVEL_AWAIT
    codes = (nested(compile(each, "", "exec", flags, dont_inherit=True)) for each in (tree, marked))
    for code, twin in list(zip(*codes, strict=True)):
        for name in (name for name in twin.co_varnames if name.startswith(_MARK)):
            yield code, nodes[int(name.removeprefix(_MARK))]


class Sources:
    """Reads each file once."""

    def __init__(self) -> None:
        self.lines: dict[tuple[str, int], str] = {}  # of the functions so far, for tracebacks
        self._files: dict[tuple[str, int], dict[str, list[tuple[CodeType, _Function]]]] = {}

    def digest(self, code: CodeType) -> str:
        file, bytecode = code.co_filename, _bytecode(code)
        if (key := (file, code.co_flags & _ANNOTATIONS)) not in self._files:
            self._files[key] = self._read(*key)
        if not (found := self._files[key].get(bytecode)):
            return bytecode
        in_place = [node for each, node in found if each.co_firstlineno == code.co_firstlineno]
        for node in in_place[:1]:
            for number in range(node.lineno, (node.end_lineno or 0) + 1):
                self.lines[file, number] = linecache.getline(file, number)
        return digest(repr(_syntax((in_place or [found[0][1]])[0])).encode())

    def _read(self, file: str, flags: int) -> dict[str, list[tuple[CodeType, _Function]]]:
        found: dict[str, list[tuple[CodeType, _Function]]] = {}
        linecache.checkcache(file)
        with contextlib.suppress(SyntaxError, ValueError, RecursionError), warnings.catch_warnings():
            warnings.simplefilter("ignore")
            whole = ast.parse("".join(linecache.getlines(file)))
            # A notebook compiles each statement alone, and that can give other bytecode.
            for tree in (whole, *(ast.Module([statement], []) for statement in whole.body)):
                for code, node in _functions(tree, flags):
                    found.setdefault(_bytecode(code), []).append((code, node))
        return found
