"""Datasets and helpers for the tests of shuffle="blocks"."""

import json
from collections import Counter
from hashlib import sha1
from itertools import islice

import numpy as np

import raypipe
from tests import library
from tests.support import write

WEB, BOOKS = range(10, 111), range(200, 230)  # of the fixture `numbered`


def blocks(data, **settings):
    return raypipe.dataloader(data, shuffle="blocks", **settings)


def saved(loader):
    return json.loads(json.dumps(loader.state_dict()))


def steps(loader, count=None):
    """The numbers of the documents in each batch."""
    return [library.numbers([batch]) for batch in islice(loader, count)]


def global_steps(loaders, count=None):
    each = [steps(loader, count) for loader in loaders]
    return [[number for batch in batches for number in batch] for batches in zip(*each, strict=True)]


def flat(batches):
    return [number for batch in batches for number in batch]


def assert_in_passes(batches, numbers):
    """After each batch, no one of `numbers` has come twice more often than another."""
    counts = Counter(dict.fromkeys(numbers, 0))
    for at, batch in enumerate(batches):
        counts.update(number for number in batch if number in counts)
        assert max(counts.values()) - min(counts.values()) <= 1, f"at step {at}"


def build_many(folder, count, words, files=8, **settings):
    """Document n opens with the two ids that `number_of` reads. `words` gives how many more each has."""
    chance = np.random.RandomState(0)  # whose numbers NumPy promises to keep
    for file, own in enumerate(np.array_split(np.arange(count), files)):
        lines = (
            f'{{"text": "w{5 + n // 1000} w{5 + n % 1000}{" w9" * size}"}}\n'
            for n, size in zip(own.tolist(), words(chance, len(own)).tolist(), strict=True)
        )
        write(folder / f"in/{file:03}.jsonl", "".join(lines).encode())
    settings = {"packing": {"strategy": "none"}, "formats": ["mds"], "unit_bytes": 200_000, **settings}
    tokenizer = library.save_tokenizer(folder / "tokenizer")
    return raypipe.build(
        folder / "in", folder / "out", tokenizer=tokenizer, executor="in_process", progress=False, **settings
    )


def number_of(ids):
    return (ids[1] - 5) * 1000 + ids[2] - 5


def block_order(many, folder, rows=None, **settings):
    """A hash of the rows in some steps of the fixture `many`, or of an index that has so many rows."""
    if rows:
        library.write_mds(folder, library.token_shards([10]))
        (entry,) = json.loads((folder / "index.json").read_text())["shards"]
        entry |= {"samples": rows, "raw_data": entry["raw_data"] | {"bytes": 400 * rows}}
        write(folder / "index.json", json.dumps({"version": 2, "shards": [entry]}).encode())
    loader = blocks(folder if rows else many, **settings)
    found = [
        [row["row"] for row in loader.explain(step, epoch)]
        for epoch in (0, 1)
        for step in (0, 70, len(loader) - 1)
    ]
    return sha1(json.dumps(found).encode()).hexdigest()
