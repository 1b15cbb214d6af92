"""The loader: where it stands in its epochs, and batches that threads build ahead."""

import contextlib
import math
import operator
import time
from collections.abc import Generator, Iterable, Iterator, Sequence
from typing import Any

from raypipe.config import LoaderConfig
from raypipe.errors import ConfigError, RaypipeError
from raypipe.loader import plans, tracing
from raypipe.loader.batches import Batcher, Shape, Tally
from raypipe.loader.collate import padding
from raypipe.loader.collate.tensors import converter
from raypipe.loader.open_shards import Job, PendingShard
from raypipe.loader.ranks import find_rank
from raypipe.loader.sampling.blocks import summary
from raypipe.loader.sampling.steps import Cursor
from raypipe.loader.shards.streams import Stream, log
from raypipe.loader.stats import LoaderStats
from raypipe.manifest.leases import Lease
from raypipe.manifest.store import Store
from raypipe.prefetch import prefetched

DEFAULT_PREFETCH_FACTOR = 2
_PREDOWNLOAD_STEPS = 128
# Workers take the GIL. That costs least once the trainer has queued work for its GPU.
_HEAD_START = 0.005


class Loader:
    """Each pass over it is one epoch or, with phases, the whole run. Get one from `raypipe.dataloader`.

    A pass that is left early does not count: the next one starts where that one did.
    """

    def __init__(self, streams: Sequence[Stream], config: LoaderConfig, shape: Shape = padding.batch) -> None:
        converter(pin_memory=False)  # fails here if there is no PyTorch
        config.check()
        self._config, self._shape = config, shape
        self._rank, self._world_size = find_rank(config)
        self._depth = config.num_workers * (config.prefetch_factor or DEFAULT_PREFETCH_FACTOR)
        self._depth += config.packing_prefetch_factor * config.sequence_packing
        self._stats = LoaderStats(len(streams), config, self._depth)
        self._streams, self._leases = streams, _leased(streams, {})
        plan = plans.make_plan(streams, config, self._world_size)
        self._batcher = Batcher(plan.catalog, config, shape, self._world_size)
        self._adopt(plan)
        self._start = self._cursor = Cursor()  # where the next pass starts, and how far the latest has come
        self._is_restored = False
        self._moves = self._passes = 0

    def _adopt(self, plan: plans.Plan) -> None:
        self._leases = _leased(plan.streams, self._leases)
        if self._batcher.catalog is not plan.catalog:
            self._batcher = Batcher(plan.catalog, self._config, self._shape, self._world_size)
        self._plan = plan
        self._kept: dict[int, PendingShard] = {}
        self._lengths: dict[Cursor, int] = {}

    def __getstate__(self) -> dict[str, Any]:
        return {**vars(self), "_kept": {}}

    def __len__(self) -> int:
        """The steps in the current epoch, the same on every rank."""
        if (start := self._start) not in self._lengths:
            with self._timing_out():
                self._lengths[start] = self._plan.length(start)
        return self._lengths[start]

    def __bool__(self) -> bool:
        """A run without an end has no length."""
        return bool(self._config.phases) or bool(len(self))

    @property
    def epoch(self) -> int:
        """That of the next batch, from 0."""
        return self._cursor.epoch

    @property
    def stats(self) -> dict[str, Any]:
        """What this rank has received from this loader, and how long it waited."""
        received = self._stats.stats(self._plan.streams, self._plan.epoch_rows)
        return {"epoch": self.epoch, "step": self._cursor.step, **self._plan.counts(self._start), **received}

    def set_epoch(self, epoch: int) -> None:
        """Choose the next pass's epoch. A restored position in that epoch stands."""
        if (epoch := operator.index(epoch)) < 0:
            raise ConfigError(f"An epoch counts from 0, so it cannot be {epoch}.")
        start = self._start
        if self._is_restored and (start.epoch, start.step) == (epoch + 1, 0):
            # The state was saved on that epoch's last step, and the trainer takes it for unfinished.
            self._move(self._plan.end_of(epoch, start))
        elif epoch != start.epoch:
            self._move(self._plan.start_of(epoch))

    def state_dict(self) -> dict[str, Any]:
        """Small JSON, the same on every rank. It counts the batches that the trainer has received."""
        return self._plan.dump(self._cursor)

    def load_state_dict(self, state_dict: dict[str, Any], allow_changes: bool = False) -> None:
        """The next pass goes on from there, in the dataset version that the state was saved on.

        With `allow_changes` and `shuffle="blocks"`, it goes on with this loader's streams, weights, phases,
        batch size and versions instead. No row that was seen comes again before its stream's next pass.
        """
        plan, cursor = plans.restored(self._plan, state_dict, self._streams, allow_changes)
        if plan is not self._plan:
            self._adopt(plan)
        self._move(cursor)
        self._is_restored = True
        log.info("The loader resumes at step %d of epoch %d.", cursor.step, cursor.epoch)

    def _move(self, cursor: Cursor) -> None:
        self._start = self._cursor = cursor
        self._is_restored = False
        self._moves += 1

    def schedule(self) -> list[dict[str, Any]]:
        """For each phase: its steps and batch size, and each stream's rows, tokens and passes."""
        return summary.phases(plans.with_blocks(self._plan, "schedule"), self._epoch_in_question(None))

    def explain(self, step: int, epoch: int | None = None) -> list[dict[str, Any]]:
        """The stored rows in a step, on all ranks, with their documents. By default in the current epoch."""
        step, epoch = operator.index(step), self._epoch_in_question(epoch)
        if not (found := self._plan.at(self._start, epoch, step)):
            raise ConfigError(f"Epoch {epoch} has no step {step}.")
        return tracing.explain(self._plan.catalog, found)

    def find(self, ids: Iterable[str | int] | str, epoch: int | None = None) -> list[dict[str, Any]]:
        """The step, rank and row of each place where some documents come, in the order of the steps."""
        plan, wanted = plans.with_blocks(self._plan, "find"), [ids] if isinstance(ids, str | int) else ids
        return tracing.find(plan, self._cursor, self._epoch_in_question(epoch), map(str, wanted))

    def _epoch_in_question(self, epoch: int | None) -> int:
        """With phases, a loader whose run has just ended is asked about that run."""
        if epoch is not None:
            return operator.index(epoch)
        has_ended = self._config.phases and self._cursor == Cursor(self.epoch) and self.epoch > 0
        return self.epoch - bool(has_ended)

    def __iter__(self) -> Iterator[dict[str, Any]]:
        if (now := find_rank(self._config)) != (self._rank, self._world_size):
            raise ConfigError(
                f"The loader was made for rank {self._rank} of {self._world_size}, and this is rank {now[0]} "
                f"of {now[1]}. Make it after torch.distributed has started, or pass rank and world_size."
            )
        cursor = self._cursor
        if cursor.step and cursor.step in self._lengths.values() and not self._config.skip:
            # A trainer that kept another epoch's length has cut this one short. It gets the rest.
            self._start = cursor
        elif self._config.shuffle and cursor.step > self._start.step + 1:
            log.warning(
                "The last pass was left at step %d, and this one repeats it from step %d. To go on instead, "
                "call loader.load_state_dict(loader.state_dict()) first, or set_epoch.",
                *(cursor.step, self._start.step),
            )
        start = self._cursor = self._start
        self._is_restored = False
        self._passes += 1
        moves, passes, left_at, asked_at = self._moves, self._passes, None, time.perf_counter()
        with self._timing_out(), contextlib.closing(self._built(start)) as built:
            for batch, tally, after in built:
                self._stats.count(tally)
                if left_at is None:
                    self._stats.time_first(time.perf_counter() - asked_at)
                else:
                    self._stats.time(asked_at - left_at, time.perf_counter() - asked_at, tally.seconds)
                if passes == self._passes:
                    self._advance(after)
                left_at = time.perf_counter()
                yield batch
                asked_at = time.perf_counter()
                if moves != self._moves and after.epoch == start.epoch:
                    raise RaypipeError("The loader was restored or moved during this pass. Start a new one.")
        if left_at is None:
            self._advance(Cursor(start.epoch + 1, tokens=start.tokens))

    def _advance(self, cursor: Cursor) -> None:
        self._cursor = cursor
        if cursor.epoch != self._start.epoch:
            self._start = cursor

    @contextlib.contextmanager
    def _timing_out(self) -> Iterator[None]:
        try:
            yield
        except TimeoutError:
            raise RaypipeError(f"No data came within the timeout of {self._config.timeout:g} s.") from None

    def _built(self, start: Cursor) -> Generator[tuple[dict[str, Any], Tally, Cursor], None, None]:
        config, batcher, to_tensors = self._config, self._batcher, converter(self._config.pin_memory)

        def build(job: Job) -> tuple[dict[str, Any], Tally, Cursor]:
            arrays, tally, after = batcher.arrays(job, start.epoch)
            return to_tensors(arrays), tally, after

        threads, plan = max(1, config.num_workers), self._plan
        shards, self._kept = plans.fetcher(plan, self._kept), {}
        reach = (
            (math.inf, _PREDOWNLOAD_STEPS)
            if config.predownload is None
            else (config.predownload * threads, math.inf)
        )
        jobs = shards.jobs(plan.steps(start, self._rank), *reach)
        try:
            if self._depth:
                yield from prefetched(build, jobs, threads, self._depth, config.timeout or None, _HEAD_START)
            else:
                yield from map(build, jobs)
        finally:
            kept = shards.close()
            self._kept = kept if config.persistent_workers and plan is self._plan else {}


def _leased(streams: Iterable[Stream], held: dict[tuple[str, int], Lease]) -> dict[tuple[str, int], Lease]:
    """A lease on each version, of which some may be held already."""
    versions = {(str(each.folder), each.version.number): each.folder for each in streams if each.version}
    return {key: held.get(key) or Lease(Store(folder), key[1]) for key, folder in versions.items()}
