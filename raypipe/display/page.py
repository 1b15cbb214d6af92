"""A dataset's summary as HTML, with no script and no colour that a dark theme would hide."""

from collections.abc import Mapping
from typing import Any

from raypipe.display.consumers import consumer_config
from raypipe.display.markup import block, histogram, labelled, range_of, table, text
from raypipe.display.summary import details, tables
from raypipe.display.words import plural
from raypipe.rows import Ints


def html_summary(place: str, stats: Mapping[str, Any], lengths: Mapping[str, Ints]) -> str:
    """`lengths` holds, for each split to draw, those of all its rows or of a sample."""
    parts = [f"<p><b>{text(place)}</b>, version {stats['version']}</p>", *map(table, tables(stats))]
    for split, values in lengths.items():
        rows = stats["splits"][split]["rows"]
        scope = plural(rows, "row") if len(values) == rows else f"a sample of {len(values):,} rows"
        parts += (
            f"<p>Tokens per row in {text(split)} ({scope}): {range_of(values)}</p>",
            histogram(values, "row"),
        )
    parts.append(labelled(details(stats)))
    if consumer := consumer_config(place, stats):
        parts.append(f"<p>For {text(consumer[0])}:</p><pre>{text(consumer[1])}</pre>")
    return block(*parts)
