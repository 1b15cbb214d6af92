"""Hugging Face datasets: their own files where workers can read those, and otherwise their rows."""

import contextlib
import json
import os
import re
from collections.abc import Iterator
from concurrent.futures import ThreadPoolExecutor
from typing import Any

from raypipe.config import Config, SourceConfig
from raypipe.config.sources import is_data
from raypipe.errors import ConfigError, OutageError, RaypipeError, describe, redact
from raypipe.libraries import is_instance
from raypipe.pipeline.readers import format_and_codec
from raypipe.pipeline.sources.copies import GROUP_ROWS, Copier
from raypipe.pipeline.sources.hub_datasets import HubDataset, is_on_hub, passing_fault
from raypipe.pipeline.sources.inputs import InputFile, Listing, input_file
from raypipe.storage import Location, files_below, pinning_revisions

_BUILDER_FORMATS = {"parquet": "parquet", "arrow": "arrow", "json": "jsonl"}


def _is_saved(folder: Location) -> bool:
    """Whether `save_to_disk` wrote this folder."""
    kinds = (["dataset_dict.json"], ["state.json", "dataset_info.json"])
    return any(all((folder / name).info() for name in names) for names in kinds)


def is_dataset(value: Any) -> bool:
    """Whether a source's `dataset` is for this module. What is no data at all gets its error here too."""
    kinds = ("Dataset", "DatasetDict", "IterableDataset", "IterableDatasetDict")
    return is_instance(value, "datasets", *kinds) or not is_data(value)


@pinning_revisions()
def files_or_rows(key: str, source: SourceConfig, config: Config, empty_cache: str) -> Any:
    """A Listing of the dataset's own files, or else the dataset. `key` is its place in the config."""
    with _explained(key, source):
        if not isinstance(source.dataset, str | os.PathLike):
            return _chosen_object(source.dataset, key, source)
        url = os.fspath(source.dataset)
        folder = Location.of(url, config.options_for(url, source))
        if _is_saved(folder):
            return Listing(_saved_files(folder, key, source))
        # The `datasets` cache takes no notice when the files in a local folder change.
        return _load(url, key, source, empty_cache, bool(folder.info()))


@contextlib.contextmanager
def _explained(key: str, source: SourceConfig) -> Iterator[None]:
    dataset = source.dataset
    given = redact(os.fspath(dataset)) if isinstance(dataset, str | os.PathLike) else type(dataset).__name__
    try:
        yield
    except RaypipeError:
        raise
    except Exception as error:
        kind = OutageError if (fault := passing_fault(error)) else ConfigError
        raise kind(f"{key}: cannot load the dataset {given}: {describe(fault or error)}") from error


def _load(url: str, key: str, source: SourceConfig, empty_cache: str, is_folder: bool) -> Any:
    import datasets

    if is_on_hub(url):
        on_hub = HubDataset(url, source)
        if files := _own_files(on_hub.builder(empty_cache), key, source):
            return Listing(files)
        builder = on_hub.prepared()
    else:
        cache = empty_cache if is_folder else None
        builder = datasets.load_dataset_builder(url, source.name, revision=source.revision, cache_dir=cache)
        if files := _own_files(builder, key, source):
            return Listing(files)
        builder.download_and_prepare()
    return builder.as_dataset(source.split or _choose_split(list(builder.info.splits), key, source))


def _choose_split(splits: list[str], key: str, source: SourceConfig) -> str:
    if source.split in splits or (source.split is None and len(splits) == 1):
        return source.split or splits[0]
    raise ConfigError(f"Set {key}.split to one of the dataset's splits: {', '.join(splits)}.")


def _check_agrees(key: str, source: SourceConfig, split: str | None, configuration: str | None) -> None:
    """A dataset that is loaded or saved offers no choice, so these keys can only repeat what it is."""
    split = split or "train"  # as `datasets` names the data that has no splits
    agreeing = {
        "split": (split, split.partition("[")[0]),
        "name": (configuration or "default",),
        "revision": (),
    }
    for setting, values in agreeing.items():
        if (given := getattr(source, setting)) and given not in values:
            found = f'has only the {setting} "{values[0]}"' if values else "has no revisions"
            raise ConfigError(
                f'{key}.{setting} is "{given}", but this dataset is already loaded or saved, and '
                f"{found}. Give the dataset that you want, and leave the key out."
            )


def _chosen_object(dataset: Any, key: str, source: SourceConfig) -> Any:
    import datasets

    split = None
    if isinstance(dataset, datasets.DatasetDict | datasets.IterableDatasetDict):
        dataset = dataset[split := _choose_split(list(map(str, dataset)), key, source)]
    if not isinstance(dataset, datasets.Dataset | datasets.IterableDataset):
        raise ConfigError(f"{key}.dataset must be a name, a folder, or an object such as a table.")
    _check_agrees(key, source, split or str(dataset.split or ""), dataset.info.config_name)
    return dataset


def _saved_files(folder: Location, key: str, source: SourceConfig) -> list[InputFile]:
    split = None
    if (splits := folder / "dataset_dict.json").info():
        folder /= (split := _choose_split(json.loads(splits.read())["splits"], key, source))
    state, info = (json.loads((folder / file).read()) for file in ("state.json", "dataset_info.json"))
    _check_agrees(key, source, split or state.get("_split"), info.get("config_name"))
    names = [entry["filename"] for entry in state["_data_files"]]
    found = files_below(folder)
    return [input_file(str(folder / n), n, folder / n, found.get((folder / n).path), "arrow") for n in names]


def _own_files(builder: Any, key: str, source: SourceConfig) -> list[InputFile] | None:
    """The split's files, if reading them as they are gives the rows that `datasets` would give."""
    settings, format = builder.config, _BUILDER_FORMATS.get(builder.name)
    is_expression = source.split and not re.fullmatch(r"[\w.]+", source.split)  # such as train[:1%]
    if not format or is_expression or getattr(settings, "filters", None) or getattr(settings, "field", None):
        return None
    urls = settings.data_files[_choose_split(list(map(str, settings.data_files)), key, source)]
    # Not .json either: `datasets` makes rows of more kinds of JSON than our reader does.
    if any(format_and_codec(url)[0] != format for url in urls):
        return None

    def describe_file(url: str, location: Location) -> InputFile:
        # Without the commit, so that a file which a new commit leaves alone is not built again.
        stable = re.sub(r"^(hf://datasets/[^@]+)@[^/]+", r"\1", str(location))
        label = url.removeprefix(builder.base_path or "").lstrip("/")
        return input_file(stable, label, location, location.info(), format, format_and_codec(url)[1])

    locations = [Location.of(url, source.storage_options) for url in urls]  # the pool's threads pin nothing
    with ThreadPoolExecutor(8) as pool:
        return list(pool.map(describe_file, urls, locations))


def write_rows(dataset: Any, source: SourceConfig, copier: Copier, path: str) -> None:
    """As a local Parquet file."""
    import datasets

    if isinstance(dataset, datasets.Dataset) and dataset.format["type"] == "custom":
        raise ConfigError(
            f"{copier.key}: the Dataset has a transform that runs on access. Apply it with map."
        )
    with _explained(copier.key, source), open(path, "wb") as file:
        if not copier.write_tables(dataset.with_format("arrow").iter(GROUP_ROWS), file):
            raise ConfigError(f"{copier.key}: the dataset has no rows.")
