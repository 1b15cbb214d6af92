"""One source in the report: its records, what each reason took from them, and some examples."""

from collections.abc import Iterator, Mapping, Sequence
from itertools import islice
from typing import Any, TypeAlias

from raypipe.display.markup import bar, table, text
from raypipe.display.words import plural

Examples: TypeAlias = Mapping[str, Sequence[Mapping[str, Any]]]  # by reason

_REASONS = {
    "null": "The text is null",
    "empty": "The text gives no token",
    "contaminated": "Contaminated by an evaluation item",
    "short": "Under min_tokens",
    "overflow": "Longer than a row",
    "excluded": "On the exclude list",
    "duplicate": "A duplicate of a kept document",
    "tail": "After the last full row",
    "unsampled": "Not sampled for a quota",
}
_ALWAYS_COUNTED = ("null", "empty", "overflow")  # no job asks for these, so a zero says nothing
_CUTS = {"truncated": "Cut from the end of a long document"}
_TOP_RULES = 5


def funnel(source: str, stats: Mapping[str, Any], examples: Examples) -> Iterator[str]:
    documents, tokens, records = stats["dropped_documents"], stats["dropped_tokens"], stats["records"]
    stages = [("Bad records", stats["bad_records"], None)] * bool(stats["bad_records"])
    stages += [
        (_words(reason), count, tokens.get(reason))
        for reason, count in documents.items()
        if count or reason not in _ALWAYS_COUNTED
    ]
    stages += [(_words(why), None, count) for why, count in tokens.items() if count and why not in documents]
    rows, left = [["Records", "", ""]], [records]
    for words, count, their_tokens in stages:
        rows.append([words, *("-" if each is None else f"{each:,}" for each in (count, their_tokens))])
        left.append(left[-1] - (count or 0))
    rows.append(["Kept", "", ""])
    left.append(stats["documents"])
    shares = [count / (records or 1) for count in left]
    cells = [[*row, f"{n:,}", f"{share:.1%}"] for row, n, share in zip(rows, left, shares, strict=True)]
    yield f"<h3>The funnel of {text(source)}</h3>"
    yield table([["", "dropped", "their tokens", "left", "share"], *cells], list(map(bar, shares)))
    for reason, count in documents.items():
        rules, shown = stats["dropped_rules"].get(reason, {}), examples.get(reason, ())
        if rules or shown:
            heading = f"{text(_words(reason))}: {plural(count, 'document')}"
            body = _top_rules(rules, count) + "".join(map(_example, shown))
            is_open = reason not in _ALWAYS_COUNTED
            yield f"<details{' open' * is_open}><summary>{heading}</summary>{body}</details>"


def _words(reason: str) -> str:
    return (_REASONS | _CUTS).get(reason, f"The step {reason}")


def _top_rules(rules: Mapping[str, int], total: int) -> str:
    rows = [[rule, f"{n:,}", f"{n / total:.1%}"] for rule, n in islice(rules.items(), _TOP_RULES)]
    return table([["top rules", "documents", "share"], *rows]) if rows else ""


def _example(removal: Mapping[str, Any]) -> str:
    match = "kept copy" if removal["reason"] == "duplicate" else "match"
    facts = {"id": removal["id"], "detail": removal["detail"], match: removal["match"]}
    line = " · ".join(f"{label}: {text(value)}" for label, value in facts.items() if value is not None)
    excerpt = f"<pre>\n{text(removal['excerpt'])}</pre>" if removal["excerpt"] else ""
    return f'<div class="piece"><small>{line}</small>{excerpt}</div>'
