"""A virtual environment with each trainer's pinned versions."""

import subprocess
import sys
import tempfile
import venv
from pathlib import Path

SKINNY = Path(__file__).resolve().parents[2] / "skinny"
PINS = {
    # As in its environment.yaml: what main.py imports, and the libraries that raypipe shares with it.
    "modernbert": (
        "torch==2.4.0 torchvision==0.19.0 mosaicml==0.24.1 mosaicml-streaming==0.8.0 transformers==4.44.1 "
        "numpy==1.26.4 numba==0.60.0 omegaconf==2.3.0 einops==0.8.0 torchmetrics==1.4.0.post0 "
        "tokenizers==0.19.1 huggingface-hub==0.24.6 pyarrow==17.0.0 fsspec==2024.6.1 filelock==3.15.4 "
        "datasets==2.21.0 pyyaml==6.0.2 xxhash==3.5.0 tqdm==4.66.5 setuptools==72.2.0"
    ),
    # CEPE pins the first two. The others are releases of their time.
    "cepe": (
        "mosaicml-streaming==0.7.2 transformers==4.34.1 "
        "torch==2.4.0 torchvision==0.19.0 numpy==1.26.4 sentencepiece==0.2.0 setuptools==72.2.0"
    ),
}


def ready(trainer: str, folder: Path) -> Path:
    """The environment's Python. ModernBERT's also gets raypipe-skinny, as this repository has it now."""
    python, pins = folder / "bin/python", PINS[trainer].split()
    if not python.exists():
        print(f"Making {folder}. It takes about 6 GB.", flush=True)
        venv.create(folder, with_pip=True, symlinks=True)

    def pip(python: str | Path, *arguments: str | Path) -> None:
        if subprocess.run([python, "-m", "pip", "--quiet", *arguments]).returncode:
            sys.exit(f"pip could not install the packages of {trainer} into {folder}. Its messages say why.")

    with tempfile.TemporaryDirectory() as wheels:
        if trainer == "modernbert":
            pip(sys.executable, "wheel", "--no-deps", "--no-build-isolation", "--wheel-dir", wheels, SKINNY)
        own = list(Path(wheels).iterdir())
        pip(python, "install", "--no-compile", *pins, *own)  # fails if raypipe-skinny excludes a pin
        if own:  # its code may have changed under the same version
            pip(python, "install", "--no-deps", "--force-reinstall", *own)
    return python
