"""What the pool holds of each document so that dedup never needs its text: two Arrow streams for a shard.

Signatures are read for all documents. Sketches are larger, and are read only to check a likely pair.
"""

from collections.abc import Mapping

import pyarrow as pa

MINHASHES = 128  # of 16 bits each. They propose pairs
SKETCH_SIZE = 256  # the lowest hashes of a document's n-grams, of 32 bits each. They decide

# The columns of the signatures. While a unit is built they travel beside the kept fields,
# under these names, which no input has.
HASH = "\0hash"  # 16 bytes that are equal for exact copies
MINHASH = "\0minhash"  # with near dedup. All zeros for a document that has no n-gram
# The one column of the sketches, as bytes.
SKETCH = "\0sketch"


def tables(columns: Mapping[str, pa.Array]) -> dict[str, pa.Table]:
    """By the field of the shard that names its file. There are none for documents that were not signed."""

    def among(*names: str) -> dict[str, pa.Array]:
        return {name[1:]: columns[name] for name in names if name in columns}

    found = {"signatures": among(HASH, MINHASH), "sketches": among(SKETCH)}
    return {name: pa.table(own) for name, own in found.items() if own}


def columns(table: pa.Table) -> dict[str, pa.Array]:
    """The reverse, for either table."""
    names = (name for name in (HASH, MINHASH, SKETCH) if name[1:] in table.column_names)
    return {name: table[name[1:]].combine_chunks() for name in names}


def encode(table: pa.Table) -> memoryview:
    with pa.ipc.new_stream(sink := pa.BufferOutputStream(), table.schema) as writer:
        writer.write_table(table.combine_chunks())
    return memoryview(sink.getvalue())


def decode(data: bytes | pa.Buffer) -> pa.Table:
    return pa.ipc.open_stream(data).read_all()
