"""The page that `raypipe report` writes. It has no script and loads nothing."""

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass
from typing import Any

from raypipe.display.funnel import Examples, funnel
from raypipe.display.markup import bar, histogram, range_of, table, text
from raypipe.display.summary import details, piece_place, row_heading, table_rows
from raypipe.display.words import plural
from raypipe.rows import Ints

Stats = Mapping[str, Any]

_PAGE = """<!doctype html>
<html lang="en"><head><meta charset="utf-8">
<meta http-equiv="Content-Security-Policy" content="default-src 'none'; style-src 'unsafe-inline'">
<meta name="viewport" content="width=device-width, initial-scale=1">
<title>{title}</title><style>{style}</style></head>
<body>{body}</body></html>
"""
_STYLE = """
:root { color-scheme: light dark; --line: #8884; --tint: #4c8bc922 }
body { font: 15px/1.45 system-ui, sans-serif; max-width: 1040px; margin: 0 auto; padding: 16px 20px 48px }
h1, p, li, dd, small { overflow-wrap: anywhere }
h1 { font-size: 22px; margin-bottom: 0 }
h2 { font-size: 18px; margin-top: 32px; border-bottom: 1px solid var(--line) }
h3 { font-size: 15px; margin: 20px 0 6px }
section { overflow-x: auto }
table { border-collapse: collapse; font-variant-numeric: tabular-nums; margin: 8px 0 }
td { border-top: 1px solid var(--line) }
svg { max-width: 100%; height: auto }
small { opacity: .75 }
figure { margin: 0 }
dl { display: grid; grid-template-columns: auto 1fr; gap: 2px 16px }
dt { font-weight: 600 }
dd { margin: 0 }
pre { margin: 0; white-space: pre-wrap; overflow-wrap: anywhere; font-size: 13px }
.beside { display: flex; flex-wrap: wrap; gap: 12px 32px; align-items: start }
.beside b { display: block; font-size: 22px }
.bar { width: 200px; max-width: 25vw }
.bar div { height: 12px; min-width: 1px; background: #4c8bc9 }
.piece { border-left: 4px solid #4c8bc9; background: var(--tint); padding: 4px 10px; margin: 4px 0 }
.warning { border-left: 4px solid #d98a1f; background: #d98a1f22; padding: 6px 10px }
summary { cursor: pointer; margin-top: 12px; overflow-wrap: anywhere }
"""
_SHOWN_PIECES, _SHOWN_CHARACTERS, _SHOWN_FILES = 6, 400, 100


@dataclass(frozen=True)
class Lengths:
    """Of one split, or of a sample."""

    rows: Ints
    pieces: Ints
    rows_read: int  # for the pieces


def report_page(
    place: str,
    stats: Stats,
    lengths: Mapping[str, Lengths],
    run: Stats | None,
    rows: Sequence[Stats],
    examples: Mapping[str, Examples],
) -> str:
    sections = {
        "Tokens by source and split": _tokens(stats),
        "Lengths": _lengths(stats, lengths),
        "Dropped": _dropped(stats, examples),
        "Time by stage": _times(run),
        "Rows": map(_row, rows),
        "Settings": _settings(stats),
    }
    fill = {} if stats["fill"] is None else {"fill": f"{stats['fill']:.2%}"}
    totals = {key: f"{stats[key]:,}" for key in ("tokens", "documents", "rows")} | fill
    body = [
        f"<h1>{text(place)}</h1><p>Version {stats['version']}</p>",
        _beside(*(f"<div><b>{total}</b>{name}</div>" for name, total in totals.items())),
        *(f'<p class="warning"><b>Warning:</b> {text(warning)}</p>' for warning in stats["warnings"]),
        *(f"<section><h2>{name}</h2>{''.join(parts)}</section>" for name, parts in sections.items()),
    ]
    return _PAGE.format(
        title=text(f"{place}, version {stats['version']}"), style=_STYLE, body="\n".join(body)
    )


def _beside(*parts: str) -> str:
    return f'<div class="beside">{"".join(parts)}</div>'


def _with_bars(header: list[str], rows: list[list[str]], amounts: list[float]) -> str:
    shares = [amount / (sum(amounts) or 1) for amount in amounts]
    cells = [[*row, f"{share:.1%}"] for row, share in zip(rows, shares, strict=True)]
    return table([[*header, "share"], *cells], list(map(bar, shares)))


