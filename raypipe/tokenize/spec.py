"""A resolved tokenizer: all that a worker needs, with nothing left to look up."""

from dataclasses import dataclass, field
from typing import Literal

import msgspec

Kind = Literal["json", "sentencepiece"]


class TokenRules(msgspec.Struct, frozen=True):
    """Everything about a tokenizer that decides the stored ids."""

    kind: Kind
    digest: str  # of the tokenizer's file
    prefix: tuple[int, ...]  # added before each document
    suffix: tuple[int, ...]
    special_text: Literal["plain", "token"]
    dtype: Literal["uint16", "int32"]


@dataclass(frozen=True)
class ChatSpec:
    """Everything that decides how a conversation is written."""

    templates: dict[str, str]  # "default", and perhaps "tool_use"
    variables: dict[str, str]  # such as bos_token
    markers: tuple[str, ...]  # the special tokens, longest first
    date: str | None


@dataclass(frozen=True)
class TokenizerSpec:
    rules: TokenRules
    name: str = field(compare=False)
    special_ids: dict[str, int] = field(compare=False)  # bos, eos, pad and mask, where it has them
    data: bytes = field(repr=False, compare=False)
    chat: ChatSpec | None = field(default=None, repr=False, compare=False)
