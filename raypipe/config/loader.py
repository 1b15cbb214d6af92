"""The settings of a loader. docs/loader.md, long-runs.md, streams.md and batches.md describe each key."""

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
    local: Text | None = None
    split: Text | None = None
    version: Count | None = None
    storage_options: dict[str, Any] | None = Field(None, repr=False)
    download_retry: Natural | None = None
    download_timeout: Annotated[Quantity, Field(gt=0)] | None = None
    validate_hash: Annotated[str, AfterValidator(_known_hash)] | None = None
    keep_zip: bool | None = None
    token_column: Text | None = None
    token_encoding_type: TokenType | None = None


class StreamConfig(StreamStorage):
    source: Text | None = None
    proportion: Quantity | None = None
    token_proportion: Quantity | None = None
    repeat: Quantity | None = None
    choose: Amount | None = None
    choose_tokens: Amount | None = None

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
    epoch_size: Annotated[Amount, Field(gt=0)] | None = None
    cache_limit: Annotated[ByteSize, BeforeValidator(_binary_units)] | None = None

    batch_size: Count = 1
    drop_last: bool = False
    pad_last: bool = False
    rank: Natural | None = None
    world_size: Count | None = None
    group_by_length: bool = False
    max_tokens: Annotated[Amount, Field(gt=0)] | None = None
    shuffle: Annotated[bool | Literal["blocks"], BeforeValidator(_shuffle)] = Field(
        default_factory=lambda given: bool(given.get("group_by_length") or given.get("max_tokens"))
    )
    shuffle_seed: Natural = 9176
    shuffle_shards: Count = 32
    phases: Phases | None = None
    skip: Annotated[tuple[StepRange, ...], BeforeValidator(lambda given: () if given is None else given)] = ()
    exclude: Exclude = ()

    num_workers: Natural = 0
    prefetch_factor: Count | None = None
    predownload: Amount | None = None
    persistent_workers: bool = False
    pin_memory: bool = False
    timeout: Quantity = 0

    tokenizer: Any = Field(None, repr=False)  # as for a build, or an object from transformers
    max_seq_len: Count | None = None
    keys: Annotated[list[BatchKey], Field(min_length=1)] | None = None
    columns: Annotated[tuple[Text, ...], BeforeValidator(lambda given: listed(given) or ())] = ()
    padding_free: bool = False
    sequence_id: bool = False
    block_mask: bool = False
    position_offset: Natural = 0
    mlm_probability: Annotated[Quantity, Field(le=1)] | None = None
    pad_token_id: Natural | None = None
    mask_token_id: Natural | None = None
    eos_token_id: Natural | None = None
    bos_token_id: Natural | None = None

    sequence_packing: bool = False
    microbatch_size: Count = 1
    packing_buffer_size: Count | None = None
    packing_prefetch_factor: Count = 5
    batch_size_warmup_min_size: Count | None = None
    batch_size_warmup_tokens: Amount | None = None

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
            "drop_last and pad_last exclude each other.": self.drop_last and self.pad_last,
            "sequence_packing leaves no padding for group_by_length or max_tokens to save.": (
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
