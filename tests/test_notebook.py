import json
import os
import re
import shutil
import threading
from xml.etree import ElementTree

import nbformat
import pytest
from nbclient import NotebookClient

import raypipe
from tests.proxy import Gate
from tests.support import REPOSITORY, jsonl, write
from tests.town import documents, held


def test_the_summary_draws_the_lengths_and_keeps_users_text_as_text(town, tmp_path):
    write(town.inputs / "a.jsonl", jsonl(["the"] * 3 + ["a " * 63]))
    write(town.inputs / "<script>x.png", b"")
    data = town.build(tmp_path / "<b>&out", packing={"strategy": "none"})
    page = ElementTree.fromstring(data._repr_html_())
    assert [bar.text for bar in page.iter("title")] == ["1 to 2 tokens: 3 rows", "63 to 64 tokens: 1 row"]
    heights = [float(bar.get("height")) for bar in page.iter("rect")]
    assert round((heights[0] / heights[1]) ** 2, 1) == 3  # on a square-root scale
    text = "".join(page.itertext())
    assert "<b>&out, version 1" in text and "<script>x.png" in text and not list(page.iter("script"))


def shown(cell):
    return [output["data"]["text/html"] for output in cell.outputs if "text/html" in output.get("data", {})]


@pytest.mark.full
def test_the_example_notebook(tmp_path):
    notebook = nbformat.read(REPOSITORY / "jobs/notebook.ipynb", 4)
    shutil.copy(REPOSITORY / "jobs/sample_text.py", tmp_path)
    client = NotebookClient(notebook, timeout=300, resources={"metadata": {"path": tmp_path}})
    client.execute(env=os.environ | {"TMPDIR": str(tmp_path)})
    printed = "".join(each.get("text", "") for cell in notebook.cells for each in cell.get("outputs", []))
    first, last = map(float, re.search(r"The loss fell from (\S+) to (\S+)", printed).groups())
    assert last < first - 2 and "The same losses: True" in printed
    for call in ("raypipe.plan(", "raypipe.verify("):
        (cell,) = (cell for cell in notebook.cells if call in cell.source)
        assert shown(cell)
    builds = [cell for cell in notebook.cells if cell.cell_type == "code" and "raypipe.build" in cell.source]
    assert len(builds) == 2
    for version, cell in enumerate(builds, 1):
        building, packing, summary = shown(cell)
        assert all(
            bar.startswith('<progress value="1.0000"') and "100%" in bar for bar in (building, packing)
        )
        assert f"version {version}" in summary and "<svg" in summary


@pytest.mark.full
@pytest.mark.parametrize("executor", ["ray", "in_process"])
def test_an_interrupt_keeps_finished_work_and_the_kernel_goes_on(remote_job, bucket, proxy, executor):
    config = remote_job | {
        "executor": executor,
        "storage_options": {**bucket.options, "endpoint_url": proxy.url},
        "ray": {"workers": 1},
    }
    source = f"import raypipe; print(raypipe.build(config={json.dumps(config)}).stats['units_reused'])"
    first, second = cells = [nbformat.v4.new_code_cell(source) for _ in range(2)]
    client = NotebookClient(nbformat.v4.new_notebook(cells=cells), timeout=300, allow_errors=True)
    proxy.fault = gate = Gate("PUT", "/out/parquet/", after=2)

    def interrupt():
        gate.wait()
        os.killpg(client.km.provisioner.pgid, 2)  # as Jupyter's button does

    client.on_cell_executed = lambda **_: gate.open()
    threading.Thread(target=interrupt, daemon=True).start()
    client.execute(env=os.environ | {"RAY_ADDRESS": "local"})
    assert first.outputs[-1].get("ename") == "KeyboardInterrupt"
    assert [output.text for output in second.outputs if output.get("name") == "stdout"] == ["2\n"], (
        second.outputs
    )
    assert held(raypipe.open(f"{bucket.url}/out", storage_options=bucket.options)) == documents(*"abcdefgh")
