"""The many ways in which records spell a conversation, brought to one."""

import json
from collections.abc import Mapping
from dataclasses import dataclass, field, replace
from typing import Any

Message = dict[str, Any]

REASONING = ("reasoning_content", "thinking", "reasoning")  # templates read the first or the second
# What a message may say besides its content, reasoning and calls. Few templates know these.
RARE_PARTS = ("refusal", "function_calls", "functions", "tools", "tool_responses", "content_blocks")

_SHAREGPT_ROLES = {"human": "user", "gpt": "assistant", "function_call": "assistant", "observation": "tool"}
_TEXT_TYPES = ("text", "input_text", "output_text")
_MEDIA_TYPES = ("image", "image_url", "input_image", "audio", "input_audio", "video", "file", "input_file")


class UnfitConversationError(Exception):
    """The message says why."""


@dataclass(frozen=True)
class Conversation:
    """Content is a string, and the arguments of a call are an object. No field of a message is null."""

    messages: list[Message]
    first: int = 0  # the messages before this one are the prompt, whose answers are not learned
    tools: Any = None
    variables: dict[str, Any] = field(default_factory=dict)  # for the template

    def with_message(self, at: int, message: Message) -> "Conversation":
        return replace(self, messages=[*self.messages[:at], message, *self.messages[at + 1 :]])

    def before(self, at: int) -> "Conversation":
        return Conversation(self.messages[:at], self.first, self.tools, self.variables)


def conversation_of(lists: list[tuple[str, Any]], record: Mapping[str, Any]) -> Conversation:
    """`lists` has the name and the value of the field of messages, or of the prompt and the completion."""
    given = [(name, _list(f'the field "{name}"', value, "messages")) for name, value in lists]
    messages = [
        _message(f'message {number} of "{name}"', each)
        for name, own in given
        for number, each in enumerate(own, 1)
    ]
    answered = len(given[-1][1])
    has_system = (
        isinstance(record.get("system"), str | list) and record["system"]
    )  # pandas writes NaN for none
    if has_system and any(each.get("role") is None for _, own in given for each in own):
        system = _message('the field "system"', {"role": "system", "content": record["system"]})
        if system != messages[0]:
            messages.insert(0, system)
    tools = _parsed('the field "tools"', record.get("tools"))
    if isinstance(tools, list):
        tools = [_parsed(f"tool {number}", tool) for number, tool in enumerate(tools, 1)]
    variables = _parsed('the field "chat_template_kwargs"', record.get("chat_template_kwargs")) or {}
    if not isinstance(variables, dict):
        raise UnfitConversationError('the field "chat_template_kwargs" is not an object.')
    first = len(messages) - answered if given[1:] else 0
    return Conversation(messages, first, tools or None, _without_nulls(variables))


def function_of(call_or_tool: dict[str, Any]) -> dict[str, Any]:
    """The object with the name, which the OpenAI format nests under "function" and others do not."""
    function = call_or_tool.get("function")
    return function if isinstance(function, dict) else call_or_tool


def with_function(call_or_tool: dict[str, Any], **changes: Any) -> dict[str, Any]:
    function = function_of(call_or_tool)
    return function | changes if function is call_or_tool else call_or_tool | {"function": function | changes}


def nested(call_or_tool: Any) -> Any:
    """In the OpenAI format."""
    if isinstance(call_or_tool, dict) and "name" in call_or_tool and "function" not in call_or_tool:
        identity = {"id": call_or_tool["id"]} if "id" in call_or_tool else {}
        function = {key: value for key, value in call_or_tool.items() if key not in ("id", "type")}
        return {**identity, "type": "function", "function": function}
    return call_or_tool


def _without_nulls(fields: dict[str, Any]) -> dict[str, Any]:
    return {key: value for key, value in fields.items() if value is not None}


def _parsed(what: str, value: Any) -> Any:
    """Tables and APIs often hold nested values as JSON in a string."""
    try:
        return json.loads(value or "null") if isinstance(value, str) else value
    except (ValueError, RecursionError):
        raise UnfitConversationError(f"{what} holds a string, which is not JSON.") from None


