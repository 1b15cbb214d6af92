"""The functions that take a job. They import the pipeline late, because raypipe-skinny cannot run it."""

from __future__ import annotations

import sys
from collections.abc import Mapping, Sequence
from typing import Any, Literal, Never, Unpack

from raypipe.api.arguments import UNSET, WITHOUT_SUMMARY, given
from raypipe.api.jobs import config_of_job
from raypipe.config import Config
from raypipe.dataset import Dataset
from raypipe.libraries import require_full_install
from raypipe.options import (
    ColumnType,
    Data,
    DecontaminateOptions,
    DedupMode,
    DedupOptions,
    Format,
    Ids,
    JobOptions,
    LoaderOptions,
    MdsOptions,
    PackingOptions,
    ParquetOptions,
    Path,
    Paths,
    Preset,
    RayOptions,
    Size,
    SourceOptions,
    SplitOptions,
    Step,
    TokenizerOptions,
)
from raypipe.results import PlanResult, Summary


def build(
    inputs: Paths | Data | None = None,
    output: Path | None = None,
    *,
    tokenizer: Path | TokenizerOptions | None = None,
    seq_len: int | None = None,
    config: Path | Mapping[str, Any] | Config | None = None,
    overrides: Sequence[str] = (),
    rebuild: bool = False,
    progress: bool = True,
    sources: Mapping[str, Paths | Data | SourceOptions] | None = UNSET,
    packing: PackingOptions | None = UNSET,
    formats: Format | Sequence[Format] | None = UNSET,
    parquet: ParquetOptions | None = UNSET,
    mds: MdsOptions | None = UNSET,
    splits: Mapping[str, float | SplitOptions] | None = UNSET,
    split_by: Literal["text", "id"] | None = UNSET,
    steps: Step | Sequence[Step] | None = UNSET,
    dedup: DedupMode | DedupOptions | None = UNSET,
    decontaminate: DecontaminateOptions | None = UNSET,
    exclude: Ids | None = UNSET,
    keep_columns: str | Sequence[str] | Mapping[str, ColumnType | None] | None = UNSET,
    seed: int | None = UNSET,
    unit_bytes: Size | None = UNSET,
    on_bad_record: Literal["fail", "skip"] | None = UNSET,
    max_bad_share: float | None = UNSET,
    on_deleted_input: Literal["fail", "keep", "drop"] | None = UNSET,
    preset: Preset | None = UNSET,
    storage_options: Mapping[str, Any] | None = UNSET,
    executor: Literal["auto", "ray", "in_process"] | None = UNSET,
    ray: RayOptions | None = UNSET,
    loader: LoaderOptions | None = UNSET,
    **others: Never,
) -> Dataset:
    """Filter, deduplicate, tokenize and pack text, and publish it as a version of a dataset.

    It is safe to call again at any time: it resumes an interrupted build, and builds only what is new.
    An option that you leave out takes its value from `config`, then from the preset, then from its default.

    Args:
        inputs: What to read, as the source `default`: a file, folder, glob or URL, or a list of them. It may
            also be a Ray or Hugging Face dataset, an Arrow table, a pandas or polars frame, records as dicts,
            a function that yields them, or a raypipe dataset of whole documents. For several sources, use
            `sources`.
        output: The folder or URL of the dataset.
        tokenizer: The tokenizer, by its name or as a section. It is required unless a source is a raypipe
            dataset, which has its own.
        seq_len: The most tokens in a row. It is short for `packing.seq_len`.
        config: A YAML file, a dict or a `Config` with any of these options. The other arguments replace its
            values.
        overrides: Settings as `raypipe build --set` takes them, such as `"packing.strategy=concat"`. They
            replace all others.
        rebuild: Whether to start afresh and publish a new version. A change of tokenizer or packing needs it.
        progress: Whether to show progress and a closing summary on standard error.
        sources: The inputs, by name. `web: PATH` is short for `web: {path: PATH}`. A name becomes a folder,
            so it may have letters, digits, `_`, `.` and `-`.
        packing: How documents become rows. Without it, they are packed by `best_fit` into rows of 2,048
            tokens.
        formats: The formats to write. `passages` adds the split `retrieval` as JSONL with decoded text.
            Default: `["mds", "parquet"]`.
        parquet: How Parquet is written.
        mds: How MDS is written.
        splits: Each split's share of the documents, as a number or as a section with a quota or its own
            packing. The shares must add up to 1. A name may have letters, digits and `_`. Default: `{"train":
            1.0}`.
        split_by: Whether a hash of a document's text or of its id chooses its split. Default: `"text"`.
        steps: Filters and transforms for every source. They run in order, after the source's own.
        dedup: Which duplicates to remove: `none`, `exact`, `near`, or a section with one of these as its
            `mode`. Without it, duplicates stay.
        decontaminate: Drops documents that share text with evaluation sets.
        exclude: The ids of documents to leave out: a list, or a file with one id on each line.
        keep_columns: Fields of the records to store beside the tokens: a list of names, or names with their
            types. Each row must hold one document, as under `packing.strategy: none`.
        seed: The seed for the order of rows under `best_fit`, and for sampling quotas. Default: `0`.
        unit_bytes: The amount of input that one task builds. If you leave it out, it grows from the default
            with the size of the input, up to 2 GB. A change applies only to files that are not built yet.
            Default: `32000000`.
        on_bad_record: Whether a record that cannot be read fails the build, or is skipped, counted and
            listed. Default: `"fail"`.
        max_bad_share: The largest share of a source's new records that may be skipped as bad, from 0 to 1.
            Without it, the limit is 10% or 100 records, whichever is more.
        on_deleted_input: What to do when an input file of the last version is gone: fail, keep its rows, or
            drop them. Default: `"fail"`.
        preset: Writes the format, columns and packing that one trainer expects.
        storage_options: Options for fsspec, such as `endpoint_url`. For several stores, group them by scheme,
            as in `{s3: {anon: true}}`. They are never stored, and never sent to `hf://` or HTTP.
        executor: Where units are built. `auto` uses Ray if a cluster is running or there is over 64 MB to
            build, and otherwise the calling process. Default: `"auto"`.
        ray: Which Ray the build uses, and how much of it.
        loader: Defaults for `raypipe.dataloader`, which are stored with the dataset.
        **others: Not for use. A name that is no option raises an error that suggests the nearest one.

    Returns:
        The version that was published, or the newest if it was up to date.

    Raises:
        ConfigError: An argument or a setting is wrong.
        RaypipeError: The build failed. Nothing was published, and finished work is kept.

    Example:
        ```python
        data = raypipe.build("raw", "tokens", tokenizer="openai-community/gpt2", seq_len=1024, dedup="near")
        print(data.stats.tokens)
        ```
    """
    settings = given(locals(), JobOptions.__annotations__)
    require_full_install("build")
    from raypipe.pipeline.build import run_build

    job = config_of_job(config, inputs, output, tokenizer, seq_len, settings, overrides)
    data = run_build(job, rebuild, bool(progress))
    _summarize(data.stats, progress)
    return data


