"""Inputs for the tests of `raypipe plan`, and sizes at which it samples only a part of them."""

import csv
import gzip
import io
import json

import pyarrow as pa
import pyarrow.parquet as pq

from raypipe.pipeline import estimate
from raypipe.pipeline.documents import reading
from raypipe.pipeline.readers import columnar, delimited, lines


def as_jsonl(records):
    return "".join(json.dumps(record) + "\n" for record in records).encode()


def as_csv(records):
    csv.writer(out := io.StringIO()).writerows([records[0], *(record.values() for record in records)])
    return out.getvalue().encode()


def as_parquet(records):
    pq.write_table(pa.Table.from_pylist(records), out := io.BytesIO(), row_group_size=2500)
    return out.getvalue()


ENCODINGS = {
    "a.jsonl": as_jsonl,
    "a.jsonl.gz": lambda records: gzip.compress(as_jsonl(records), 1),
    "a.csv": as_csv,
    "a.parquet": as_parquet,
}


def shrink_samples(monkeypatch, spot_bytes):
    monkeypatch.setattr(estimate, "_SPOT_BYTES", spot_bytes)
    for module in (lines, delimited, columnar, reading):
        monkeypatch.setattr(module, "BATCH_BYTES", 400_000)
    monkeypatch.setattr("raypipe.storage.location._READ_BYTES", 8192)
