"""A source that is a raypipe dataset follows that dataset from version to version."""

from collections.abc import Collection, Iterator
from dataclasses import replace

from raypipe.errors import ConfigError
from raypipe.pipeline.sources.inputs import Listing
from raypipe.pipeline.sources.local_files import in_real_folder
from raypipe.pipeline.sources.raypipe_dataset import InputDataset, list_shards


def follow(name: str, dataset: InputDataset, published: Collection[str]) -> Listing:
    """A shard that the dataset no longer gives was replaced there, whatever on_deleted_input says."""
    root = in_real_folder(f"{dataset.store.root}/")
    current = {file.path for file in dataset.version.files}

    def path_of(file: str) -> str | None:
        return real.removeprefix(root) if (real := in_real_folder(file)).startswith(root) else None

    def is_outdated(source: str, file: str) -> bool:
        return (path := path_of(file)) is not None and (source == name or path not in current)

    notes = []
    if dataset.goes_by_name:  # a shard's path is format/split/source/file
        taken = {path.split("/")[-2] for path in map(path_of, published) if path}
        notes = list(_check_choice(name, dataset, taken))
    return replace(list_shards(dataset), notes=notes, is_outdated=is_outdated)


def _check_choice(name: str, dataset: InputDataset, taken: set[str]) -> Iterator[str]:
    """A name stands for the dataset's source of that name, or else for all. It must not switch unseen."""
    root, sources = dataset.store.root, ", ".join(dataset.version.sources)
    if dataset.source is None and taken == {name}:
        raise ConfigError(
            f'{root} no longer has the source "{name}", which this job has taken so far. '
            f"Remove sources.{name}, or set sources.{name}.source to one of: {sources}."
        )
    if dataset.source and taken - {name}:
        raise ConfigError(
            f'sources.{name} has taken other sources of {root} so far, and that now has a source "{name}". '
            f"To take only that one, set sources.{name}.source to it. To take all, rename sources.{name}."
        )
    if dataset.source is None and len(dataset.version.sources) > 1:
        yield f'{root} has no source "{name}", so that takes all of its sources as one: {sources}.'
