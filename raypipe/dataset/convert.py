"""Hand a split to other libraries, which are imported only here."""

import tempfile
from pathlib import Path
from typing import Any

import pyarrow as pa

from raypipe.dataset.shards import Shards
from raypipe.libraries import needing


def to_hf(shards: Shards) -> Any:
    with needing("datasets", "to_hf"):
        import datasets

    path = Path(datasets.config.HF_DATASETS_CACHE, "raypipe", f"{shards.fingerprint}.arrow")
    if not path.exists():
        path.parent.mkdir(parents=True, exist_ok=True)
        with tempfile.TemporaryDirectory(dir=path.parent) as scratch:
            draft = Path(scratch, path.name)
            with pa.ipc.new_stream(str(draft), shards.read(0, 0).to_table().schema) as writer:
                for index in range(len(shards.shards)):
                    writer.write_table(shards.read_shard(index).to_table())
            draft.replace(path)
    return datasets.Dataset.from_file(str(path))


def to_ray(shards: Shards) -> Any:
    with needing("ray[data]", "to_ray"):
        import ray.data

    count = len(shards.shards)
    if not count:
        return ray.data.from_arrow(shards.read(0, 0).to_table())

    def read_shard(batch: pa.Table) -> pa.Table:
        return pa.concat_tables(shards.read_shard(index).to_table() for index in batch["id"].to_pylist())

    rows = ray.data.range(count, override_num_blocks=count)
    rows.context.execution_options.preserve_order = True
    return rows.map_batches(read_shard, batch_size=None, batch_format="pyarrow")
