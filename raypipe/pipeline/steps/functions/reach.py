"""Hashes a callable with all that it reaches: the user's code and values, and libraries by name."""

import contextlib
import dis
import hashlib
import importlib.util
import logging
import sys
from collections.abc import Iterator
from functools import cached_property
from itertools import accumulate
from types import CodeType, FunctionType, ModuleType
from typing import Any

import cloudpickle

from raypipe.libraries import if_imported
from raypipe.pipeline.steps.functions.modules import is_own, is_own_module, own_module
from raypipe.pipeline.steps.functions.pickling import reduced
from raypipe.pipeline.steps.functions.source import Sources, nested

_PLAIN = (str, int, float, complex, bool, type(None))
_PLACE = ("__file__", "__name__", "__package__")
# Of the data that Python and libraries put in a class, only these say what it does.
_CLASS_DATA = ("__slots__", "__pydantic_fields__")
_ANY_ATTRIBUTE = {"getattr", "vars", "__dict__"}


class UnpicklableError(Exception):
    def __init__(self, cause: Exception) -> None:
        super().__init__(str(cause))
        self.name: str | None = None  # of the innermost variable that holds the value


class Reach:
    def __init__(self, root: Any) -> None:
        self.sources = Sources()
        self.modules: dict[ModuleType, dict[str, Any]] = {}  # the user's, with the attributes that are used
        self.imports: dict[str, ModuleType] = {}  # those of them that a function imports when it runs
        self._names: set[str] = set()
        self._open: set[ModuleType] = set()  # any of their attributes may be used
        self._seen: dict[int, tuple[str, Any]] = {}  # it keeps each value, so that its id stays its own
        self._depth = 0
        parts = [self._hash(root)]
        while pending := sorted(self._unread_attributes(), key=lambda each: (each[0].__name__, each[1])):
            for module, name in pending:
                self.modules[module][name] = value = vars(module)[name]
                parts.append(self._variable(name, value))
        self.digest = _joined(parts)

    def _unread_attributes(self) -> Iterator[tuple[ModuleType, str]]:
        for module, used in self.modules.items():
            for name in vars(module).keys() - used.keys():
                if not name.startswith("__") and (name in self._names or module in self._open):
                    yield module, name

    def _variable(self, name: str, value: Any) -> str:
        try:
            return f"{name}={self._hash(value)}"
        except UnpicklableError as error:
            error.name = error.name or name
            raise

    def _hash(self, value: Any) -> str:
        if type(value) in _PLAIN:
            return ascii(value)
        if type(value) in (bytes, bytearray):
            return hashlib.sha256(value).hexdigest()
        if id(value) not in self._seen:
            self._seen[id(value)] = f"cycle {self._depth}", value
            self._depth += 1
            self._seen[id(value)] = _joined([type(value).__name__, *self._parts(value)]), value
            self._depth -= 1
        return self._seen[id(value)][0]

    def _parts(self, value: Any) -> list[str]:
        if type(value) in (list, tuple):
            return list(map(self._hash, value))
        if type(value) is dict:
            return [self._hash(each) for pair in value.items() for each in pair]
        if isinstance(value, set | frozenset):
            return [self._hash(type(value)), *sorted(map(self._hash, value))]
        if isinstance(value, ModuleType):
            if is_own_module(value):
                self.modules.setdefault(value, {})
            return [value.__name__]
        if isinstance(value, FunctionType) and not reduced(value):
            return self._function(value)
        if isinstance(value, type):
            return self._class(value)
        if isinstance(value, CodeType):
            return [self.sources.digest(value)]
        return list(map(self._hash, self._content(value)))

    def _function(self, function: FunctionType) -> list[str]:
        code, namespace = function.__code__, function.__globals__
        is_library = not is_own(namespace) and namespace.get("__name__") in sys.modules
        if is_library and not function.__closure__ and "<" not in code.co_qualname + code.co_filename:
            return [_library_name(namespace["__name__"], code.co_qualname)]
        variables = {key: value for key, value in vars(function).items() if not key.startswith("__")}
        for name, cell in zip(code.co_freevars, function.__closure__ or (), strict=True):
            with contextlib.suppress(ValueError):  # it is not set yet
                variables[name] = cell.cell_contents
        if is_library and "<" not in code.co_filename:  # such as a decorator's wrapper
            if _is_importable(function):
                return [_library_name(function.__module__, function.__qualname__)]
            own = _library_name(namespace["__name__"], code.co_qualname)
        else:
            own, variables = self.sources.digest(code), self._globals(code, namespace) | variables
        defaults = self._hash((function.__defaults__, function.__kwdefaults__))
        return [own, defaults, *(self._variable(name, variables[name]) for name in sorted(variables))]

    def _globals(self, code: CodeType, namespace: dict[str, Any]) -> dict[str, Any]:
        found = {}
        for each in nested(code):
            self._names.update(each.co_names)
            steps = [step for step in dis.get_instructions(each) if step.opname != "EXTENDED_ARG"]
            for at, step in enumerate(steps):
                if step.opname == "IMPORT_NAME":
                    self._import("." * steps[at - 2].argval + step.argval, steps[at - 1].argval, namespace)
                elif step.opname in ("LOAD_GLOBAL", "LOAD_NAME") and step.argval in namespace:
                    found[step.argval] = namespace[step.argval]
        if any(_ANY_ATTRIBUTE.intersection(each.co_names) for each in nested(code)):
            self._open.update(filter(is_own_module, found.values()))
        return {name: value for name, value in found.items() if name not in _PLACE}

    def _import(self, name: str, members: tuple[str, ...] | None, namespace: dict[str, Any]) -> None:
        with contextlib.suppress(ImportError):  # the function will raise it too
            name = importlib.util.resolve_name(name, namespace.get("__package__"))
        packages = accumulate(name.split("."), "{}.{}".format)
        for each in (*packages, *(f"{name}.{member}" for member in members or ())):
            if module := own_module(each):
                self.imports[each] = module
                self.modules.setdefault(module, {})

    def _class(self, kind: type) -> list[str]:
        home = sys.modules.get(kind.__module__)
        is_builtin = not kind.__flags__ & 1 << 9  # not a heap type
        if is_builtin or (not is_own_module(home) and _is_importable(kind)):
            return [_library_name(kind.__module__, kind.__qualname__)]
        members = {
            name: value
            for name, value in vars(kind).items()
            if name not in ("_abc_impl", "__dict__", "__weakref__", "__signature__", "__annotate_func__")
            and (
                not name.startswith("__")
                or name in _CLASS_DATA
                or hasattr(value, "__get__")
                or callable(value)
            )
        }
        ancestry = self._hash((type(kind), *kind.__bases__))
        return [kind.__name__, ancestry, *(self._variable(name, members[name]) for name in sorted(members))]

    def _content(self, value: Any) -> list[Any]:
        """What pickle would store, unless that differs from one process to the next."""
        if isinstance(value, logging.Logger):
            return []
        if isinstance(value, property):
            return [value.fget, value.fset, value.fdel]
        if isinstance(value, cached_property):
            return [value.func]
        if type(value).__module__.startswith("numba.") and hasattr(value, "py_func"):
            return [value.py_func, getattr(value, "targetoptions", None)]
        if (torch := if_imported("torch")) and isinstance(value, torch.Tensor):
            data = value.detach().cpu().to_dense().contiguous().flatten().view(torch.uint8).numpy()
            return [str(value.dtype), tuple(value.shape), data.tobytes()]
        try:
            reducer = cloudpickle.Pickler.dispatch_table.get(type(value))
            stored = reduced(value) or (reducer(value) if reducer else value.__reduce_ex__(4))
        except Exception as error:
            raise UnpicklableError(error) from error
        if isinstance(stored, str):
            return [_library_name(getattr(value, "__module__", None) or "", stored)]
        return [
            list(each) if isinstance(each, Iterator) and at > 2 else each for at, each in enumerate(stored)
        ]


def _is_importable(value: Any) -> bool:
    found: Any = sys.modules.get(value.__module__)
    for name in value.__qualname__.split("."):
        found = getattr(found, name, None)
    return found is value and not is_own_module(sys.modules[value.__module__])


def _library_name(module: str, name: str) -> str:
    """Without its submodule, which is the library's to change."""
    return f"{module.partition('.')[0]}:{name}"


def _joined(parts: list[str]) -> str:
    return hashlib.sha256("\n".join(parts).encode()).hexdigest()[:32]
