"""The shards that a rank has open. Each is fetched ahead of its first step and let go after its last."""

from collections import deque
from collections.abc import Iterable, Iterator
from concurrent.futures import ThreadPoolExecutor

from raypipe.training.catalog import Catalog
from raypipe.training.fetching import OpenShard
from raypipe.training.order import SHARD, UNTIL
from raypipe.training.steps import Step

_THREADS = 16
_MOST_BYTES_AHEAD = 512 << 20
_STEPS_BETWEEN_SWEEPS = 8


class Slot:
    """A shard that is open, or on its way."""

    def __init__(self, pool: ThreadPoolExecutor, catalog: Catalog, number: int) -> None:
        self.shard: OpenShard | None = None  # quicker to look at than the future
        self.future = pool.submit(self._open, catalog, number)

    def _open(self, catalog: Catalog, number: int) -> OpenShard:
        self.shard = catalog.open(number)
        return self.shard


class Shelf:
    """For one pass. `kept` are shards that the pass before left open."""

    def __init__(self, catalog: Catalog, kept: dict[int, Slot]) -> None:
        self._catalog, self._slots, self._until = catalog, kept, dict.fromkeys(kept, -1)
        self._pool = ThreadPoolExecutor(_THREADS, "raypipe-fetch")

    def stocked(
        self, steps: Iterable[Step], most_rows: float, most_steps: float
    ) -> Iterator[tuple[Step, list[Slot]]]:
        """Each step with its picks' shards, while those of so many later rows or steps are on their way."""
        ahead: deque[tuple[Step, list[Slot], int]] = deque()
        rows = size = handed = 0
        for step in steps:
            ahead.append((step, *self._request(step)))
            rows, size = rows + len(step.picks), size + ahead[-1][2]
            while rows > most_rows or len(ahead) > most_steps or size > _MOST_BYTES_AHEAD:
                first, slots, fetched = ahead.popleft()
                rows, size, handed = rows - len(first.picks), size - fetched, handed + 1
                if fetched or handed % _STEPS_BETWEEN_SWEEPS == 0:
                    for number in [number for number, until in self._until.items() if until < first.floor]:
                        del self._until[number], self._slots[number]
                yield first, slots
        yield from ((step, slots) for step, slots, _ in ahead)

    def _request(self, step: Step) -> tuple[list[Slot], int]:
        """Also gives the bytes of the shards that were not open yet."""
        slots, size, known, untils = [], 0, self._slots, self._until
        for number, until in zip(step.picks[:, SHARD].tolist(), step.picks[:, UNTIL].tolist(), strict=True):
            if (slot := known.get(number)) is None:
                slot = known[number] = Slot(self._pool, self._catalog, number)
                size += self._catalog.shards[number][1].raw.bytes
            if until > untils.get(number, -1):
                untils[number] = until
            slots.append(slot)
        return slots, size

    def close(self) -> dict[int, Slot]:
        """Gives those that are open."""
        self._pool.shutdown(wait=False, cancel_futures=True)
        return {number: slot for number, slot in self._slots.copy().items() if slot.shard}
