"""Files on any fsspec filesystem."""

from raypipe.storage.listing import files_below, matching
from raypipe.storage.location import Info, Location, file_fingerprint, modified
from raypipe.storage.snapshots import pinning_revisions

__all__ = ["Info", "Location", "file_fingerprint", "files_below", "matching", "modified", "pinning_revisions"]
