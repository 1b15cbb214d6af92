"""What readers take and give."""

import codecs
import io
from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any, BinaryIO

import numpy as np
import pyarrow as pa

from raypipe.config import ReadConfig
from raypipe.errors import describe
from raypipe.pipeline.readers.compression import CODECS
from raypipe.rows import Ints, Ragged, offsets_of
from raypipe.storage import Location

BATCH_BYTES = 4 << 20

# Lines or JSON items in UTF-8, not yet parsed. None stands for one that is too large.
Raw = list[bytes | None]

CR_ALONE = "its lines end in CR alone. Save it with LF or CRLF line endings."

FOR_TEMPLATES = ("tools", "functions", "chat_template_kwargs", "system")  # fields beside a conversation

ALL_FIELDS = "\0all"  # among the wanted fields, it asks for whole records

_FIELD_KEYS = {
    "text": "text_field",
    "messages": "messages_field",
    "prompt_completion": "prompt_field and completion_field",
    "auto": "text_field, messages_field, or prompt_field and completion_field",
}


class UnreadableError(Exception):
    """A whole file cannot be read as asked. The message gives the cause and the way out."""

    def __init__(self, cause: str, number: int | None = None) -> None:
        super().__init__(cause)
        self.number = number  # the line at which it showed


@dataclass(frozen=True)
class Batch:
    texts: pa.LargeStringArray  # a null text is null
    numbers: Sequence[int]  # each text's line or row, from 1 at the start of the range
    fields: Mapping[str, pa.Array] = field(default_factory=dict)  # what else is known of each

    @classmethod
    def of(cls, texts: Sequence[str | bytes | None], numbers: Sequence[int]) -> "Batch":
        if len(texts) == 1 and isinstance(only := texts[0], bytes):  # checked, and not copied
            utf8 = Ragged(np.frombuffer(only, np.uint8), offsets_of([len(only)]))
            return cls(utf8.to_bytes_array().cast(pa.large_string()), numbers)
        return cls(pa.array(texts, pa.large_string()), numbers)


@dataclass(frozen=True)
class Records:
    """What a reader gives in place of a Batch when it is asked for `fields`. Each has at least those."""

    values: list[dict[str, Any]]
    numbers: Sequence[int]
    # A record as it was written, where the format has padded its nested values to one type.
    unpadded: Callable[[dict[str, Any]], dict[str, Any]] = dict

    def take(self, indices: Ints) -> "Records":
        """The indices are ascending."""
        if len(chosen := indices.tolist()) == len(self.values):
            return self
        return Records([self.values[at] for at in chosen], [self.numbers[at] for at in chosen], self.unpadded)

    def editable(self, config: ReadConfig) -> "Records":
        """Padding is told by the table's types, so conversations lose it before anything changes them."""
        if config.kind == "text" or self.unpadded is dict:
            return self
        own = wanted_fields(config, ())
        values = [
            record | self.unpadded({name: record[name] for name in columns_for(own, list(record))})
            for record in self.values
        ]
        return Records(values, self.numbers)


