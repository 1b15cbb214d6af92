"""Check raypipe against a checkout of ModernBERT or CEPE, in an environment with that project's pins.

It builds a small dataset, runs the checkout's own code on it, and prints a line for each check.
The checkout is only read. docs/modernbert.md and docs/cepe.md say what is checked.
"""

import argparse
import os
import subprocess
import sys
import tempfile
import time
from pathlib import Path

from trainer_checks import environments, samples

SCRIPTS = Path(__file__).resolve().parent
# The files by which a checkout is recognized.
TRAINERS = {
    "modernbert": ("main.py", "src/text_data.py", "src/sequence_packer.py"),
    "cepe": ("data.py", "data/llama_tokenizer.py", "modeling_llama_flash.py"),
}


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("checkout", type=Path, help="the folder of a clone of ModernBERT or CEPE")
    parser.add_argument("--env", type=Path, help="the environment to make or reuse (.venv-<trainer>)")
    parser.add_argument("--work", type=Path, help="keep the data and logs in a new folder here (build)")
    parser.add_argument(
        "--only", default="", metavar="TEXT", help="run only the checks with TEXT in their name"
    )
    given, started = parser.parse_args(), time.monotonic()
    checkout = given.checkout.resolve()
    found = [name for name, files in TRAINERS.items() if all((checkout / each).is_file() for each in files)]
    if not found:
        expected = " or ".join(f"{', '.join(files)} ({name})" for name, files in TRAINERS.items())
        parser.error(f"{checkout} is not a checkout of ModernBERT or CEPE, which would have {expected}.")
    trainer = found[0]
    python = environments.ready(trainer, (given.env or SCRIPTS.parent / f".venv-{trainer}").resolve())
    (parent := (given.work or SCRIPTS.parent / "build").resolve()).mkdir(parents=True, exist_ok=True)
    work = Path(tempfile.mkdtemp(prefix=f"{trainer}-", dir=parent))
    print(f"Checking {checkout}. The data and logs are in {work}.", flush=True)
    getattr(samples, trainer)(work)
    command: list[str | Path] = [python, "-m", f"trainer_checks.{trainer}", checkout, given.only]
    settings = {"PYTHONPATH": str(SCRIPTS), "OMP_NUM_THREADS": "1", "TOKENIZERS_PARALLELISM": "false"}
    status = subprocess.run(command, cwd=work, env=os.environ | settings).returncode
    print(f"It took {time.monotonic() - started:.0f} s.")
    return status


if __name__ == "__main__":
    sys.exit(main())
