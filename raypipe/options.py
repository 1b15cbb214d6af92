"""The types of the nested options of `build` and `dataloader`, for editors and type checkers.

At run time each is a plain dict. Use one to annotate options that you keep in a variable:

```python
packing: raypipe.options.PackingOptions = {"strategy": "concat", "seq_len": 4096}
raypipe.build("raw", "tokens", tokenizer="openai-community/gpt2", packing=packing)
```
"""

import os
from collections.abc import Callable, Iterable, Mapping, Sequence
from datetime import date
from typing import Any, Literal, Protocol, Required, TypeAlias, TypedDict

from raypipe.dataset import Dataset, Split

__all__ = [
    "DecontaminateOptions",
    "DedupOptions",
    "GopherQualityOptions",
    "GopherRepetitionOptions",
    "JobOptions",
    "LoaderOptions",
    "MdsOptions",
    "PackingOptions",
    "ParquetOptions",
    "PhaseOptions",
    "PythonOptions",
    "RayOptions",
    "SourceOptions",
    "SplitOptions",
    "StepOptions",
    "StreamOptions",
    "TokenizerOptions",
    "WhereOptions",
]

Path: TypeAlias = str | os.PathLike[str]
Paths: TypeAlias = Path | Sequence[Path]
Amount: TypeAlias = int | float | str  # as in 10_000, 1e9 or "1.5b"
Size: TypeAlias = int | str  # as in 32_000_000 or "32MB"
Ids: TypeAlias = Path | Sequence[str | int] | set[str] | set[int] | frozenset[str | int]


class ArrowStream(Protocol):
    """A table that Arrow can read, such as a `pyarrow.Table` or a frame of pandas or polars."""

    def __arrow_c_stream__(self, requested_schema: Any = None) -> Any: ...


class RayDataset(Protocol):
    """A `ray.data.Dataset`. Its own type would be `Any` where Ray is not installed, and admit everything."""

    @property
    def map_batches(self) -> Any: ...


class HuggingFaceDataset(Protocol):
    """A `Dataset`, `IterableDataset` or `DatasetDict` of the library `datasets`."""

    @property
    def with_format(self) -> Any: ...


Records: TypeAlias = Iterable[Mapping[str, Any] | ArrowStream]
Data: TypeAlias = (
    Dataset | Split | RayDataset | HuggingFaceDataset | ArrowStream | Records | Callable[[], Records]
)

Format: TypeAlias = Literal["parquet", "mds", "megatron", "passages"]
Preset: TypeAlias = Literal["modernbert", "llm-foundry", "cepe", "trl", "megatron"]
ColumnType: TypeAlias = Literal["str", "int", "float", "bool"]
Hash: TypeAlias = Literal["md5", "sha1", "sha256", "xxh64", "xxh3_64", "xxh3_128"]
DedupMode: TypeAlias = Literal["none", "exact", "near"]
BatchKey: TypeAlias = Literal["input_ids", "attention_mask", "position_ids", "labels", "is_filler"]
TokenType: TypeAlias = Literal["int8", "int16", "int32", "int64", "uint8", "uint16", "uint32", "uint64"]


class _Named(TypedDict, total=False):
    name: str | None


class WhereOptions(_Named, total=False):
    """The settings of a `where` step."""

    condition: Required[str]


class PythonOptions(_Named, total=False):
    """The settings of a `python` step."""

    function: Required[str | Callable[..., Any]]
    options: Mapping[str, Any] | None
    batched: bool
    version: str | float | None


class GopherQualityOptions(_Named, total=False):
    """The thresholds of a `gopher_quality` step. `None` turns a rule off."""

    min_words: Amount | None
    max_words: Amount | None
    min_mean_word_length: float | None
    max_mean_word_length: float | None
    max_hashes_per_word: float | None
    max_ellipses_per_word: float | None
    max_bullet_lines: float | None
    max_ellipsis_lines: float | None
    min_alphabetic_words: float | None
    min_stop_words: int | None
    stop_words: Sequence[str]


class GopherRepetitionOptions(_Named, total=False):
    """The thresholds of a `gopher_repetition` step. `None` turns a rule off."""

    max_duplicate_lines: float | None
    max_duplicate_paragraphs: float | None
    max_duplicate_line_characters: float | None
    max_duplicate_paragraph_characters: float | None
    max_top_2gram_characters: float | None
    max_top_3gram_characters: float | None
    max_top_4gram_characters: float | None
    max_duplicate_5gram_characters: float | None
    max_duplicate_6gram_characters: float | None
    max_duplicate_7gram_characters: float | None
    max_duplicate_8gram_characters: float | None
    max_duplicate_9gram_characters: float | None
    max_duplicate_10gram_characters: float | None


class StepOptions(_Named, total=False):
    """One step: its kind with its settings, and perhaps a `name`."""

    where: str | WhereOptions
    python: str | Callable[..., Any] | PythonOptions
    gopher_quality: GopherQualityOptions | None
    gopher_repetition: GopherRepetitionOptions | None


Step: TypeAlias = Literal["gopher_quality", "gopher_repetition"] | Callable[..., Any] | StepOptions


