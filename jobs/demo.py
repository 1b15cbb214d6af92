"""Build a dataset from the source of Python's own library, and read batches from it.

python jobs/demo.py OUTPUT
"""

import sys
import sysconfig
from itertools import islice
from pathlib import Path

import raypipe

PACKAGES = ("asyncio", "collections", "email", "http", "importlib", "json", "logging", "unittest", "xml")


def main(output: str) -> None:
    library = Path(sysconfig.get_path("stdlib"))
    patterns = [library / "*.py", *(library / package / "**/*.py" for package in PACKAGES)]
    raypipe.build(
        output=output,
        sources={"python": {"path": patterns, "format": "text", "sample_by": "document"}},
        tokenizer="openai-community/gpt2",
        seq_len=2048,
        executor="ray",  # so little text would otherwise be built in this process
        rebuild=True,  # the library may be another Python's than last time
    )

    loader = raypipe.dataloader(output, batch_size=8, num_workers=2, prefetch_factor=4)
    print(f"\nThe first of {len(loader)} batches:")
    for batch in islice(loader, 3):
        ids, tokens = batch["input_ids"], int(batch["attention_mask"].sum())
        print(f"  input_ids {tuple(ids.shape)}, {tokens:,} tokens, starting {ids[0, :6].tolist()}")


if __name__ == "__main__":
    main(sys.argv[1] if len(sys.argv) == 2 else sys.exit(__doc__))
