"""A plan that goes on from a state: the one that the state was saved under, or one with changes."""

from collections.abc import Callable, Sequence

import numpy as np
from msgspec.structs import replace

from raypipe.config import LoaderConfig
from raypipe.errors import ConfigError
from raypipe.loader.sampling import state as states
from raypipe.loader.sampling.blocks import changes
from raypipe.loader.sampling.blocks.layout import Layout, Phase, SourceLayout, Start, stored_seed
from raypipe.loader.sampling.blocks.order import EpochOrder
from raypipe.loader.sampling.blocks.passes import Passes
from raypipe.loader.sampling.blocks.plan import BlockPlan
from raypipe.loader.sampling.blocks.samples import Samples
from raypipe.loader.sampling.blocks.schedule import BlockSchedule
from raypipe.loader.sampling.blocks.state import BlockState
from raypipe.loader.sampling.steps import Cursor
from raypipe.loader.shards.streams import Stream, log

_ADVICE = " To go on with the change, without repeating or losing a row, pass allow_changes=True."
_WEIGHTS = "weights in rows an epoch"


def as_saved(state: BlockState, plan: BlockPlan, streams: Sequence[Stream]) -> BlockPlan:
    """`streams` are the very ones that the state was saved on."""
    keeps_whole = [[source.keeps_whole for source in own] for own in state.layout.streams]
    plan = plan.over(streams, keeps_whole)
    if [[each.rows for each in own] for own in plan.sources] != [
        [each.rows for each in own] for own in state.layout.streams
    ]:
        raise ConfigError(
            "The state is damaged: its counts of rows are not those of its streams. "
            "Load the state of another checkpoint."
        )
    # The same shards may be read from a copy, or from a later version, which a change must look up.
    sources = [
        [replace(each, url=str(stream.folder), version=stream.version_number) for each in own]
        for stream, own in zip(streams, state.layout.streams, strict=True)
    ]
    return plan.following(replace(state.layout, streams=sources))


def cursor_of(state: BlockState) -> Cursor:
    """A run in phases that has ended resumes at its end, and does not begin again."""
    if "phases" in state.settings and state.epoch > state.layout.start.epoch and not state.position:
        finished = EpochOrder(state.layout, state.epoch - 1)
        return Cursor(finished.epoch, finished.steps[-1], finished.size)
    return state.cursor


def unchanged(state: BlockState, plan: BlockPlan) -> BlockPlan:
    """It goes back to the versions that the state was saved on, and refuses any other difference."""
    _check_packing(state, plan)
    try:
        if (names := state.settings.get("streams")) != (own := plan.settings["streams"]):
            raise ConfigError(f"The state was saved with the streams {names}, and the loader has {own}.")
        restored = as_saved(state, plan, states.pinned(state.streams, plan.streams))
        states.check_settings(state.settings, restored.settings)
    except ConfigError as error:
        raise ConfigError(f"{error}{_ADVICE}") from None
    return restored


def _check_packing(state: BlockState, plan: BlockPlan) -> None:
    keys = ["sequence_packing", *["max_seq_len"] * plan.config.sequence_packing]
    for key in (key for key in keys if state.settings.get(key) != plan.settings[key]):
        raise ConfigError(
            f"The state was saved with {key} {state.settings.get(key)}, and the loader has "
            f"{plan.settings[key]}. Not even allow_changes can change the packing of a run, because the rows "
            f"would not be those that the state counted. Give the loader the state's {key}, or start without "
            "the state."
        )


