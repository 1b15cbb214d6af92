"""The functions that take a job."""

import sys
from collections.abc import Mapping, Sequence
from typing import TYPE_CHECKING, Any

from raypipe.api.jobs import Path, config_of_job
from raypipe.config import Config
from raypipe.dataset import Dataset, Split
from raypipe.display import summary

if TYPE_CHECKING:
    import datasets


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
