"""Reads the items of an evaluation set, on the driver."""

import contextlib
import os
import tempfile
from dataclasses import dataclass, replace
from typing import Any, NoReturn

import pyarrow as pa

from raypipe.config import Config, ReadConfig, SourceConfig
from raypipe.display import plural
from raypipe.errors import ConfigError, OutageError, RaypipeError, StorageError
from raypipe.pipeline.readers import COLUMNAR, read
from raypipe.pipeline.readers.base import Batch, ReadRequest, Records, UnreadableError, wanted_fields
from raypipe.pipeline.readers.kept_values import id_of
from raypipe.pipeline.readers.values import ABSENT, BadRecordError, as_text, find, missing, undecodable
from raypipe.pipeline.sources.any_dataset import files_or_copy
from raypipe.pipeline.sources.copies import Copier, copy_format
from raypipe.pipeline.sources.first_records import whole_file
from raypipe.pipeline.sources.inputs import InputFile, Listing, input_file
from raypipe.pipeline.sources.paths import list_paths
from raypipe.prefetch import prefetched
from raypipe.storage import Location
from raypipe.tokenize.chat import UnfitConversationError, conversation_of

_SECTION = "decontaminate.against"
_FETCHES = 8

# An item's first text is all of it. If it has several messages, each follows by itself.
_ITEMS = pa.schema({"name": pa.large_string(), "texts": pa.large_list(pa.large_string())})


@dataclass(frozen=True)
class EvaluationSet:
    key: str  # in the config
    items: pa.Table
    notes: list[str]


def read_evaluation_set(index: int, entry: SourceConfig, config: Config) -> EvaluationSet:
    key, reading = f"{_SECTION}.{index}", entry.reading("auto")
    try:
        with tempfile.TemporaryDirectory(prefix="raypipe-") as scratch:
            listing = _listing(index, entry, reading, config, scratch)
            by_file = prefetched(lambda file: _items(file, index, reading), listing.files, _FETCHES, _FETCHES)
            items = pa.Table.from_batches([batch for own in by_file for batch in own], _ITEMS)
    except RaypipeError as error:
        kind = OutageError if isinstance(error, OutageError) else ConfigError
        raise kind(str(error) if str(error).startswith(key) else f"{key}: {error}") from error
    if not items:
        raise ConfigError(f"{key}: the evaluation set has no records.")
    notes = listing.notes
    if unread := [(name, why) for name, why in listing.ignored.items() if why.startswith("unknown")]:
        notes.append(f"{plural(len(unread), 'file')} not read, such as {unread[0][0]} ({unread[0][1]}).")
    return EvaluationSet(key, items, [f"{key}: {note}" for note in notes])


def _listing(index: int, entry: SourceConfig, reading: ReadConfig, config: Config, scratch: str) -> Listing:
    if entry.path:
        output = Location.of(config.output, config.options_for(config.output))
        return list_paths(str(index), entry, config, output, None, _SECTION)
    key = f"{_SECTION}.{index}"
    found = files_or_copy(entry, config, Copier(key, reading), os.path.join(scratch, "rows"))
    if isinstance(found, Listing):
        return found
    copy = Location.of(found)
    return Listing([input_file(key, key, copy, copy.info(), copy_format(found))])


def _items(file: InputFile, index: int, reading: ReadConfig) -> list[pa.RecordBatch]:
    def reject(number: int, cause: str) -> NoReturn:
        raise UnreadableError(cause, number)

    request = whole_file(file, str(index), reading, wanted_fields(reading, ()))
    request = replace(request, reject=reject, section=_SECTION)
    name = file.name.encode(errors="backslashreplace").decode()  # it need not be UTF-8
    try:
        batches = read(request) if file.size or file.format not in COLUMNAR else ()
        return [_items_in(batch, name, request) for batch in batches]
    except (StorageError, MemoryError):
        raise
    except UnreadableError as error:
        unit = "row" if file.format in COLUMNAR else "item" if request.is_array else "line"
        where = f"{file.name}, {unit} {error.number}" if error.number else file.name
        raise ConfigError(f"{where}: {error}") from None
    except UnicodeError as error:
        raise ConfigError(f"{file.name}: {undecodable(error, request)}") from None
    except Exception as error:
        raise ConfigError(f"{file.name}: {request.damaged(error)}") from error


def _items_in(batch: Batch | Records, file: str, request: ReadRequest) -> pa.RecordBatch:
    if isinstance(batch, Batch):
        batch = Records(
            [{request.config.text_field: text} for text in batch.texts.to_pylist()], batch.numbers
        )
    layouts, id_field = request.config.layouts, request.config.id_field
    plain, names, texts = _plain_texts(batch.values, layouts), [], []
    for number, record in zip(batch.numbers, batch.values, strict=True):
        try:
            if plain is None:
                own = _texts(record, layouts, batch, request)
                texts.append(own if len(own) == 1 else ["\n".join(own), *own])
            names.append(id_of(id_field, record, request) if id_field else f"{file}:{number}")
        except (BadRecordError, UnfitConversationError) as cause:
            request.reject(number, str(cause))
    return pa.record_batch([names, texts if plain is None else plain], schema=_ITEMS)


def _plain_texts(records: list[dict[str, Any]], layouts: dict[str, tuple[str, ...]]) -> pa.Array | None:
    """A faster way, if each record has a text and can be of no other kind."""
    others = {names[0].partition(".")[0] for kind, names in layouts.items() if kind != "text"}
    if "text" in layouts and all(map(others.isdisjoint, records)):
        texts = [record.get(layouts["text"][0]) for record in records]
        if set(map(type, texts)) == {str}:
            with contextlib.suppress(UnicodeError):
                return pa.LargeListArray.from_arrays(
                    range(len(texts) + 1), pa.array(texts, pa.large_string())
                )
    return None


def _texts(
    record: dict[str, Any], layouts: dict[str, tuple[str, ...]], batch: Records, request: ReadRequest
) -> list[str]:
    """By the first layout whose fields it has. A table that mixes kinds has nulls in the others' fields."""
    has_fields = False
    for kind, names in layouts.items():
        if names[0] not in record and "." not in names[0]:
            continue
        if ABSENT in (values := [find(record, name) for name in names]):
            continue
        has_fields = True
        if all(value is None for value in values):
            continue
        if kind == "text" or (kind == "prompt_completion" and list not in map(type, values)):
            return [as_text(name, value) or "" for name, value in zip(names, values, strict=True)]
        whole = batch.unpadded(record)
        messages = conversation_of([(name, find(whole, name)) for name in names], {}).messages
        # A system prompt is shared with conversations that have nothing to do with the item.
        contents = (each.get("content", "") for each in messages if each["role"] != "system")
        return [as_text(names[0], str(content)) or "" for content in contents]
    if not has_fields:
        raise BadRecordError(missing(record, request))
    return []
