"""The entry point for `ray job submit`. It takes the arguments of `raypipe build`.

From the root of the repository:

    ray job submit --address http://127.0.0.1:8265 --runtime-env jobs/runtime-env.yaml \\
        -- python jobs/build.py --config jobs/mix.yaml
"""

import sys

from raypipe.cli import main

if __name__ == "__main__":
    sys.exit(main(["build", *sys.argv[1:]]))
