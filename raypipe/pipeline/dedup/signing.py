"""The signatures by which dedup knows a document."""

import numpy as np
import pyarrow as pa
import xxhash

from raypipe.formats.signatures import HASH, MINHASH, SKETCH
from raypipe.manifest.recipe import Dedup
from raypipe.rows import Ragged


def sign(texts: pa.LargeStringArray, dedup: Dedup) -> dict[str, pa.Array]:
    """The columns of `formats.signatures`."""
    if dedup.mode == "exact":
        return {HASH: hashes(texts)}
    from raypipe.pipeline.kernels.minhash import minhashes_and_sketches

    minhashes, sketches = minhashes_and_sketches(Ragged.from_bytes_array(texts), dedup.ngram)
    return {HASH: hashes(texts), MINHASH: _fixed_size(minhashes), SKETCH: sketches.to_bytes_array()}


def hashes(texts: pa.LargeStringArray) -> pa.FixedSizeBinaryArray:
    """128 bits each, so that no two different texts share one, even among a trillion."""
    utf8 = Ragged.from_bytes_array(texts)
    data, offsets = utf8.values.data, utf8.offsets.tolist()
    digests = map(xxhash.xxh3_128_digest, map(data.__getitem__, map(slice, offsets, offsets[1:])))
    return _fixed_size(np.frombuffer(b"".join(digests), np.uint8).reshape(-1, 16))


def _fixed_size(rows: np.ndarray) -> pa.FixedSizeBinaryArray:
    kind = pa.binary(rows.shape[1] * rows.itemsize)
    return pa.Array.from_buffers(kind, len(rows), [None, pa.py_buffer(rows)])
