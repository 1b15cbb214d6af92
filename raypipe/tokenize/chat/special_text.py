"""Special tokens that a record spells, told apart from those that the template writes."""

import re
from collections.abc import Iterable
from dataclasses import replace
from typing import Any

import numpy as np

from raypipe.tokenize.chat.messages import REASONING, Conversation, Message
from raypipe.tokenize.chat.tags import Tags

_TAGS = Tags()
# In the names of the tokens that a model writes within an answer, for its reasoning and its calls.
_IN_ANSWERS = re.compile(
    r"think|thought|reasoning|answer|<\|channel>|<channel\|>|python_tag|DSML"
    r"|(tool|function).?(call|sep)|arg_(key|value)|\[(ARGS|CALL_ID)\]",
    re.IGNORECASE,
)
_ANSWER_TEXTS = ("content", "function_calls", *REASONING)


def _any_of(tokens: Iterable[str]) -> re.Pattern[str]:
    return re.compile("|".join(map(re.escape, tokens)) or "(?!)")


class SpecialText:
    def __init__(self, markers: tuple[str, ...]) -> None:
        self._all = _any_of(markers)
        self.outside_answers = _any_of(token for token in markers if not _IN_ANSWERS.search(token))

    def escaped(self, conversation: Conversation) -> tuple[Conversation, int]:
        """With a tag after the first character of each special token, and how many messages spell one.

        The tools and the variables count as one message, since templates write them into one.
        """
        messages = list(map(self._message, conversation.messages))
        tools = _escaped(conversation.tools, self._all)
        variables = {
            key: value if key.endswith("_token") else _escaped(value, self._all)
            for key, value in conversation.variables.items()
        }
        count = sum(new != old for new, old in zip(messages, conversation.messages, strict=True))
        count += (tools, variables) != (conversation.tools, conversation.variables)
        return replace(conversation, messages=messages, tools=tools, variables=variables), count

    def _message(self, message: Message) -> Message:
        answer_texts = _ANSWER_TEXTS if message["role"] == "assistant" else ()
        return {
            key: _escaped(value, self.outside_answers if key in answer_texts else self._all)
            for key, value in message.items()
        }


def _escaped(value: Any, tokens: re.Pattern[str]) -> Any:
    if isinstance(value, str):
        fragments, start = [], 0
        while found := tokens.search(value, start):  # one token may begin inside another
            fragments.append(value[start : (start := found.start() + 1)])
        return _TAGS.tag().join([*fragments, value[start:]]) if fragments else value
    if isinstance(value, list):
        return [_escaped(each, tokens) for each in value]
    if isinstance(value, dict):
        return {_escaped(key, tokens): _escaped(each, tokens) for key, each in value.items()}
    return value


def unescaped(text: str, bounds: list[int]) -> tuple[str, list[int], list[int]]:
    """The text without the tags, `bounds` moved to match, and where each escaped token starts."""
    text, found = _TAGS.removed(text)
    positions, size = np.array([position for _, position in found], np.int64), len(_TAGS.tag())
    tags_before = np.searchsorted(positions + size * np.arange(len(positions)), bounds)
    return text, (np.array(bounds, np.int64) - size * tags_before).tolist(), (positions - 1).tolist()