def with_changes(
    state: BlockState, plan: BlockPlan, reopened: Callable[[], BlockPlan]
) -> tuple[BlockPlan, Cursor]:
    """`reopened` gives the plan that the state was saved under. Only grouping needs its data."""
    _check_packing(state, plan)
    config, old, cursor = plan.config, state.layout, cursor_of(state)
    is_same_data = [each.fingerprint for each in state.streams] == [each.fingerprint for each in plan.streams]
    if is_same_data and state.settings == plan.settings:
        return as_saved(state, plan, plan.streams), cursor

    had_phases = "phases" in state.settings
    order = EpochOrder(old, cursor.epoch)
    seen = (
        reopened().schedule.seen(cursor)
        if state.settings.get("group_by_length")
        else (cursor.position, np.empty(0, np.int64))
    )
    earlier = changes.progress(old, order, *seen)
    start = _start(state, cursor, order, seen[0] + len(seen[1]), config)
    if had_phases != bool(config.phases):  # to phases, all before is their run. From them, an epoch begins
        earlier = [replace(source, drawn=0 if had_phases else source.given) for source in earlier]

    matches, removed = changes.matches(earlier, plan.streams, config.sequence_packing)
    keeps_whole = [[match.source.keeps_whole if match else None for match in own] for own in matches]
    plan = plan.over(plan.streams, keeps_whole)
    fresh = plan.fresh_layout()
    streams = [
        [
            changes.carried(match.source, plan.rows_of(at, match.shards, now.keeps_whole), now, source)
            if match
            else source
            for match, now, source in zip(own, plan.sources[at], fresh.streams[at], strict=True)
        ]
        for at, own in enumerate(matches)
    ]
    if state.settings.get("shuffle_seed") != config.shuffle_seed:
        streams = [[changes.reseeded(source, fresh.seed) for source in own] for own in streams]
    first = _rest(state, plan, start, streams, removed)
    seed = stored_seed(fresh.seed, start.epoch, start.position)
    layout = Layout(start, seed, fresh.lanes, fresh.lane_rows, streams, first, fresh.later, removed)
    _warn_of_surprises(layout, config, any(map(any, matches)))
    return plan.following(layout), Cursor(start.epoch, start.step, start.position)


def _warn_of_surprises(layout: Layout, config: LoaderConfig, knows_any_source: bool) -> None:
    step = layout.start.earlier_steps + layout.start.step
    if not knows_any_source:
        log.warning(
            "None of the loader's data is in the state, so every stream starts afresh, at step %d. If you "
            "did not mean to replace all the data, check the dataset and the checkpoint.",
            step,
        )
    if any(stop > step for _, stop in config.skip):
        log.warning(
            "After this change, the steps from %d on hold other rows, so skip does not leave out the rows "
            "that the skipped steps held before. To avoid those rows, make the change after the skipped "
            "steps, or use exclude.",
            step,
        )
    if config.phases and all(phase.rows == 0 for phase in layout.first):
        log.warning(
            "Every phase is over at step %d, so the next loop gives no batches. Give the last phase a later "
            "end: until_step and until_tokens count from the start of the run.",
            step,
        )


def _start(state: BlockState, cursor: Cursor, order: EpochOrder, seen: int, config: LoaderConfig) -> Start:
    is_budgeted = state.settings.get("max_tokens")
    step = max(cursor.step, order.steps[0]) if is_budgeted else order.step_at(cursor.position)
    earlier = state.layout.start.earlier_steps
    if "phases" not in state.settings and not is_budgeted:
        by_epochs = config.model_copy(update={"phases": None})
        earlier = BlockSchedule(state.layout, Samples([]), by_epochs, 1).earlier_steps(cursor.epoch)
    position = max(seen, order.positions[0])
    return (
        Start(cursor.epoch, earlier + step, position)
        if config.phases
        else Start(cursor.epoch, step, position, earlier)
    )


def _rest(
    state: BlockState,
    plan: BlockPlan,
    start: Start,
    streams: list[list[SourceLayout]],
    removed: list[SourceLayout],
) -> list[Phase]:
    """The phases from a change to the end of its epoch."""
    planner = plan.planner

    def so_far(source: SourceLayout) -> int:
        return source.drawn if plan.config.phases else source.given

    tokens = 0.0
    if planner.counts_tokens:
        tokens = sum(planner.tokens(at, sum(map(so_far, own))) for at, own in enumerate(streams))
        tokens += sum(so_far(source) * source.row_tokens for source in removed)
    if plan.config.phases:
        return planner.phases(start.step, tokens)
    left, drawn = [Passes(own).left for own in streams], [sum(each.drawn for each in own) for own in streams]
    is_same_mix = state.settings.get(_WEIGHTS) == plan.settings[_WEIGHTS]
    return planner.warmed_up(planner.rest_of_epoch(left, drawn, is_same_mix), tokens)
