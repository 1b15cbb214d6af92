"""The loader: where it stands in its epochs, and batches that threads build ahead."""

import contextlib
import math
import operator
import time
from collections.abc import Generator, Iterator, Sequence
from itertools import accumulate, pairwise
from typing import Any

from raypipe.config import LoaderConfig
from raypipe.errors import ConfigError, RaypipeError
from raypipe.loader.batches import Batcher, Shape, Tally
from raypipe.loader.collate import padding
from raypipe.loader.collate.tensors import converter
from raypipe.loader.open_shards import OpenShards, PendingShard
from raypipe.loader.ranks import find_rank
from raypipe.loader.sampling import state
from raypipe.loader.sampling.order import ROW
from raypipe.loader.sampling.plan import SamplingPlan
from raypipe.loader.sampling.steps import Cursor, TrainingStep
from raypipe.loader.shards.streams import Stream, log
from raypipe.loader.stats import LoaderStats
from raypipe.prefetch import prefetched

DEFAULT_PREFETCH_FACTOR = 2
_PREDOWNLOAD_STEPS = 128
# Workers take the GIL. That costs least once the trainer has queued work for its GPU.
_HEAD_START = 0.005


class Loader:
    """Each pass over it is one epoch. Get one from `raypipe.dataloader`.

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
        self._adopt(SamplingPlan(streams, config, self._world_size))
        self._start = self._cursor = Cursor()  # where the next pass starts, and how far the latest has come
        self._is_restored = False
        self._moves = self._passes = 0

    def _adopt(self, plan: SamplingPlan) -> None:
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
                self._lengths[start] = start.step + self._plan.schedule.left(start)
        return self._lengths[start]

    @property
    def epoch(self) -> int:
        """That of the next batch, from 0."""
        return self._cursor.epoch

    @property
    def stats(self) -> dict[str, Any]:
        """What this rank has received from this loader, and how long it waited."""
        size, config = self._plan.order.size, self._config
        drops = config.drop_last and not config.has_buffers
        dropped = (size - self._start.position) % self._plan.global_batch if drops else 0
        received = self._stats.stats(self._plan.streams, self._plan.epoch_rows)
        return {"epoch": self.epoch, "step": self._cursor.step, "dropped_rows": dropped, **received}

    def set_epoch(self, epoch: int) -> None:
        """Choose the next pass's epoch. A restored position in that epoch stands."""
        if (epoch := operator.index(epoch)) < 0:
            raise ConfigError(f"An epoch counts from 0, so it cannot be {epoch}.")
        start = self._start
        if self._is_restored and (start.epoch, start.step) == (epoch + 1, 0):
            # The state was saved on that epoch's last step, and the trainer takes it for unfinished.
            self._move(Cursor(epoch, 0, self._plan.order.size, 0, start.tokens))
        elif epoch != start.epoch:
            self._move(Cursor(epoch))

    def state_dict(self) -> dict[str, Any]:
        """Small JSON, the same on every rank. It counts the batches that the trainer has received."""
        return state.dump(self._cursor, self._plan)

    def load_state_dict(self, state_dict: dict[str, Any]) -> None:
        """The next pass goes on from there, in the dataset version that the state was saved on."""
        saved, plan = state.parse(state_dict), self._plan
        streams = state.pinned(saved, plan.streams)
        if any(map(operator.is_not, streams, plan.streams)):
            plan = SamplingPlan(streams, self._config, self._world_size)
        state.check(saved, plan)
        if plan is not self._plan:
            self._adopt(plan)
        self._move(saved.cursor)
        self._is_restored = True
        log.info("The loader resumes at step %d of epoch %d.", saved.step, saved.epoch)

    def _move(self, cursor: Cursor) -> None:
        self._start = self._cursor = cursor
        self._is_restored = False
        self._moves += 1

    def explain(self, step: int, epoch: int | None = None) -> list[dict[str, Any]]:
        """The stored rows in a step, on all ranks. It reads no tokens. The epoch defaults to the current."""
        start, epoch = self._start, self.epoch if epoch is None else epoch
        if epoch != start.epoch or step < start.step:
            start = Cursor(epoch)
        found = self._plan.schedule.at(start, step - start.step) if min(step, epoch) >= 0 else []
        if not found:
            raise ConfigError(f"Epoch {epoch} has no step {step}.")
        return [
            {"rank": rank, "batch_row": batch_row, **self._plan.catalog.describe(shard, row)}
            for rank, own in enumerate(found)
            for batch_row, (low, high) in enumerate(pairwise(accumulate(own.counts, initial=0)))
            for shard, row in own.samples[low:high, : ROW + 1].tolist()
        ]

    def __iter__(self) -> Iterator[dict[str, Any]]:
        if (now := find_rank(self._config)) != (self._rank, self._world_size):
            raise ConfigError(
                f"The loader was made for rank {self._rank} of {self._world_size}, and this is rank {now[0]} "
                f"of {now[1]}. Make it after torch.distributed has started, or pass rank and world_size."
            )
        cursor = self._cursor
        if cursor.step and cursor.step in self._lengths.values():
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

        def build(job: tuple[TrainingStep, list[PendingShard]]) -> tuple[dict[str, Any], Tally, Cursor]:
            arrays, tally = batcher.arrays(*job, start.epoch)
            return to_tensors(arrays), tally, job[0].after

        threads, plan = max(1, config.num_workers), self._plan
        shards, self._kept = OpenShards(plan.catalog, self._kept), {}
        reach = (
            (math.inf, _PREDOWNLOAD_STEPS)
            if config.predownload is None
            else (config.predownload * threads, math.inf)
        )
        jobs = shards.with_shards(plan.schedule.steps(start, self._rank), *reach)
        try:
            if self._depth:
                yield from prefetched(build, jobs, threads, self._depth, config.timeout or None, _HEAD_START)
            else:
                yield from map(build, jobs)
        finally:
            kept = shards.close()
            self._kept = kept if config.persistent_workers and plan is self._plan else {}
