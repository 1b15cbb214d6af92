import os

import nbformat
import pytest
from nbclient import NotebookClient

from tests.pipeline.steps.records import lettered, put
from tests.support import GPT2

CELL = """
import re
class Keep:
    def __call__(self, record):
        return record if re.match(LETTERS, record["text"]) else None
"""


@pytest.mark.full
@pytest.mark.parametrize("executor", ["ray", "in_process"])
def test_a_class_from_a_cell(tmp_path, executor):
    put(tmp_path / "a.jsonl", lettered({}, {}, {}))
    setup = f"""
import raypipe
if {executor == "ray"}:
    import ray
    ray.init("local", num_cpus=1, include_dashboard=False, log_to_driver=False)
def build():
    data = raypipe.build("a.jsonl", "out", tokenizer={GPT2!r}, steps=[Keep], **SETTINGS)
    print(data.stats["units_built"], data.stats["documents"])
SETTINGS = dict(executor={executor!r}, progress=False)
LETTERS = "a"
"""
    sources = [setup, CELL, "build()", f"# again\n{CELL}", "build()", "LETTERS = 'a|b'", "build()"]
    sources += [CELL.replace('["text"]', '["title"]'), "build()", f"if {executor == 'ray'}: ray.shutdown()"]
    cells = list(map(nbformat.v4.new_code_cell, sources))
    place = {"metadata": {"path": tmp_path}}
    client = NotebookClient(
        nbformat.v4.new_notebook(cells=cells), timeout=300, allow_errors=True, resources=place
    )
    client.execute(env=dict(os.environ))
    *built, failed = [cell.outputs[-1] for cell in cells if cell.source == "build()"]
    assert [output.get("text") for output in built] == ["1 1\n", "0 1\n", "1 2\n"], built
    assert "a.jsonl, line 1" in failed.evalue and 're.match(LETTERS, record["title"])' in failed.evalue
