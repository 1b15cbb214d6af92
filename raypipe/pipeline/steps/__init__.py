"""The steps that documents go through between reading and tokenizing, one to a file."""

from pkgutil import resolve_name

import numpy as np

from raypipe.manifest.records import Counts
from raypipe.pipeline.steps.base import Documents, Step

STEPS = [
    "raypipe.pipeline.steps.blank:drop_blank",
]


def apply_steps(documents: Documents, counts: Counts) -> Documents:
    """The documents that all steps keep. The others are counted by reason."""
    for name in STEPS:
        step: Step = resolve_name(name)
        is_kept = np.ones(len(documents), bool)
        documents, dropped = step(documents)
        for reason, mask in dropped.items():
            counts.drop(reason, int((mask & is_kept).sum()))
            is_kept &= ~mask
        if not len(documents := documents.where(is_kept)):
            break
    return documents
