"""Pickles the user's own code by value, so that a worker runs what was hashed and needs none of its files."""

import contextlib
import functools
import io
import marshal
import os
import random
import sys
import threading
from collections.abc import Callable, Mapping
from types import CodeType, FunctionType, ModuleType
from typing import Any, cast

import cloudpickle

from raypipe.pipeline.steps.functions.modules import is_own_module

_CACHED = type(functools.cache(len))
_LOCKS = {type(threading.Lock()): False, type(threading.RLock()): True}
_IDENTITY = ("__name__", "__package__", "__path__", "__file__")
# Each process has its own. The environment also holds secrets.
_OF_THE_PROCESS = {
    id(vars(module)[name]): (module, name) for module, name in ((os, "environ"), (random, "_inst"))
}
_DISPATCHING = cast(FunctionType, functools.singledispatch(len)).__code__
_registering = threading.Lock()


class _Module:
    """Stands for one of the user's, and shares its globals with the functions from it."""

    def __init__(self, namespace: dict[str, Any]) -> None:
        self.__dict__ = namespace
        self.__spec__ = None


def _cached(function: Callable[..., Any], parameters: dict[str, Any]) -> Any:
    return functools.lru_cache(**parameters)(function)


def _register(function: Any, registry: dict[type, Callable[..., Any]]) -> None:
    for kind, each in registry.items():
        function.register(kind, each)


def _lock(is_reentrant: bool) -> Any:
    return threading.RLock() if is_reentrant else threading.Lock()


def reduced(value: Any) -> tuple[Any, ...] | None:
    """For what pickle would refuse, or would look up in a module that the workers lack."""
    is_dispatching = type(value) is FunctionType and value.__code__ is _DISPATCHING
    if is_dispatching or type(value) is _CACHED:
        wrapper: Any = value
        if (home := sys.modules.get(wrapper.__module__)) and not is_own_module(home):
            return None
        if is_dispatching:  # the registry comes later, since its functions may call this one
            return (
                functools.singledispatch,
                (wrapper.__wrapped__,),
                dict(wrapper.registry),
                None,
                None,
                _register,
            )
        return _cached, (wrapper.__wrapped__, wrapper.cache_parameters())
    if id(value) in _OF_THE_PROCESS:
        return getattr, _OF_THE_PROCESS[id(value)]
    return (_lock, (_LOCKS[type(value)],)) if type(value) in _LOCKS else None


class _Pickler(cloudpickle.Pickler):  # type: ignore[misc]
    def __init__(self, file: io.BytesIO, used: Mapping[ModuleType, Any], stack: contextlib.ExitStack) -> None:
        super().__init__(file)
        self._used, self._stack = used, stack

    def reducer_override(self, value: Any) -> Any:
        if is_own_module(value):
            namespace = self.globals_ref.setdefault(id(vars(value)), {})
            namespace.update({key: vars(value)[key] for key in _IDENTITY if key in vars(value)})
            return _Module, (namespace,), self._used.get(value, {})
        if isinstance(value, CodeType):  # cloudpickle may leave out the file's name, which tracebacks need
            return marshal.loads, (marshal.dumps(value),)
        if isinstance(value, type | FunctionType):
            self._by_value(value.__module__)
        result = reduced(value) or super().reducer_override(value)
        if result is not NotImplemented and getattr(result[0], "__name__", "").startswith("_make_skeleton"):
            # With its tracking id, loading a class would overwrite the user's own, or an earlier build's.
            return result[0], (*result[1][:-2], None, result[1][-1]), *result[2:]
        return result

    def _by_value(self, name: str) -> None:
        module = sys.modules.get(name)
        if module and is_own_module(module) and name not in cloudpickle.list_registry_pickle_by_value():
            cloudpickle.register_pickle_by_value(module)
            self._stack.callback(cloudpickle.unregister_pickle_by_value, module)


def pickled(value: Any, used: Mapping[ModuleType, Mapping[str, Any]]) -> bytes:
    """Of each of the user's modules, only the attributes in `used` go along."""
    with _registering, contextlib.ExitStack() as stack:
        _Pickler(file := io.BytesIO(), used, stack).dump(value)
    return file.getvalue()
