"""Whether a finished unit can stand for its task."""

from collections.abc import Sequence
from dataclasses import dataclass

from raypipe.manifest import layout
from raypipe.manifest.inventory import Inventory
from raypipe.manifest.records import Recipe, Unit
from raypipe.manifest.store import Store
from raypipe.pipeline.planning.corrections import correction
from raypipe.pipeline.sources.local_files import touched
from raypipe.pipeline.tasks import Task
from raypipe.prefetch import prefetched

_REFERENCE_ENGINES = ("tokenizers", "sentencepiece", "none")


@dataclass(frozen=True)
class Reuse:
    store: Store
    inventory: Inventory
    recipe: Recipe
    skips_bad_records: bool
    fast: bool  # whether a fast engine may run
    is_rebuild: bool

    def damage(self, unit: Unit) -> str | None:
        if fault := self.inventory.fault(unit.files):
            return f"a shard is {fault[1]}"
        return "its record is damaged" if unit.imbalance() else None

    def flaw(self, unit: Unit) -> str | None:
        """Why the unit must be built again."""
        if unit.bad_records and not self.skips_bad_records:
            return self.damage(unit) or "bad records were skipped"
        return self.damage(unit) or correction(unit, self.recipe)

    def with_finished(self, steps: Sequence[Unit | Task]) -> list[Unit | Task]:
        """Each task is replaced by its unit, if that was committed and is sound."""
        tasks = [s for s in steps if isinstance(s, Task) and layout.unit(s.key) in self.inventory.files]
        units = prefetched(self.store.committed, [task.key for task in tasks], threads=16, depth=64)
        sound = {
            task.key: unit
            for task, unit in zip(tasks, units, strict=True)
            if unit and not self.flaw(unit) and not (self.is_rebuild and self._is_outdated(task, unit))
        }
        return [sound.get(step.key, step) if isinstance(step, Task) else step for step in steps]

    def _is_outdated(self, task: Task, unit: Unit) -> bool:
        """For the work of an interrupted rebuild: it must not hide what a rebuild is asked to pick up."""
        finished = self.inventory.written(layout.unit(task.key))
        is_other_engine = not self.fast and unit.engine not in _REFERENCE_ENGINES
        # Not the lengths and origins, which a later unit with equal ones writes again.
        own = (file for each in unit.shards for file in (each.parquet, each.mds, each.megatron, each.pool))
        is_overwritten = any(self.inventory.written(file.path) > finished for file in own if file)
        return is_other_engine or is_overwritten or any(touched(file.name) >= finished for file in task.files)
