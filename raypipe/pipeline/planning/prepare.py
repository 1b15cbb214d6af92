"""From a config to a plan. It writes nothing and needs no Ray."""

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import replace

from msgspec import structs

from raypipe.config import Config
from raypipe.errors import ConfigError
from raypipe.manifest.id_list import IdList, read_ids
from raypipe.manifest.recipe import Recipe
from raypipe.manifest.records import Version
from raypipe.manifest.store import Store
from raypipe.pipeline.job import Job
from raypipe.pipeline.planning.fields import check_fields
from raypipe.pipeline.planning.kept_types import settle_types
from raypipe.pipeline.planning.plan import BuildPlan, Planner
from raypipe.pipeline.planning.recipe import changes, make_recipe, unit_changes, with_kept_types
from raypipe.pipeline.planning.reuse import Reuse
from raypipe.pipeline.sources import raypipe_dataset
from raypipe.pipeline.sources.following import follow
from raypipe.pipeline.sources.huggingface import list_dataset
from raypipe.pipeline.sources.inputs import Listing
from raypipe.pipeline.sources.paths import list_paths
from raypipe.pipeline.steps import fields_of, make_steps, recorded
from raypipe.pipeline.steps.base import Step
from raypipe.pipeline.tasks import InputTask
from raypipe.storage import Location
from raypipe.timing import Stopwatch
from raypipe.tokenize.chat import Chat
from raypipe.tokenize.spec import TokenizerSpec
from raypipe.tokenizer_files import fetch_tokenizer


class Setup:
    """A job, and its config with all that the config leaves to its sources filled in."""

    def __init__(self, given: Config) -> None:
        store = Store(Location.of(given.output, given.options_for(given.output)))
        self._config, self._datasets = config, datasets = raypipe_dataset.resolve(given)
        tokenizer = _tokenizer(config, datasets)
        fast = config.tokenizer is None or config.tokenizer.engine == "auto"
        self._rebuilds = 0
        steps, ids = make_steps(config), config.exclude
        exclude = read_ids(ids, config.options_for(ids)) if isinstance(ids, str) else IdList(ids)
        recipe = make_recipe(config, tokenizer, datasets, steps, exclude)
        self.job = Job(
            store,
            recipe,
            tokenizer,
            fast,
            config.on_bad_record == "skip",
            config.loader,
            config.max_bad_share,
            config.unit_bytes,
            steps,
            exclude,
        )

    def plan(
        self, previous: Version | None, rebuild: bool, scratch: str, watch: Stopwatch
    ) -> tuple[Job, BuildPlan]:
        """`scratch` is a local folder that must last as long as the plan."""
        config, job, recipe = self._config, self.job, self.job.recipe
        with watch("list"):
            listings = {name: self._list(name, previous, scratch) for name in sorted(config.sources)}
        with watch("plan"):
            notes = []
            if previous and rebuild and _only_selects_again(previous.recipe, recipe):
                rebuild = False
                notes = ["only quotas or formats changed, so no input is read again. Another rebuild would."]
            if previous and not rebuild:
                recipe = with_kept_types(recipe, previous.recipe.columns.kept)
            recipe = with_kept_types(recipe, settle_types(recipe.columns.kept, config, listings))
            recipe = structs.replace(recipe, rebuilds=self._count_rebuilds(previous, rebuild))
            plan = Planner(Reuse(replace(job, recipe=recipe), previous, rebuild), config, listings).plan()
        _check_streams(config, plan)
        for name in sorted(
            {task.source for task in plan.tasks if isinstance(task, InputTask)} - self._datasets.keys()
        ):
            check_fields(name, config.reading(name), job.steps[name], listings[name].files)
        plan.notes.extend(_on_uncurated(plan.recipe, job.steps))
        plan.notes[:0] = [
            *notes,
            *{note: None for own in job.steps.values() for s in own for note in s.notes},
        ]
        return replace(job, recipe=plan.recipe), plan

    def _count_rebuilds(self, previous: Version | None, rebuild: bool) -> int:
        """A rebuild that plans again, because another run has published, is still the same rebuild."""
        so_far = previous.recipe.rebuilds if previous else 0
        self._rebuilds = max(so_far, self._rebuilds or so_far + rebuild)
        return self._rebuilds

    def _list(self, name: str, previous: Version | None, scratch: str) -> Listing:
        source, output = self._config.sources[name], self.job.store.root
        if name in self._datasets:
            return follow(name, self._datasets[name], _published(previous, name) or ())
        if source.path:
            return list_paths(name, source, self._config, output, _published(previous, name))
        return list_dataset(name, source, self._config, output, scratch, fields_of(self.job.steps[name]))


def _only_selects_again(old: Recipe, new: Recipe) -> bool:
    """Whether the settings have changed, and the stored pool serves the new ones."""
    return bool(changes(old, new)) and not unit_changes(old, new, old.sources)


def _on_uncurated(recipe: Recipe, steps: Mapping[str, Sequence[Step]]) -> Iterator[str]:
    """For the sources that have left the config and whose rows are kept."""
    shared = recorded([step for own in steps.values() for step in own if not step.key.startswith("sources.")])
    for source in sorted(recipe.sources.keys() - steps.keys()):
        had = recipe.sources[source].get("steps", ())
        if lacking := sorted({step["name"] for step in shared if step not in had}):
            yield (
                f"the source {source} has left the config, so its rows are kept as they were, without "
                f"today's steps: {', '.join(lacking)}."
            )


def _check_streams(config: Config, plan: BuildPlan) -> None:
    sources = sorted({*config.sources, *(unit.source for unit in plan.units)})
    for name, stream in (config.loader.get("streams") or {}).items():
        if (stream.get("source") or name) not in sources:
            raise ConfigError(f"loader.streams.{name} is none of the sources: {', '.join(sources)}")


def _tokenizer(config: Config, datasets: Mapping[str, raypipe_dataset.InputDataset]) -> TokenizerSpec:
    kinds = {config.reading(name).kind for name in config.sources if name not in datasets}
    if config.tokenizer:
        tokenizer = fetch_tokenizer(config.tokenizer, config.storage_options, bool(kinds - {"text"}))
    elif datasets:
        tokenizer = next(iter(datasets.values())).tokenizer()
    else:
        raise ConfigError("No tokenizer. Give --tokenizer NAME, or set tokenizer.name in the config.")
    for dataset in datasets.values():
        if dataset.version.recipe.tokenizer != tokenizer.rules:
            raise ConfigError(
                f"{dataset.store.root} was tokenized with {dataset.version.tokenizer.name}, and the job's "
                f"{tokenizer.name} differs from that in its file, bos, eos or special_text. "
                "Leave out the tokenizer to take the dataset's."
            )
    if "messages" in kinds:
        Chat(tokenizer)  # its faults show before Ray starts
    return tokenizer


def _published(version: Version | None, source: str) -> set[str] | None:
    if version is None or source not in version.sources:
        return None
    return {part.file for unit in version.units if unit.source == source for part in unit.parts}
