"""From a config to a plan. It writes nothing and needs no Ray, unless a source is a Ray dataset."""

from collections.abc import Collection, Iterator, Mapping, Sequence
from dataclasses import replace
from functools import cached_property

from msgspec import structs

from raypipe.config import Config
from raypipe.config.formats import PASSAGES_SPLIT
from raypipe.config.sources import is_data
from raypipe.errors import ConfigError
from raypipe.manifest.id_list import IdList, read_ids
from raypipe.manifest.recipe import Recipe
from raypipe.manifest.store import Store
from raypipe.manifest.version import Version
from raypipe.pipeline.job import Job
from raypipe.pipeline.planning.fields import check_fields
from raypipe.pipeline.planning.kept_types import settle_types
from raypipe.pipeline.planning.last_check import LastCheck
from raypipe.pipeline.planning.plan import BuildPlan, Planner
from raypipe.pipeline.planning.recipe import changes, make_recipe, unit_changes, with_kept_types
from raypipe.pipeline.planning.reuse import Reuse
from raypipe.pipeline.planning.unit_size import unit_bytes
from raypipe.pipeline.sources import raypipe_dataset
from raypipe.pipeline.sources.any_dataset import list_dataset
from raypipe.pipeline.sources.following import follow
from raypipe.pipeline.sources.inputs import Listing
from raypipe.pipeline.sources.paths import list_paths
from raypipe.pipeline.sources.staging import Staging
from raypipe.pipeline.steps import fields_of, make_steps, recorded
from raypipe.pipeline.steps.base import Step
from raypipe.pipeline.tasks import InputTask
from raypipe.storage import Location
from raypipe.tokenize.chat import Chat
from raypipe.tokenize.spec import TokenizerSpec
from raypipe.tokenizer_files import fetch_tokenizer


class Setup:
    """A job, and its config with all that the config leaves to its sources filled in."""

    def __init__(self, given: Config) -> None:
        store = Store(Location.of(given.output, given.options_for(given.output)))
        self._config, self._datasets = config, datasets = raypipe_dataset.resolve(
            _with_passages(given, store)
        )
        kept = _kept_recipe(config, store)
        tokenizer = _tokenizer(config, datasets, kept)
        fast = config.tokenizer is None or config.tokenizer.engine == "auto"
        self._rebuilds = 0
        steps, ids = make_steps(config), config.exclude
        exclude = read_ids(ids, config.options_for(ids)) if isinstance(ids, str) else IdList(ids)
        recipe = make_recipe(config, tokenizer, datasets, steps, exclude, kept)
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

    @property
    def has_objects(self) -> bool:
        """Whether listing the inputs reads a Python object, and so may run the caller's code for long."""
        return any(
            is_data(own.dataset) for name, own in self._config.sources.items() if name not in self._datasets
        )

    def listings(self, previous: Version | None, staging: Staging) -> dict[str, Listing]:
        """By source. `staging` must stay open as long as their files are needed."""
        return {name: self._list(name, previous, staging) for name in sorted(self._config.sources)}

    def last_check(self, listings: Mapping[str, Listing]) -> LastCheck:
        return LastCheck(self.job, self._config, listings)

    def notes(self, recipe: Recipe, listings: Mapping[str, Listing]) -> list[str]:
        """Those of a run that has nothing to do."""
        of_inputs = (note for each in listings.values() for note in each.notes)
        return [*self._step_notes, *of_inputs, *_on_uncurated(recipe, self.job.steps)]

    @property
    def _step_notes(self) -> dict[str, None]:
        return {note: None for own in self.job.steps.values() for step in own for note in step.notes}

    def plan(
        self, previous: Version | None, listings: Mapping[str, Listing], rebuild: bool
    ) -> tuple[Job, BuildPlan]:
        config = self._config.model_copy(update={"unit_bytes": unit_bytes(self._config, listings)})
        job, recipe = replace(self.job, unit_bytes=config.unit_bytes), self.job.recipe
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
        plan.notes[:0] = [*notes, *self._step_notes]
        return replace(job, recipe=plan.recipe), plan

    def _count_rebuilds(self, previous: Version | None, rebuild: bool) -> int:
        """A rebuild that plans again, because another run has published, is still the same rebuild."""
        so_far = previous.recipe.rebuilds if previous else 0
        self._rebuilds = max(so_far, self._rebuilds or so_far + rebuild)
        return self._rebuilds

    def _list(self, name: str, previous: Version | None, staging: Staging) -> Listing:
        source, output = self._config.sources[name], self.job.store.root
        if name in self._datasets:
            return follow(name, self._datasets[name], _published(previous, name) or ())
        if source.path:
            return list_paths(name, source, self._config, output, _published(previous, name))
        return list_dataset(name, self._config, tuple(fields_of(self.job.steps[name])), staging)


def _with_passages(config: Config, store: Store) -> Config:
    """The cepe preset adds them by default, unless that would change a dataset that is published without."""
    is_open = config.preset == "cepe" and "formats" not in config.model_fields_set
    if not (is_open and PASSAGES_SPLIT in config.split_sections):
        return config
    if (previous := store.newest()) and "passages" not in previous.recipe.formats:
        return config
    return config.model_copy(update={"formats": (*config.formats, "passages")})


def _kept_recipe(config: Config, store: Store) -> Recipe | None:
    """The published recipe, if the job keeps the rows of a source that it no longer names."""
    previous = store.newest() if config.on_deleted_input == "keep" else None
    return previous.recipe if previous and previous.recipe.sources.keys() - config.sources.keys() else None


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


def _tokenizer(
    config: Config, datasets: Mapping[str, raypipe_dataset.InputDataset], kept: Recipe | None
) -> TokenizerSpec:
    kinds = {config.reading(name).kind for name in config.sources if name not in datasets}
    if config.tokenizer:
        has_chats = bool(kinds - {"text"} or (kept and kept.chat_template))
        tokenizer = fetch_tokenizer(config.tokenizer, config.storage_options, has_chats)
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


class _Published(Collection[str]):
    """The names of a source's published inputs. Few listings ask for them, and they take every manifest."""

    def __init__(self, version: Version, source: str) -> None:
        self._version, self._source = version, source

    @cached_property
    def _names(self) -> set[str]:
        units = (unit for unit in self._version.units if unit.source == self._source)
        return {part.file for unit in units for part in unit.parts}

    def __bool__(self) -> bool:
        summary = self._version.record.summary
        return self._source in summary.stats["sources"] if summary else bool(self._names)

    def __contains__(self, name: object) -> bool:
        return name in self._names

    def __iter__(self) -> Iterator[str]:
        return iter(self._names)

    def __len__(self) -> int:
        return len(self._names)


def _published(version: Version | None, source: str) -> _Published | None:
    return _Published(version, source) if version and source in version.sources else None
