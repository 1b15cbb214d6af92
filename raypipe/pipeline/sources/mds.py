"""The input files of a source in MDS: the shards that its indexes name, each in one form."""

import posixpath

from raypipe.errors import ConfigError
from raypipe.formats import mds_index
from raypipe.storage import Info, Location


def indexed_shards(location: Location, matches: dict[str, Info]) -> dict[str, tuple[str | None, int]]:
    """Each shard's compression and decompressed size, by path. Either form of a shard may be gone."""
    indexes = [location.at(path) for path in matches if posixpath.basename(path) == "index.json"]
    if matches and not indexes:
        raise ConfigError(f"{location} includes no index.json. For MDS, name the folder that holds it.")
    shards: dict[str, tuple[str | None, int]] = {}
    for index in indexes:
        try:
            entries = mds_index.parse(index.read())
        except ValueError as error:
            raise ConfigError(f"{index} is not an MDS index of version 2: {error}") from None
        for entry in entries:
            forms = [(entry.zip_data, entry.compression), (entry.raw_data, None)]
            paths = [
                ((index.parent / posixpath.normpath(file.basename)).path, codec)
                for file, codec in forms
                if file
            ]
            if not (present := [(path, codec) for path, codec in paths if path in matches]):
                raise ConfigError(f"{index} names {location.at(paths[0][0])}, which is not among the inputs.")
            shards[present[0][0]] = present[0][1], entry.raw_data.bytes
    return shards
