"""A raypipe dataset of whole documents as a source. Its shards are the input files, and need no tokenizer."""

import os
from collections.abc import Iterator
from dataclasses import dataclass
from typing import Any

import numpy as np

from raypipe.config import Config, SourceConfig
from raypipe.dataset import Dataset, Split
from raypipe.dataset.formats import decompressed, format_of
from raypipe.errors import ConfigError, MissingFileError, StorageError
from raypipe.manifest import layout
from raypipe.manifest.recipe import Recipe
from raypipe.manifest.store import Store
from raypipe.manifest.version import Version
from raypipe.pipeline.sources.inputs import InputFile, Listing, StoredShard
from raypipe.rows import Ragged, Rows
from raypipe.storage import Location
from raypipe.tokenize.spec import TokenizerSpec

_OWN_KEYS = {"path", "dataset", "split", "source", "version", "weight", "storage_options"}
_NEED_TEXT = ("steps", "dedup", "decontaminate", "exclude", "split_by")


@dataclass(frozen=True)
class InputDataset:
    """The part of a dataset that one source stands for."""

    store: Store
    version: Version
    splits: tuple[str, ...]
    source: str | None
    goes_by_name: bool = False  # whether the job left `source` to the name of its own source

    def tokenizer(self) -> TokenizerSpec:
        own = self.version.tokenizer
        return TokenizerSpec(
            self.version.recipe.tokenizer, own.name, own.special_ids, self.store.get(own.file)
        )


def resolve(config: Config) -> tuple[Config, dict[str, InputDataset]]:
    """The job with the sources and splits that it takes over from datasets, and each such source's origin."""
    sources: dict[str, SourceConfig] = {}
    datasets: dict[str, InputDataset] = {}
    for name, source in config.sources.items():
        for own_name, dataset in _datasets(name, source, config):
            if own_name != name and own_name in config.sources:
                raise ConfigError(
                    f'The input has a source "{own_name}", and so has the job. Rename the latter.'
                )
            sources[own_name] = source
            datasets |= {own_name: dataset} if dataset else {}
    splits: dict[str, Any] = config.splits
    for name, dataset in datasets.items():
        shares = dataset.version.recipe.splits
        if len(dataset.splits) > 1 and "splits" not in config.model_fields_set and splits is config.splits:
            splits = dict(shares)
        wanted = config.model_copy(update={"splits": splits}).split_sections
        if len(dataset.splits) > 1 and {key: split.share for key, split in wanted.items()} != shares:
            raise ConfigError(
                f"{dataset.store.root} has the splits {shares}, and its documents stay in them. Give the job "
                f"the same, or set sources.{name}.split to divide one of them anew."
            )
    return config.model_copy(update={"sources": sources, "splits": splits}), datasets


def _datasets(name: str, source: SourceConfig, config: Config) -> Iterator[tuple[str, InputDataset | None]]:
    if not (found := _open(name, source, config)):
        keys = {"source", "version"} | ({"split"} if source.path else set())
        for key in (key for key in sorted(keys) if getattr(source, key)):
            raise ConfigError(
                f"sources.{name}.{key} is set, but no raypipe dataset is published there. "
                "Check the path, or leave the key out."
            )
        yield name, None
        return
    store, version = found
    recipe, split = version.recipe, _split(name, source)
    for key in sorted(source.model_dump(exclude_defaults=True).keys() - _OWN_KEYS):
        raise ConfigError(
            f"sources.{name}.{key} does not apply to {store.root}, which is tokenized already. Leave it out."
        )
    for what, chosen, known in (("split", split, recipe.splits), ("source", source.source, version.sources)):
        if chosen and chosen not in known:
            raise ConfigError(f'{store.root} has no {what} "{chosen}". It has: {", ".join(known)}.')
    splits = (split,) if split else tuple(recipe.splits)
    _check(store, version, splits, config)
    if name == "default" and not source.source and source.weight is None:  # its sources stay apart
        yield from ((own, InputDataset(store, version, splits, own)) for own in version.sources)
    else:
        chosen = source.source or (name if name in version.sources else None)
        yield name, InputDataset(store, version, splits, chosen, goes_by_name=not source.source)


