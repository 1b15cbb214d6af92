"""A dataset's stats and rows as text."""

from collections.abc import Iterator, Mapping
from typing import Any

from raypipe.display.consumers import consumer_config
from raypipe.display.words import aligned, labelled, listed, one_line, plural, printable, size

_DROPPED_IF_ASKED = {
    "short": "under min_tokens",
    "tail": "after the last full row",
    "unsampled": "not sampled",
}
_DROPPED_WHOLE = {
    "null": "null text",
    "empty": "empty document",
    "contaminated": "contaminated document",
    "overflow": "overlong document",
    "excluded": "excluded document",
    "duplicate": "duplicate",
}
_EXECUTORS = {"ray": " on Ray", "in_process": " in process"}
_REPLACED = {"changed": "have changed", "renamed": "are now read under another name"}


def table_rows(kind: str, stats: Mapping[str, Mapping[str, Any]]) -> list[list[str]]:
    """A header, then a row for each source or split."""
    rows = [[kind, "documents", "rows", "tokens", "fill"]]
    for name, each in stats.items():
        fill = "-" if each["fill"] is None else f"{each['fill']:.2%}"
        rows.append([name, *(f"{each[key]:,}" for key in ("documents", "rows", "tokens")), fill])
    return rows


def _dropped(stats: Mapping[str, Any]) -> str:
    documents, tokens = stats["dropped_documents"], stats["dropped_tokens"]
    truncated = plural(stats["truncated_documents"], "document")
    losses = [(stats["bad_records"], plural(stats["bad_records"], "bad record"))]
    for reason, count in documents.items():
        if reason in _DROPPED_WHOLE:
            their_tokens = f" ({plural(tokens[reason], 'token')})" if reason in tokens else ""
            losses.append((count, plural(count, _DROPPED_WHOLE[reason]) + their_tokens))
        elif reason not in _DROPPED_IF_ASKED:
            losses.append((count, f"{plural(count, 'document')} by the step {reason}"))
    losses.append((tokens["truncated"], f"{plural(tokens['truncated'], 'token')} cut from {truncated}"))
    for reason, words in _DROPPED_IF_ASKED.items():
        whole = f" ({plural(documents[reason], 'whole document')})" if reason in documents else ""
        losses.append((tokens.get(reason), f"{plural(tokens.get(reason, 0), 'token')} {words}{whole}"))
    deleted = stats.get("superseded_documents", {}).get("deleted", 0)
    losses.append((deleted, f"{plural(deleted, 'document')} of the version before, from deleted inputs"))
    return ", ".join(text for count, text in losses if count) or "nothing"


def _packing(packing: Mapping[str, Any]) -> str:
    if not packing["seq_len"]:
        packing = {key: value for key, value in packing.items() if key != "overflow"}
    rows = f" into rows of {packing['seq_len']:,}" if packing["seq_len"] else ""
    others = (
        f", {key}: {str(value).lower()}"
        for key, value in packing.items()
        if key not in ("strategy", "seq_len")
    )
    return packing["strategy"] + rows + "".join(others)


def details(stats: Mapping[str, Any]) -> Iterator[tuple[str, str]]:
    tokenizer = stats["tokenizer"]
    yield "input", f"{plural(stats['files'], 'file')}, {size(stats['input_bytes'])}"
    yield (
        "tokenizer",
        f"{tokenizer['name']}, each document as {tokenizer['prefix']} + text + {tokenizer['suffix']}",
    )
    guarded = stats["reference_documents"]
    yield "engine", stats["engine"] + (f"; {plural(guarded, 'document')} on the reference" if guarded else "")
    yield "packing", _packing(stats["packing"])
    yield from (("", f"in {split}: {_packing(own)}") for split, own in stats["split_packing"].items())
    if stats["repeated_tokens"]:
        yield "", f"windows overlap, which repeats {plural(stats['repeated_tokens'], 'token')}"
    yield (
        "formats",
        f"{', '.join(stats['formats'])}; {plural(stats['shards'], 'shard')} of {tokenizer['dtype']}",
    )
    yield "dropped", _dropped(stats)
    for fate, words in _REPLACED.items():
        if count := stats.get("superseded_documents", {}).get(fate):
            yield "replaced", f"{plural(count, 'document')} of the version before, from inputs that {words}"
    if "labels" in stats["columns"] and stats["dropped_documents"]["overflow"]:
        yield "note", "a conversation is never split. To keep long ones, raise packing.seq_len."
    if spelling := stats.get("special_text_messages"):
        yield "note", f"{plural(spelling, 'message')} spelled a special token; see tokenizer.special_text."
    bad = [f"{bad['file']}, record {bad['record']}: {bad['cause']}" for bad in stats["bad_record_list"]]
    yield from listed("bad", stats["bad_records"], bad)
    ignored = [f"{file} ({why})" for file, why in stats["ignored_files"].items()]
    yield from listed("ignored", len(ignored), ignored)
    yield from (("note", one_line(note)) for note in stats["notes"])
    yield from (
        ("note", f"the split {name} got no document") for name, s in stats["splits"].items() if not s["rows"]
    )
    if superseded := stats.get("superseded_shards"):
        yield "note", f"the folder also holds {plural(superseded, 'superseded or unpublished shard file')}."
        yield "", "A glob would mix them in: use the card or the indexes, or run raypipe gc or export."
    yield from (("warning", warning) for warning in stats.get("warnings", ()))
    if "seconds" in stats:
        work = f"{plural(stats['units_built'], 'unit')} built, {stats['units_reused']:,} reused"
        work += f", {stats['units_checked']:,} checked" if stats.get("units_checked") else ""
        yield "this run", f"{work}, {stats['seconds']:.1f} s{_EXECUTORS.get(stats.get('executor', ''), '')}"


def tables(stats: Mapping[str, Any]) -> list[list[list[str]]]:
    sources = table_rows("source", stats["sources"])
    if len(stats["sources"]) > 1:
        sources += table_rows("", {"(all)": stats})[1:]
    return [sources, table_rows("split", stats["splits"])] if len(stats["splits"]) > 1 else [sources]


def summary(place: str, stats: Mapping[str, Any]) -> str:
    lines = [f"{place}, version {stats['version']}", "", *aligned(tables(stats)), *labelled(details(stats))]
    if consumer := consumer_config(place, stats):
        lines += ["", f"For {consumer[0]}:", "", consumer[1]]
    return printable("\n".join(lines))


def piece_place(piece: Mapping[str, Any]) -> str:
    origin = f", from {piece['file']}, record {piece['record']}" if piece["file"] else ""
    return f"tokens {piece['start']}:{piece['stop']}{origin}"


def row_heading(row: Mapping[str, Any]) -> str:
    size = f"{plural(row['length'], 'token')} in {plural(len(row['pieces']), 'piece')}"
    return f"Row {row['row']:,} of {row['split']}: {size}, from the source {row['source']}"


def row_text(row: Mapping[str, Any]) -> str:
    lines, count = [row_heading(row)], len(row["pieces"])
    if not row["pieces"][0]["file"]:
        lines.append("Its shard was stored without origins. It was built from:")
        lines += labelled(listed("", len(row["files"]), row["files"]))
    for number, piece in enumerate(row["pieces"], 1):
        lines += [f"--- piece {number} of {count}, {piece_place(piece)} ---", piece["text"]]
    return printable("\n".join(lines))
