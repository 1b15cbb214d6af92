"""A dataset's figures and rows as text."""

from collections.abc import Iterator, Mapping
from typing import Any

from raypipe.display.words import aligned, labelled, listed, plural, printable, size


def table_rows(kind: str, figures: Mapping[str, Mapping[str, Any]]) -> list[list[str]]:
    """A header, then a row for each source or split."""
    rows = [[kind, "documents", "rows", "tokens", "fill"]]
    for name, each in figures.items():
        fill = "-" if each["fill"] is None else f"{each['fill']:.2%}"
        rows.append([name, *(f"{each[key]:,}" for key in ("documents", "rows", "tokens")), fill])
    return rows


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


def details(stats: Mapping[str, Any]) -> Iterator[tuple[str, str]]:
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
    yield from listed("bad", stats["bad_records"], bad)
    ignored = [f"{file} ({why})" for file, why in stats["ignored_files"].items()]
    yield from listed("ignored", len(ignored), ignored)
    yield from (("note", note) for note in stats["notes"])
    yield from (
        ("note", f"the split {name} got no document") for name, s in stats["splits"].items() if not s["rows"]
    )
    if superseded := stats.get("superseded_shards"):
        yield "note", f"the folder also holds {plural(superseded, 'superseded or unpublished shard file')}."
        yield "", "A glob would mix them in: use the card or the indexes, or run raypipe gc or export."
    if "seconds" in stats:
        work = f"{plural(stats['units_built'], 'unit')} built, {stats['units_reused']:,} reused"
        yield "this run", f"{work}, {stats['seconds']:.1f} s"


def tables(stats: Mapping[str, Any]) -> list[list[list[str]]]:
    sources = table_rows("source", stats["sources"])
    if len(stats["sources"]) > 1:
        sources += table_rows("", {"(all)": stats})[1:]
    return [sources, table_rows("split", stats["splits"])] if len(stats["splits"]) > 1 else [sources]


def summary(place: str, stats: Mapping[str, Any]) -> str:
    lines = [f"{place}, version {stats['version']}", "", *aligned(tables(stats)), *labelled(details(stats))]
    return printable("\n".join(lines))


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
