"""Write the manual's pages on commands and config keys, and the job's JSON Schema, from the code.

python scripts/write_reference.py [FOLDER]
"""

import json
import sys
from pathlib import Path

from reference import pages, schema

if __name__ == "__main__":
    folder = Path(sys.argv[1]) if sys.argv[1:] else Path(__file__).parents[1] / "docs/reference"
    (folder / "commands.md").write_text(pages.commands())
    (folder / "config.md").write_text(pages.job_keys())
    (folder / "loader-settings.md").write_text(pages.loader_settings())
    (folder / "job.schema.json").write_text(json.dumps(schema.of_job(), indent=1) + "\n")
