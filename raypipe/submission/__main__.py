"""What a submitted job runs on the cluster's head:  python -m raypipe.submission JOB.yaml [--rebuild]"""

import json
import sys

from raypipe.config import load_config
from raypipe.errors import ConfigError, RaypipeError
from raypipe.pipeline.build import run_build
from raypipe.submission.follow import RESULT


def main(config: str, *flags: str) -> int:
    result: dict[str, object]
    try:
        data = run_build(load_config(config), "--rebuild" in flags, show_progress=True)
        result, status = {"stats": {"output": data.url, **data.stats}}, 0
    except RaypipeError as error:
        result, status = {"error": str(error)}, 2 if isinstance(error, ConfigError) else 1
    print(f"\n{RESULT}{json.dumps(result)}", flush=True)
    return status


if __name__ == "__main__":
    sys.exit(main(*sys.argv[1:]))