def plan(
    inputs: Paths | Data | None = None,
    output: Path | None = None,
    *,
    tokenizer: Path | TokenizerOptions | None = None,
    seq_len: int | None = None,
    config: Path | Mapping[str, Any] | Config | None = None,
    overrides: Sequence[str] = (),
    rebuild: bool = False,
    progress: bool = False,
    **settings: Unpack[JobOptions],
) -> PlanResult:
    """Show what `build` would do with the same arguments, and estimate its tokens, size and time.

    It writes nothing. So it refuses a Ray dataset, which it would have to run, and a generator, which it
    would use up. A function that yields records is fine.

    Args:
        inputs: As for `build`.
        output: As for `build`.
        tokenizer: As for `build`.
        seq_len: As for `build`.
        config: As for `build`.
        overrides: As for `build`.
        rebuild: Whether to plan a build that starts afresh.
        progress: Whether to show progress on standard error.
        **settings: Any other option of `build`.

    Returns:
        The units to build and to reuse, the reasons, and estimates from a sample.

    Raises:
        ConfigError: An argument or a setting is wrong.

    Example:
        ```python
        print(raypipe.plan("raw", "tokens", tokenizer="openai-community/gpt2"))
        ```
    """
    require_full_install("plan")
    from raypipe.pipeline.preview import preview

    job = config_of_job(config, inputs, output, tokenizer, seq_len, settings, overrides)
    return PlanResult(preview(job, rebuild, progress))


def submit(
    inputs: Paths | None = None,
    output: Path | None = None,
    *,
    address: str | None = None,
    tokenizer: Path | TokenizerOptions | None = None,
    seq_len: int | None = None,
    config: Path | Mapping[str, Any] | Config | None = None,
    overrides: Sequence[str] = (),
    rebuild: bool = False,
    install: bool = False,
    progress: bool = True,
    **settings: Unpack[JobOptions],
) -> Summary:
    """Run `build` as a job on a Ray cluster, and wait for it.

    If the same build is already running there, this waits for that job. An interrupt stops the job.
    Credentials are not sent, so the nodes need their own.

    Args:
        inputs: A file, folder, glob or URL that the nodes can read, or a list of them.
        output: As for `build`.
        address: The cluster's dashboard, as in `http://head:8265`. Without it, Ray's own variables such as
            `RAY_API_SERVER_ADDRESS` name the cluster.
        tokenizer: As for `build`.
        seq_len: As for `build`.
        config: As for `build`.
        overrides: As for `build`.
        rebuild: As for `build`.
        install: Whether Ray installs raypipe's dependencies on the nodes.
        progress: Whether to show the job's log and a closing summary on standard error.
        **settings: Any other option of `build`.

    Returns:
        The summary of the version that was published.

    Raises:
        ConfigError: An argument or a setting is wrong.
        RaypipeError: The build failed, or the job was stopped.

    Example:
        ```python
        raypipe.submit(config="job.yaml", address="http://head:8265")
        ```
    """
    require_full_install("submit")
    from raypipe.submission.follow import run_job
    from raypipe.submission.request import make_request

    job = config_of_job(config, inputs, output, tokenizer, seq_len, settings, overrides)
    stats = run_job(make_request(job, rebuild, install), address, bool(progress))
    result = Summary(stats)._at(stats["output"])
    _summarize(result, progress)
    return result


def _summarize(stats: Summary, progress: bool) -> None:
    if progress and progress is not WITHOUT_SUMMARY:
        print(stats._text(), file=sys.stderr)
