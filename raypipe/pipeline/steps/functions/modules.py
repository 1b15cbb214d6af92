"""Tells the user's own modules from installed ones, and imports them as their files are now."""

import contextlib
import importlib
import importlib.util
import os
import site
import sys
import sysconfig
import threading
from collections.abc import Iterator, Mapping, Sequence
from functools import cache, reduce
from importlib.machinery import ModuleSpec, SourceFileLoader
from pathlib import Path
from types import CodeType, ModuleType
from typing import Any

_importing = threading.RLock()
_running: list[str] = []  # the modules that `imported` is in the middle of


@cache
def _installed() -> tuple[str, ...]:
    folders = [sysconfig.get_path(name) for name in ("stdlib", "platstdlib", "purelib", "platlib")]
    folders += [site.getusersitepackages(), str(Path(__file__).parents[3])]
    return tuple(os.path.join(each, "") for folder in folders for each in (folder, os.path.realpath(folder)))


def _is_own_path(path: str) -> bool:
    is_packaged = {"site-packages", "dist-packages"} & set(path.split(os.sep))
    return not is_packaged and not os.path.join(path, "").startswith(_installed())


def _is_own_spec(spec: ModuleSpec) -> bool:
    if spec.origin:
        return spec.origin.endswith(".py") and _is_own_path(spec.origin)
    return bool(folders := list(spec.submodule_search_locations or ())) and all(map(_is_own_path, folders))


def is_own(namespace: Mapping[str, Any]) -> bool:
    """Whether these are the globals of a script, a notebook, or a module that is not installed."""
    if namespace.get("__name__") == "__main__":
        return True
    if isinstance(file := namespace.get("__file__"), str):
        return os.path.isabs(file) and file.endswith(".py") and _is_own_path(file)
    with contextlib.suppress(KeyError):  # from a namespace package whose parent is gone
        return isinstance(spec := namespace.get("__spec__"), ModuleSpec) and _is_own_spec(spec)
    return False


def is_own_module(module: Any) -> bool:
    # Not vars(), at which a lazy module would load.
    return issubclass(type(module), ModuleType) and is_own(object.__getattribute__(module, "__dict__"))


def own_module(name: str) -> ModuleType | None:
    """Imports it only if it is the user's."""
    with contextlib.suppress(ImportError, ValueError):
        if (top := name.partition(".")[0]) in sys.modules:
            is_users = is_own_module(sys.modules[top])
        else:
            is_users = (spec := importlib.util.find_spec(top)) is not None and _is_own_spec(spec)
        if is_users and is_own_module(module := importlib.import_module(name)):
            return module
    return None


class _SourceLoader(SourceFileLoader):
    def get_code(self, fullname: str) -> CodeType:
        """A .pyc file misses an edit that keeps the size and comes within the same second."""
        return self.source_to_code(self.get_data(self.path), self.path)


class _SourceFinder:
    def find_spec(self, name: str, path: Sequence[str] | None, target: Any = None) -> ModuleSpec | None:
        for finder in sys.meta_path:
            if not isinstance(finder, _SourceFinder) and (spec := finder.find_spec(name, path, target)):
                if type(spec.loader) is SourceFileLoader and spec.origin and _is_own_spec(spec):
                    spec.loader = _SourceLoader(name, spec.origin)
                return spec
        return None


def _take_own_modules() -> dict[str, ModuleType]:
    names = [name for name, each in list(sys.modules.items()) if name != "__main__" and is_own_module(each)]
    return {name: sys.modules.pop(name) for name in names}


@contextlib.contextmanager
def imported(reference: str) -> Iterator[Any]:
    """What `module:name` or `file.py:name` is now. Afterwards the process has its former modules again."""
    module, _, name = reference.rpartition(":")
    folders = [os.getcwd()]
    if module.endswith(".py"):
        file = Path(module).expanduser().absolute()
        if not file.is_file():
            raise ModuleNotFoundError(f"there is no file {file}")
        module, folders = file.stem, [str(file.parent), *folders]
    with _importing:
        if module in _running:
            raise ImportError(f'importing {module} starts a build. Put that under if __name__ == "__main__":')
        former, finder = {} if module == "__main__" else _take_own_modules(), _SourceFinder()
        sys.path[:0] = folders
        sys.meta_path.insert(0, finder)
        _running.append(module)
        try:
            importlib.invalidate_caches()
            yield reduce(getattr, name.split("."), importlib.import_module(module))
        finally:
            _running.pop()
            sys.meta_path.remove(finder)
            if module != "__main__":
                _take_own_modules()
            sys.modules.update(former)
            for folder in (folder for folder in folders if folder in sys.path):
                sys.path.remove(folder)


@contextlib.contextmanager
def provided(modules: Mapping[str, Any]) -> Iterator[None]:
    """For the import statements inside a function."""
    with _importing if modules else contextlib.nullcontext():
        former = {name: sys.modules[name] for name in modules if name in sys.modules}
        sys.modules.update(modules)
        try:
            yield
        finally:
            for name in modules:
                sys.modules.pop(name, None)
            sys.modules.update(former)
