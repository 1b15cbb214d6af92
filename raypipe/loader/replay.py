"""A run opened from its state alone, and a step of it as text."""

from collections.abc import Sequence
from itertools import pairwise
from typing import Any

from raypipe.config import LoaderConfig, shared_options
from raypipe.errors import ConfigError
from raypipe.formats.mds_columns import TextShard
from raypipe.loader import tracing
from raypipe.loader.opening import Opener
from raypipe.loader.sampling import state as states
from raypipe.loader.sampling.blocks import restoring
from raypipe.loader.sampling.blocks.plan import BlockPlan
from raypipe.loader.sampling.blocks.state import BlockState, Place, parse
from raypipe.loader.sampling.order import ROW
from raypipe.loader.shards.ranges import RangeReader
from raypipe.loader.shards.streams import Stream
from raypipe.manifest.store import Store
from raypipe.prefetch import prefetched
from raypipe.rows import offsets_of
from raypipe.tokenize.reference import Reference, load_reference

_KEYS = ("shuffle_seed", "sequence_packing", "max_seq_len", "group_by_length", "max_tokens", "padding_free")
_THREADS = 16


def reopened(state: BlockState, known: Sequence[Stream] = (), url: str | None = None) -> BlockPlan:
    """The plan that a state was saved under. `known` may hold its streams, and `url` a copy of its data."""
    streams = [_stream(place, known, url) for place in state.streams]
    settings = {
        key: state.settings[key] for key in (*_KEYS, "batch_size") if state.settings.get(key) is not None
    }
    config = LoaderConfig.checked({"shuffle": "blocks", **settings})
    return restoring.as_saved(state, BlockPlan(streams, config, state.world_size or 1), streams)


def _stream(place: Place, known: Sequence[Stream], url: str | None) -> Stream:
    for stream in (stream for stream in known if stream.fingerprint == place.fingerprint):
        return stream
    keys: dict[str, Any] = {**place.keys, "version": place.version} | ({"remote": url} if url else {})
    nearest = sorted(known, key=lambda stream: str(stream.folder) != keys["remote"])[:1]
    options = shared_options(keys["remote"], nearest[0].config.storage_options or {}) if nearest else {}
    streams = Opener(None).streams(
        LoaderConfig.checked({"streams": {place.name: keys}, "storage_options": options})
    )
    return states.pinned([place], streams)[0]


def step_text(saved: Any, url: str | None, step: int, epoch: int | None) -> dict[str, Any]:
    """The rows of all ranks, in order. `url` stands in for the place of the state's dataset."""
    if not isinstance(state := parse(saved), BlockState):
        raise ConfigError(
            'This state was not saved with shuffle="blocks", so it does not say where its data is. Create '
            "its loader in Python, load the state and call loader.explain(step)."
        )
    if url and len(places := {place.keys["remote"] for place in state.streams}) > 1:
        raise ConfigError(
            f"The state's streams are in {len(places)} places, and OUTPUT can stand for only one. "
            "Leave out OUTPUT, so that each stream is read from the place that the state names."
        )
    plan = reopened(state, url=url)
    if epoch is None:  # a state from the last step of an epoch names the next one
        epoch = state.epoch - (state.epoch > state.layout.start.epoch and not (state.position or state.row))
    if not (steps := plan.at(state.cursor, epoch, step)):
        raise tracing.no_step(epoch, step)
    reader = RangeReader(plan.catalog)
    tokenizers = {at: _tokenizer(stream) for at, stream in enumerate(plan.streams)}

    def with_text(each: tuple[dict[str, Any], list[int]]) -> dict[str, Any]:
        row, (shard, number) = each
        opened, tokenizer = (
            reader.open(shard, number, number + 1),
            tokenizers[plan.catalog.stream_number(shard)],
        )
        if isinstance(opened, TextShard):
            texts = [opened[0].decode()]
        else:
            ids, pieces = opened.row(0)
            bounds = pairwise(offsets_of(pieces or [len(ids)]).tolist())
            parts = [ids[start:stop].tolist() for start, stop in bounds]
            texts = [tokenizer.decode(part) if tokenizer else " ".join(map(str, part)) for part in parts]
        documents = row["documents"] or [dict.fromkeys(("id", "file", "record"))] * len(texts)
        row["documents"] = [
            document | {"text": text} for document, text in zip(documents, texts, strict=True)
        ]
        # A state does not know among how many ranks a global batch was divided, unless max_tokens made it.
        return row if state.world_size else {key: value for key, value in row.items() if key != "rank"}

    samples = [sample for each in steps for sample in each.samples[:, : ROW + 1].tolist()]
    rows = zip(tracing.explain(plan.catalog, steps), samples, strict=True)
    return {"epoch": epoch, "step": step, "rows": list(prefetched(with_text, rows, _THREADS, _THREADS))}


def _tokenizer(stream: Stream) -> Reference | None:
    if not (version := stream.version):
        return None
    return load_reference(version.recipe.tokenizer.kind, Store(stream.folder).get(version.tokenizer.file))
