"""Runs the user's function on each record, or on lists of them."""

import copy
import reprlib
import traceback
from collections.abc import Callable, Sequence
from typing import Annotated, Any

from pydantic import AfterValidator, BeforeValidator, Field

from raypipe.config.section import Section
from raypipe.pipeline.readers.base import ReadRequest
from raypipe.pipeline.readers.kept_values import partitions
from raypipe.pipeline.readers.values import ABSENT, find, missing
from raypipe.pipeline.steps.base import Record, RecordStep, StepError
from raypipe.pipeline.steps.functions.package import Package, pack
from raypipe.pipeline.steps.functions.tracebacks import users_traceback

_Function = Callable[[Any], Any]
_Result = Record | str | None

# By build and code, so that a worker makes a class once, whatever the number of units and sources.
_loaded: dict[tuple[str, str], _Function] = {}


def _callable_or_reference(value: Any) -> Any:
    is_reference = isinstance(value, str) and all(value.rpartition(":"))
    if not (is_reference or callable(value) or isinstance(value, Package)):
        raise ValueError("expected module:function, such as cleaning:strip_menus, or the function itself")
    return value


class _Settings(Section):
    function: Annotated[Any, AfterValidator(_callable_or_reference)]
    """`module:name` or `folder/file.py:name`, or in Python the callable itself. It takes a record as a dict,
    and returns a record, or `None` to drop it. A class is instantiated once on each worker."""
    options: Annotated[dict[str, Any], BeforeValidator(lambda given: given or {}), Field(repr=False)] = {}  # noqa: RUF012
    """Keyword arguments for the function, or for the class's constructor."""
    batched: bool = False
    """Whether the function takes a list of records. It then returns a list of the same length and order."""
    version: Annotated[str | None, BeforeValidator(lambda given: None if given is None else str(given))] = (
        None
    )
    """Any text or number. Change it to rebuild when something outside the code has changed, such as a model
    file."""


