"""Print the lower bounds of raypipe-skinny as exact pins: those of its dependencies and of the named extras.

python scripts/lower_bounds.py [EXTRA ...]
"""

import sys
import tomllib
from pathlib import Path

if __name__ == "__main__":
    project = tomllib.loads((Path(__file__).parents[1] / "skinny/pyproject.toml").read_text())["project"]
    extras = (each for name in sys.argv[1:] for each in project["optional-dependencies"][name])
    for requirement in (*project["dependencies"], *extras):
        print(requirement.replace(">=", "==", 1))
