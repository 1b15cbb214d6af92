"""Two real processes that train one model over gloo."""

import json
import math
import sys
from concurrent.futures import ThreadPoolExecutor

import pytest

from tests.support import REPOSITORY, run


@pytest.mark.full
@pytest.mark.parametrize("how", ["ddp", "accelerate"])
def test_two_ranks_train_to_the_end_and_see_each_row_once(shelved, tmp_path, how):
    def rank(number):
        environment = {
            "GLOO_SOCKET_IFNAME": "lo" if sys.platform == "linux" else "lo0",
            "OMP_NUM_THREADS": "1",
        }
        if how == "accelerate":
            environment |= {"RANK": str(number), "LOCAL_RANK": str(number), "WORLD_SIZE": "2"}
            environment |= {"LOCAL_WORLD_SIZE": "2", "MASTER_ADDR": "127.0.0.1"}
        command = [sys.executable, "-m", "tests.trainer", shelved, tmp_path, number, how]
        result = run(*command, env=environment, cwd=REPOSITORY)
        assert result.returncode == 0, result.stderr
        return json.loads((tmp_path / f"{number}.json").read_text())

    with ThreadPoolExecutor(2) as pool:
        first, second = pool.map(rank, range(2))
    for ours, theirs in zip(first["epochs"], second["epochs"], strict=True):
        assert sorted(ours + theirs) == [*range(10, 111), *range(200, 230)]
    assert first["epochs"][0] != first["epochs"][1]
    assert first["weights"] == second["weights"] and math.isfinite(first["weights"])
    assert sum(first["losses"][-3:]) < sum(first["losses"][:3])
