"""Fragments of HTML. All text goes through `text`, so that users' stays text."""

from collections.abc import Iterable, Mapping, Sequence
from html import escape
from itertools import chain, repeat
from typing import Any

import numpy as np

from raypipe.display.words import plural, printable
from raypipe.rows import Ints

_BINS = 32
_WIDTH, _HEIGHT = 480, 96


def text(words: str) -> str:
    return escape(printable(words))


def cell(words: str, side: str, tag: str = "td") -> str:
    return f'<{tag} style="text-align:{side};padding:2px 8px">{text(words)}</{tag}>'


def table(rows: list[list[str]], last_cells: Sequence[str] = ()) -> str:
    """The first row is the header. `last_cells` are HTML, for the others."""

    def line(cells: list[str], tag: str, last: str) -> str:
        rest = "".join(cell(words, "right", tag) for words in cells[1:])
        return f"<tr>{cell(cells[0], 'left', tag)}{rest}{last}</tr>"

    body = (
        line(cells, "td", last) for cells, last in zip(rows[1:], chain(last_cells, repeat("")), strict=False)
    )
    return f"<table>{line(rows[0], 'th', '')}{''.join(body)}</table>"


def labelled(details: Iterable[tuple[str, str]]) -> str:
    rows = (f"<tr>{cell(label, 'left', 'th')}{cell(words, 'left')}</tr>" for label, words in details)
    return f"<table>{''.join(rows)}</table>"


def listing(columns: Sequence[str], records: Iterable[Mapping[str, Any]]) -> str:
    """A row for each record, without the columns that are empty in all."""
    records = list(records)
    columns = [name for name in columns if any(record[name] is not None for record in records)]
    rows = [[cell(name, "left", "th") for name in columns]]
    rows += ([cell("" if r[name] is None else str(r[name]), "left") for name in columns] for r in records)
    return "<table>" + "".join(f"<tr>{''.join(cells)}</tr>" for cells in rows) + "</table>"


def block(*parts: str) -> str:
    # The classes keep Jupyter from reading users' text between dollar signs as mathematics.
    return f'<div class="tex2jax_ignore mathjax_ignore">{"".join(parts)}</div>'


def bar(share: float) -> str:
    return f'<td><div class="bar"><div style="width:{share:.1%}"></div></div></td>'


def histogram(lengths: Ints, noun: str) -> str:
    step = -(-int(lengths.max()) // _BINS)
    counts = np.bincount((lengths - 1) // step).tolist()
    width, bars = _WIDTH / len(counts), []
    for index, count in enumerate(counts):
        if count:
            height = max(1.0, _HEIGHT * (count / max(counts)) ** 0.5)  # full rows would dwarf the rest
            bars.append(
                f'<rect x="{index * width:.1f}" y="{_HEIGHT - height:.1f}" width="{width - 1:.1f}" '
                f'height="{height:.1f}" fill="#4c8bc9"><title>{index * step + 1:,} to '
                f"{(index + 1) * step:,} tokens: {plural(count, noun)}</title></rect>"
            )
    return (
        f'<svg width="{_WIDTH}" height="{_HEIGHT + 18}" viewBox="0 0 {_WIDTH} {_HEIGHT + 18}" role="img" '
        f'aria-label="Histogram of {noun} lengths" font-size="12" fill="currentColor">'
        f"{''.join(bars)}"
        f'<path d="M0 {_HEIGHT + 0.5}H{_WIDTH}" stroke="currentColor" opacity="0.4"/>'
        f'<text y="{_HEIGHT + 15}">1</text>'
        f'<text x="{_WIDTH / 2}" y="{_HEIGHT + 15}" text-anchor="middle">square-root scale</text>'
        f'<text x="{_WIDTH}" y="{_HEIGHT + 15}" text-anchor="end">{len(counts) * step:,}</text></svg>'
    )


def range_of(lengths: Ints) -> str:
    return f"shortest {lengths.min():,}, median {np.median(lengths):,.0f}, longest {lengths.max():,}"
