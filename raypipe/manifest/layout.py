"""Where things are in a dataset, as paths from its root. docs/format.md describes them."""

import re
from collections.abc import Iterable

from raypipe.config.formats import OUTPUT_FORMATS
from raypipe.hashing import fingerprint

STATE = ".raypipe"
FORMAT_FOLDERS = tuple(OUTPUT_FORMATS)
CARD = "README.md"
CARD_STAND_IN = ".huggingface.yaml"
EXPORT = f"{STATE}/export.json"
POOL = f"{STATE}/pool"
LENGTHS = f"{STATE}/lengths"
CHECKSUMS = f"{STATE}/checksums"
IDS = f"{STATE}/ids"
REMOVED = f"{STATE}/removed"
SIGNATURES = f"{STATE}/signatures"
LOCKS = f"{STATE}/locks"
PROBE = f"{STATE}/probe"
MANIFESTS = f"{STATE}/manifests"
LAST_CHECK = f"{STATE}/last-check.json"
STAGING = f"{STATE}/staging"
RUNS = f"{STATE}/runs"
VERSIONS = f"{STATE}/versions"
_SIDE_FOLDERS = ("manifests", "lengths", "checksums", "origins", "tokenizers", "ids", "removed", "signatures")
# Those below STATE that hold a version's files, or say that one is damaged.
DATA_FOLDERS = tuple(f"{STATE}/{name}/" for name in (*_SIDE_FOLDERS, "pool", "damaged"))

_OWN = re.escape(STATE)
_HASH = "(?P<hash>[0-9a-f]{16})"
VERSION = re.compile(rf"{_OWN}/versions/([0-9]+)\.json")
UNIT = re.compile(rf"{_OWN}/units/([0-9a-f]{{32}})\.json")
DUPLICATES = re.compile(rf"{_OWN}/duplicates/[0-9a-f]{{32}}\.json")
PIN = re.compile(rf"{_OWN}/pins/([0-9]+)-(\w[\w.-]*)", re.ASCII)
LEASE = re.compile(rf"{_OWN}/leases/([0-9]+)-[0-9a-f]{{32}}")
DAMAGE = re.compile(rf"{_OWN}/damaged/[0-9a-f]{{32}}")
_STEM = r"\w+/[\w.-]+/[0-9a-f]{12}-[0-9]{3,}"
_FORMAT = "|".join(OUTPUT_FORMATS)
SHARD = re.compile(rf"({_FORMAT})/{_STEM}-{_HASH}\.({_FORMAT}|mds\.zstd|jsonl)")
# Megatron finds both files by one name, which therefore holds the hash of each.
MEGATRON_TOKENS = re.compile(rf"megatron/{_STEM}-[0-9a-f]{{16}}-{_HASH}\.bin")
MEGATRON_INDEX = re.compile(rf"megatron/{_STEM}-{_HASH}-[0-9a-f]{{16}}\.idx")
# Hidden, so that a glob for shards does not find their rows twice. The name is a hash of the members.
JOINED = re.compile(r"megatron/\w+/\.joined/[0-9a-f]{32}\.(bin|idx)")
BLEND = re.compile(r"megatron/\w+/version-[0-9]+\.blend")
POOL_FILE = re.compile(rf"{_OWN}/pool/(?P<tag>[0-9a-f]{{12}})-[0-9]{{3,}}-{_HASH}\.arrow")
SIDE_FILE = re.compile(rf"{_OWN}/({'|'.join(_SIDE_FOLDERS)})/{_HASH}\.(u32|zst|json|model|parquet|arrow)")
HASHED = (SHARD, MEGATRON_TOKENS, MEGATRON_INDEX, POOL_FILE, SIDE_FILE)
SCRATCH = re.compile(
    rf"{_OWN}/staging/(raypipe-[\w.-]+\.(parquet|jsonl)|[0-9a-f]{{32}}\.(piece|cuts))"
    rf"|.*/\.[0-9a-f]{{32}}\.draft"
)


def version(number: int) -> str:
    return f"{VERSIONS}/{number}.json"


def unit(key: str) -> str:
    return f"{STATE}/units/{key}.json"


def duplicates(key: str) -> str:
    return f"{STATE}/duplicates/{key}.json"


def unit_keys(paths: Iterable[str]) -> list[str]:
    """Of the commit records among some paths."""
    return [match[1] for match in map(UNIT.fullmatch, paths) if match]


def joined(split: str, name: str) -> str:
    """A prefix for Megatron that holds several shards."""
    return f"megatron/{split}/.joined/{name}"


def blend(split: str, number: int) -> str:
    """A version's prefixes with their weights."""
    return f"megatron/{split}/version-{number}.blend"


def chunk(key: str) -> str:
    """Some records of a large compressed input, until they are tokenized."""
    return f"{STAGING}/{key}.piece"


def chunk_list(key: str) -> str:
    """The list of such an input's chunks, once all are written."""
    return f"{STAGING}/{key}.cuts"


def run(run_id: str) -> str:
    return f"{RUNS}/{run_id}.json"


def pin(number: int, name: str) -> str:
    return f"{STATE}/pins/{number}-{name}"


def lease(number: int, name: str) -> str:
    return f"{STATE}/leases/{number}-{name}"


def damage(path: str) -> str:
    """The mark that `verify` leaves for a damaged file."""
    return f"{STATE}/damaged/{fingerprint(path)}"