def _split(name: str, source: SourceConfig) -> str | None:
    if not isinstance(source.dataset, Split):
        return source.split
    if source.split not in (None, own := source.dataset._name):
        raise ConfigError(
            f'sources.{name}.split is "{source.split}", but the input is the split "{own}". '
            "Pass the whole dataset, or name the split once."
        )
    return own


def _open(name: str, source: SourceConfig, config: Config) -> tuple[Store, Version] | None:
    if isinstance(data := source.dataset, Dataset | Split):
        if source.version in (None, data._version.number):
            return data._store, data._version
        if data._is_version_chosen:
            raise ConfigError(
                f"sources.{name}.version is {source.version}, but the input was opened with "
                f"version={data._version.number}. Name the version once."
            )
        return data._store, data._store.version(source.version)
    urls = source.path or [
        os.fspath(each) for each in [source.dataset] if isinstance(each, str | os.PathLike)
    ]
    # A list is taken for one of files: looking behind each would take a request a file.
    if len(urls) != 1 or urls[0].startswith(("http://", "https://")) or "*" in urls[0]:
        return None
    store = Store(Location.of(urls[0], config.options_for(urls[0], source)))
    try:
        is_dataset = (store.root / layout.VERSIONS).info() is not None
    except StorageError:  # the listing of its files says what is wrong, if anything is
        return None
    return (store, store.version(source.version)) if is_dataset else None


def _check(store: Store, version: Version, splits: tuple[str, ...], config: Config) -> None:
    for key in _NEED_TEXT:
        if getattr(config, key) != Config.model_fields[key].default:
            raise ConfigError(
                f"{key} needs the text and ids of every source, and {store.root} is tokenized already. "
                "Set it in the job that builds that dataset."
            )
    if str(store.root) == str(Location.of(config.output, config.options_for(config.output))):
        raise ConfigError(f"{store.root} cannot be its own source. Choose another output.")
    for split in splits:
        is_cut = any(shard.rows != shard.documents for _, shard in version.splits[split])
        if version.recipe.packings[split].strategy != "none" or is_cut:
            raise ConfigError(
                f"{store.root} holds packed rows or pieces, and only whole documents can be a source. "
                "Build those first, with packing.strategy: none and no seq_len."
            )
    for name in sorted(config.keep_columns.keys() - version.recipe.columns.kept.keys()):
        raise ConfigError(
            f'keep_columns: {store.root} was built without "{name}". '
            "Keep that column in its build too, or build from the text."
        )
    for name, kind in config.keep_columns.items():
        if kind not in (None, own := version.recipe.columns.kept[name]):
            raise ConfigError(f'keep_columns: {store.root} holds "{name}" as {own}, not {kind}.')


def list_shards(dataset: InputDataset) -> Listing:
    files = []
    for split in dataset.splits:
        for source, shard in dataset.version.splits[split]:
            if dataset.source in (None, source):
                file = shard.cheapest
                stays_in = split if len(dataset.splits) > 1 else None
                location, fingerprint = (
                    dataset.store.root / file.path,
                    f"{file.digest}:{shard.lengths.digest}:{stays_in}",
                )
                own = StoredShard(dataset.store, dataset.version.recipe, shard, stays_in)
                files.append(
                    InputFile(
                        str(location), file.path, location, file.bytes, fingerprint, "raypipe", stored=own
                    )
                )
    return Listing(files)


def read_documents(own: StoredShard, recipe: Recipe) -> Rows:
    """In the types and with the columns of `recipe`."""
    file = own.shard.cheapest
    try:
        data = decompressed(file, own.store.get(file))
    except MissingFileError as error:
        raise MissingFileError(f"{error}. If gc took it, run the build again.") from error
    rows = format_of(own.store, own.recipe, file).decode(own.shard, file, data)
    ids = Ragged(rows.input_ids.values.astype(recipe.tokenizer.dtype, copy=False), rows.input_ids.offsets)
    labels = rows.labels
    if recipe.columns.labels and labels is None:
        labels = Ragged(ids.values.astype(np.int32), ids.offsets)
    kept = {
        name: rows.kept[name].cast(recipe.columns.schema.field(name).type) for name in recipe.columns.kept
    }
    return Rows.of_documents(ids, labels, kept)
