"""The files in the current version of a Delta table, by the `deltalake` package."""

import re
import tempfile
from urllib.parse import unquote

import pyarrow as pa

from raypipe.errors import ConfigError, describe
from raypipe.prefetch import prefetched
from raypipe.storage import Location, files_below

_KNOWN_FEATURES = {"columnMapping", "deletionVectors", "timestampNtz", "v2Checkpoint", "vacuumProtocolCheck"}
_KNOWN_FEATURES |= {"typeWidening", "variantType"}


def live_files(folder: Location) -> set[str]:
    """As paths from the table's folder."""
    try:
        from deltalake import DeltaTable
    except ImportError:
        raise ConfigError(
            f"{folder} is a Delta table. To read it, install deltalake, as raypipe's extra `delta` does."
        ) from None
    with tempfile.TemporaryDirectory(prefix="raypipe-") as copy:
        _copy_log(folder / "_delta_log", Location.of(copy) / "_delta_log")
        try:
            table = DeltaTable(copy)
            files = pa.table(table.get_add_actions())
            features = set(table.protocol().reader_features or ())
            mapping = table.metadata().configuration.get("delta.columnMapping.mode", "none")
        except Exception as error:
            reason = describe(error).replace(copy, str(folder))
            raise ConfigError(f"{folder} is a Delta table whose log cannot be read: {reason}") from error
    paths = {unquote(path) for path in files["path"].to_pylist()}
    vectors = files["deletion_vector"] if "deletion_vector" in files.column_names else None
    obstacles = {
        "has rows that are only marked as deleted. Run REORG TABLE ... APPLY (PURGE) on it, or export": (
            vectors is not None and vectors.null_count < len(vectors)
        ),
        "stores its columns under other names (column mapping). Export": mapping != "none",
        "has files in another folder, as a shallow clone does. Export": any(
            "://" in path or path.startswith(("/", "../", "file:")) for path in paths
        ),
        f"needs {', '.join(sorted(features - _KNOWN_FEATURES))} of its readers. Export": (
            features - _KNOWN_FEATURES
        ),
    }
    for obstacle in (obstacle for obstacle, applies in obstacles.items() if applies):
        raise ConfigError(f"{folder} is a Delta table that {obstacle} it to plain Parquet.")
    return paths


def _copy_log(log: Location, copy: Location) -> None:
    """From its last checkpoint on. With a copy, the library needs no credentials or settings of its own."""
    pointer = re.search(rb'"version"\s*:\s*(\d+)', (log / "_last_checkpoint").read_if_present() or b"")
    first = f"{int(pointer[1]) if pointer else 0:020}"
    names = [path.removeprefix(f"{log.path}/") for path in files_below(log)]
    wanted = [name for name in names if name.endswith((".json", ".parquet")) and name[:20] >= first]
    list(prefetched(lambda name: (copy / name).write((log / name).read()), wanted, threads=16, depth=16))
