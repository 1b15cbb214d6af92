"""Datasets for the loader, whose documents can be told apart by their second token, and ways to read them."""

import gc
import json
import random
import re
import struct
import threading
from hashlib import sha1
from itertools import accumulate, pairwise

import numpy as np
import pyarrow as pa
from tokenizers import Tokenizer, models, pre_tokenizers, processors

import raypipe
from tests.support import wait_until, write, write_jsonl

SPECIAL = ["[PAD]", "[UNK]", "[CLS]", "[SEP]", "[MASK]"]
PAD, UNK, CLS, SEP, MASK = range(5)
VOCABULARY = 4000


def save_tokenizer(folder, words=range(5, VOCABULARY)):
    """The word w17 has the id 17."""
    vocabulary = {token: id_ for id_, token in enumerate([*SPECIAL, *(f"w{word}" for word in words)])}
    tokenizer = Tokenizer(models.WordLevel(vocabulary, "[UNK]"))
    tokenizer.add_special_tokens(SPECIAL)
    tokenizer.pre_tokenizer = pre_tokenizers.Whitespace()
    tokenizer.post_processor = processors.BertProcessing(("[SEP]", SEP), ("[CLS]", CLS))
    write(folder / "tokenizer.json", tokenizer.to_str().encode())
    roles = {"pad_token": "[PAD]", "mask_token": "[MASK]", "cls_token": "[CLS]", "sep_token": "[SEP]"}
    write(folder / "tokenizer_config.json", json.dumps(roles).encode())
    return folder


def document(number):
    """3 to 32 tokens, mostly few. Stored orders depend on these lengths."""
    chance = random.Random(number)
    length = min(29, int(chance.expovariate(1 / 9)))
    return [CLS, number, *chance.choices(range(5, VOCABULARY), k=length), SEP]


def text(number):
    return " ".join(f"w{id_}" for id_ in document(number)[1:-1])


def write_inputs(folder, source, numbers, per_file=20):
    """Files that exist are left as they are."""
    for at in range(0, len(numbers), per_file):
        if not (path := folder / "in" / source / f"{numbers[at]:04}.jsonl").exists():
            write_jsonl(path, map(text, numbers[at : at + per_file]))


def tiny_model(vocabulary=VOCABULARY):
    import torch
    from transformers import LlamaConfig, LlamaForCausalLM

    torch.manual_seed(0)
    sizes = {"hidden_size": 16, "intermediate_size": 32, "num_hidden_layers": 1, "num_attention_heads": 2}
    return LlamaForCausalLM(LlamaConfig(vocab_size=vocabulary, use_cache=False, **sizes))


def build(folder, sources, per_file=20, **settings):
    """`sources` gives the numbers of each one's documents."""
    for name, numbers in sources.items():
        write_inputs(folder, name, numbers, per_file)
    settings = {
        "tokenizer": settings.get("tokenizer") or save_tokenizer(folder / "tokenizer"),
        "sources": {name: folder / "in" / name for name in sources},
        "packing": {} if "preset" in settings else {"strategy": "none"},
        "unit_bytes": 100 * per_file,
        "executor": "in_process",
        **settings,
    }
    return raypipe.build(output=folder / "out", progress=False, **settings)


def write_mds(folder, shards, columns=None, codec=None, hashed=True):
    """MDS from its specification. A shard is a list of rows, and a row has bytes for each column."""
    columns = columns or {"input_ids": "bytes"}
    about = {"column_names": list(columns), "column_encodings": list(columns.values())}
    about |= {"column_sizes": [None] * len(columns), "compression": codec, "format": "mds", "version": 2}
    entries = []

    def stored(name, data):
        write(folder / name, data)
        return {
            "basename": name,
            "bytes": len(data),
            "hashes": {"sha1": sha1(data).hexdigest()} if hashed else {},
        }

    for number, rows in enumerate(shards):
        samples = [struct.pack(f"<{len(row)}I", *map(len, row)) + b"".join(row) for row in rows]
        blob, name = json.dumps(about).encode(), f"shard.{number:05}.mds"
        offsets = accumulate(map(len, samples), initial=4 * (len(rows) + 2) + len(blob))
        raw = struct.pack(f"<{len(rows) + 2}I", len(rows), *offsets) + blob + b"".join(samples)
        entry = {**about, "samples": len(rows), "raw_data": stored(name, raw), "zip_data": None}
        if codec:
            entry["zip_data"] = stored(f"{name}.{codec}", pa.compress(raw, codec, asbytes=True))
            (folder / name).unlink()
        entries.append(entry)
    write(folder / "index.json", json.dumps({"version": 2, "shards": entries}).encode())
    return folder


def token_shards(numbers, per_shard=10, dtype=np.int64):
    rows = [[np.array(document(number), dtype).tobytes()] for number in numbers]
    return [rows[at : at + per_shard] for at in range(0, len(rows), per_shard)]


def documents_in(batch):
    """Those of a padded batch, with any masking undone. Each opens with [CLS], which masking spares."""
    ids = np.where(batch["labels"] >= 0, batch["labels"], batch["input_ids"])[batch["attention_mask"].bool()]
    return [ids[start:stop].tolist() for start, stop in pairwise([*np.flatnonzero(ids == CLS), len(ids)])]


def numbers(batches):
    return [ids[1] for batch in batches for ids in documents_in(batch)]


def settle():
    """Waits until no loader's thread is left. The traceback of an earlier test may still hold one."""

    def is_quiet():
        if any(re.match("raypipe(_|-fetch|-lengths)", thread.name) for thread in threading.enumerate()):
            gc.collect()
            return False
        return True

    wait_until(is_quiet, 60)


def listed(batch):
    return {name: np.asarray(value).tolist() for name, value in batch.items() if name != "is_filler"}


def ranks(data, world_size, global_batch, **settings):
    size = global_batch // world_size
    return [
        raypipe.dataloader(data, batch_size=size, rank=rank, world_size=world_size, **settings)
        for rank in range(world_size)
    ]


def global_steps(loaders):
    """Each step's rows over all ranks, without fillers, as (ids, labels)."""
    for batches in zip(*loaders, strict=True):
        yield [
            (ids.tolist(), labels.tolist())
            for batch in batches
            for ids, labels, mask in zip(
                batch["input_ids"], batch["labels"], batch["attention_mask"], strict=True
            )
            if mask.any()
        ]
