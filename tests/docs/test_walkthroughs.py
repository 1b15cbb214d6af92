"""The README and the tutorial, followed as a reader would. tests/submission runs the cluster command."""

import os
import re
import shlex
import shutil
import sys
from pathlib import Path

import pytest

import raypipe
from tests.support import REPOSITORY, run, run_python

BLOCK = re.compile(r'^```(\w+)(?: title="(.+?)")?\n(.*?)^```$', re.M | re.S)
RUN_ELSEWHERE = ("pip install ", "make test", "ray job submit ")  # by test_install, .ci/run and test_cluster


def follow(page, folder):
    """Saves the page's files and runs its commands and code in one shell. Gives the output of each block."""
    shutil.copytree(REPOSITORY / "jobs", folder / "jobs")
    script, blocks = ["set -e"], []
    for language, title, text in BLOCK.findall((REPOSITORY / page).read_text()):
        if title:
            script.append(f"printf %s {shlex.quote(text)} > {title}")
        elif language in ("sh", "python"):
            lines = text.replace("\\\n", "").splitlines()
            commands = [line for line in lines if not line.startswith(RUN_ELSEWHERE)]
            script += commands if language == "sh" else [f"python -c {shlex.quote(text)}"]
            script.append(r"printf '\0'")
            blocks.append(text)
    path = f"{Path(sys.executable).parent}{os.pathsep}{os.environ['PATH']}"
    result = run("bash", "-c", "\n".join(script), cwd=folder, env={"PATH": path})
    assert result.returncode == 0, result.stderr
    assert "Traceback" not in result.stderr
    return list(zip(blocks, result.stdout.split("\0")[:-1], strict=True))


def test_the_readme(tmp_path):
    printed = "".join(output for _, output in follow("README.md", tmp_path))
    records = sum(len(file.read_text().splitlines()) for file in (tmp_path / "raw").iterdir())
    assert raypipe.open(tmp_path / "tokens").stats["documents"] == records > 1000
    assert "piece 1 of" in printed and "torch.Size([8, 2048])" in printed


@pytest.mark.full
def test_the_tutorial(tmp_path):
    outputs = follow("docs/tutorial.md", tmp_path)
    runs = [re.findall(r"step (\d+): loss (\S+)", output) for block, output in outputs if "train.py" in block]
    first, resumed, unbroken = runs
    assert [int(step) for step, _ in resumed] == [40, 50, 60] and first + resumed == unbroken
    assert float(unbroken[-1][1]) < 8  # an untrained model has 10.8, the logarithm of its vocabulary

    data = raypipe.open(tmp_path / "tutorial/tokens")
    assert data.version == 2 and (tmp_path / "tutorial/report.html").exists()
    assert all(data.stats["dropped_documents"][reason] for reason in ("where", "duplicate"))
    assert "mine.jsonl" in outputs[-1][1]


@pytest.mark.full
def test_the_page_on_python_inputs(tmp_path):
    blocks = BLOCK.findall((REPOSITORY / "docs/python-inputs.md").read_text())
    run_python("\n".join(text for _, _, text in blocks), cwd=tmp_path, env={"RAY_ADDRESS": "local"})
    built = {folder.name: raypipe.open(folder).stats.documents for folder in tmp_path.iterdir()}
    assert built == {"from-frame": 2, "mixed": 102, "from-ray": 1000, "daily": 2}