class SourceOptions(TypedDict, total=False):
    """One entry of `sources`, or an evaluation set."""

    path: Paths | None
    dataset: Path | Data | None
    name: str | None
    split: str | None
    revision: str | None
    source: str | None
    version: int | None
    into: str | None
    steps: Step | Sequence[Step] | None
    weight: float | None
    storage_options: Mapping[str, Any] | None
    kind: Literal["text", "messages", "prompt_completion", "auto"]
    text_field: str
    messages_field: str
    prompt_field: str
    completion_field: str
    id_field: str | None
    format: Literal["jsonl", "json", "parquet", "arrow", "csv", "tsv", "text", "mds"] | None
    sample_by: Literal["line", "document"]
    encoding: str
    delimiter: str | None
    quoting: bool
    skip_lines: int
    max_record_bytes: Size
    max_stretch_bytes: Size


class TokenizerOptions(TypedDict, total=False):
    """The `tokenizer` section."""

    name: Required[Path]
    revision: str | None
    bos: bool | str
    eos: bool | str
    special_text: Literal["plain", "token"]
    engine: Literal["auto", "reference"]
    chat_template: Path | None
    chat_date: date | str | None


class PackingOptions(TypedDict, total=False):
    """The `packing` section of a job or of a split."""

    strategy: Literal["best_fit", "concat", "none", "window"]
    seq_len: int | None
    overflow: Literal["split", "truncate", "drop", "error"]
    min_tokens: int
    repeat_special_tokens: bool
    tail: Literal["keep", "drop"] | None
    stride: int | None
    across_documents: bool
    prefix_len: int


class SplitOptions(TypedDict, total=False):
    """One entry of `splits`."""

    share: float
    rows: Amount | None
    tokens: Amount | None
    packing: PackingOptions | None


class ParquetOptions(TypedDict, total=False):
    """The `parquet` section."""

    compression: Literal["zstd", "snappy", "none"]


class MdsOptions(TypedDict, total=False):
    """The `mds` section."""

    compression: str | None
    hashes: Hash | Sequence[Hash]


class DedupOptions(TypedDict, total=False):
    """The `dedup` section."""

    mode: Required[DedupMode]
    threshold: float
    ngram: int
    prefer: str | Sequence[str] | None


class DecontaminateOptions(TypedDict, total=False):
    """The `decontaminate` section."""

    against: Required[Path | SourceOptions | Sequence[Paths | SourceOptions]]
    ngram: int
    min_words: int


class RayOptions(TypedDict, total=False):
    """The `ray` section."""

    address: str | None
    workers: int | None


class _Fetching(TypedDict, total=False):
    download_retry: int | None
    download_timeout: float | None
    validate_hash: str | None
    keep_zip: bool | None
    token_column: str | None
    token_encoding_type: TokenType | None


class StreamOptions(_Fetching, total=False):
    """One entry of a loader's `streams`."""

    remote: Path | None
    local: Path | None
    split: str | None
    version: int | None
    storage_options: Mapping[str, Any] | None
    source: str | None
    proportion: float | None
    token_proportion: float | None
    repeat: float | None
    choose: Amount | None
    choose_tokens: Amount | None


Streams: TypeAlias = Mapping[str, StreamOptions | None] | Sequence[StreamOptions | None]


class PhaseOptions(TypedDict, total=False):
    """One entry of a loader's `phases`."""

    until_step: Amount | None
    until_tokens: Amount | None
    weights: Mapping[str, float] | Mapping[int, float] | None
    token_weights: Mapping[str, float] | Mapping[int, float] | None
    batch_size: int | None
    global_batch_size: int | None


class LoaderOptions(_Fetching, total=False):
    """The `loader` section of a job: those options of `dataloader` that a dataset can store as defaults."""

    streams: Streams | None
    epoch_size: Amount | None
    cache_limit: Size | None
    batch_size: int
    drop_last: bool
    pad_last: bool
    group_by_length: bool
    max_tokens: Amount | None
    shuffle: bool | Literal["blocks"]
    shuffle_seed: int
    shuffle_shards: int
    phases: Sequence[PhaseOptions] | None
    num_workers: int
    prefetch_factor: int | None
    predownload: Amount | None
    persistent_workers: bool
    pin_memory: bool
    timeout: float
    max_seq_len: int | None
    keys: Sequence[BatchKey] | None
    columns: str | Sequence[str] | None
    padding_free: bool
    sequence_id: bool
    block_mask: bool
    position_offset: int
    mlm_probability: float | None
    pad_token_id: int | None
    mask_token_id: int | None
    eos_token_id: int | None
    bos_token_id: int | None
    sequence_packing: bool
    microbatch_size: int
    packing_buffer_size: int | None
    packing_prefetch_factor: int
    batch_size_warmup_min_size: int | None
    batch_size_warmup_tokens: Amount | None


class JobOptions(TypedDict, total=False):
    """The options that `build`, `plan` and `submit` share. `build` describes each."""

    sources: Mapping[str, Paths | Data | SourceOptions] | None
    packing: PackingOptions | None
    formats: Format | Sequence[Format] | None
    parquet: ParquetOptions | None
    mds: MdsOptions | None
    splits: Mapping[str, float | SplitOptions] | None
    split_by: Literal["text", "id"] | None
    steps: Step | Sequence[Step] | None
    dedup: DedupMode | DedupOptions | None
    decontaminate: DecontaminateOptions | None
    exclude: Ids | None
    keep_columns: str | Sequence[str] | Mapping[str, ColumnType | None] | None
    seed: int | None
    unit_bytes: Size | None
    on_bad_record: Literal["fail", "skip"] | None
    max_bad_share: float | None
    on_deleted_input: Literal["fail", "keep", "drop"] | None
    preset: Preset | None
    storage_options: Mapping[str, Any] | None
    executor: Literal["auto", "ray", "in_process"] | None
    ray: RayOptions | None
    loader: LoaderOptions | None
