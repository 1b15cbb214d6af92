"""Conversations to text through a chat template, as `transformers` renders them, and where the answers are.

A template comes with a tokenizer from anywhere, so it runs in Jinja's sandbox.
"""

import json
import os
import re
from collections.abc import Callable, Iterator
from datetime import date
from itertools import accumulate
from typing import Any, NoReturn

from jinja2 import TemplateError, TemplateSyntaxError, nodes
from jinja2.exceptions import SecurityError
from jinja2.ext import Extension, loopcontrols
from jinja2.parser import Parser
from jinja2.sandbox import ImmutableSandboxedEnvironment

from raypipe.errors import ConfigError, describe
from raypipe.tokenize.spec import TokenizerSpec

Message = dict[str, Any]

_MARK = "\0answer\0"
_REASONING = ("reasoning_content", "thinking", "reasoning")  # templates read the first or the second


class UnfitConversationError(Exception):
    """The message says why."""


class _Generation(Extension):
    """`{% generation %}`, with which a template says what the assistant writes."""

    tags = {"generation"}  # noqa: RUF012

    def parse(self, parser: Parser) -> nodes.Node:
        line = next(parser.stream).lineno
        body = parser.parse_statements(("name:endgeneration",), drop_needle=True)
        opening, closing = (nodes.Output([nodes.Name("raypipe_mark", "load")]) for _ in range(2))
        return nodes.Scope([opening, *body, closing]).set_lineno(line)


def _to_json(
    value: Any,
    ensure_ascii: bool = False,
    indent: Any = None,
    separators: Any = None,
    sort_keys: bool = False,
) -> str:
    """Jinja's own escapes HTML and sorts the keys."""
    return json.dumps(
        value, ensure_ascii=ensure_ascii, indent=indent, separators=separators, sort_keys=sort_keys
    )


def _refuse(message: str) -> NoReturn:
    raise TemplateError(message)


def _as_templates_expect(message: Message) -> Message:
    """In Parquet, a field that one message has is null in all the others."""
    message = {key: value for key, value in message.items() if value is not None}
    if name := next((name for name in _REASONING if name in message), None):
        return {"thinking": message[name], **message, "reasoning_content": message[name]}
    return message


class Chat:
    def __init__(self, tokenizer: TokenizerSpec) -> None:
        """Raises ConfigError if the tokenizer cannot be used for conversations."""
        name, spec = tokenizer.name, tokenizer.chat
        if spec is None:
            raise ConfigError(f"{name} has no chat template. Set tokenizer.chat_template to a Jinja file.")
        if tokenizer.rules.kind != "json":
            raise ConfigError(f"Conversations need a tokenizer.json, and {name} is a SentencePiece model.")
        environment = ImmutableSandboxedEnvironment(
            trim_blocks=True, lstrip_blocks=True, extensions=[_Generation, loopcontrols]
        )
        environment.filters["tojson"] = _to_json
        environment.globals["raise_exception"] = _refuse
        if spec.date:
            environment.globals["strftime_now"] = date.fromisoformat(spec.date).strftime
        elif any("strftime_now" in source for source in spec.templates.values()):
            raise ConfigError(
                f"The chat template of {name} writes today's date, so each day would give other tokens. "
                "Set tokenizer.chat_date, such as 2026-01-31."
            )
        try:
            self._templates = {key: environment.from_string(source) for key, source in spec.templates.items()}
        except TemplateSyntaxError as error:
            raise ConfigError(f"The chat template of {name}, line {error.lineno}: {error.message}") from None
        self._spec, self._name = spec, name
        self._markers = re.compile("|".join(map(re.escape, spec.markers)) or "(?!)")

    def render(
        self, messages: list[Message], first: int, tools: Any, variables: dict[str, Any]
    ) -> tuple[str, list[int]]:
        """The text, and the start and stop in it of each assistant's turn from message `first` on."""
        messages = list(map(_as_templates_expect, messages))
        key = "tool_use" if tools and "tool_use" in self._templates else "default"
        context = {**self._spec.variables, "documents": None, **variables, "tools": tools}

        def text_of(count: int, add_generation_prompt: bool = False, mark: str = "") -> str:
            own = {"messages": messages[:count], "add_generation_prompt": add_generation_prompt}
            try:
                return self._templates[key].render(context | own, raypipe_mark=mark)
            except SecurityError as error:
                raise ConfigError(f"The chat template of {self._name} is unsafe: {describe(error)}") from None
            except Exception as error:  # whatever the template does with this record's values
                raise UnfitConversationError(f"the chat template refused it: {describe(error)}.") from None

        text = text_of(len(messages))
        turns = [at for at in range(first, len(messages)) if messages[at]["role"] == "assistant"]
        if not turns:
            raise UnfitConversationError('no answer in it has the role "assistant", so it teaches nothing.')
        if "endgeneration" in self._spec.templates[key]:
            stretches = text_of(len(messages), mark=_MARK).split(_MARK)
            if "".join(stretches) == text and len(stretches) > 1:
                bounds = list(accumulate(map(len, stretches[:-1])))
                prompt = _shared(text_of(first), text) if first else 0
                return text, [max(prompt, bound) for bound in bounds]
        return text, list(self._answers(text, text_of, messages, turns))

    def _answers(
        self, text: str, text_of: Callable[..., str], messages: list[Message], turns: list[int]
    ) -> Iterator[int]:
        """An answer lies between the prompt for it and the end of the conversation so far.

        Some templates write a turn differently when it is the last. Then its content shows where it is.
        """
        stop = 0
        for turn in turns:
            prompt, so_far = text_of(turn, True) if turn else None, text_of(turn + 1)
            content = messages[turn].get("content")
            content = content.rpartition("</think>")[2].strip() if isinstance(content, str) else ""
            if prompt is not None and text.startswith(prompt):
                start = len(prompt)
            else:
                earliest = max(stop, _shared(text_of(turn), text)) if turn else 0
                start = text.find(content, earliest) if content else -1
            if text.startswith(so_far):
                stop = len(so_far)
            else:
                found = text.find(content, start)
                closing = self._markers.search(text, found + len(content)) if found >= 0 else None
                stop = closing.end() if closing else -1
            if not 0 <= start <= stop:
                raise UnfitConversationError(
                    f"the chat template does not show where message {turn + 1} is. Set "
                    "tokenizer.chat_template to one that has {% generation %} around each answer."
                )
            yield from (start, stop)


def _shared(one: str, other: str) -> int:
    return len(os.path.commonprefix([one, other]))  # noqa: RUF071
