"""Records to put through steps, and what became of them."""

import csv
import gzip
import io
import json

import pyarrow as pa
import pyarrow.parquet as pq

from tests.support import _gpt2, pieces, write

FORMATS = ("jsonl", "jsonl.gz", "json", "csv", "tsv", "parquet", "arrow")


def put(path, records):
    """In the format that the name says. A cell holds an object as JSON."""
    suffix = path.name.partition(".")[2]
    if suffix in ("csv", "tsv"):
        writer = csv.DictWriter(text := io.StringIO(), records[0], delimiter="," if suffix == "csv" else "\t")
        writer.writeheader()
        writer.writerows(
            {k: json.dumps(v) if isinstance(v, dict) else v for k, v in r.items()} for r in records
        )
        return write(path, text.getvalue().encode())
    if suffix in ("parquet", "arrow"):
        table, sink = pa.Table.from_pylist(records), io.BytesIO()
        with (pq.ParquetWriter if suffix == "parquet" else pa.ipc.new_stream)(sink, table.schema) as writer:
            writer.write_table(table)
        return write(path, sink.getvalue())
    data = (
        json.dumps(records) if suffix == "json" else "".join(f"{json.dumps(r)}\n" for r in records)
    ).encode()
    return write(path, gzip.compress(data) if suffix.endswith("gz") else data)


def lettered(*records):
    """With the texts a, b, c and so on."""
    return [{"text": chr(ord("a") + at), **record} for at, record in enumerate(records)]


def texts_in(data):
    return [_gpt2().decode(piece[:-1]) for split in data.values() for piece in pieces(split)]


def dropped(data):
    """By reason. It checks that the accounts balance."""
    stats = data.stats
    counts = {reason: count for reason, count in stats["dropped_documents"].items() if count}
    assert stats["records"] == stats["documents"] + stats["bad_records"] + sum(counts.values())
    return counts
