"""Templates disagree on the form of a message. Each is given the form that it writes in full."""

import json
from dataclasses import dataclass
from functools import cached_property
from typing import Any

from raypipe.tokenize.chat.messages import (
    Conversation,
    Message,
    UnfitConversationError,
    function_of,
    nested,
    with_function,
)
from raypipe.tokenize.chat.template import Template

_WORDS = _QUESTION, _ANSWER, _NAME = "raypipe_question", "raypipe_answer", "raypipe_function"
_USER = {"role": "user", "content": _QUESTION}
_CALL = {"id": "call00001", "name": _NAME, "arguments": {"a": _ANSWER}}  # Mistral wants an id of that length


@dataclass(frozen=True)
class _CallForm:
    arguments_as_json: bool = False
    no_text: tuple[str | None, ...] = ()  # the content of a call that has no text; empty leaves it as it is

    def of(self, message: Message) -> Message:
        if self.no_text and message.get("content", "") == "":
            message = message | {"content": self.no_text[0]}
        if self.arguments_as_json:
            message = message | {"tool_calls": list(map(_with_json_arguments, message["tool_calls"]))}
        return message


_CALL_FORMS = [_CallForm(as_json, no_text) for as_json in (False, True) for no_text in ((), ("",), (None,))]


def _with_json_arguments(call: dict[str, Any]) -> dict[str, Any]:
    try:
        return with_function(call, arguments=json.dumps(function_of(call)["arguments"], ensure_ascii=False))
    except TypeError as error:
        raise UnfitConversationError(f"the arguments of a tool call are not JSON: {error}.") from None


class Dialect:
    """A template behind the conversions that it needs, which small trial conversations find out."""

    def __init__(self, template: Template) -> None:
        self._template = template
        self.has_generation_tags = template.has_generation_tags

    def render(self, conversation: Conversation, add_generation_prompt: bool = False, mark: str = "") -> str:
        messages, tools = list(map(self._message, conversation.messages)), conversation.tools
        if isinstance(tools, list) and self._needs_nested_tools:
            tools = list(map(nested, tools))
        converted = Conversation(messages, conversation.first, tools, conversation.variables)
        return self._template.render(converted, add_generation_prompt, mark)

    def _message(self, message: Message) -> Message:
        if "tool_calls" in message:
            if self._needs_nested_calls:
                message = message | {"tool_calls": list(map(nested, message["tool_calls"]))}
            message = self._call_forms["content" in message].of(message)
        return _in_parts(message) if self._needs_parts else message

    def _writes(self, trial: Conversation, *words: str) -> bool:
        try:
            text = self._template.render(trial)
        except UnfitConversationError:
            return False
        return all(word in text for word in words)

    @cached_property
    def _needs_parts(self) -> bool:
        plain = [_USER, {"role": "assistant", "content": _ANSWER}]
        return not self._writes(Conversation(plain), _QUESTION, _ANSWER) and self._writes(
            Conversation(list(map(_in_parts, plain))), _QUESTION, _ANSWER
        )

    def _writes_call(self, form: _CallForm, call: dict[str, Any], **content: str) -> bool:
        messages = [_USER, form.of({"role": "assistant", **content, "tool_calls": [call]})]
        trial = Conversation(list(map(_in_parts, messages)) if self._needs_parts else messages)
        return self._writes(trial, *_WORDS)

    def _call_form(self, **content: str) -> _CallForm | None:
        return next((form for form in _CALL_FORMS if self._writes_call(form, nested(_CALL), **content)), None)

    @cached_property
    def knows_calls(self) -> bool:
        return self._call_form() is not None

    @cached_property
    def _call_forms(self) -> list[_CallForm]:
        """For a call without content, and for one with it."""
        return [form or _CallForm(no_text=("",)) for form in (self._call_form(), self._call_form(content=""))]

    @cached_property
    def _needs_nested_calls(self) -> bool:
        return not self._writes_call(self._call_forms[True], _CALL, content="")

    @cached_property
    def _needs_nested_tools(self) -> bool:
        parameters = {"type": "object", "properties": {"a": {"type": "string", "description": "b"}}}
        tools = [{"name": _NAME, "description": "c", "parameters": parameters}]
        return not self._writes(Conversation([self._message(_USER)], tools=tools), _NAME)


def _in_parts(message: Message) -> Message:
    if not isinstance(content := message.get("content", ""), str):
        return message
    return message | {"content": [{"type": "text", "text": content}]}
