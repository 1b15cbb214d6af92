"""Write the same documents in the shapes that buckets hold them in."""

import gzip
import json
import random
import shutil
from collections.abc import Iterator
from pathlib import Path

import pyarrow as pa
import pyarrow.parquet as pq
from inputs import lines_of, texts_of

MANY = "many JSONL files"


def write_shapes(files: list[Path], every: int, folder: Path) -> dict[str, Path]:
    (many := folder / "many").mkdir(parents=True)
    with (folder / "one.jsonl").open("wb") as one:
        for number, file in enumerate(files):
            (many / f"{number:05}.jsonl").write_bytes(content := b"".join(lines_of([file], every)))
            one.write(content)
    with (folder / "one.jsonl").open("rb") as one, gzip.open(folder / "one.jsonl.gz", "wb", 1) as packed:
        shutil.copyfileobj(one, packed)
    table = pa.table({"text": pa.array(texts_of(files, every), pa.large_string())})
    pq.write_table(table, folder / "groups.parquet", row_group_size=1000)
    pq.write_table(table, folder / "one.parquet", row_group_size=len(table))
    return {
        MANY: many,
        "one JSONL file": folder / "one.jsonl",
        "one Parquet file, groups of 1,000 rows": folder / "groups.parquet",
        "one Parquet file, one row group": folder / "one.parquet",
        "one gzip file": folder / "one.jsonl.gz",
    }


def tiny_files(files: list[Path], least: int, most: int) -> Iterator[bytes]:
    """Each holds one record: the next bytes of a document."""
    chance = random.Random(0)
    size = chance.randint(least, most)
    for text in map(str.encode, texts_of(files, every=5)):
        while len(text) >= size:
            yield json.dumps({"text": text[:size].decode(errors="ignore")}).encode()
            text, size = text[size:], chance.randint(least, most)


def books(files: list[Path], megabytes: list[int]) -> Iterator[str]:
    """Documents from all over the corpus, joined. None is in two books."""
    total = sum(file.stat().st_size for file in files)
    texts = texts_of(files, every=max(1, int(total / (1.3e6 * sum(megabytes)))))
    for size in megabytes:
        book = bytearray()
        while len(book) < size * 10**6 and (text := next(texts, None)) is not None:
            book += f"{text}\n\n".encode()
        yield book[: size * 10**6].decode(errors="ignore")
