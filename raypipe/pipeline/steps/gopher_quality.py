"""The quality rules of Gopher (Rae et al. 2021, appendix A.1.1). docs/gopher.md defines their terms."""

from typing import Annotated, Self

import numpy as np
from numpy.typing import NDArray
from pydantic import AfterValidator, model_validator

from raypipe.config.section import Amount, Natural, Portion, Quantity, Section
from raypipe.pipeline.kernels.characters import lower_case
from raypipe.pipeline.kernels.word_classes import is_punctuation
from raypipe.pipeline.steps.thresholds import ThresholdStep
from raypipe.rows import Ints


def _stop_word(word: str) -> str:
    if word.split() != [word] or is_punctuation(word[0]) or is_punctuation(word[-1]):
        raise ValueError("expected one word, with no punctuation at either end")
    return "".join(chr(lower_case()[ord(character)]) for character in word)


StopWords = Annotated[
    tuple[Annotated[str, AfterValidator(_stop_word)], ...],
    AfterValidator(lambda words: tuple(sorted(set(words)))),
]


class QualitySettings(Section):
    min_words: Amount | None = 50
    """The fewest words in a document."""
    max_words: Amount | None = 100_000
    """The most words in a document."""
    min_mean_word_length: Quantity | None = 3.0
    """The lowest mean number of characters in a word."""
    max_mean_word_length: Quantity | None = 10.0
    """The highest mean number of characters in a word."""
    max_hashes_per_word: Quantity | None = 0.1
    """The most `#` signs per word."""
    max_ellipses_per_word: Quantity | None = 0.1
    """The most ellipses per word."""
    max_bullet_lines: Portion | None = 0.9
    """The largest share of lines that start with a bullet."""
    max_ellipsis_lines: Portion | None = 0.3
    """The largest share of lines that end with an ellipsis."""
    min_alphabetic_words: Portion | None = 0.8
    """The smallest share of words that contain a letter."""
    min_stop_words: Natural | None = 2
    """How many different `stop_words` a document must contain."""
    stop_words: StopWords = ("and", "be", "have", "of", "that", "the", "to", "with")
    """The words that `min_stop_words` counts. Replace them for a language other than English."""

    @model_validator(mode="after")
    def _can_be_met(self) -> Self:
        for low, high in (
            ("min_words", "max_words"),
            ("min_mean_word_length", "max_mean_word_length"),
            ("min_stop_words", "max_words"),
        ):
            least, most = getattr(self, low), getattr(self, high)
            if least is not None and most is not None and least > most:
                raise ValueError(f"{low} ({least}) is above {high} ({most}), so no document could pass")
        if (self.min_stop_words or 0) > len(self.stop_words):
            raise ValueError(
                f"min_stop_words ({self.min_stop_words}) is above the number of different stop_words "
                f"({len(self.stop_words)}), so no document could pass"
            )
        return self


class GopherQuality(ThresholdStep):
    Settings = QualitySettings

    def measures(self, data: NDArray[np.uint8], offsets: Ints) -> NDArray[np.float64]:
        from raypipe.pipeline.kernels.quality import measure

        return measure(data, offsets, self.settings.stop_words, self.settings.min_stop_words or 0)
