"""Whole records to what a unit needs of them: a text, the answers in it, and the fields that are kept."""

import json
from collections.abc import Mapping
from functools import cached_property
from typing import Any

import pyarrow as pa

from raypipe.config import ReadConfig
from raypipe.formats.columns import TYPES
from raypipe.pipeline.kept_values import kept_value
from raypipe.pipeline.readers.base import Batch, Records, Request
from raypipe.pipeline.readers.values import ABSENT, BadRecordError, as_text, encodable, find, kind_of, missing
from raypipe.tokenize.chat import Chat, Message, UnfitConversationError
from raypipe.tokenize.spec import TokenizerSpec

# Beside the kept fields in a batch, under names that no input has. Both are null for plain text.
PROMPT = "\0prompt"  # the start of the text, which is not to be learned
ANSWERS = "\0answers"  # in a conversation's text, the start and the stop of each

_FOR_TEMPLATES = ("tools", "chat_template_kwargs")


def wanted_fields(config: ReadConfig, kept: Mapping[str, Any]) -> tuple[str, ...]:
    """Empty if the text field alone will do, which the readers have a faster way for."""
    own = [name for names in config.layouts.values() for name in names]
    if config.kind == "text":
        return (*own, *kept) if kept else ()
    return (*own, *_FOR_TEMPLATES, *kept)


class Fields:
    def __init__(self, config: ReadConfig, kept: Mapping[str, str | None], tokenizer: TokenizerSpec) -> None:
        self._layouts, self._kept, self._tokenizer = config.layouts, kept, tokenizer
        self.wanted = wanted_fields(config, kept)

    @cached_property
    def _chat(self) -> Chat:
        return Chat(self._tokenizer)

    def batch(self, records: Records, request: Request) -> Batch:
        rows, numbers = [], []
        for number, record in zip(records.numbers, records.values, strict=True):
            try:
                kept = (kept_value(name, kind, record, request) for name, kind in self._kept.items())
                rows.append((*self._content(record, request), *kept))
                numbers.append(number)
            except (BadRecordError, UnfitConversationError) as cause:
                request.reject(number, str(cause))
        types = {PROMPT: pa.large_string(), ANSWERS: pa.list_(pa.int64())}
        types |= {name: TYPES[kind or "str"] for name, kind in self._kept.items()}
        fields = {name: pa.array([row[at] for row in rows], types[name]) for at, name in enumerate(types, 1)}
        return Batch(pa.array([row[0] for row in rows], pa.large_string()), numbers, fields)

    def _content(self, record: Message, request: Request) -> tuple[str | None, str | None, list[int] | None]:
        """The text, the prompt and the answers."""
        found = {kind: [find(record, name) for name in names] for kind, names in self._layouts.items()}
        present = [kind for kind, values in found.items() if all(value is not ABSENT for value in values)]
        if not present:
            raise BadRecordError(missing(record, request))
        # A table that mixes kinds has nulls in the fields of the others.
        kind = next((kind for kind in present if all(value is not None for value in found[kind])), None)
        if kind is None:
            return None, None, None
        named = list(zip(self._layouts[kind], found[kind], strict=True))
        if kind == "messages" or (kind != "text" and any(isinstance(value, list) for value in found[kind])):
            *prompt, last = (_messages(*each) for each in named)
            before = prompt[0] if prompt else []
            tools, variables = (_parsed(name, record.get(name)) for name in _FOR_TEMPLATES)
            if not before + last:
                return "", None, None
            if not isinstance(variables or {}, dict):
                raise BadRecordError(f'the field "chat_template_kwargs" holds {kind_of(variables)}.')
            variables = {key: value for key, value in (variables or {}).items() if value is not None}
            text, answers = self._chat.render(before + last, len(before), tools or None, variables)
            return encodable(text), None, answers
        texts = [as_text(*each) or "" for each in named]
        return "".join(texts), texts[0] if kind != "text" else None, None


def _parsed(name: str, value: Any) -> Any:
    """Tables often hold nested values as JSON in a string."""
    try:
        return json.loads(value or "null") if isinstance(value, str) else value
    except (ValueError, RecursionError):
        raise BadRecordError(f'the field "{name}" holds a string, which is not JSON.') from None


def _messages(name: str, value: Any) -> list[Message]:
    if not isinstance(messages := _parsed(name, value), list):
        raise BadRecordError(f'the field "{name}" holds {kind_of(messages)}, not a list of messages.')
    for number, message in enumerate(messages, 1):
        if not (isinstance(message, dict) and isinstance(message.get("role"), str)):
            found = ", ".join(map(ascii, message)) if isinstance(message, dict) else kind_of(message)
            raise BadRecordError(f'message {number} of "{name}" has no "role" (found: {found[:200]}).')
    return messages
