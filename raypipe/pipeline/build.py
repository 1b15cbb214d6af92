"""A whole build. Everything that can be checked without Ray is checked before it starts."""

import contextlib
import tempfile
import time
from collections.abc import Iterator, Sequence

from raypipe.config import Config
from raypipe.dataset import Dataset
from raypipe.manifest.records import Unit
from raypipe.manifest.store import Store
from raypipe.pipeline.cluster import check_address
from raypipe.pipeline.execute import execute
from raypipe.pipeline.huggingface import list_dataset
from raypipe.pipeline.inputs import list_paths
from raypipe.pipeline.plan import make_plan
from raypipe.pipeline.progress import Progress
from raypipe.pipeline.publish import publish, store_tokenizer
from raypipe.pipeline.recipe import make_recipe
from raypipe.pipeline.tasks import Task
from raypipe.pipeline.tokenizer_files import fetch_tokenizer
from raypipe.pipeline.unit import Job
from raypipe.storage import Location


def run_build(config: Config, rebuild: bool, show_progress: bool) -> Dataset:
    started = time.monotonic()
    check_address(config.ray)
    store = Store(Location.of(config.output, config.options_for(config.output)))
    tokenizer = fetch_tokenizer(config)
    recipe = make_recipe(config, tokenizer)
    job = Job(store, recipe, tokenizer, config.tokenizer.engine == "auto", config.on_bad_record == "skip")

    with Progress(show_progress) as progress, tempfile.TemporaryDirectory(prefix="raypipe-") as scratch:
        progress.stage("Listing inputs")
        listings = {
            name: list_paths(name, source, config, store.root)
            if source.path
            else list_dataset(name, source, config, store.root, scratch)
            for name, source in sorted(config.sources.items())
        }
        ignored = {file: why for listing in listings.values() for file, why in listing.ignored.items()}
        built: dict[str, Unit] = {}
        version = None
        while version is None:  # the loser of a race to publish plans again
            plan = make_plan(store, config, recipe, listings, rebuild)
            if plan.tasks:
                # First of all writes: it marks the folder as ours, and finds out early if we may not write.
                store_tokenizer(store, tokenizer)
                with _staged(plan.tasks):
                    built |= execute(job, plan.tasks, config.ray, progress)
            units = [step if isinstance(step, Unit) else built[step.key] for step in plan.steps]
            version = publish(store, plan.previous, recipe, tokenizer, units, ignored)
        if version is plan.previous and not built:
            progress.say(f"Version {version.number} is up to date")

    units_built = sum(unit.key in built for unit in version.units)
    run = {
        "units_built": units_built,
        "units_reused": len(version.units) - units_built,
        "ignored_files": ignored,
        "seconds": round(time.monotonic() - started, 3),
    }
    return Dataset(store, version, run)


@contextlib.contextmanager
def _staged(tasks: Sequence[Task]) -> Iterator[None]:
    """Puts the files that only the driver has where workers can read them, for the time being."""
    with contextlib.ExitStack() as stack:
        for file in {file for task in tasks for file in task.files}:
            if file.staged_from:
                stack.callback(file.location.remove)
                file.location.upload(file.staged_from)
        yield