def _list(what: str, value: Any, items: str) -> list[Any]:
    if not isinstance(value := _parsed(what, value), list):
        raise UnfitConversationError(f"{what} is not a list of {items}.")
    return value


def _found(fields: dict[str, Any]) -> str:
    return f"(found: {', '.join(map(ascii, fields))[:200] or 'nothing'})"


def _message(what: str, given: Any) -> Message:
    if not isinstance(given, dict):
        raise UnfitConversationError(f'{what} is not an object with a "role".')
    message = _without_nulls(given)
    if "role" not in message and isinstance(message.get("from"), str):
        message = _from_sharegpt(message)
    if not isinstance(message.get("role"), str):
        raise UnfitConversationError(f'{what} has no "role" or "from" {_found(message)}.')
    # "function_call" is ShareGPT's and the older OpenAI format's, and no template reads it.
    older = _calls(what, message.pop("function_call", None))
    if calls := _calls(what, message.pop("tool_calls", None)) or list(map(nested, older)):
        message["tool_calls"] = calls
    if name := next((name for name in REASONING if name in message), None):
        message = {"thinking": message[name], **message, "reasoning_content": message[name]}
    if "content" in message:
        message["content"] = _content(what, message["content"], message["role"])
    elif message.keys().isdisjoint(("tool_calls", *REASONING, *RARE_PARTS)):
        others = message.keys() - {"role", "name", "id", "tool_call_id"}
        if any(message[key] and isinstance(message[key], str | list | dict) for key in others):
            raise UnfitConversationError(f'{what} has no "content" {_found(message)}.')
    return message


def _from_sharegpt(message: Message) -> Message:
    speaker = message.pop("from")
    message["role"] = _SHAREGPT_ROLES.get(speaker, speaker)
    if "value" in message and speaker == "function_call":
        message |= {"function_call": message.pop("value"), "content": ""}
    elif "value" in message:
        message["content"] = message.pop("value")
    return message


def _calls(what: str, given: Any) -> list[dict[str, Any]]:
    if not (given := given and _parsed(f"the tool call of {what}", given)):
        return []
    calls = []
    for number, each in enumerate(given if isinstance(given, list) else [given], 1):
        name = f"tool call {number} of {what}"
        call = _parsed(name, each)
        if not (isinstance(call, dict) and isinstance(function_of(call).get("name"), str)):
            raise UnfitConversationError(f'{name} has no "name".')
        arguments = _parsed(f'the field "arguments" of {name}', function_of(call).get("arguments"))
        if not isinstance(arguments, dict | None):
            raise UnfitConversationError(f'the field "arguments" of {name} is not a JSON object.')
        if arguments is None and function_of(call).get("parameters"):
            raise UnfitConversationError(f'{name} has no "arguments" {_found(function_of(call))}.')
        calls.append(with_function(call, arguments=arguments or {}))
    return calls


def _content(what: str, content: Any, role: str) -> Any:
    """Text parts are joined with nothing between them, as most templates that take parts do."""
    if isinstance(content, str | int | float):
        return content
    parts = content if isinstance(content, list) else [content]
    types = [part.get("type") if isinstance(part, dict) else None for part in parts]
    if role in ("tool", "ipython") and not any(kind in _TEXT_TYPES + _MEDIA_TYPES for kind in types):
        return content  # a tool's result may be any JSON
    texts: list[Any] = [part.get("text") if isinstance(part, dict) else part for part in parts]
    for number, (kind, text) in enumerate(zip(types, texts, strict=True), 1):
        if kind not in (*_TEXT_TYPES, None) or not isinstance(text, str):
            named = f" (its type is {kind!a:.60})" if kind and kind not in _TEXT_TYPES else ""
            raise UnfitConversationError(f"part {number} of {what} is not text{named}.")
    return "".join(texts)
