"""Where things are in a dataset, as paths from its root. docs/format.md describes them."""

import re
from collections.abc import Iterable

from raypipe.hashing import fingerprint

STATE = ".raypipe"
FORMAT_FOLDERS = ("parquet", "mds")
CARD = "README.md"
CARD_STAND_IN = ".huggingface.yaml"
EXPORT = f"{STATE}/export.json"
LOCKS = f"{STATE}/locks"
VERSIONS = f"{STATE}/versions"

_OWN = re.escape(STATE)
_HASH = "(?P<hash>[0-9a-f]{16})"
VERSION = re.compile(rf"{_OWN}/versions/([0-9]+)\.json")
UNIT = re.compile(rf"{_OWN}/units/([0-9a-f]{{32}})\.json")
PIN = re.compile(rf"{_OWN}/pins/([0-9]+)-(\w[\w.-]*)", re.ASCII)
DAMAGE = re.compile(rf"{_OWN}/damaged/[0-9a-f]{{32}}")
SHARD = re.compile(rf"(parquet|mds)/\w+/[\w.-]+/[0-9a-f]{{12}}-[0-9]{{3,}}-{_HASH}\.(parquet|mds|mds\.zstd)")
SIDE_FILE = re.compile(rf"{_OWN}/(lengths|tokenizers)/{_HASH}\.(u32|json|model)")
SCRATCH = re.compile(rf"{_OWN}/staging/raypipe-[\w.-]+\.parquet|.*/\.[0-9a-f]{{32}}\.draft")


def version(number: int) -> str:
    return f"{VERSIONS}/{number}.json"


def unit(key: str) -> str:
    return f"{STATE}/units/{key}.json"


def unit_keys(paths: Iterable[str]) -> list[str]:
    """Of the commit records among some paths."""
    return [match[1] for match in map(UNIT.fullmatch, paths) if match]


def run(run_id: str) -> str:
    return f"{STATE}/runs/{run_id}.json"


def pin(number: int, name: str) -> str:
    return f"{STATE}/pins/{number}-{name}"


def damage(path: str) -> str:
    """The mark that `verify` leaves for a damaged file."""
    return f"{STATE}/damaged/{fingerprint(path)}"
