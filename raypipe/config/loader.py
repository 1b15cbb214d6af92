"""The settings of a loader."""

import hashlib
import re
from typing import Annotated, Any, Literal, Self

import xxhash
from pydantic import (
    AfterValidator,
    BeforeValidator,
    ByteSize,
    Field,
    TypeAdapter,
    ValidationError,
    model_validator,
)

from raypipe.config.curation import Exclude
from raypipe.config.phases import Phases, StepRange
from raypipe.config.section import Amount, Count, Natural, Quantity, Section, Text, listed
from raypipe.errors import ConfigError

RELATIVE_WEIGHTS = ("proportion", "token_proportion")
ABSOLUTE_WEIGHTS = ("repeat", "choose", "choose_tokens")

_HASHES = {*hashlib.algorithms_guaranteed, *xxhash.algorithms_available} - {"shake_128", "shake_256"}


def _binary_units(value: Any) -> Any:
    """To mosaicml-streaming, 1kb is 1,024 bytes."""
    return re.sub(r"(?i)([kmgtp])b\s*$", r"\1ib", value) if isinstance(value, str) else value


def _known_hash(name: str) -> str:
    if name not in _HASHES:
        raise ValueError(f'unknown hash "{name}". Try sha1 or xxh64.')
    return name


def _shuffle(value: Any) -> Any:
    try:
        return value if value == "blocks" else TypeAdapter(bool).validate_python(value)
    except ValidationError:
        raise ValueError('expected true, false or "blocks"') from None


def named_streams(streams: Any) -> Any:
    if isinstance(streams, list | tuple):
        streams = {str(number): stream for number, stream in enumerate(streams)}
    return {name: stream or {} for name, stream in streams.items()} if isinstance(streams, dict) else streams


BatchKey = Literal["input_ids", "attention_mask", "position_ids", "labels", "is_filler"]
TokenType = Literal["int8", "int16", "int32", "int64", "uint8", "uint16", "uint32", "uint64"]


class StreamStorage(Section):
    """Where rows are and how they are fetched. A stream takes from the loader what it does not set."""

    remote: Text | None = None
    """The path or URL of the data: a raypipe dataset or a folder of MDS."""
    local: Text | None = None
    """With `remote`, a folder in which to cache shards. Without `remote`, the data itself."""
    split: Text | None = None
    """The split to read, which is `train` unless you name another. For another tool's MDS, a subfolder."""
    version: Count | None = None
    """The version of a raypipe dataset to read. Without it, the loader reads the newest."""
    storage_options: dict[str, Any] | None = Field(None, repr=False)
    """Options for fsspec, such as `endpoint_url`."""
    download_retry: Natural | None = None
    """How often to retry a download after a temporary fault. Without it, that is 4 times."""
    download_timeout: Annotated[Quantity, Field(gt=0)] | None = None
    """The seconds allowed for each attempt at a download, on stores such as S3 and HTTP."""
    validate_hash: Annotated[str, AfterValidator(_known_hash)] | None = None
    """A hash in the MDS index, such as `xxh64`, to check whenever a shard is opened. Without it, raypipe's
    own shards are still checked when they are downloaded."""
    keep_zip: bool | None = None
    """Whether the cache keeps a compressed shard beside its decompressed copy. It does not unless you set
    this."""
    token_column: Text | None = None
    """The column to read from another tool's MDS. Without it, the loader reads the first of `input_ids`,
    `tokens`, `token_ids` and `text` that exists."""
    token_encoding_type: TokenType | None = None
    """The type of the ids in a `bytes` column of MDS. Without it, they are `int64`."""


class StreamConfig(StreamStorage):
    source: Text | None = None
    """The source of a raypipe dataset that this stream reads. Without it, the stream's name is the source's
    name, and a stream with its own `remote` reads all sources."""
    proportion: Quantity | None = None
    """This stream's share of the rows in an epoch. If one stream has a proportion, every stream needs one."""
    token_proportion: Quantity | None = None
    """This stream's share of the tokens in an epoch."""
    repeat: Quantity | None = None
    """How many times an epoch goes through this stream. It may be a fraction."""
    choose: Amount | None = None
    """How many rows of this stream an epoch has."""
    choose_tokens: Amount | None = None
    """How many tokens of this stream an epoch has."""

    @property
    def weights(self) -> list[str]:
        return [key for key in (*RELATIVE_WEIGHTS, *ABSOLUTE_WEIGHTS) if getattr(self, key) is not None]

    @model_validator(mode="after")
    def _one_weight(self) -> Self:
        if len(self.weights) > 1:
            raise ValueError(f"a stream takes one weight, not {' and '.join(self.weights)}")
        return self


