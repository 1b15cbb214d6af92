"""A dataset's summary as HTML, with no script and no colour that a dark theme would hide."""

from collections.abc import Mapping
from html import escape
from typing import Any

import numpy as np

from raypipe.display.consumers import consumer_config
from raypipe.display.summary import details, tables
from raypipe.display.words import plural, printable
from raypipe.rows import Ints

_BINS = 32
_WIDTH, _HEIGHT = 480, 96


def html_summary(place: str, stats: Mapping[str, Any], lengths: Mapping[str, Ints]) -> str:
    """`lengths` holds, for each split to draw, those of all its rows or of a sample."""
    parts = [f"<p><b>{_text(place)}</b>, version {stats['version']}</p>", *map(_table, tables(stats))]
    for split, values in lengths.items():
        rows = stats["splits"][split]["rows"]
        scope = plural(rows, "row") if len(values) == rows else f"a sample of {len(values):,} rows"
        figures = f"shortest {values.min():,}, median {np.median(values):,.0f}, longest {values.max():,}"
        parts += (f"<p>Tokens per row in {_text(split)} ({scope}): {figures}</p>", _histogram(values))
    rows = "".join(
        f"<tr>{_cell(label, 'left', 'th')}{_cell(text, 'left')}</tr>" for label, text in details(stats)
    )
    consumer = consumer_config(place, stats)
    pasted = f"<p>For {_text(consumer[0])}:</p><pre>{_text(consumer[1])}</pre>" if consumer else ""
    # The classes keep Jupyter from reading users' text between dollar signs as mathematics.
    return f'<div class="tex2jax_ignore mathjax_ignore">{"".join(parts)}<table>{rows}</table>{pasted}</div>'


def _text(text: str) -> str:
    return escape(printable(text))


def _cell(text: str, side: str, tag: str = "td") -> str:
    return f'<{tag} style="text-align:{side};padding:2px 8px">{_text(text)}</{tag}>'


def _table(rows: list[list[str]]) -> str:
    def line(cells: list[str], tag: str) -> str:
        return f"<tr>{_cell(cells[0], 'left', tag)}{''.join(_cell(c, 'right', tag) for c in cells[1:])}</tr>"

    return f"<table>{line(rows[0], 'th')}{''.join(line(cells, 'td') for cells in rows[1:])}</table>"


def _histogram(lengths: Ints) -> str:
    step = -(-int(lengths.max()) // _BINS)
    counts = np.bincount((lengths - 1) // step).tolist()
    width, bars = _WIDTH / len(counts), []
    for index, count in enumerate(counts):
        if count:
            height = max(1.0, _HEIGHT * count / max(counts))  # a rare length must still show
            bars.append(
                f'<rect x="{index * width:.1f}" y="{_HEIGHT - height:.1f}" width="{width - 1:.1f}" '
                f'height="{height:.1f}" fill="#4c8bc9"><title>{index * step + 1:,} to '
                f"{(index + 1) * step:,} tokens: {plural(count, 'row')}</title></rect>"
            )
    return (
        f'<svg width="{_WIDTH}" height="{_HEIGHT + 18}" role="img" aria-label="Histogram of row lengths" '
        f'font-size="12" fill="currentColor">{"".join(bars)}'
        f'<path d="M0 {_HEIGHT + 0.5}H{_WIDTH}" stroke="currentColor" opacity="0.4"/>'
        f'<text y="{_HEIGHT + 15}">1</text>'
        f'<text x="{_WIDTH}" y="{_HEIGHT + 15}" text-anchor="end">{len(counts) * step:,}</text></svg>'
    )
