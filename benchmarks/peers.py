"""Tokenize a folder of JSONL as people do without raypipe. Prints the seconds, which leave out imports."""

import argparse
import json
import multiprocessing
import time
from functools import cache, partial
from pathlib import Path
from typing import Any

import msgspec
import numpy as np
import pyarrow as pa
from measuring import CORES, SEQ_LEN
from sentencepiece import SentencePieceProcessor
from tokenizers import Tokenizer

_tokenizer = cache(Tokenizer.from_file)


def _ids(file: str, texts: list[str]) -> list[list[int]]:
    return [each.ids for each in _tokenizer(file).encode_batch_fast(texts)]


def with_datasets(files: list[str], output: str, tokenizer: str) -> float:
    import datasets
    from trl.data_utils import pack_dataset

    started = time.monotonic()
    texts = datasets.load_dataset("json", data_files=files, split="train", cache_dir=output)
    ids = texts.map(
        lambda batch: {"input_ids": _ids(tokenizer, batch["text"])},
        batched=True,
        num_proc=CORES,
        remove_columns=texts.column_names,
    )
    pack_dataset(ids, SEQ_LEN, "bfd_split").to_parquet(f"{output}/rows.parquet")
    return time.monotonic() - started


def with_ray_data(files: list[str], output: str, tokenizer: str) -> float:
    import ray.data

    def rows(batch: pa.Table) -> pa.Table:
        results = Tokenizer.from_file(tokenizer).encode_batch_fast(batch["text"].to_pylist())
        ids = np.concatenate([np.array(each.ids, np.int32) for each in results])
        offsets = np.append(np.arange(0, len(ids), SEQ_LEN), len(ids)).astype(np.int32)
        return pa.table({"input_ids": pa.ListArray.from_arrays(offsets, ids)})

    with ray.init("local", include_dashboard=False, log_to_driver=False):
        ray.data.DataContext.get_current().op_resource_reservation_enabled = False
        ray.data.range(100, override_num_blocks=4 * CORES).write_parquet(f"{output}/warm")
        started = time.monotonic()
        texts = ray.data.read_json(files, override_num_blocks=len(files))
        texts.map_batches(rows, batch_size=None, batch_format="pyarrow").write_parquet(f"{output}/rows")
        return time.monotonic() - started


def _encode_file(model: str, file: str) -> None:
    processor = SentencePieceProcessor(model, num_threads=1)
    with open(file, "rb") as lines:
        for line in lines:
            processor.encode_as_numpy(msgspec.json.decode(line)["text"])


def with_sentencepiece(files: list[str], _: str, model: str) -> float:
    """It writes nothing."""
    with multiprocessing.get_context("fork").Pool(CORES) as pool:
        started = time.monotonic()
        pool.map(partial(_encode_file, model), files)
        return time.monotonic() - started


PEERS: dict[str, Any] = {
    "datasets + TRL": with_datasets,
    "Ray Data": with_ray_data,
    "sentencepiece": with_sentencepiece,
}


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("peer", choices=PEERS)
    for name in ("sample", "output", "tokenizer"):
        parser.add_argument(name)
    arguments = parser.parse_args()
    files = sorted(map(str, Path(arguments.sample).glob("*.jsonl")))
    seconds = PEERS[arguments.peer](files, arguments.output, arguments.tokenizer)
    print(json.dumps({"seconds": seconds}))


if __name__ == "__main__":
    main()
