"""Runs the rounds of a shuffle on Ray Data. Messages go from worker to worker through its sort."""

import pickle
from collections.abc import Iterator, Sequence
from typing import Any

import pyarrow as pa
import pyarrow.compute as pc

from raypipe.pipeline.executors.base import Attempt, Report, Round, rounds

_DRIVER = -1  # the address of reports
_SCHEMA = pa.schema({"to": pa.int64(), "body": pa.large_binary()})


def first_items(first: Sequence[Any]) -> list[dict[str, Any]]:
    return [{"to": number, "body": pickle.dumps([message])} for number, message in enumerate(first)]


def shuffled(data: Any, function: Round, partitions: int, options: dict[str, Any]) -> Iterator[Report]:
    """`data` holds the first items."""
    from ray.data.context import ShuffleStrategy

    # The hash shuffles hold CPUs and memory in actors, whose loss ends the job.
    data.context.shuffle_strategy = ShuffleStrategy.SORT_SHUFFLE_PULL_BASED
    data.context.target_max_block_size = None  # a partition's messages must stay in one block
    whole = {"batch_size": None, "batch_format": "pyarrow", "zero_copy_batch": True}
    while True:
        data = data.map_batches(shuffle_round, fn_args=(function, partitions), **whole, **options)
        if partitions == 1:
            yield from _reports(data)
            return
        data = data.materialize()
        yield from (reports := _reports(data.map_batches(_for_driver, **whole)))
        if data.count() == len(reports):
            return
        data = data.sort("to", boundaries=list(range(1, partitions)))


def shuffle_round(block: pa.Table, function: Round, partitions: int) -> pa.Table:
    """Runs on a worker. Ray's dashboard shows tasks under this name."""
    import ray

    attempt, sent = Attempt(ray.get_runtime_context().get_node_id()), list[tuple[int, Any]]()
    for number in sorted(set(block["to"].to_pylist()) - {_DRIVER}) if len(block) else ():
        bodies = block["body"].filter(pc.equal(block["to"], number))
        inbox = [message for body in bodies for message in pickle.loads(body.as_buffer())]
        if partitions == 1:  # it has nobody to wait for
            sent += [(_DRIVER, report) for report in rounds(function, inbox, attempt)]
        else:
            outgoing, report = function(inbox, attempt)
            sent += [*outgoing.items(), (_DRIVER, report)]
    return pa.table([[to for to, _ in sent], [pickle.dumps(body, 5) for _, body in sent]], _SCHEMA)


def _for_driver(block: pa.Table) -> pa.Table:
    return block.filter(pc.equal(block["to"], _DRIVER))


def _reports(data: Any) -> list[Report]:
    batches = data.iter_batches(batch_size=None, prefetch_batches=0, batch_format="pyarrow")
    return [pickle.loads(body) for batch in batches for body in batch["body"].to_pylist()]
