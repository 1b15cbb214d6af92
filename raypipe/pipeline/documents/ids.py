"""The ids that records have in their id field."""

import contextlib

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from raypipe.pipeline.readers.base import ReadRequest, Records
from raypipe.pipeline.readers.kept_values import id_of
from raypipe.pipeline.readers.values import BadRecordError


def identified(records: Records, field: str, request: ReadRequest) -> tuple[Records, pa.Array]:
    """Those that have an id, and their ids. The others are bad records."""
    values = [record.get(field) for record in records.values]
    if set(map(type, values)) in ({str}, {int}):
        with contextlib.suppress(UnicodeError, OverflowError):
            ids = pa.array(values).cast(pa.large_string())
            if pc.min(pc.binary_length(ids)).as_py():
                return records, ids
    found = {}
    for index, record in enumerate(records.values):
        try:
            found[index] = id_of(field, record, request)
        except BadRecordError as cause:
            request.reject(records.numbers[index], str(cause))
    return records.take(np.array(list(found), np.int64)), pa.array(found.values(), pa.large_string())
