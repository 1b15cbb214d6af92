"""The bytes that all ranks read under shuffle="blocks", beside those that they train on.

Every rank runs its own loader through a whole epoch. docs/benchmarks.md gives the method.
"""

import argparse
import logging
import os
import tempfile
from collections import Counter, deque
from pathlib import Path
from typing import Any, Unpack

import fsspec
from fsspec.implementations.local import LocalFileSystem
from measuring import SEQ_LEN, TOKENIZER, header, parse, row

import raypipe
from raypipe.options import PackingOptions

BATCH, WORLD_SIZES = 2, (8, 64, 1024)
TOKEN_BYTES = 2  # as GPT-2's are stored


class Counting(LocalFileSystem):  # type: ignore[misc]
    """The local disk as a remote store, so that nothing is mapped and every read is seen."""

    protocol = "counted"
    reads: deque[int] = deque()  # noqa: RUF012

    @classmethod
    def _strip_protocol(cls, path: str) -> str:
        return super()._strip_protocol(path.removeprefix("counted://"))

    def cat_file(self, path: str, start: int | None = None, end: int | None = None, **options: Any) -> bytes:
        self.reads.append(len(data := super().cat_file(path, start, end, **options)))
        return data


def measure(data: raypipe.Dataset, world_size: int, **settings: Any) -> list[str]:
    Counting.reads.clear()
    totals = Counter[str]()
    with tempfile.TemporaryDirectory() as cache:
        for rank in range(world_size):
            os.environ["XDG_CACHE_HOME"] = f"{cache}/node-{rank // 8}"
            loader = raypipe.dataloader(
                data, batch_size=BATCH, shuffle="blocks", rank=rank, world_size=world_size, **settings
            )
            deque(loader, 0)
            totals.update({key: loader.stats.get(key, 0) for key in ("rows", "tokens", "divided_rows")})
            totals["room"] += round(loader.stats["tokens"] / loader.stats["fill"])
    assert totals["rows"] == len(data["train"]) or "streams" in settings
    return [
        f"{sum(Counting.reads) / (TOKEN_BYTES * totals['tokens']):.2f}",
        f"{len(Counting.reads) / totals['tokens'] * 1e6:.0f}",
        f"{totals['tokens'] / totals['room']:.1%}",
        f"{totals['divided_rows'] / totals['rows']:.2%}",
    ]


def main() -> None:
    _, files = parse(argparse.ArgumentParser(description=__doc__), rounds=False)
    logging.getLogger("raypipe").setLevel(logging.ERROR)
    fsspec.register_implementation("counted", Counting)
    sources = {
        name: [file for file in files if (file.parent.name == "code") == (name == "code")]
        for name in ("code", "text")
    }
    with tempfile.TemporaryDirectory() as folder:

        def build(name: str, **packing: Unpack[PackingOptions]) -> raypipe.Dataset:
            settings: dict[str, Any] = {
                "sources": sources,
                "formats": ["mds"],
                "executor": "in_process",
                "progress": False,
            }
            raypipe.build(
                output=Path(folder, name),
                tokenizer=TOKENIZER,
                seq_len=SEQ_LEN,
                packing=packing,
                **settings,
            )
            return raypipe.open(f"counted://{folder}/{name}")

        packed, pieces = build("packed"), build("pieces", strategy="none")
        mix = {"code": {"proportion": 0.7}, "text": {"proportion": 0.3}}
        cases: dict[str, tuple[raypipe.Dataset, dict[str, Any]]] = {
            "packed rows": (packed, {}),
            "packed rows, two weighted streams": (packed, {"streams": mix}),
            "unpacked documents": (pieces, {}),
            "packed at load time": (pieces, {"sequence_packing": True, "max_seq_len": SEQ_LEN}),
        }
        header("", "ranks", "read / trained on", "requests a million tokens", "fill", "divided")
        for name, (data, settings) in cases.items():
            for world_size in WORLD_SIZES:
                row(name, world_size, *measure(data, world_size, keys=["input_ids"], **settings))


if __name__ == "__main__":
    main()
