"""The Gopher rules with a switch for each term that datatrove reads in another way.

With no switch on, they give raypipe's verdict. With all on, they give datatrove's.
"""

import re
import unicodedata
from collections import Counter
from collections.abc import Collection, Iterator, Sequence
from dataclasses import dataclass

from raypipe.pipeline.kernels.word_classes import BULLETS
from raypipe.pipeline.steps.gopher_quality import QualitySettings
from raypipe.pipeline.steps.gopher_repetition import RepetitionSettings

KINDS = {
    "gopher_quality": ("blank lines", "bullets", "lone punctuation", "words", "marks as words", "stop words"),
    "gopher_repetition": ("spacing", "characters", "single n-grams", "overlaps", "words", "marks as words"),
}


@dataclass(frozen=True)
class Reading:
    text: str
    tokens: list[str]  # datatrove's words
    punctuation: frozenset[str]  # datatrove's
    switches: Collection[str]

    def keeps(self, step: str) -> bool:
        words = self.text.split()
        if "words" in self.switches:
            words = self.tokens if "marks as words" in self.switches else self._without_marks(self.tokens)
        if step == "gopher_quality":
            return self._is_of_quality(words)
        limits = RepetitionSettings().model_dump().values()
        return all(share <= limit for share, limit in zip(self._repetition(words), limits, strict=True))

    def _without_marks(self, words: list[str]) -> list[str]:
        return [word for word in words if not self.punctuation.issuperset(word)]

    def _is_of_quality(self, words: list[str]) -> bool:
        text, limits = self.text, QualitySettings().model_dump()
        counted = self._without_marks(words) if "lone punctuation" in self.switches else words
        if not limits["min_words"] <= len(counted) <= limits["max_words"]:
            return False
        lines = [line.strip() for line in text.split("\n") if line.strip()]
        if "blank lines" in self.switches:
            lines = [line.strip() for line in text.splitlines()]
        bullets = tuple("•-" if "bullets" in self.switches else BULLETS)
        present = set(words if "stop words" in self.switches else map(_bare, words))
        mean = sum(map(len, counted)) / len(counted)
        return (
            limits["min_mean_word_length"] <= mean <= limits["max_mean_word_length"]
            and text.count("#") / len(words) <= limits["max_hashes_per_word"]
            and (text.count("...") + text.count("…")) / len(words) <= limits["max_ellipses_per_word"]
            and _share([line.startswith(bullets) for line in lines]) <= limits["max_bullet_lines"]
            and _share([line.endswith(("...", "…")) for line in lines]) <= limits["max_ellipsis_lines"]
            and _share([any(map(str.isalpha, word)) for word in words]) >= limits["min_alphabetic_words"]
            and len(present.intersection(limits["stop_words"])) >= limits["min_stop_words"]
        )

    def _repetition(self, words: list[str]) -> Iterator[float]:
        if "spacing" in self.switches:
            kinds = [re.split(r"\n+", self.text), re.split(r"\n\n+", self.text.strip())]
        else:
            parts = (re.split(pattern, self.text) for pattern in (r"\n", r"\n\s*\n"))
            kinds = [[" ".join(block.split()) for block in blocks if block.strip()] for blocks in parts]
        total = max(self._size(self.text), 1)
        for blocks in kinds:
            yield (len(blocks) - len(set(blocks))) / max(len(blocks), 1)
        for blocks in kinds:
            yield (sum(map(self._size, blocks)) - sum(map(self._size, set(blocks)))) / total
        yield from (self._top(words, n) / total for n in range(2, 5))
        yield from (self._duplicated(words, n) / total for n in range(5, 11))

    def _size(self, text: str) -> int:
        return len(text if "characters" in self.switches else "".join(text.split()))

    def _top(self, words: list[str], n: int) -> int:
        grams = _ngrams(words, n)
        top, count = Counter(grams).most_common(1)[0] if grams else ("", 0)
        if count == 1 and "single n-grams" not in self.switches:
            return 0
        if "overlaps" in self.switches:
            return count * self._size(top)
        spaces = count * (self._size(top) - len(top.replace(" ", "")))
        return spaces + _covered(words, n, [at for at, gram in enumerate(grams) if gram == top])

    def _duplicated(self, words: list[str], n: int) -> int:
        skips = "overlaps" in self.switches
        seen: set[str] = set()
        starts: list[int] = []
        for at, gram in enumerate(_ngrams(words, n, "" if skips else " ")):
            if skips and starts and at < starts[-1] + n:
                continue
            if gram in seen:
                starts.append(at)
            seen.add(gram)
        return _covered(words, n, starts)


def _bare(word: str) -> str:
    return word.strip("".join(each for each in word if unicodedata.category(each)[0] in "PS")).lower()


def _share(flags: Sequence[bool]) -> float:
    return sum(flags) / len(flags)


def _ngrams(words: list[str], n: int, between: str = " ") -> list[str]:
    return [between.join(words[at : at + n]) for at in range(len(words) - n + 1)]


def _covered(words: list[str], n: int, starts: list[int]) -> int:
    return sum(len(words[at]) for at in {start + step for start in starts for step in range(n)})