@dataclass
class ReadRequest:
    """A range of one file to read."""

    location: Location
    size: int
    format: str
    codec: str | None
    start: int
    stop: int | None
    source: str
    config: ReadConfig
    reject: Callable[[int, str], None]  # takes a bad record's number and cause, and may raise
    fields: tuple[str, ...] = ()  # if more than the text is wanted
    by_record: bool = False  # whether the range counts lines or items, and not bytes
    chunk: Location | None = None  # may hold the records of such a range, or their place
    content: bytes | None = None  # the whole file, if it was fetched ahead
    decompressed_size: int | None = None  # of an MDS shard, by its index
    section: str = "sources"  # where `source` stands in the config
    is_array: bool = field(default=False, init=False)  # set by the reader: records are JSON items, not lines
    extent: int = field(default=0, init=False)  # set by the reader: the lines or rows passed so far
    is_glance: bool = field(default=False, init=False)  # at the top of the file, so little is fetched ahead
    # For estimates, which must know how much of the file those took up.
    line_bytes: int = field(default=0, init=False)
    stream: BinaryIO | None = field(default=None, init=False)
    decompress_ahead: int = field(default=1 << 20, init=False)

    def setting(self, key: str) -> str:
        return f"{self.section}.{self.source}.{key}"

    def no_field(self, found: Iterable[str]) -> str:
        return no_field(f"{self.section}.{self.source}", self.config, found)

    def columns_among(self, names: Sequence[str]) -> list[str]:
        """The columns of a table that hold `fields`. Raises if no document can be made of it."""
        if not (ALL_FIELDS in self.fields or has_content(self.config, names)):
            raise UnreadableError(self.no_field(names))
        return columns_for(self.fields, names)

    def wrong_encoding(self) -> str:
        encoding = self.config.encoding
        return f"the text is not {encoding}. Set {self.setting('encoding')}, for example to cp1252 or utf-16."

    def damaged(self, error: Exception) -> str:
        """For a library's error in reading the file."""
        kind = f"{self.format}.{self.codec}" if self.codec else self.format
        return (
            f"the file is cut off, damaged or not {kind} ({describe(error).rstrip('.')}). "
            f"Download or write it again, or check its extension and {self.setting('format')}."
        )

    def too_large(self) -> str:
        limit = self.config.max_record_bytes
        return f"the record is larger than {self.setting('max_record_bytes')}, {limit:,} bytes."

    def open(self) -> BinaryIO:
        """The file's bytes, decompressed."""
        likely_stop = 0 if self.is_glance else None if self.by_record else self.stop
        file = (
            self.location.open(self.size, likely_stop) if self.content is None else io.BytesIO(self.content)
        )
        self.stream = file
        if self.codec and self.size:
            return io.BufferedReader(CODECS[self.codec](file), self.decompress_ahead)
        return file

    def open_exact(self) -> Any:
        return self.location.open_exact(self.size) if self.content is None else io.BytesIO(self.content)

    def open_utf8(self) -> BinaryIO:
        if is_utf8(self.config):
            return self.open()
        return io.BufferedReader(
            pa.transcoding_input_stream(pa.PythonFile(self.open()), self.config.encoding, "utf-8")
        )


def wanted_fields(config: ReadConfig, others: Iterable[str]) -> tuple[str, ...]:
    """Empty if the text field alone will do, which the readers have a faster way for."""
    own = [name for names in config.layouts.values() for name in names]
    more = (*others, *filter(None, [config.id_field]))
    if config.kind == "text":
        return (*own, *more) if more else ()
    return (*own, *FOR_TEMPLATES, *more)


def columns_for(fields: Iterable[str], names: Sequence[str]) -> list[str]:
    wanted = {name for field in fields for name in (field, field.partition(".")[0])}
    return [name for name in names if name in wanted or ALL_FIELDS in wanted]


def has_content(config: ReadConfig, names: Sequence[str]) -> bool:
    """Whether a table with these columns has the fields of some kind of record that is wanted."""
    return any(all(columns_for([field], names) for field in fields) for fields in config.layouts.values())


def no_field(key: str, config: ReadConfig, found: Iterable[str]) -> str:
    """`key` is the place of `config`, such as sources.web."""
    found = [name[:60] for name, _ in zip(found, range(30), strict=False)]
    names = ", ".join(found) or "nothing"
    is_chat = config.kind == "text" and {"messages", "conversations", "completion"}.intersection(found)
    advice = f" For conversations or completions, set {key}.kind to auto instead." * bool(is_chat)
    wanted = " or ".join(" and ".join(f'"{name}"' for name in fields) for fields in config.layouts.values())
    return f"no field {wanted} (found: {names}). Set {key}.{_FIELD_KEYS[config.kind]}.{advice}"


def is_utf8(config: ReadConfig) -> bool:
    return codecs.lookup(config.encoding).name in ("utf-8", "utf-8-sig")
