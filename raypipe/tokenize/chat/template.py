"""A chat template, run as `transformers` runs it.

A template comes with a tokenizer from anywhere, so it runs in Jinja's sandbox.
"""

import json
from datetime import date
from typing import Any, NoReturn

from jinja2 import TemplateError, TemplateSyntaxError, nodes
from jinja2.exceptions import SecurityError
from jinja2.ext import Extension, loopcontrols
from jinja2.parser import Parser
from jinja2.sandbox import ImmutableSandboxedEnvironment

from raypipe.errors import ConfigError, describe
from raypipe.tokenize.chat.messages import Conversation, UnfitConversationError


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


class Template:
    def __init__(
        self,
        source: str,
        variables: dict[str, str],
        day: str | None,
        tokenizer: str,
        sandbox: type[ImmutableSandboxedEnvironment] = ImmutableSandboxedEnvironment,
    ) -> None:
        """`day` is the date that the template takes for today's, and `tokenizer` a name for errors."""
        self.environment = environment = sandbox(
            trim_blocks=True, lstrip_blocks=True, extensions=[_Generation, loopcontrols]
        )
        environment.filters["tojson"] = _to_json
        environment.globals["raise_exception"] = _refuse
        if day:
            environment.globals["strftime_now"] = date.fromisoformat(day).strftime
        elif "strftime_now" in source:
            raise ConfigError(
                f"The chat template of {tokenizer} writes today's date, so each day would give other tokens. "
                "Set tokenizer.chat_date, such as 2026-01-31."
            )
        try:
            self._template = environment.from_string(source)
        except TemplateSyntaxError as error:
            raise ConfigError(
                f"The chat template of {tokenizer}, line {error.lineno}: {str(error.message).rstrip('.')}. "
                "Correct the template's Jinja syntax, or set tokenizer.chat_template to another file."
            ) from None
        self._variables, self._tokenizer = {**variables, "documents": None}, tokenizer
        self.has_generation_tags = "endgeneration" in source

    def render(self, conversation: Conversation, add_generation_prompt: bool = False, mark: str = "") -> str:
        """`mark` is written at each `{% generation %}` and `{% endgeneration %}`."""
        own = {
            "messages": conversation.messages,
            "tools": conversation.tools,
            "add_generation_prompt": add_generation_prompt,
            "raypipe_mark": mark,
        }
        try:
            return self._template.render(self._variables | conversation.variables | own)
        except SecurityError as error:
            raise ConfigError(
                f"The chat template of {self._tokenizer} is unsafe, and Jinja's sandbox stopped it "
                f"({describe(error).rstrip('.')}). Set tokenizer.chat_template to a template that you trust."
            ) from None
        except Exception as error:  # whatever the template does with this record's values
            raise UnfitConversationError(
                f"the chat template refused it: {describe(error).rstrip('.!')}."
            ) from None
