"""The stored accounts of a unit. As in `records`, a new field needs a default."""

from collections.abc import Iterable, Mapping
from typing import Any, Self

import msgspec
from msgspec import Struct

from raypipe.manifest.scalars import Natural

# Why raypipe itself leaves a document out. A step of the user's needs another name.
OWN_REASONS = (
    "null",
    "empty",
    "contaminated",
    "short",
    "overflow",
    "excluded",
    "duplicate",
    "tail",
    "unsampled",
)


class Counts(Struct, omit_defaults=True, gc=False):
    """What went in and what was left out. What was written is counted in the shards."""

    records: Natural = 0
    bad_records: Natural = 0
    null_documents: Natural = 0
    empty_documents: Natural = 0
    overflow_documents: Natural = 0
    truncated_documents: Natural = 0
    reference_documents: Natural = 0  # sent past the fast engine by its guard
    text_bytes: Natural = 0
    text_tokens: Natural = 0
    special_tokens: Natural = 0
    overflow_tokens: Natural = 0
    truncated_tokens: Natural = 0
    short_documents: Natural = 0
    short_tokens: Natural = 0
    tail_documents: Natural = 0
    tail_tokens: Natural = 0
    unsampled_documents: Natural = 0
    unsampled_tokens: Natural = 0
    repeated_tokens: Natural = 0  # the second and later copies, where windows overlap
    special_text_messages: Natural = 0  # messages of conversations that spell a special token
    excluded_documents: Natural = 0
    excluded_tokens: Natural = 0
    duplicate_documents: Natural = 0
    duplicate_tokens: Natural = 0
    dropped: dict[str, Natural] = {}  # documents, by the reasons of steps that have no field above
    rules: dict[str, dict[str, Natural]] = {}  # the same documents, by step and by the rule that they broke

    def drop(self, reason: str, documents: int, rules: Mapping[str, int] | None = None) -> None:
        """Counts documents that are left out before they have tokens."""
        for rule, count in (rules or {}).items():
            own = self.rules.setdefault(reason, {})
            own[rule] = own.get(rule, 0) + count
        if reason == "null":
            self.null_documents += documents
        elif reason == "empty":
            self.empty_documents += documents
        elif documents:
            self.dropped[reason] = self.dropped.get(reason, 0) + documents

    @property
    def dropped_documents(self) -> dict[str, int]:
        always = {
            "null": self.null_documents,
            "empty": self.empty_documents,
            "overflow": self.overflow_documents,
        }
        own = always | self._dropped_if_asked("documents")
        return own | {reason: own.get(reason, 0) + count for reason, count in self.dropped.items()}

    @property
    def dropped_tokens(self) -> dict[str, int]:
        always = {"truncated": self.truncated_tokens, "overflow": self.overflow_tokens}
        return always | self._dropped_if_asked("tokens")

    def _dropped_if_asked(self, what: str) -> dict[str, int]:
        reasons = ("short", "excluded", "duplicate", "tail", "unsampled")
        counts = {reason: getattr(self, f"{reason}_{what}") for reason in reasons}
        return {reason: count for reason, count in counts.items() if count}

    @classmethod
    def total(cls, counts: Iterable[Self]) -> Self:
        counts = list(counts)
        columns = zip(*(msgspec.structs.astuple(each)[:-2] for each in counts), strict=True)
        sums: list[Any] = list(map(sum, columns))
        total = cls(*sums)
        for reason in sorted({reason for each in counts for reason in each.dropped}):
            for each in counts:
                total.drop(reason, each.dropped.get(reason, 0), each.rules.get(reason))
        return total
