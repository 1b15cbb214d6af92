"""From a config to a plan. It writes nothing and needs no Ray."""

from raypipe.config import Config
from raypipe.manifest.records import Version
from raypipe.manifest.store import Store
from raypipe.pipeline.huggingface import list_dataset
from raypipe.pipeline.inputs import list_paths
from raypipe.pipeline.plan import Plan, Planner
from raypipe.pipeline.recipe import make_recipe
from raypipe.pipeline.unit import Job
from raypipe.storage import Location
from raypipe.timing import Stopwatch
from raypipe.tokenizer_files import fetch_tokenizer


def make_job(config: Config) -> Job:
    store = Store(Location.of(config.output, config.options_for(config.output)))
    tokenizer = fetch_tokenizer(config.tokenizer, config.options_for(config.tokenizer.name))
    recipe = make_recipe(config, tokenizer)
    fast, skip_bad = config.tokenizer.engine == "auto", config.on_bad_record == "skip"
    return Job(store, recipe, tokenizer, fast, skip_bad, config.loader)


def make_plan(
    job: Job, config: Config, previous: Version | None, rebuild: bool, scratch: str, watch: Stopwatch
) -> Plan:
    """`scratch` is a local folder that must last as long as the plan."""
    with watch("list"):
        listings = {
            name: list_paths(name, source, config, job.store.root, _published(previous, name))
            if source.path
            else list_dataset(name, source, config, job.store.root, scratch)
            for name, source in sorted(config.sources.items())
        }
    with watch("plan"):
        return Planner(job.store, config, job.recipe, previous, listings).plan(rebuild)


def _published(version: Version | None, source: str) -> set[str] | None:
    if version is None or source not in version.recipe.sources:
        return None
    return {part.file for unit in version.units if unit.source == source for part in unit.parts}
