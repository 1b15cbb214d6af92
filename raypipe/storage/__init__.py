"""Files on any fsspec filesystem."""

from raypipe.storage.listing import files_below, matching
from raypipe.storage.location import Info, Location, redact, stamp

__all__ = ["Info", "Location", "files_below", "matching", "redact", "stamp"]