def _tokens(stats: Stats) -> Iterator[str]:
    for kind in ("source", "split"):
        header, *rows = table_rows(kind, stats[f"{kind}s"])
        yield _with_bars(header, rows, [each["tokens"] for each in stats[f"{kind}s"].values()])
    if len(stats["sources"]) > 1 and len(stats["splits"]) > 1:
        tokens = [
            [source, *(f"{mix.get(source, {}).get('tokens', 0):,}" for mix in stats["mix"].values())]
            for source in stats["sources"]
        ]
        yield table([["tokens", *stats["mix"]], *tokens])


def _lengths(stats: Stats, lengths: Mapping[str, Lengths]) -> Iterator[str]:
    def figure(noun: str, values: Ints, rows: int, total: int) -> str:
        scope = f"all {plural(rows, 'row')}" if rows == total else f"a sample of {rows:,} rows"
        caption = f"Tokens per {noun}, in {scope}<br><small>{range_of(values)}</small>"
        return f"<figure><figcaption>{caption}</figcaption>{histogram(values, noun)}</figure>"

    for split, own in lengths.items():
        total = stats["splits"][split]["rows"]
        figures = [figure("row", own.rows, len(own.rows), total)]
        if len(own.pieces) > own.rows_read:
            figures.append(figure("piece", own.pieces, own.rows_read, total))
        yield f"<h3>{text(split)}</h3>{_beside(*figures)}"


def _dropped(stats: Stats, examples: Mapping[str, Examples]) -> Iterator[str]:
    for source, own in stats["sources"].items():
        yield from funnel(source, own, examples.get(source, {}))
    bad = [f"{bad['file']}, record {bad['record']}: {bad['cause']}" for bad in stats["bad_record_list"]]
    yield _list("bad record", stats["bad_records"], bad)
    ignored = [f"{file} ({why})" for file, why in stats["ignored_files"].items()]
    yield _list("ignored file", len(ignored), ignored[:_SHOWN_FILES])


def _list(noun: str, total: int, items: list[str]) -> str:
    if not total:
        return ""
    heading = plural(total, noun) + f", of which {len(items):,} are listed" * (len(items) < total)
    entries = "".join(f"<li>{text(item)}</li>" for item in items)
    return f"<details{' open' * (len(items) <= 5)}><summary>{heading}</summary><ul>{entries}</ul></details>"


def _times(run: Stats | None) -> Iterator[str]:
    if run is None:
        yield "<p>The folder holds no record of the run that published this version.</p>"
        return
    work = f"took {run['seconds']:,.1f} s and built {plural(run['units_built'], 'unit')}"
    yield f"<p>The run that published this version started at {text(run['started'])}, {work}.</p>"
    tables = (
        _with_bars(
            [who, "seconds"], [[name, f"{spent:,.2f}"] for name, spent in stages.items()], [*stages.values()]
        )
        for who, stages in (("driver", run["stages"]), ("workers, summed", run["unit_stages"]))
        if stages
    )
    yield _beside(*tables)


def _row(row: Stats) -> str:
    parts, pieces = [f"<h3>{text(row_heading(row))}</h3>"], row["pieces"]
    for piece in pieces[:_SHOWN_PIECES]:
        words, half = piece["text"], _SHOWN_CHARACTERS // 2
        gap, shown = "<small> […] </small>", text(words)
        if piece["stop"] > len(row["input_ids"]):  # its end was not decoded
            shown = text(words[:_SHOWN_CHARACTERS]) + gap
        elif len(words) > _SHOWN_CHARACTERS:
            shown = text(words[:half]) + gap + text(words[-half:])
        place = text(piece_place(piece))
        parts.append(f'<div class="piece"><small>{place}</small><pre>\n{shown}</pre></div>')
    if len(pieces) > _SHOWN_PIECES:
        parts.append(f"<small>and {plural(len(pieces) - _SHOWN_PIECES, 'more piece')}</small>")
    return "".join(parts)


def _settings(stats: Stats) -> Iterator[str]:
    shown = details({**stats, "bad_records": 0, "bad_record_list": [], "ignored_files": {}, "warnings": []})
    yield "<dl>"
    yield from (f"<dt>{label}</dt><dd>{text(words)}</dd>" for label, words in shown if label != "dropped")
    yield "</dl>"
