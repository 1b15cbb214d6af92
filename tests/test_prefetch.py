import threading

import pytest

from raypipe.prefetch import prefetched


def test_results_come_in_order_although_later_ones_finish_first():
    done = [threading.Event() for _ in range(4)]

    def work(number):
        assert number == 3 or done[number + 1].wait(60)
        done[number].set()
        return number

    assert list(prefetched(work, range(4), threads=4, depth=4, timeout=1e12)) == [0, 1, 2, 3]


@pytest.mark.parametrize("where", ["items", "work"])
def test_an_error_comes_at_its_own_place(where):
    def inverse(number):
        return 1 / number

    work, items = (inverse, [1, 2, 0, 4]) if where == "work" else (float, map(inverse, [1, 2, 0, 4]))
    results = prefetched(work, items, threads=2, depth=4)
    assert [next(results), next(results)] == [1, 0.5]
    with pytest.raises(ZeroDivisionError):
        next(results)
