"""The steps that a config can name, and the ways to write one. Each checks its own settings later."""

import difflib
from collections.abc import Mapping
from typing import Annotated, Any

from pydantic import BeforeValidator

from raypipe.config.section import listed

# "module:class" in raypipe.pipeline.steps.
STEPS = {
    "where": "where:Where",
    "python": "python:Python",
    "gopher_quality": "gopher_quality:GopherQuality",
    "gopher_repetition": "gopher_repetition:GopherRepetition",
}


def _spelled_out(step: Any) -> dict[str, Any]:
    """As {kind: settings}, perhaps with a name beside it."""
    if isinstance(step, str):
        step = {step: None}
    elif callable(step):
        step = {"python": step}
    kinds = [key for key in step if key != "name"] if isinstance(step, Mapping) else []
    if len(kinds) != 1:
        found = f" This one has {', '.join(map(str, kinds))}: check its indentation." * bool(kinds)
        raise ValueError(f"a step is one of {', '.join(STEPS)}, with its settings below it.{found}")
    if kinds[0] not in STEPS:
        near = difflib.get_close_matches(str(kinds[0]), STEPS, n=1)
        advice = f'Did you mean "{near[0]}"?' if near else f"The steps are: {', '.join(STEPS)}."
        raise ValueError(f'unknown step "{kinds[0]}". {advice}')
    return dict(step)


Steps = Annotated[
    tuple[Annotated[dict[str, Any], BeforeValidator(_spelled_out)], ...],
    BeforeValidator(lambda steps: listed(steps) or ()),
]
