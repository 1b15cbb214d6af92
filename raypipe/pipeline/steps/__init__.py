"""The steps that documents go through between reading and tokenizing, one to a file."""

from pkgutil import resolve_name

import numpy as np
import pyarrow.compute as pc

from raypipe.errors import RaypipeError
from raypipe.manifest.records import Counts
from raypipe.pipeline.steps.base import ANSWERS, PROMPT, Documents, Step
from raypipe.pipeline.steps.blank import drop_blank

STEPS = [
    "raypipe.pipeline.steps.blank:drop_blank",
]


def apply_steps(documents: Documents, counts: Counts) -> Documents:
    """The documents that all steps keep. The others are counted by reason."""
    for name in STEPS:
        step: Step = resolve_name(name)
        changed, dropped = step(documents)
        if changed is not documents:
            _check(name, documents, changed)
            dropped = {**dropped, **drop_blank(changed)[1]}  # it may have left some without text
        is_kept = np.ones(len(documents), bool)
        for reason, mask in dropped.items():
            counts.drop(reason, int((mask & is_kept).sum()))
            is_kept &= ~mask
        if not len(documents := changed.where(is_kept)):
            break
    return documents


def _check(name: str, before: Documents, after: Documents) -> None:
    if len(after) != len(before):
        raise RaypipeError(f"The step {name} gave {len(after):,} documents for {len(before):,}.")
    for field in before.fields.keys() & {PROMPT, ANSWERS}:
        if pc.any(pc.and_(before.fields[field].is_valid(), pc.not_equal(before.texts, after.texts))).as_py():
            raise RaypipeError(
                f"The step {name} changed a conversation or a prompt and completion, whose labels would "
                "then be misplaced. A step may only keep or drop those."
            )
