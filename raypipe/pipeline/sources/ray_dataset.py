"""A Ray dataset as input files. Workers write its blocks, and the driver learns only their names."""

import hashlib
import io
from typing import Any

import pyarrow as pa

from raypipe.errors import ConfigError, RaypipeError, describe
from raypipe.pipeline.sources.copies import Copier
from raypipe.pipeline.sources.inputs import Listing
from raypipe.pipeline.sources.staging import Staging
from raypipe.storage import Location

_WRITTEN = pa.schema({"ending": pa.string(), "size": pa.int64(), "content": pa.string()})


def list_blocks(name: str, data: Any, copier: Copier, staging: Staging) -> Listing:
    if not staging.connect:
        raise ConfigError(
            f"{copier.key} is a Ray dataset, which a plan would have to run. Build it without a plan, or "
            "write it with write_parquet and plan on those files."
        )
    staging.connect()
    staging.callback(staging.remove_blocks)
    whole_blocks = {"batch_size": None, "batch_format": "pyarrow", "zero_copy_batch": True}
    written = data.map_batches(write_block, fn_args=(copier, staging.prefix(name)), **whole_blocks)
    written = written.copy(written, _deep_copy=True)  # or it would share the caller's context
    written.context.execution_options.preserve_order = True
    written.context.raise_original_map_exception = True
    written.context.max_errored_blocks = 0  # the documents of a block that is skipped would be in no count
    try:
        files = [(row["ending"], row["size"], row["content"]) for row in written.take_all()]
    except Exception as error:
        raise _explained(copier.key, error) from error
    if not files:
        raise ConfigError(f"{copier.key}: the Ray dataset has no records.")
    listing = staging.blocks(name, files)
    for file in (file for file in listing.files if file.location.is_local and not file.location.info()):
        raise ConfigError(
            f"{copier.key}: a worker wrote {file.location}, and the driver cannot see it. On several nodes, "
            "the output must be on storage that they share, such as S3."
        )
    return listing


def write_block(block: pa.Table, copier: Copier, prefix: Location) -> pa.Table:
    """Runs on a worker. A file is named by its content, so that a retry does no harm."""
    if not len(block):
        return _WRITTEN.empty_table()
    block, file = block.select(copier.columns(block.column_names)), io.BytesIO()
    if any(getattr(kind, "extension_name", "").startswith("ray.") for kind in block.schema.types):
        format = "jsonl"  # Ray has pickled a column of mixed types, or made tensors of it
        copier.write_records(block.to_pylist(), file)
    else:
        format = "parquet"
        copier.write_batches(block.to_batches(), file)
    content = hashlib.sha256(data := file.getbuffer()).hexdigest()[:32]
    prefix.at(prefix.path + (ending := f"-{content}.{format}")).write(data)
    return pa.table([[ending], [len(data)], [content]], _WRITTEN)


def _explained(key: str, error: Exception) -> RaypipeError:
    cause: BaseException = error
    while inner := getattr(cause, "cause", None) or cause.__cause__:
        if isinstance(cause := inner, RaypipeError):
            return type(cause)(str(cause))
    return RaypipeError(f"{key}: the Ray dataset failed with {type(cause).__name__}: {describe(cause)}")
