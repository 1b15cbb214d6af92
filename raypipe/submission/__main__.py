"""What a submitted job runs on the cluster's head:  python -m raypipe.submission JOB.yaml [--rebuild]"""

import contextlib
import json
import sys
import traceback
from pathlib import Path

from raypipe.config import load_config
from raypipe.config.load import parse_config
from raypipe.errors import ConfigError, RaypipeError, describe, scrub
from raypipe.pipeline.build import run_build
from raypipe.pipeline.executors.ray_cluster import connected
from raypipe.submission.follow import RESULT
from raypipe.submission.request import with_functions


def main(path: str, *flags: str) -> int:
    result: dict[str, object]
    # The result is printed before leaving Ray, so that nothing in its shutdown can take it away.
    with contextlib.ExitStack() as stack:
        try:
            settings = parse_config(path, Path(path).read_bytes())
            config = load_config(with_functions(settings, Path(path).parent))
            stack.enter_context(connected(config.ray))
            data = run_build(config, "--rebuild" in flags, show_progress=True)
            result, status = {"stats": {"output": data.url, **data.stats}}, 0
        except RaypipeError as error:
            result, status = {"error": str(error)}, 2 if isinstance(error, ConfigError) else 1
        except Exception as error:
            print(scrub(traceback.format_exc()), file=sys.stderr)
            result, status = {"error": f"unexpected {type(error).__name__}: {describe(error)}"}, 1
        print(f"\n{RESULT}{json.dumps(result)}", flush=True)
    return status


if __name__ == "__main__":
    sys.exit(main(*sys.argv[1:]))
