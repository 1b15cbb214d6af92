"""What a source's `dataset` may be, as input files.

Workers read a dataset's own files where it has some. Anything else is copied into files for the build.
"""

import os

from raypipe.config import Config, SourceConfig
from raypipe.errors import ConfigError
from raypipe.libraries import is_instance
from raypipe.pipeline.sources import huggingface, objects, ray_dataset
from raypipe.pipeline.sources.copies import Copier
from raypipe.pipeline.sources.inputs import Listing
from raypipe.pipeline.sources.staging import Staging


def list_dataset(name: str, config: Config, fields: tuple[str, ...], staging: Staging) -> Listing:
    """`fields` are those that the source's steps need."""
    if name in staging.listings:
        return staging.listings[name]
    source = config.sources[name]
    copier = Copier(f"sources.{name}", config.reading(name), [*config.keep_columns, *fields])
    if is_instance(source.dataset, "ray.data", "Dataset"):
        objects.check_keys(copier.key, source)
        return ray_dataset.list_blocks(name, source.dataset, copier, staging)
    if not staging.connect and objects.is_read_once(source.dataset):
        raise ConfigError(
            f"{copier.key} is a {type(source.dataset).__name__}, which a plan would use up. "
            "Pass a function that makes it, or a list."
        )
    found = files_or_copy(source, config, copier, os.path.join(staging.folder, f"{name}.rows"))
    return found if isinstance(found, Listing) else staging.local_copy(name, found)


def files_or_copy(source: SourceConfig, config: Config, copier: Copier, stem: str) -> Listing | str:
    """The dataset's own files, or else the path of a local copy, which starts with `stem`."""
    if not huggingface.is_dataset(source.dataset):
        objects.check_keys(copier.key, source)
        return objects.copy_object(source.dataset, copier, stem)
    found = huggingface.files_or_rows(copier.key, source, config, f"{stem}.cache")
    if isinstance(found, Listing):
        return found
    huggingface.write_rows(found, source, copier, path := f"{stem}.parquet")
    return path
