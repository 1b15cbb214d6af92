"""Steps that measure a text, and hold each measure against a setting named min_... or max_...."""

from abc import ABC, abstractmethod
from typing import Any

import numpy as np
import pyarrow as pa
from numpy.typing import NDArray

from raypipe.pipeline.steps.base import Drops, TextStep
from raypipe.rows import Ints, Ragged


class ThresholdStep(TextStep, ABC):
    """Its rules apply in the order of its settings. A measure that equals its threshold passes."""

    @abstractmethod
    def measures(self, data: NDArray[np.uint8], offsets: Ints) -> NDArray[np.float64]:
        """A row for each text and a column for each rule. Those after a broken rule may be left at 0."""

    @property
    def rules(self) -> list[str]:
        return [name for name in self.Settings.model_fields if name.startswith(("min_", "max_"))]

    @property
    def thresholds(self) -> NDArray[np.float64]:
        """NaN, which nothing is above or below, for a rule that is off."""
        return np.array([getattr(self.settings, rule) for rule in self.rules], np.float64)

    def recorded(self) -> dict[str, Any]:
        return self.settings.model_dump(mode="json")

    def drops(self, texts: pa.LargeStringArray) -> Drops:
        text, rules, thresholds = Ragged.from_bytes_array(texts), self.rules, self.thresholds
        measures = self.measures(text.values, text.offsets)
        is_minimum = [rule.startswith("min_") for rule in rules]
        is_broken = np.where(is_minimum, measures < thresholds, measures > thresholds)
        indices = np.flatnonzero(is_broken.any(axis=1))
        return Drops(indices, [rules[first] for first in is_broken[indices].argmax(axis=1).tolist()])
