"""Records with ids, and plain references for dedup."""

import json
import random
import re

from tests.support import write

_UNSPACED = "\u0e00-\u0eff\u3001-\u312f\u3190-\u9fff"
_WORD = re.compile(f"[{_UNSPACED}]|[^\\s{_UNSPACED}]+")


def write_records(path, texts):
    """`texts` are by id."""
    lines = (json.dumps({"id": name, "text": text}) + "\n" for name, text in texts.items())
    return write(path, "".join(lines).encode())


def ngrams(text, n=5):
    words = _WORD.findall(text.lower())
    return {tuple(words[at : at + n]) for at in range(len(words) - n + 1)}


def jaccard(one, other):
    return len(one & other) / len(one | other) if one and other else 0.0


def words(seed, count):
    """No two seeds share a 5-gram."""
    generator = random.Random(seed)
    return [f"w{generator.randrange(10**6)}" for _ in range(count)]


def page(seed, count=60):
    return " ".join(words(seed, count))


def removals(data, reason="duplicate"):
    """The match of each id."""
    return {row["id"]: row["match"] for row in data.removed().to_pylist() if row["reason"] == reason}


def shard_names(data):
    return [shard.parquet.path for unit in data._version.units for shard in unit.shards]


def is_balanced(stats):
    return stats["records"] == stats["documents"] + stats["bad_records"] + sum(
        stats["dropped_documents"].values()
    )
