"""Two real processes that train one model over gloo."""

import json
import math
import sys

import pytest

from tests.support import on_two_ranks


@pytest.mark.full
@pytest.mark.parametrize("how", ["ddp", "accelerate"])
def test_two_ranks_train_to_the_end_and_see_each_row_once(numbered, tmp_path, how):
    on_two_ranks(sys.executable, "-m", "tests.trainer", numbered, tmp_path, how, launched=how == "accelerate")
    first, second = (json.loads((tmp_path / f"{rank}.json").read_text()) for rank in range(2))
    for ours, theirs in zip(first["epochs"], second["epochs"], strict=True):
        assert sorted(ours + theirs) == [*range(10, 111), *range(200, 230)]
    assert first["epochs"][0] != first["epochs"][1]
    assert first["weights"] == second["weights"] and math.isfinite(first["weights"])
    assert sum(first["losses"][-3:]) < sum(first["losses"][:3])
