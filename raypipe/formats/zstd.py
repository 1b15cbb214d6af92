"""The standard library's zstd, or its backport. Unlike `zstandard`, it notices a cut-off stream."""

import sys

if sys.version_info >= (3, 14):
    from compression import zstd
else:
    from backports import zstd

__all__ = ["zstd"]
