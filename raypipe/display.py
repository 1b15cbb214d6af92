"""Figures and rows as text for people."""

from collections.abc import Iterator, Mapping, Sequence
from typing import Any

from tqdm import tqdm

_SHOWN = 5


def printable(text: str) -> str:
    """Users' text with its control characters spelled out, so that it cannot drive a terminal."""
    return "".join(c if c.isprintable() or c in "\n\t" else repr(c)[1:-1] for c in text)


def size(count: float, unit: str = "B") -> str:
    """1,234,567 gives "1.23 MB"."""
    figure = tqdm.format_sizeof(count)
    return f"{figure[:-1]} {figure[-1]}{unit}" if figure[-1].isalpha() else f"{count:.0f} {unit}"


def plural(count: int, noun: str) -> str:
    return f"{count:,} {noun}{'' if count == 1 else 's'}"


def table_rows(kind: str, figures: Mapping[str, Mapping[str, Any]]) -> list[list[str]]:
    """A header, then a row for each source or split."""
    rows = [[kind, "documents", "rows", "tokens", "fill"]]
    for name, each in figures.items():
        fill = "-" if each["fill"] is None else f"{each['fill']:.2%}"
        rows.append([name, *(f"{each[key]:,}" for key in ("documents", "rows", "tokens")), fill])
    return rows


def _aligned(tables: Sequence[list[list[str]]]) -> Iterator[str]:
    widths = [max(map(len, column)) for column in zip(*(row for rows in tables for row in rows), strict=True)]
    for rows in tables:
        for name, *cells in rows:
            yield "  ".join([name.ljust(widths[0]), *map(str.rjust, cells, widths[1:])])
        yield ""


def _listed(label: str, total: int, items: Sequence[str]) -> Iterator[tuple[str, str]]:
    for index, item in enumerate(items[:_SHOWN]):
        yield "" if index else label, item
    if total > _SHOWN:
        yield "", f"and {total - _SHOWN:,} more (see --json)"


def _dropped(stats: Mapping[str, Any]) -> str:
    documents, tokens = stats["dropped_documents"], stats["dropped_tokens"]
    truncated = plural(stats["truncated_documents"], "document")
    losses = [
        (stats["bad_records"], plural(stats["bad_records"], "bad record")),
        (documents["null"], plural(documents["null"], "null text")),
        (documents["empty"], plural(documents["empty"], "empty document")),
        (
            documents["overflow"],
            f"{plural(documents['overflow'], 'overlong document')} ({plural(tokens['overflow'], 'token')})",
        ),
        (
            tokens["truncated"],
            f"{plural(tokens['truncated'], 'token')} cut from {truncated}",
        ),
    ]
    return ", ".join(text for count, text in losses if count) or "nothing"


def _details(stats: Mapping[str, Any]) -> Iterator[tuple[str, str]]:
    tokenizer, packing = stats["tokenizer"], stats["packing"]
    yield "input", f"{plural(stats['files'], 'file')}, {size(stats['input_bytes'])}"
    yield (
        "tokenizer",
        f"{tokenizer['name']}, each document as {tokenizer['prefix']} + text + {tokenizer['suffix']}",
    )
    guarded = stats["reference_documents"]
    yield "engine", stats["engine"] + (f"; {plural(guarded, 'document')} on the reference" if guarded else "")
    length = (
        f" into rows of {packing['seq_len']:,}, overflow: {packing['overflow']}" if packing["seq_len"] else ""
    )
    yield "packing", packing["strategy"] + length
    yield (
        "formats",
        f"{', '.join(stats['formats'])}; {plural(stats['shards'], 'shard')} of {tokenizer['dtype']}",
    )
    yield "dropped", _dropped(stats)
    bad = [f"{bad['file']}, record {bad['record']}: {bad['cause']}" for bad in stats["bad_record_list"]]
    yield from _listed("bad", stats["bad_records"], bad)
    ignored = [f"{file} ({why})" for file, why in stats["ignored_files"].items()]
    yield from _listed("ignored", len(ignored), ignored)
    yield from (("note", note) for note in stats["notes"])
    yield from (
        ("note", f"the split {name} got no document") for name, s in stats["splits"].items() if not s["rows"]
    )


def summary(place: str, stats: Mapping[str, Any]) -> str:
    sources = table_rows("source", stats["sources"])
    if len(stats["sources"]) > 1:
        sources += table_rows("", {"(all)": stats})[1:]
    tables = [sources, table_rows("split", stats["splits"])] if len(stats["splits"]) > 1 else [sources]
    details = list(_details(stats))
    if "seconds" in stats:
        work = f"{plural(stats['units_built'], 'unit')} built, {stats['units_reused']:,} reused"
        details.append(("this run", f"{work}, {stats['seconds']:.1f} s"))
    lines = [f"{place}, version {stats['version']}", "", *_aligned(tables)]
    return printable("\n".join([*lines, *(f"{label:<10} {text}" for label, text in details)]))


def row_text(row: Mapping[str, Any]) -> str:
    count = len(row["pieces"])
    lines = [
        f"Row {row['row']:,} of {row['split']}: {plural(row['length'], 'token')} in {plural(count, 'piece')}"
    ]
    for number, piece in enumerate(row["pieces"], 1):
        lines += [
            f"--- piece {number} of {count}, tokens {piece['start']}:{piece['stop']} ---",
            piece["text"],
        ]
    return printable("\n".join(lines))