class Python(RecordStep):
    Settings = _Settings
    short_form = "function"

    def __init__(self, settings: _Settings, name: str, key: str) -> None:
        # Neither the function nor its options stay, since plain pickle may not take them.
        super().__init__(settings.model_copy(update={"function": None, "options": {}}), name, key)
        given = settings.function
        self.package = given if isinstance(given, Package) else pack(given, settings.options, key)
        self.package.check_python(key)
        self.rule = self.package.name

    def recorded(self) -> dict[str, Any]:
        own = self.settings.model_dump(include={"batched", "version"}, exclude_defaults=True)
        return {"code": self.package.digest, **own}

    def apply(self, records: list[Record], request: ReadRequest) -> list[_Result]:
        function, folders = self._function(), partitions(request.location.path)
        given = [folders | record for record in records] if folders else records
        is_whole = [_has_content(record, request) for record in given]
        if self.settings.batched:
            results = self._batches(function, given, is_whole, request)
        else:
            results = [self._one(function, each, at, is_whole[at], request) for at, each in enumerate(given)]
        for at, result in enumerate(results):
            if isinstance(result, dict):
                self._check_content(result, at, is_whole[at], request)
        if folders:  # left in the record, a folder's name would no longer be read as a number
            for record, result in zip(records, results, strict=True):
                for name in folders.keys() - record.keys():
                    if isinstance(result, dict) and result.get(name, ABSENT) is folders[name]:
                        del result[name]
        return results

    def _function(self) -> _Function:
        if (function := _loaded.get(key := (self.build, self.package.digest))) is None:
            for earlier in [each for each in _loaded if each[0] != self.build]:
                _loaded.pop(earlier, None)
            try:
                function = _loaded[key] = self.package.load()
            except BaseException as error:
                raise self._failure(error, 0, f"cannot set up {self.package.name}: ") from error
        return function

    def _one(
        self, function: _Function, record: Record, at: int, is_whole: bool, request: ReadRequest
    ) -> _Result:
        cause = None if is_whole else missing(record, request)
        try:
            result = function([record] if self.settings.batched else record)
        except BaseException as error:
            if cause and _is_about_content(error, request):
                return cause
            raise self._failure(error, at) from error
        return self._checked(result, [at])[0] if self.settings.batched else self._record(result, at)

    def _batches(
        self, function: _Function, records: list[Record], is_whole: list[bool], request: ReadRequest
    ) -> list[_Result]:
        """Records that lack the text go apart, since they may have to be tried again one by one."""
        results: dict[int, _Result] = {}
        for whole in (True, False):
            if not (indices := [at for at, each in enumerate(is_whole) if each == whole]):
                continue
            batch = [records[at] for at in indices]
            copies = list(map(dict, batch)) if whole else copy.deepcopy(batch)
            try:
                found = function(list(copies))
            except BaseException as error:
                if whole or not _is_about_content(error, request):
                    _pass_on_interrupt(error)
                    culprit = _culprit(function, batch, error)
                    raise self._failure(error, None if culprit is None else indices[culprit]) from error
                results |= {at: self._one(function, records[at], at, False, request) for at in indices}
            else:
                results |= zip(indices, self._checked(found, indices), strict=True)
                self._check_order(found, copies, batch, indices, request.config.id_field)
        return [results[at] for at in range(len(records))]

    def _checked(self, found: Any, indices: Sequence[int]) -> list[_Result]:
        if not isinstance(found, list | tuple) or len(found) != len(indices):
            what = f"a list of {len(found):,}" if isinstance(found, list | tuple) else reprlib.repr(found)
            raise StepError(
                f"{self.package.name} returned {what} for a list of {len(indices):,}. "
                "A batched function returns a list as long, with None for each record that it drops."
            )
        return list(map(self._record, found, indices))

    def _check_order(
        self,
        found: Sequence[Any],
        given: list[Record],
        originals: list[Record],
        indices: list[int],
        field: str | None,
    ) -> None:
        """A result in another record's place would get that one's id and origin."""
        places = {id(record): at for at, record in enumerate(given)}
        ids = [repr(find(record, field)) for record in originals] if field else []
        known = set(ids) - {repr(ABSENT)}
        for at, result in enumerate(found):
            own = repr(find(result, field)) if field and result else None
            if places.get(id(result), at) != at or (own in known and own != ids[at]):
                raise StepError(
                    f"{self.package.name} returned another record in this one's place. "
                    "A batched function must keep the order of its list.",
                    indices[at],
                )

    def _record(self, result: Any, at: int) -> Record | None:
        if result is None or isinstance(result, dict):
            return result
        advice = ' To change the text, return record | {"text": text}.' * isinstance(result, str)
        raise StepError(
            f"{self.package.name} returned {reprlib.repr(result)}. "
            f"Return the record to keep it, or None to drop it.{advice}",
            at,
        )

    def _check_content(self, result: Record, at: int, was_whole: bool, request: ReadRequest) -> None:
        """Otherwise the function's mistake would pass for a bad record, and might be skipped."""
        if was_whole and not _has_content(result, request):
            fields = " and ".join(f'"{name}"' for name in next(iter(request.config.layouts.values())))
            lost = "what it was to be trained on" if request.config.kind == "auto" else fields
            raise StepError(f"{self.package.name} returned a record without {lost}.", at)

    def _failure(self, error: BaseException, at: int | None, doing: str = "") -> StepError:
        _pass_on_interrupt(error)
        return StepError(doing + users_traceback(error, self.package.lines), at)


def _pass_on_interrupt(error: BaseException) -> None:
    """Ray ends a worker by a signal handler that calls sys.exit, in the middle of whatever runs."""
    *_, (frame, _) = traceback.walk_tb(error.__traceback__)
    is_from_ray = isinstance(error, SystemExit) and frame.f_globals.get("__name__", "").startswith("ray.")
    if is_from_ray or isinstance(error, KeyboardInterrupt):
        raise error


def _has_content(record: Record, request: ReadRequest) -> bool:
    if request.config.kind == "text":
        return find(record, request.config.text_field) is not ABSENT
    layouts = request.config.layouts.values()
    return any(all(find(record, name) is not ABSENT for name in names) for names in layouts)


def _is_about_content(error: BaseException, request: ReadRequest) -> bool:
    names = [name for names in request.config.layouts.values() for name in names]
    keys = [(key,) for name in names for key in (name, *name.split("."))]
    return isinstance(error, KeyError) and error.args in keys


def _culprit(function: _Function, records: list[Record], error: BaseException) -> int | None:
    """The record that gives the same error alone, if halving the batch leads to one."""

    def fails(part: range) -> bool:
        try:
            function([dict(records[at]) for at in part])
        except BaseException as again:
            _pass_on_interrupt(again)
            return (type(again), str(again)) == (type(error), str(error))
        return False

    suspects: range | None = range(len(records))
    while suspects and len(suspects) > 1:
        half = len(suspects) // 2
        suspects = next(filter(fails, (suspects[:half], suspects[half:])), None)
    return suspects[0] if suspects else None
