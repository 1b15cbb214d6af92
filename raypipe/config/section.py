"""What every section of a config shares: it is frozen, and its errors say how to fix it."""

import difflib
import os
import re
from fractions import Fraction
from typing import Annotated, Any, Self, get_args

from pydantic import (
    AfterValidator,
    BaseModel,
    BeforeValidator,
    ConfigDict,
    Field,
    ValidationError,
    model_validator,
)

from raypipe.errors import ConfigError

_MULTIPLES = {"": 1, "k": 10**3, "m": 10**6, "b": 10**9, "t": 10**12}


def listed(value: Any) -> Any:
    return value if isinstance(value, list | tuple | None) else [value]


def _spelled_out(value: Any) -> Any:
    """Numbers as mosaicml-streaming and Composer let people write them: 10k, 1.5b, 50_000tok."""
    pattern = r"\s*([0-9]+\.?[0-9]*(?:e[0-9]{1,2})?)\s*([kmbt]?)(?:tok)?\s*"
    if isinstance(value, str) and (match := re.fullmatch(pattern, value.lower().replace("_", ""))):
        number = Fraction(match[1]) * _MULTIPLES[match[2]]
        return int(number) if number.denominator == 1 else value
    return value


def _path_as_text(value: Any) -> Any:
    return os.fspath(value) if isinstance(value, os.PathLike) else value


def _not_boolean(value: Any) -> Any:
    if isinstance(value, bool):
        raise ValueError("expected a number, not true or false")
    return value


def _split_name(name: str) -> str:
    if not re.fullmatch(r"[A-Za-z0-9]\w{0,99}", name, re.ASCII) or name == "all":
        raise ValueError(
            'a split\'s name may have only letters, digits and _, and may not be "all", because Hugging Face '
            "datasets could not load it. Rename the split."
        )
    return name


def _is_consequence(problem: Any) -> bool:
    """One wrong value is also reported as a default that was not made, or as a list that is too short."""
    kind = problem["type"]
    return kind == "default_factory_not_called" or (kind == "too_short" and bool(problem["input"]))


Text = Annotated[str, Field(min_length=1), BeforeValidator(_path_as_text)]
Count = Annotated[int, Field(gt=0), BeforeValidator(_not_boolean)]
Natural = Annotated[int, Field(ge=0), BeforeValidator(_not_boolean)]
Amount = Annotated[Natural, Field(lt=2**53), BeforeValidator(_spelled_out)]
Quantity = Annotated[float, Field(ge=0, allow_inf_nan=False), BeforeValidator(_not_boolean)]
SplitName = Annotated[str, AfterValidator(_split_name)]
Portion = Annotated[Quantity, Field(le=1)]  # a share that may be 0
Share = Annotated[float, Field(gt=0, le=1), BeforeValidator(_not_boolean)]


class Section(BaseModel):
    # Inputs stay out of error messages, since storage_options hold secrets.
    model_config = ConfigDict(frozen=True, extra="forbid", hide_input_in_errors=True)

    @model_validator(mode="before")
    @classmethod
    def _known_keys(cls, given: Any) -> Any:
        for key in given if isinstance(given, dict) else ():
            if key not in cls.model_fields:
                raise ValueError(f'unknown key "{key}". {cls._suggest(str(key))}')
        return given

    @classmethod
    def _suggest(cls, key: str) -> str:
        """The nearest key in this section or one level down: `seq_len` belongs under `packing`."""
        known = {name: name for name in cls.model_fields}
        for name, field in cls.model_fields.items():
            for kind in (field.annotation, *get_args(field.annotation)[:1]):  # it may be optional
                for inner in getattr(kind, "model_fields", ()):
                    known.setdefault(inner, f"{name}.{inner}")
        if near := difflib.get_close_matches(key.lower(), known, n=1):
            return f'Did you mean "{known[near[0]]}"?'
        return f"The keys here are: {', '.join(cls.model_fields) or 'none'}."

    @classmethod
    def checked(cls, settings: Any, *within: str) -> Self:
        """Validate settings, raising a ConfigError that names each wrong one. `within` is their own key."""
        try:
            return cls.model_validate(settings)
        except ValidationError as error:
            problems = (
                f"{'.'.join(str(key) for key in (*within, *problem['loc']) if key != '[key]') or 'config'}: "
                + problem["msg"].removeprefix("Value error, ")
                for problem in error.errors()
                if not _is_consequence(problem)
            )
            raise ConfigError("; ".join(problems)) from None
