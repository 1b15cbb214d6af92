"""The examples in docs/development.md, applied to a copy of the package."""

import re
import shutil
import sys

from tests.support import GPT2, REPOSITORY, gpt2_documents, run, write

USE = f"""
import raypipe
from raypipe.cli import main

settings = dict(tokenizer={GPT2!r}, formats=["ipc"], packing=dict(strategy="none"), executor="in_process")
settings["steps"] = ["placeholder"]
data = raypipe.build("in", "out", **settings)
assert main(["verify", "out"]) == main(["gc", "out"]) == main(["export", "out", "copy"]) == 0
assert raypipe.build("in", "out", **settings).stats["run"]["status"] == "up_to_date"
try:
    raypipe.build("in", "kept", keep_columns=dict(id="int"), **settings)
except raypipe.RaypipeError as error:
    print(error)
print([row["input_ids"].tolist() for row in raypipe.open("copy")["train"]])
print(data.stats["dropped_documents"]["placeholder"], len(data["train"].lengths))
batches = raypipe.shifted_batches("out", batch_size=2)
print([(inputs.tolist(), targets.tolist()) for inputs, targets in batches])
"""


def test_each_addition_takes_one_file_and_one_line(tmp_path):
    shutil.copytree(REPOSITORY / "raypipe", tmp_path / "raypipe")
    page = (REPOSITORY / "docs/development.md").read_text()
    files = re.findall(r"```python\n# (raypipe/\S+)\n(.*?)```", page, re.S)
    lines = re.findall(r"add\s+`([^`]+)`\s+to\s+(?:`(\w+)`\s+in\s+)?`(raypipe/\S+)`", page)
    assert len(files) == len(lines) == 4
    for path, code in files:
        write(tmp_path / path, code.encode())
    for line, table, path in lines:
        text = (tmp_path / path).read_text()
        at = re.search(rf"^{table} = .*?^(?=[]}}])", text, re.S | re.M).end() if table else len(text)
        (tmp_path / path).write_text(f"{text[:at]}{line}\n{text[at:]}")
    write(tmp_path / "in/a.nul", b"one two\nthree\0Lorem ipsum dolor\0four five\nsix\0")

    result = run(sys.executable, "-c", USE, cwd=tmp_path)
    assert result.returncode == 0, result.stderr
    rows = gpt2_documents(["one two\nthree", "four five\nsix"])
    batch = [row[:-1] for row in rows], [row[1:] for row in rows]
    assert result.stdout.splitlines()[-3:] == [str(rows), "1 2", str([batch])]
    assert "a.nul: the format nul gives only text, and this job needs the fields text, id." in result.stdout
    assert len(list(tmp_path.glob("out/ipc/train/default/*.ipc"))) == 1
