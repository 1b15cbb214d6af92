"""The steps that documents go through between reading and tokenizing, one to a file."""

from pkgutil import resolve_name

import numpy as np

from raypipe.errors import RaypipeError
from raypipe.manifest.records import Counts
from raypipe.pipeline.steps.base import Documents, Step
from raypipe.pipeline.steps.blank import drop_blank

STEPS = [
    "raypipe.pipeline.steps.blank:drop_blank",
]


def apply_steps(documents: Documents, counts: Counts) -> Documents:
    """The documents that all steps keep. The others are counted by reason."""
    for name in STEPS:
        step: Step = resolve_name(name)
        changed, dropped = step(documents)
        if len(changed) != len(documents):
            raise RaypipeError(f"The step {name} gave {len(changed):,} documents for {len(documents):,}.")
        if changed.texts is not documents.texts:  # it may have left some without text
            dropped = {**dropped, **drop_blank(changed)[1]}
        is_kept = np.ones(len(documents), bool)
        for reason, mask in dropped.items():
            counts.drop(reason, int((mask & is_kept).sum()))
            is_kept &= ~mask
        if not len(documents := changed.where(is_kept)):
            break
    return documents