Streams = Annotated[
    Annotated[dict[str, StreamConfig], Field(min_length=1)] | None, BeforeValidator(named_streams)
]


class LoaderConfig(StreamStorage):
    """Settings may come in layers, so those that depend on each other wait for `check`."""

    streams: Streams = None
    """The streams to mix, by name or as a list. Each is a source, a dataset or another tool's MDS, with at
    most one weight."""
    epoch_size: Annotated[Amount, Field(gt=0)] | None = None
    """The rows in an epoch, over all ranks. Without it, an epoch has as many rows as all streams."""
    cache_limit: Annotated[ByteSize, BeforeValidator(_binary_units)] | None = None
    """The most that the cache in `local` holds: bytes, or a size such as `50gb`, in which 1kb is 1,024
    bytes."""

    batch_size: Count = 1
    """The rows in a batch on each rank."""
    drop_last: bool = False
    """Whether to leave out the last rows of an epoch if they do not fill a batch on every rank."""
    pad_last: bool = False
    """Whether to fill the last batch up to `batch_size` with rows of padding."""
    rank: Natural | None = None
    """This process's data-parallel rank. Without it, the loader asks `torch.distributed`, then reads
    `RANK`."""
    world_size: Count | None = None
    """The number of data-parallel ranks. Without it, the loader asks `torch.distributed`, then reads
    `WORLD_SIZE`."""
    group_by_length: bool = False
    """Whether to put rows of similar length in a batch, so that it needs less padding."""
    max_tokens: Annotated[Amount, Field(gt=0)] | None = None
    """The most tokens in a batch on each rank, padding included. Rows are grouped by length, and their number
    varies."""
    shuffle: Annotated[bool | Literal["blocks"], BeforeValidator(_shuffle)] = Field(
        default_factory=lambda given: bool(given.get("group_by_length") or given.get("max_tokens"))
    )
    """`blocks` shuffles small blocks of rows, and is best for new runs. True shuffles whole shards and the
    rows in them. Without it, rows come in stored order, unless they are grouped by length."""
    shuffle_seed: Natural = 9176
    """The seed for shuffling, sampling, packing and masking."""
    shuffle_shards: Count = 32
    """When `shuffle` is true: how many shards are read at a time, over all ranks."""
    phases: Phases | None = None
    """The stages of a long run, each with its own weights and batch size. Needs `shuffle: blocks`."""
    skip: Annotated[tuple[StepRange, ...], BeforeValidator(lambda given: () if given is None else given)] = ()
    """Ranges of steps to leave out, each as its first step and the step at which to go on. Needs `shuffle:
    blocks`."""
    exclude: Exclude = ()
    """The ids of documents not to learn from: a list, or a file with one id on each line. The documents stay
    in their rows, with labels of -100."""

    num_workers: Natural = 0
    """The threads that build batches ahead of time. With 0, a batch is built when it is asked for."""
    prefetch_factor: Count | None = None
    """How many batches each worker builds ahead. Without it, that is 2."""
    predownload: Amount | None = None
    """How many rows ahead each worker downloads, up to 512 MB. Without it, the loader downloads 128 batches
    ahead."""
    persistent_workers: bool = False
    """Whether the shards that are open at the end of an epoch stay open for the next."""
    pin_memory: bool = False
    """Whether to put batches in pinned memory, if there is a CUDA device."""
    timeout: Quantity = 0
    """The seconds to wait for a worker before raising an error. 0 waits without a limit."""

    tokenizer: Any = Field(None, repr=False)
    """A tokenizer as for a build, or an object from `transformers`. It gives the special tokens, and
    tokenizes MDS that holds text. Without it, the dataset's own is used."""
    max_seq_len: Count | None = None
    """The length to which rows are padded. Longer rows lose their ends, with a warning and a count."""
    keys: Annotated[list[BatchKey], Field(min_length=1)] | None = None
    """The tensors to make besides `input_ids`. Without it, a batch has all of them. Fewer are faster."""
    columns: Annotated[tuple[Text, ...], BeforeValidator(lambda given: listed(given) or ())] = ()
    """Fields that the build kept with `keep_columns`, to add to each batch."""
    padding_free: bool = False
    """Whether to join a batch into one row without padding, with the `cu_seq_lens_q` and related keys that
    flash attention takes."""
    sequence_id: bool = False
    """Whether to add `sequence_id`, the number of each token's document within its row."""
    block_mask: bool = False
    """Whether `attention_mask` is a boolean matrix for each row that keeps its documents apart."""
    position_offset: Natural = 0
    """The first of a document's `position_ids`. RoBERTa needs 2."""
    mlm_probability: Annotated[Quantity, Field(le=1)] | None = None
    """The share of tokens to mask for a masked language model. Without it, `labels` are for a causal
    model."""
    pad_token_id: Natural | None = None
    """The id for padding. Without it, the loader uses the tokenizer's pad token, or else its EOS."""
    mask_token_id: Natural | None = None
    """The id for masking. Without it, the loader uses the tokenizer's mask token."""
    eos_token_id: Natural | None = None
    """For another tool's MDS: the id that ends each document in a row."""
    bos_token_id: Natural | None = None
    """In place of `eos_token_id`: the id that starts each document in a row."""

    sequence_packing: bool = False
    """Whether to pack whole documents into rows while loading, in new groups each epoch. Needs
    `max_seq_len`."""
    microbatch_size: Count = 1
    """With `sequence_packing`: the length of a packed row, in multiples of `max_seq_len`."""
    packing_buffer_size: Count | None = None
    """With `sequence_packing`: how many documents are packed together, over all ranks. Without it, that is
    16,384 plus 1,024 times `microbatch_size`."""
    packing_prefetch_factor: Count = 5
    """With `sequence_packing`: how many batches are built ahead, besides those of the workers."""
    batch_size_warmup_min_size: Count | None = None
    """With `sequence_packing`: the batch size at the start of a warm-up, a multiple of `microbatch_size`."""
    batch_size_warmup_tokens: Amount | None = None
    """With `sequence_packing`: the length of the warm-up, in tokens of all ranks without padding."""

    @property
    def has_blocks(self) -> bool:
        return self.shuffle == "blocks"

    @property
    def groups(self) -> bool:
        return self.group_by_length or self.max_tokens is not None

    @property
    def has_buffers(self) -> bool:
        """Then no step is short: the last one spreads out what is left."""
        return self.sequence_packing or self.max_tokens is not None

    def check(self) -> None:
        least, tokens = self.batch_size_warmup_min_size, self.batch_size_warmup_tokens
        problems = {
            "Set drop_last or pad_last, not both.": self.drop_last and self.pad_last,
            "sequence_packing leaves no padding for group_by_length or max_tokens to save. Choose one.": (
                self.sequence_packing and self.groups
            ),
            "Set eos_token_id or bos_token_id, not both.": None not in (self.eos_token_id, self.bos_token_id),
            "Set batch_size_warmup_min_size and batch_size_warmup_tokens together.": (
                (least is None) != (tokens is None)
            ),
            "microbatch_size and the batch size warm-up need sequence_packing.": (
                not self.sequence_packing and (least or self.microbatch_size > 1)
            ),
            "batch_size must be a multiple of microbatch_size.": self.batch_size % self.microbatch_size,
            "batch_size_warmup_min_size must be a multiple of microbatch_size, and at most batch_size.": (
                least and (least % self.microbatch_size or least > self.batch_size)
            ),
            'phases need shuffle="blocks".': self.phases and not self.has_blocks,
            'skip needs shuffle="blocks".': self.skip and not self.has_blocks,
            "phases and skip need steps of a known size, so they do not go with max_tokens.": (
                (self.phases or self.skip) and self.max_tokens
            ),
            "With phases, the last phase ends the run. Leave out epoch_size.": self.phases
            and self.epoch_size,
            "With phases, give each a batch_size in place of the batch size warm-up.": self.phases and least,
            "exclude takes documents out of the labels, so keys must have labels.": (
                self.exclude and self.keys and "labels" not in self.keys
            ),
        }
        for message, applies in problems.items():
            if applies:
                raise ConfigError(message)


# They belong to one reader. A dataset must not choose where its readers write, or whom they call.
_UNSTORED = ("remote", "local", "version", "storage_options", "tokenizer", "rank", "world_size")
_OF_ONE_RUN = ("skip", "exclude")


def storable(settings: dict[str, Any]) -> dict[str, Any]:
    """Loader settings as a dataset keeps them for defaults. Raises ValueError if they are unfit."""
    stored = LoaderConfig.checked(settings).model_dump(exclude_unset=True)
    streams = (stored.get("streams") or {}).values()
    for key in (*_UNSTORED, *_OF_ONE_RUN, "split"):
        if key in stored or (key != "split" and any(key in stream for stream in streams)):
            raise ValueError(f"{key} cannot be stored with a dataset. Give it to the loader.")
    return stored
