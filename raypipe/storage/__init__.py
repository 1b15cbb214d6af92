"""Files on any fsspec filesystem."""

from raypipe.storage.listing import files_below, matching
from raypipe.storage.location import Info, Location, modified, stamp

__all__ = ["Info", "Location", "files_below", "matching", "modified", "stamp"]
