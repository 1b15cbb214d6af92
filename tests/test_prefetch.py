import threading

import pytest

from raypipe.prefetch import prefetched
from tests.support import run_python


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


EXITING = """
import threading, time
from raypipe.prefetch import prefetched

is_freeing = threading.Event()

class Batch:
    def __del__(self):
        if threading.current_thread().daemon and not is_freeing.is_set():
            is_freeing.set()
            time.sleep(0.3)
            print("freed", flush=True)

batches = prefetched(lambda _: Batch(), range(100), threads=1, depth=2, head_start=0.001)
while not is_freeing.wait(0.01):
    next(batches)
"""


@pytest.mark.parametrize("ending", ["", "batches.close()"])
def test_python_does_not_exit_while_a_result_is_being_freed(ending):
    """That would abort the process if it were a tensor."""
    assert run_python(EXITING + ending).stdout == "freed\n"
