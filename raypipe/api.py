"""The functions that `import raypipe` offers."""

import os
import sys
from collections.abc import Mapping, Sequence
from typing import TYPE_CHECKING, Any

import numpy as np

from raypipe.config import Config, job_config, loader_settings, parse_overrides, plain
from raypipe.config.arguments import Argument
from raypipe.config.load import Base
from raypipe.dataset import Dataset, Split
from raypipe.display import summary
from raypipe.libraries import if_imported
from raypipe.loader.arguments import resolve
from raypipe.loader.lengths import lengths_of
from raypipe.loader.loader import Loader
from raypipe.manifest.store import Store
from raypipe.rows import Ints
from raypipe.storage import Location
from raypipe.storage.configs import fetch_config

if TYPE_CHECKING:
    import datasets

Path = str | os.PathLike[str]


def config_of_job(
    config: Base,
    inputs: Any,
    output: Path | None,
    tokenizer: Any,
    seq_len: int | None,
    settings: Mapping[str, Any],
    overrides: Sequence[str] = (),
) -> Config:
    """What the arguments of `build`, `submit` or a command come to."""
    library = if_imported("datasets")  # a caller who has a Dataset has imported it
    kinds = ("Dataset", "DatasetDict", "IterableDataset", "IterableDatasetDict")
    is_dataset = isinstance(inputs, (Dataset, Split, *(getattr(library, kind) for kind in kinds if library)))
    common: list[Argument] = [
        ("output", "output", output),
        ("tokenizer", "tokenizer" if isinstance(tokenizer, Mapping) else "tokenizer.name", tokenizer),
        ("seq_len", "packing.seq_len", seq_len),
    ]
    arguments = [(key, key, value) for key, value in settings.items()]
    arguments += [each for each in common if each[2] is not None]
    if inputs is not None:
        arguments.append(("inputs", "sources.default.path", None if is_dataset else inputs))
        arguments.append(("inputs", "sources.default.dataset", inputs if is_dataset else None))
    return job_config(fetch_config(config), arguments, parse_overrides(overrides))


def build(
    inputs: "Path | Sequence[Path] | datasets.Dataset | Dataset | Split | None" = None,
    output: Path | None = None,
    *,
    tokenizer: Path | Mapping[str, Any] | None = None,
    seq_len: int | None = None,
    config: Path | Mapping[str, Any] | Config | None = None,
    rebuild: bool = False,
    progress: bool = True,
    **settings: Any,
) -> Dataset:
    """Tokenize and pack `inputs` into `output`, and return the published version.

    `inputs` is a file, folder, glob or URL, a list of them, a `datasets.Dataset`, or a raypipe
    dataset of whole documents, which needs no tokenizer. It forms the source `default`.
    `config` is a YAML file, a dict or a Config. Any other keyword replaces the
    config key of that name, such as `formats=["mds"]`. Raises ConfigError if the call is wrong, and
    RaypipeError if the run fails; nothing is published then. Progress and a closing summary go to
    standard error unless `progress` is false.
    """
    from raypipe.pipeline.build import run_build

    job = config_of_job(config, inputs, output, tokenizer, seq_len, settings)
    data = run_build(job, rebuild, progress)
    if progress:
        print(summary(data.url, data.stats), file=sys.stderr)
    return data


def submit(
    inputs: Path | Sequence[Path] | None = None,
    output: Path | None = None,
    *,
    address: str | None = None,
    tokenizer: Path | Mapping[str, Any] | None = None,
    seq_len: int | None = None,
    config: Path | Mapping[str, Any] | Config | None = None,
    rebuild: bool = False,
    install: bool = False,
    progress: bool = True,
    **settings: Any,
) -> dict[str, Any]:
    """Run `build` as a job on the cluster whose dashboard is at `address`, and return its summary.

    If the same build is already running there, this waits for that job. An interrupt stops the job.
    Credentials are not sent: the nodes need their own. `install` has Ray install raypipe's
    dependencies on them. Raises as `build` does, and RaypipeError if the job was stopped.
    """
    from raypipe.submission.follow import run_job
    from raypipe.submission.request import make_request

    job = config_of_job(config, inputs, output, tokenizer, seq_len, settings)
    stats = run_job(make_request(job, rebuild, install), address, progress)
    if progress:
        print(summary(stats["output"], stats), file=sys.stderr)
    return stats


def open(
    url: Path, version: int | None = None, *, storage_options: Mapping[str, Any] | None = None
) -> Dataset:
    """A published version, by default the newest. Later versions do not change what it reads."""
    store = Store(Location.of(url, storage_options))
    return Dataset(store, store.version(version), is_version_chosen=version is not None)


def dataloader(
    data: Path | Dataset | Split | None = None,
    split: str | None = None,
    *,
    config: Path | Mapping[str, Any] | Config | None = None,
    overrides: Sequence[str] = (),
    **settings: Any,
) -> Loader:
    """Batches of `input_ids`, `attention_mask`, `position_ids` and `labels`, as int64 tensors.

    `data` is a raypipe dataset, a split of one, or the URL of one or of another tool's MDS. The split
    defaults to train. docs/loader.md lists the settings: batch_size, num_workers, prefetch_factor,
    shuffle (best "blocks"), streams, phases, mlm_probability, sequence_packing, group_by_length and more.

    They come from the dataset's stored defaults, then `config` (a YAML file or a dict, of a loader or a
    whole job), then keywords, then `overrides` such as "streams.web.proportion=0.5". The later wins.
    `config` and keywords must not contradict `data`: a split with another `split` is a ConfigError.
    """
    given, job = loader_settings(fetch_config(config))
    keywords = plain(settings) | ({} if split is None else {"split": split})
    return Loader(*resolve(data, job, given, keywords, parse_overrides(overrides)))


def lengths(dataset: Any, column: str = "input_ids", *, progress: bool = True) -> Ints:
    """The tokens in each row of a tokenized `datasets.Dataset` or of a split, without reading any.

    A Dataset's are cached by its fingerprint. One with a transform, or any other map-style dataset, is
    read row by row, with a warning that says how long that takes.
    """
    return lengths_of(dataset, column, progress).astype(np.int64, copy=False)
