"""The function that makes a loader."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from typing import Any, Literal, Never

from raypipe.api.arguments import UNSET, given
from raypipe.config import Config, LoaderConfig, loader_settings, parse_overrides, plain
from raypipe.dataset import Dataset, Split
from raypipe.loader.arguments import resolve
from raypipe.loader.loader import Loader
from raypipe.options import Amount, BatchKey, Ids, Path, PhaseOptions, Size, Streams, TokenType
from raypipe.storage.configs import fetch_config


def dataloader(
    data: Path | Dataset | Split | None = None,
    split: str | None = None,
    *,
    config: Path | Mapping[str, Any] | Config | None = None,
    overrides: Sequence[str] = (),
    batch_size: int = UNSET,
    drop_last: bool = UNSET,
    pad_last: bool = UNSET,
    rank: int | None = UNSET,
    world_size: int | None = UNSET,
    group_by_length: bool = UNSET,
    max_tokens: Amount | None = UNSET,
    shuffle: bool | Literal["blocks"] = UNSET,
    shuffle_seed: int = UNSET,
    shuffle_shards: int = UNSET,
    phases: Sequence[PhaseOptions] | None = UNSET,
    skip: Sequence[Sequence[Amount] | range] | None = UNSET,
    exclude: Ids = UNSET,
    num_workers: int = UNSET,
    prefetch_factor: int | None = UNSET,
    predownload: Amount | None = UNSET,
    persistent_workers: bool = UNSET,
    pin_memory: bool = UNSET,
    timeout: float = UNSET,
    tokenizer: Any = UNSET,
    max_seq_len: int | None = UNSET,
    keys: Sequence[BatchKey] | None = UNSET,
    columns: str | Sequence[str] | None = UNSET,
    padding_free: bool = UNSET,
    sequence_id: bool = UNSET,
    block_mask: bool = UNSET,
    position_offset: int = UNSET,
    mlm_probability: float | None = UNSET,
    pad_token_id: int | None = UNSET,
    mask_token_id: int | None = UNSET,
    eos_token_id: int | None = UNSET,
    bos_token_id: int | None = UNSET,
    sequence_packing: bool = UNSET,
    microbatch_size: int = UNSET,
    packing_buffer_size: int | None = UNSET,
    packing_prefetch_factor: int = UNSET,
    batch_size_warmup_min_size: int | None = UNSET,
    batch_size_warmup_tokens: Amount | None = UNSET,
    streams: Streams | None = UNSET,
    epoch_size: Amount | None = UNSET,
    cache_limit: Size | None = UNSET,
    remote: Path | None = UNSET,
    local: Path | None = UNSET,
    version: int | None = UNSET,
    storage_options: Mapping[str, Any] | None = UNSET,
    download_retry: int | None = UNSET,
    download_timeout: float | None = UNSET,
    validate_hash: str | None = UNSET,
    keep_zip: bool | None = UNSET,
    token_column: str | None = UNSET,
    token_encoding_type: TokenType | None = UNSET,
    **others: Never,
) -> Loader:
    """Make a loader of training batches, with `input_ids`, `attention_mask`, `position_ids` and `labels`.

    An option takes its value from the last of these that sets it: its default, the defaults stored with the
    dataset, `config`, the keyword, and `overrides`. A switch is off by default.

    Args:
        data: A dataset's folder or URL, a `Dataset` or a `Split`, or a folder of MDS that another tool wrote.
            Leave it out if `streams` or `config` names the data.
        split: The split to read, which is `train` unless you name another. For another tool's MDS, a
            subfolder.
        config: A YAML file, a dict or a `Config`, with these options or with a whole job.
        overrides: Settings with dotted keys, such as `"streams.web.proportion=0.5"`.
        batch_size: The rows in a batch on each rank. Default: `1`.
        drop_last: Whether to leave out the last rows of an epoch if they do not fill a batch on every rank.
        pad_last: Whether to fill the last batch up to `batch_size` with rows of padding.
        rank: This process's data-parallel rank. Without it, the loader asks `torch.distributed`, then reads
            `RANK`.
        world_size: The number of data-parallel ranks. Without it, the loader asks `torch.distributed`, then
            reads `WORLD_SIZE`.
        group_by_length: Whether to put rows of similar length in a batch, so that it needs less padding.
        max_tokens: The most tokens in a batch on each rank, padding included. Rows are grouped by length, and
            their number varies.
        shuffle: `blocks` shuffles small blocks of rows, and is best for new runs. True shuffles whole shards
            and the rows in them. Without it, rows come in stored order, unless they are grouped by length.
        shuffle_seed: The seed for shuffling, sampling, packing and masking. Default: `9176`.
        shuffle_shards: When `shuffle` is true: how many shards are read at a time, over all ranks. Default:
            `32`.
        phases: The stages of a long run, each with its own weights and batch size. Needs `shuffle: blocks`.
        skip: Ranges of steps to leave out, each as its first step and the step at which to go on. Needs
            `shuffle: blocks`.
        exclude: The ids of documents not to learn from: a list, or a file with one id on each line. The
            documents stay in their rows, with labels of -100.
        num_workers: The threads that build batches ahead of time. With 0, a batch is built when it is asked
            for. Default: `0`.
        prefetch_factor: How many batches each worker builds ahead. Without it, that is 2.
        predownload: How many rows ahead each worker downloads, up to 512 MB. Without it, the loader downloads
            128 batches ahead.
        persistent_workers: Whether the shards that are open at the end of an epoch stay open for the next.
        pin_memory: Whether to put batches in pinned memory, if there is a CUDA device.
        timeout: The seconds to wait for a worker before raising an error. 0 waits without a limit. Default:
            `0`.
        tokenizer: A tokenizer as for a build, or an object from `transformers`. It gives the special tokens,
            and tokenizes MDS that holds text. Without it, the dataset's own is used.
        max_seq_len: The length to which rows are padded. Longer rows lose their ends, with a warning and a
            count.
        keys: The tensors to make besides `input_ids`. Without it, a batch has all of them. Fewer are faster.
        columns: Fields that the build kept with `keep_columns`, to add to each batch.
        padding_free: Whether to join a batch into one row without padding, with the `cu_seq_lens_q` and
            related keys that flash attention takes.
        sequence_id: Whether to add `sequence_id`, the number of each token's document within its row.
        block_mask: Whether `attention_mask` is a boolean matrix for each row that keeps its documents apart.
        position_offset: The first of a document's `position_ids`. RoBERTa needs 2. Default: `0`.
        mlm_probability: The share of tokens to mask for a masked language model. Without it, `labels` are for
            a causal model.
        pad_token_id: The id for padding. Without it, the loader uses the tokenizer's pad token, or else its
            EOS.
        mask_token_id: The id for masking. Without it, the loader uses the tokenizer's mask token.
        eos_token_id: For another tool's MDS: the id that ends each document in a row.
        bos_token_id: In place of `eos_token_id`: the id that starts each document in a row.
        sequence_packing: Whether to pack whole documents into rows while loading, in new groups each epoch.
            Needs `max_seq_len`.
        microbatch_size: With `sequence_packing`: the length of a packed row, in multiples of `max_seq_len`.
            Default: `1`.
        packing_buffer_size: With `sequence_packing`: how many documents are packed together, over all ranks.
            Without it, that is 16,384 plus 1,024 times `microbatch_size`.
        packing_prefetch_factor: With `sequence_packing`: how many batches are built ahead, besides those of
            the workers. Default: `5`.
        batch_size_warmup_min_size: With `sequence_packing`: the batch size at the start of a warm-up, a
            multiple of `microbatch_size`.
        batch_size_warmup_tokens: With `sequence_packing`: the length of the warm-up, in tokens of all ranks
            without padding.
        streams: The streams to mix, by name or as a list. Each is a source, a dataset or another tool's MDS,
            with at most one weight.
        epoch_size: The rows in an epoch, over all ranks. Without it, an epoch has as many rows as all
            streams.
        cache_limit: The most that the cache in `local` holds: bytes, or a size such as `50gb`, in which 1kb
            is 1,024 bytes.
        remote: The path or URL of the data: a raypipe dataset or a folder of MDS.
        local: With `remote`, a folder in which to cache shards. Without `remote`, the data itself.
        version: The version of a raypipe dataset to read. Without it, the loader reads the newest.
        storage_options: Options for fsspec, such as `endpoint_url`.
        download_retry: How often to retry a download after a temporary fault. Without it, that is 4 times.
        download_timeout: The seconds allowed for each attempt at a download, on stores such as S3 and HTTP.
        validate_hash: A hash in the MDS index, such as `xxh64`, to check whenever a shard is opened. Without
            it, raypipe's own shards are still checked when they are downloaded.
        keep_zip: Whether the cache keeps a compressed shard beside its decompressed copy. It does not unless
            you set this.
        token_column: The column to read from another tool's MDS. Without it, the loader reads the first of
            `input_ids`, `tokens`, `token_ids` and `text` that exists.
        token_encoding_type: The type of the ids in a `bytes` column of MDS. Without it, they are `int64`.
        **others: Not for use. A name that is no option raises an error that suggests the nearest one.

    Returns:
        An iterable of dicts of PyTorch tensors. It can save and restore its position.

    Raises:
        ConfigError: An option is wrong, or contradicts `data`, as another `split` beside a `Split` does.

    Example:
        ```python
        loader = raypipe.dataloader("tokens", batch_size=8, shuffle="blocks", num_workers=2)
        for batch in loader:
            loss = model(**batch).loss
        ```
    """
    keywords = plain(given(locals(), LoaderConfig.model_fields))
    if split is None:
        del keywords["split"]
    from_config, job = loader_settings(fetch_config(config))
    return Loader(*resolve(data, job, from_config, keywords, parse_overrides(overrides)))
