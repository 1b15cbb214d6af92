"""The results of the commands as HTML, for a notebook."""

from collections.abc import Iterable, Mapping, Sequence
from typing import Any

from raypipe.display import results
from raypipe.display.markup import block, labelled, listing, table, text
from raypipe.display.summary import row_text

Result = Mapping[str, Any]

_FINDING = ("id", "status", "split", "rows", "reason", "detail", "match", "source", "file", "record")


def _heading(words: str) -> str:
    return f"<p><b>{text(words)}</b></p>"


def _paragraph(words: str) -> str:
    return f"<p>{text(words)}</p>"


def sentence(words: str) -> str:
    return block(_paragraph(words))


def passage(words: str) -> str:
    """Its first line is a heading, and the rest keeps its line breaks."""
    first, _, rest = words.partition("\n")
    return block(_heading(first), f'<pre style="white-space:pre-wrap">{text(rest)}</pre>')


def row(traced: Result) -> str:
    return passage(row_text(traced))


def plan(result: Result) -> str:
    tables = map(table, results.plan_tables(result))
    return block(_heading(results.plan_heading(result)), *tables, labelled(results.plan_details(result)))


def verification(result: Result) -> str:
    heading = _heading(results.verify_heading(result))
    if not result["problems"]:
        return block(heading)
    return block(heading, listing(("file", "cause"), result["problems"]), _paragraph(result["remedy"]))


def collection(result: Result) -> str:
    closing = map(_paragraph, results.gc_closing(result, "yes=True"))
    return block(_heading(result["output"]), labelled(results.gc_details(result)), *closing)


def removals(heading: str, columns: Sequence[str], records: Iterable[Result]) -> str:
    return block(_heading(heading), listing(columns, records))


def findings(records: Iterable[Result]) -> str:
    return block(listing(_FINDING, records))
