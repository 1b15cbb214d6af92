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
from raypipe.loader.sampling.steps import Cursor, TrainingStep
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
    """Gives one rank of a training job its batches, as dicts of PyTorch tensors.

    Get a loader from `raypipe.dataloader`, and not by calling this class.

    ```python
    loader = raypipe.dataloader("tokens", batch_size=8, shuffle="blocks")
    for batch in loader:
        loss = model(**batch).loss
    ```

    Each `for` loop over the loader gives the next epoch or, if you set `phases`, the whole run. A step is one
    batch on every rank. `len(loader)` is the number of steps in the current epoch, and is the same on every
    rank. It raises a `TypeError` if the last phase has no end.

    If you `break` out of a loop, the next loop repeats those batches. To go on instead, call
    `loader.load_state_dict(loader.state_dict())` first.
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
        """The number of steps in the current epoch, which is the same on every rank."""
        if (start := self._start) not in self._lengths:
            with self._timing_out():
                self._lengths[start] = self._plan.length(start)
        return self._lengths[start]

    def __bool__(self) -> bool:
        """Whether there are any batches. Unlike `len`, this also works for a run without an end."""
        return bool(self._config.phases) or bool(len(self))

    @property
    def epoch(self) -> int:
        """The epoch of the next batch, counted from 0."""
        return self._cursor.epoch

    @property
    def stats(self) -> dict[str, Any]:
        """What this rank has received from this loader, and how long it has waited for data.

        The dict has these keys:

        - `epoch`, `step`: the position of the next batch.
        - `batches`, `rows`, `tokens`: the batches so far, the stored rows in them, and their tokens.
        - `fill`: the share of the batches that is not padding, or `None` before the first batch.
        - `truncated_tokens`: the tokens that `max_seq_len` cut off.
        - `dropped_rows`: the rows that `drop_last` leaves out of this epoch, on all ranks together.
        - `skipped_steps`: with `skip`, the steps that it leaves out of this epoch.
        - `excluded_tokens`: with `exclude`, the tokens so far that got no label because of it.
        - `divided_rows`: with `sequence_packing` and `shuffle="blocks"`, the documents so far that were
          divided between packed rows.
        - `waited_seconds`, `waiting_share`: how long your loop has waited for data, in seconds and as a share
          of its time.
        - `first_batch_seconds`: the wait for the first batch of each loop, which those two leave out.
        - `streams`: for each stream by name, its `version` and `stored_rows`, the planned `epoch_rows` and
          `repeat`, and the `rows`, `tokens`, `row_share` and `token_share` received so far.
        """
        received = self._stats.stats(self._plan.streams, self._plan.epoch_rows)
        return {"epoch": self.epoch, "step": self._cursor.step, **self._plan.counts(self._start), **received}

    def set_epoch(self, epoch: int) -> None:
        """Chooses the epoch that the next loop gives.

        The loader goes on to the next epoch by itself, so you need this only to choose a different one. It is
        safe to call after `load_state_dict`: if the state was saved in this epoch, the loader keeps its
        position.

        Args:
            epoch: The epoch, counted from 0.

        Raises:
            ConfigError: If `epoch` is negative.
        """
        if (epoch := operator.index(epoch)) < 0:
            raise ConfigError(f"set_epoch was given {epoch}, but epochs count from 0. Pass 0 or more.")
        start = self._start
        if self._is_restored and (start.epoch, start.step) == (epoch + 1, 0):
            # The state was saved on that epoch's last step, and the trainer takes it for unfinished.
            self._move(self._plan.end_of(epoch, start))
        elif epoch != start.epoch:
            self._move(self._plan.start_of(epoch))

    def state_dict(self) -> dict[str, Any]:
        """Returns the loader's position, for you to save with a checkpoint.

        The state counts the batches that your loop has received, and not those that workers have built ahead.
        It is the same on every rank, so one rank can save it for all.

        Returns:
            A small dict that can be saved as JSON. Every later release of raypipe can load it.
        """
        return self._plan.dump(self._cursor)

    def load_state_dict(self, state_dict: dict[str, Any], allow_changes: bool = False) -> None:
        """Resumes from a saved position, so that the next loop starts with the batch that came next.

        The number of ranks may differ from that of the saved run. If the dataset has a newer version by now,
        the loader goes back to the version that the state was saved on.

        Args:
            state_dict: What `state_dict` returned.
            allow_changes: Whether to go on with this loader's streams, weights, phases, batch size, seed and
                dataset versions, where they differ from those of the state. A row that was seen does not come
                again until the rest of its stream has been used. A change needs `shuffle="blocks"`.

        Raises:
            ConfigError: If the state was saved with other data or settings and that change is not allowed, or
                if it is not the state of a raypipe loader.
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
        """Returns the plan of the run, so that you can check it before you train. Needs `shuffle="blocks"`.

        Each phase has its number as `phase`, and `start_step`, `end_step`, `batch_size`, `global_batch_size`,
        `tokens` and `streams`. For each stream by name, `streams` has its `rows`, its `tokens`, and `passes`,
        which is how many times the phase goes through the stream.

        Tokens are estimated from mean row lengths. A value is `None` if it is not known, such as the end of a
        phase that has no end.

        Returns:
            A dict for each phase. Without `phases`, the list describes the current epoch.

        Raises:
            ConfigError: If `shuffle` is not `"blocks"`.
        """
        return summary.phases(plans.with_blocks(self._plan, "schedule"), self._epoch_in_question(None))

    def explain(self, step: int, epoch: int | None = None) -> list[dict[str, Any]]:
        """Lists the stored rows of a step on all ranks, with the documents in each. It reads no tokens.

        Each row has these keys:

        - `rank`, `batch_row`: the rank that gets the row, and its place in that rank's batch.
        - `stream`, `source`, `shard`, `row`: where the row is stored.
        - `documents`: the `id`, `file` and `record` of each document in the row. It is `None` if the shard
          does not store them, as in MDS that another tool wrote.
        - `tokens`: only if packing divided the stored row, the range of its tokens that is in this batch row.

        Args:
            step: The step within the epoch, counted from 0.
            epoch: The epoch. The default is the current one.

        Returns:
            A dict for each stored row, in the order of the ranks and their batches.

        Raises:
            ConfigError: If the epoch has no such step, or the step came before the last change that
                `allow_changes` made.
        """
        step, epoch = operator.index(step), self._epoch_in_question(epoch)
        if not (found := self._plan.at(self._start, epoch, step)):
            raise tracing.no_step(epoch, step)
        return tracing.explain(self._plan.catalog, found)

    def find(self, ids: Iterable[str | int] | str, epoch: int | None = None) -> list[dict[str, Any]]:
        """Finds the past and future steps that hold some documents. Needs `shuffle="blocks"`.

        Each match has the document's `id`, its `epoch` and `step`, and the keys of `explain` other than
        `documents`. `global_step` counts steps from the start of the run, as `skip` does, and is `None` with
        `max_tokens`. `skipped` says whether `skip` leaves the step out.

        Each call reads all the ids in the dataset, so pass all your ids at once.

        Args:
            ids: The id of a document, or several. An id is the value of its source's `id_field`, or else
                `FILE:RECORD`.
            epoch: The epoch to look in. The default is the current one.

        Returns:
            A dict for each match, in the order of the steps. An id that is not in the epoch has none.

        Raises:
            ConfigError: If `shuffle` is not `"blocks"`, or the data stores no ids.
        """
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
                "The last loop over the loader was left at step %d, and this one repeats it from step %d. To "
                "go on instead, call loader.load_state_dict(loader.state_dict()) before the loop. To start "
                "another epoch, call loader.set_epoch.",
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
                    raise RaypipeError(
                        "load_state_dict or set_epoch was called during this loop over the loader, so the "
                        "loop cannot go on. Start a new one after such a call."
                    )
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
            raise RaypipeError(
                f"The loader got no data within its timeout of {self._config.timeout:g} s. Check that the "
                "storage can be reached, or raise timeout. With timeout=0, the loader waits without a limit."
            ) from None

    def _steps(self, plan: plans.Plan, start: Cursor) -> Iterator[TrainingStep]:
        return plan.steps(start, self._rank)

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
        jobs = shards.jobs(self._steps(plan, start), *reach)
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
