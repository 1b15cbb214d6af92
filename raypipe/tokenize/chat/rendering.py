"""One conversation through the steps: escape special text, render, check for losses, find the answers."""

import threading
from functools import cached_property
from typing import NamedTuple

from raypipe.errors import ConfigError
from raypipe.tokenize.chat.answers import Answers
from raypipe.tokenize.chat.comparing import Comparer
from raypipe.tokenize.chat.dialect import Dialect
from raypipe.tokenize.chat.forms import Forms, Written
from raypipe.tokenize.chat.messages import Conversation, UnfitConversationError, is_learned
from raypipe.tokenize.chat.parts import Tagged, check_complete
from raypipe.tokenize.chat.special_text import SpecialText, unescaped
from raypipe.tokenize.chat.template import Template
from raypipe.tokenize.chat.tracing import Trace, TracingEnvironment
from raypipe.tokenize.spec import TokenizerSpec

_latest = threading.local()


class Rendered(NamedTuple):
    text: str
    answers: list[int]  # the start and the stop of each span that is learned
    plain: list[int]  # where a special token starts that is to stay text
    special_text_messages: int


class Chat:
    def __init__(self, tokenizer: TokenizerSpec) -> None:
        """Raises ConfigError if the tokenizer cannot be used for conversations."""
        name, spec = tokenizer.name, tokenizer.chat
        if spec is None:
            raise ConfigError(
                f"The tokenizer {name} has no chat template, which conversations need. "
                "Use the tokenizer of a chat model, or set tokenizer.chat_template to a Jinja file."
            )
        if tokenizer.rules.kind != "json":
            raise ConfigError(
                f"Conversations need a tokenizer.json, and {name} is a SentencePiece model. "
                "Set tokenizer.name to the model's tokenizer.json."
            )
        self._templates = {
            key: Dialect(Template(source, spec.variables, spec.date, name))
            for key, source in spec.templates.items()
        }
        self._special_text = SpecialText(spec.markers)
        self._is_plain = tokenizer.rules.special_text == "plain"
        self._name, self._spec, self._forms = name, spec, Forms(self._trace, spec.markers)

    def render(self, conversation: Conversation) -> Rendered:
        """Raises UnfitConversationError if it cannot be written in full, or teaches nothing."""
        try:
            if written := self._forms.write(conversation):
                return Rendered(*written, [], 0)
            escaped, count = self._special_text.escaped(conversation)
            if not (count and self._is_plain):
                return Rendered(*self._text_and_answers(conversation), [], count)
            return Rendered(*unescaped(*self._text_and_answers(escaped)), count)
        except UnfitConversationError as error:  # it may quote an escaped string
            raise UnfitConversationError(unescaped(str(error), [])[0]) from None
        except RecursionError:
            raise UnfitConversationError("its values are nested too deeply.") from None

    @cached_property
    def _traced(self) -> tuple[Dialect, TracingEnvironment]:
        spec = self._spec
        template = Template(
            spec.templates["default"], spec.variables, spec.date, self._name, TracingEnvironment
        )
        assert isinstance(template.environment, TracingEnvironment)
        return Dialect(template), template.environment

    def _trace(self, conversation: Conversation) -> tuple[Written, Trace]:
        template, environment = self._traced
        trace = environment.new_trace()
        trace.require(not self._special_text.escaped(conversation)[1])
        return self._written(conversation, template, trace), trace

    def _text_and_answers(self, conversation: Conversation) -> Written:
        uses_tools = conversation.tools and "tool_use" in self._templates
        return self._written(
            conversation, self._templates["tool_use" if uses_tools else "default"], Comparer()
        )

    def _written(self, conversation: Conversation, template: Dialect, comparer: Comparer) -> Written:
        text, messages = template.render(conversation), conversation.messages
        turns = [at for at in range(conversation.first, len(messages)) if is_learned(messages[at])]
        if not turns:
            has_answer = any(each["role"] == "assistant" for each in messages[conversation.first :])
            cause = "is marked to be learned" if has_answer else 'has the role "assistant"'
            raise UnfitConversationError(f"no answer in it {cause}, so it teaches nothing.")
        tagged = Tagged(conversation)
        outline = tagged.outline(template)
        check_complete(conversation, text, tagged, outline, template)
        closers = self._special_text.outside_answers
        return text, Answers(conversation, text, tagged, outline, template, closers, comparer).bounds(turns)


def cached_chat(tokenizer: TokenizerSpec) -> Chat:
    """Its forms are worth keeping, so a thread's units share one."""
    key = (tokenizer.name, tokenizer.rules, tokenizer.chat)
    if getattr(_latest, "key", None) != key:
        _latest.chat, _latest.key = Chat(tokenizer), key
    return _latest.chat
