"""Makes and restores a loader's plan, which is over whole shards or in blocks."""

import operator
from collections.abc import Sequence
from typing import Any

from raypipe.config import LoaderConfig
from raypipe.errors import ConfigError
from raypipe.loader.open_blocks import OpenBlocks
from raypipe.loader.open_shards import OpenShards, PendingShard
from raypipe.loader.replay import reopened
from raypipe.loader.sampling import state as states
from raypipe.loader.sampling.blocks import restoring
from raypipe.loader.sampling.blocks.plan import BlockPlan
from raypipe.loader.sampling.blocks.state import BlockState, parse
from raypipe.loader.sampling.plan import ShardPlan
from raypipe.loader.sampling.steps import Cursor
from raypipe.loader.shards.ranges import warn_of_costs
from raypipe.loader.shards.streams import Stream

Plan = ShardPlan | BlockPlan


def make_plan(streams: Sequence[Stream], config: LoaderConfig, world_size: int) -> Plan:
    if not config.has_blocks:
        return ShardPlan(streams, config, world_size)
    plan = BlockPlan(streams, config, world_size)
    plan = plan.following(plan.fresh_layout())
    for stream in {str(stream.folder): stream for stream in streams}.values():
        warn_of_costs(stream)
    return plan


def with_blocks(plan: Plan, feature: str) -> BlockPlan:
    if not isinstance(plan, BlockPlan):
        raise ConfigError(
            f'loader.{feature} needs shuffle="blocks", and this loader has shuffle={plan.config.shuffle}. '
            "Use that shuffle for new runs. Under any shuffle, loader.explain(step) lists the rows of a step."
        )
    return plan


def fetcher(plan: Plan, kept: dict[int, PendingShard]) -> OpenShards | OpenBlocks:
    return OpenBlocks(plan) if isinstance(plan, BlockPlan) else OpenShards(plan.catalog, kept)


def restored(plan: Plan, given: Any, streams: Sequence[Stream], allow_changes: bool) -> tuple[Plan, Cursor]:
    """`streams` are those that the loader was made with. `plan` may have gone back to earlier versions."""
    saved = parse(given)
    if isinstance(saved, BlockState) and isinstance(plan, BlockPlan):
        if not allow_changes:
            return restoring.unchanged(saved, plan), restoring.cursor_of(saved)
        return restoring.with_changes(saved, plan.over(streams, ()), lambda: reopened(saved, streams))
    if isinstance(saved, BlockState) or isinstance(plan, BlockPlan):
        raise ConfigError(
            f"The state was saved with shuffle {saved.settings.get('shuffle')}, and the loader has "
            f"{plan.config.shuffle}. Not even allow_changes can change the shuffle of a run. "
            "Give the loader the state's shuffle, or start without the state."
        )
    try:
        own = states.pinned(saved.streams, streams if allow_changes else plan.streams, not allow_changes)
        if any(map(operator.is_not, own, plan.streams)):
            plan = ShardPlan(own, plan.config, plan.world_size)
        states.check_settings(saved.settings, plan.settings)
    except ConfigError as error:
        raise ConfigError(
            f'{error} allow_changes=True accepts a change only in a run with shuffle="blocks".'
        ) from None
    plan.check(saved)
    return plan, saved.cursor
