"""A job small enough to be built hundreds of times, whose rows tell which input they came from."""

import json
import random
from collections import Counter

from tests.support import REPOSITORY, jsonl, pieces, write

TOKENIZER = REPOSITORY / "tests/stored/format-1/inputs/tokenizer.json"
VOCABULARY = json.loads(TOKENIZER.read_text())["model"]["vocab"]
WORDS = [word for word in VOCABULARY if word.isalpha()]
_IN_PROCESS = {"executor": "in_process"}


def texts_of(name):
    """Some 450 bytes of JSONL, so that two such files make a unit."""
    chance = random.Random(name)
    return [" ".join(chance.choices(WORDS, k=8)) for _ in range(7)]


def documents(*names):
    texts = [text for name in names for text in texts_of(name)]
    return Counter((*map(VOCABULARY.get, text.split()), VOCABULARY["</s>"]) for text in texts)


def held(data):
    return Counter(tuple(piece) for split in data.values() for piece in pieces(split))


def job_settings(inputs, output):
    return {
        "sources": {"web": str(inputs)},
        "output": str(output),
        "tokenizer": {"name": str(TOKENIZER), "eos": "</s>"},
        "packing": {"seq_len": 32},
        "unit_bytes": 1000,
    }


class Town:
    def __init__(self, folder):
        self.inputs, self.output, self._folder = folder / "in", folder / "out", folder

    def put(self, *names, content=None):
        for name in names:
            write(self.inputs / f"{name}.jsonl", jsonl(texts_of(content or name)))

    def build(self, output=None, **more):
        import raypipe

        job = job_settings(self.inputs, output or self.output) | _IN_PROCESS
        return raypipe.build(config=job, progress=False, **more)

    @property
    def arguments(self):
        job = json.dumps(job_settings(self.inputs, self.output) | _IN_PROCESS)
        return "--config", write(self._folder / "job.yaml", job.encode())

    def shards(self, format="parquet"):
        return sorted(self.output.glob(f"{format}/*/*/*.{format}"))

    def runs(self):
        return [json.loads(path.read_text()) for path in sorted(self.output.glob(".raypipe/runs/*"))]
