"""What `Loader.schedule` tells of each phase."""

from typing import Any

from raypipe.loader.sampling.blocks.plan import BlockPlan
from raypipe.shares import dealt


def phases(plan: BlockPlan, epoch: int) -> list[dict[str, Any]]:
    """Those that were over at the last change are left out."""
    order, found = plan.schedule.order(epoch), []
    for number, mix in ((number, mix) for number, mix in enumerate(order.mixes) if mix.rows):
        is_open = order.is_endless and mix is order.mixes[-1]
        steps = {
            "start_step": order.steps[number],
            "end_step": None if is_open else min(order.steps[number + 1], plan.schedule.end(order)),
            "batch_size": mix.global_batch // plan.world_size,
            "global_batch_size": mix.global_batch,
        }
        if plan.config.max_tokens:  # its steps are known only by planning them
            steps = dict.fromkeys(steps)
        streams = {
            plan.streams[at].name: _stream(plan, at, None if is_open and rows else rows)
            for at, rows in enumerate(dealt(mix.rows, mix.shares))
        }
        tokens = [own["tokens"] for own in streams.values()]
        found.append(
            {"phase": number, **steps, "tokens": None if None in tokens else sum(tokens), "streams": streams}
        )
    return found


def _stream(plan: BlockPlan, number: int, rows: int | None) -> dict[str, Any]:
    if rows is None:
        return dict.fromkeys(("rows", "tokens", "passes"))
    stream, stored = plan.streams[number], plan.planner.stored(number, rows)
    tokens = None if stream.is_text else round(plan.planner.tokens(number, rows))
    return {"rows": stored, "tokens": tokens, "passes": stored / max(1, stream.rows)}
