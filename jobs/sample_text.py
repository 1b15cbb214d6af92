"""Write some text to try raypipe on: the docstrings of Python's own library, as JSONL.

python jobs/sample_text.py FOLDER
"""

import ast
import json
import sys
import sysconfig
from collections.abc import Iterator
from pathlib import Path

FILES = 4


def records(module: Path) -> Iterator[dict[str, str]]:
    for node in ast.walk(ast.parse(module.read_bytes())):
        if isinstance(node, ast.ClassDef | ast.FunctionDef) and (text := ast.get_docstring(node)):
            yield {"id": f"{module.stem}.{node.name}@{node.lineno}", "module": module.stem, "text": text}


def main(folder: Path) -> None:
    modules = sorted(Path(sysconfig.get_path("stdlib")).glob("*.py"))
    folder.mkdir(parents=True, exist_ok=True)
    for part in range(FILES):
        lines = [json.dumps(record) + "\n" for module in modules[part::FILES] for record in records(module)]
        (file := folder / f"part-{part}.jsonl").write_text("".join(lines))
        print(f"{file}: {len(lines):,} records")


if __name__ == "__main__":
    main(Path(sys.argv[1]) if len(sys.argv) == 2 else sys.exit(__doc__))
