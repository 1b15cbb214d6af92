"""A callable and its options, checked, hashed and pickled at one moment."""

import contextlib
import inspect
import os
import pickle
import sys
from collections.abc import Callable, Mapping
from dataclasses import dataclass, field
from functools import partial
from types import FunctionType
from typing import Any

from raypipe.errors import ConfigError, describe
from raypipe.hashing import fingerprint
from raypipe.pipeline.steps.functions.modules import imported, is_own_module, provided
from raypipe.pipeline.steps.functions.pickling import pickled
from raypipe.pipeline.steps.functions.reach import Reach, UnpicklableError
from raypipe.pipeline.steps.functions.source import Sources
from raypipe.pipeline.steps.functions.tracebacks import users_traceback

_PYTHON = "{}.{}".format(*sys.version_info)


@dataclass(frozen=True)
class Package:
    name: str
    digest: str
    payload: bytes = field(repr=False)
    lines: Mapping[tuple[str, int], str] = field(repr=False)
    installed: str | None  # the hash of the callable's own code, if the workers must import it
    python: str = _PYTHON

    def check_python(self, key: str) -> None:
        if self.python != _PYTHON:
            raise ConfigError(
                f"{key}: the function was sent from Python {self.python}, and the cluster has {_PYTHON}. "
                f"Submit the job from Python {_PYTHON}."
            )

    def load(self) -> Callable[[Any], Any]:
        """A copy of the function, or a new instance of the class."""
        target, options, modules = pickle.loads(self.payload)
        if self.installed and self.installed != _own_code(target):
            raise ImportError(f"this worker has another version of {self.name} than the driver has.")
        with provided(modules):
            function = target(**options) if _is_class(target) else partial(target, **options)

        def call(argument: Any) -> Any:
            with provided(modules):
                return function(argument)

        return call if modules else function


def pack(given: Any, options: Mapping[str, Any], key: str) -> Package:
    """`given` is a callable or its reference, such as cleaning:strip_menus."""
    with contextlib.ExitStack() as stack:
        try:
            target = stack.enter_context(imported(given)) if isinstance(given, str) else given
        except (Exception, SystemExit) as error:
            cause = users_traceback(error, {})
            if isinstance(error, ModuleNotFoundError) and "\n" not in cause:
                cause += f". It was sought in {os.getcwd()} and on Python's path."
            raise ConfigError(f"{key}: cannot import {given}: {cause}") from None
        inner = _unwrapped(target)
        name = getattr(inner, "__name__", type(inner).__name__)
        _check_call(target, options, f"{key}: {given if isinstance(given, str) else name}")
        try:
            reach = Reach((target, dict(sorted(options.items()))))
            payload = pickled((target, options, reach.imports), reach.modules)
        except Exception as error:
            held = (
                f', since it uses "{error.name}"'
                if isinstance(error, UnpicklableError) and error.name
                else ""
            )
            raise ConfigError(
                f"{key}: {name} cannot be sent to workers{held}: {describe(error)}. "
                "Give a class instead, and open files and models in its __init__."
            ) from error
        is_installed = getattr(inner, "__module__", None) in sys.modules and not is_own_module(
            sys.modules[inner.__module__]
        )
        installed = _own_code(target) if is_installed else None
    return Package(name, fingerprint([reach.digest, installed]), payload, reach.sources.lines, installed)


def _unwrapped(target: Any) -> Any:
    return target.func if isinstance(target, partial) else target


def _is_class(target: Any) -> bool:
    return isinstance(_unwrapped(target), type)


def _own_code(target: Any) -> str:
    """Without anything that it calls."""
    target, sources = inspect.unwrap(_unwrapped(target)), Sources()
    members = vars(target if isinstance(target, type) else type(target)).values()
    functions = [each for each in (target, *members) if isinstance(each, FunctionType)]
    return fingerprint([sources.digest(each.__code__) for each in functions])


def _check_call(target: Any, options: Mapping[str, Any], named: str) -> None:
    if not callable(target):
        raise ConfigError(f"{named} is a {type(target).__name__}, not a function or a class.")
    if not _is_class(target):
        call = target
        _check_arguments(target, 1, options, f"{named} cannot be called with a record")
    elif call := next(
        (vars(each)["__call__"] for each in _unwrapped(target).__mro__ if "__call__" in vars(each)), None
    ):
        _check_arguments(target, 0, options, f"{named} cannot be made")
        if isinstance(call, FunctionType):
            _check_arguments(call, 2, {}, f"{named}.__call__ cannot be called with a record")
    else:
        raise ConfigError(f"{named} is a class with no __call__ method to take the records.")
    if inspect.iscoroutinefunction(call) or inspect.isgeneratorfunction(call):
        raise ConfigError(f"{named} must return its result. It cannot be async, or yield.")


def _check_arguments(function: Any, positional: int, options: Mapping[str, Any], problem: str) -> None:
    try:
        signature = inspect.signature(function, follow_wrapped=False)  # a decorator may pass other arguments
    except (TypeError, ValueError):  # compiled code need not have one
        return
    try:
        signature.bind_partial(**options)  # a misspelled option says more than the one that is then missing
        signature.bind(*[None] * positional, **options)
    except TypeError as error:
        takes = ", ".join(signature.parameters) or "nothing"
        raise ConfigError(
            f"{problem}{' under these options' * bool(options)}: {error}. It takes: {takes}."
        ) from None
