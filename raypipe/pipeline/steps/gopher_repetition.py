"""The repetition rules of Gopher (Rae et al. 2021, table A1). docs/gopher.md defines their terms."""

import numpy as np
from numpy.typing import NDArray

from raypipe.config.section import Portion, Section
from raypipe.pipeline.steps.thresholds import ThresholdStep
from raypipe.rows import Ints


class RepetitionSettings(Section):
    max_duplicate_lines: Portion | None = 0.30
    """The largest share of lines that repeat an earlier line."""
    max_duplicate_paragraphs: Portion | None = 0.30
    """The largest share of paragraphs that repeat an earlier paragraph."""
    max_duplicate_line_characters: Portion | None = 0.20
    """The largest share of characters that are in repeated lines."""
    max_duplicate_paragraph_characters: Portion | None = 0.20
    """The largest share of characters that are in repeated paragraphs."""
    max_top_2gram_characters: Portion | None = 0.20
    """The largest share of characters that are in the most frequent run of 2 words."""
    max_top_3gram_characters: Portion | None = 0.18
    """The largest share of characters that are in the most frequent run of 3 words."""
    max_top_4gram_characters: Portion | None = 0.16
    """The largest share of characters that are in the most frequent run of 4 words."""
    max_duplicate_5gram_characters: Portion | None = 0.15
    """The largest share of characters that are in repeated runs of 5 words."""
    max_duplicate_6gram_characters: Portion | None = 0.14
    """The largest share of characters that are in repeated runs of 6 words."""
    max_duplicate_7gram_characters: Portion | None = 0.13
    """The largest share of characters that are in repeated runs of 7 words."""
    max_duplicate_8gram_characters: Portion | None = 0.12
    """The largest share of characters that are in repeated runs of 8 words."""
    max_duplicate_9gram_characters: Portion | None = 0.11
    """The largest share of characters that are in repeated runs of 9 words."""
    max_duplicate_10gram_characters: Portion | None = 0.10
    """The largest share of characters that are in repeated runs of 10 words."""


class GopherRepetition(ThresholdStep):
    Settings = RepetitionSettings

    def measures(self, data: NDArray[np.uint8], offsets: Ints) -> NDArray[np.float64]:
        from raypipe.pipeline.kernels.repetition import measure

        return measure(data, offsets, self.thresholds)
