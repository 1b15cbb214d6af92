"""What holds under every template that comes with TRL, against how transformers renders it."""

import json
import re
from functools import cache

import pytest
from transformers.utils.chat_template_utils import render_jinja_template

from raypipe.tokenize.chat import Chat, UnfitConversationError, conversation_of
from raypipe.tokenize.spec import ChatSpec, TokenizerSpec, TokenRules
from tests.chats import DAY, NAMES, answer, call, chat, markers_of, parts, result, source_of, tool, user

QUICK = (
    *("deepseek_r1_distill", "deepseekv3", "gemma4", "glm4_7", "gptoss", "idefics3", "llama3", "llama3_1"),
    *("mistral_v3", "nemotron_3_nano", "olmo3_think", "phi3", "qwen2_5", "qwen3", "qwen3_5_think"),
    *("qwen3_thinking_2507", "qwen3_training", "smollm2"),
)
every_template = pytest.mark.parametrize(
    "name", [name if name in QUICK else pytest.param(name, marks=pytest.mark.full) for name in NAMES]
)
VARIABLES = {"bos_token": "<bos>", "eos_token": "<eos>"}
OSLO = call("weather", {"city": "OSLO", "days": 3})
BERN = call("forecast", {"city": "BERN"}, "call00002")
TOOLS = [tool("lookup", ["city"], city={"type": "string", "description": "A city."})]


@cache
def chat_with(source, *markers):
    spec = ChatSpec(
        {"default": source}, VARIABLES, (*sorted(markers, key=len)[::-1], "<eos>"), DAY.isoformat()
    )
    return Chat(TokenizerSpec(TokenRules("json", "", (), (), "plain", "int32"), "t", {}, b"", spec))


def rendered(name, messages, *more_markers, **record):
    conversation = conversation_of([("messages", messages)], record)
    return chat_with(source_of(name), *markers_of(name), *more_markers).render(conversation)


def outcome(name, messages, **record):
    try:
        return rendered(name, messages, **record)
    except UnfitConversationError as error:
        return str(error)


def answers(found):
    return [
        found.text[start:stop] for start, stop in zip(found.answers[::2], found.answers[1::2], strict=True)
    ]


def by_transformers(name, messages, tools=None):
    """Empty if the template refuses."""
    try:
        return render_jinja_template([messages], tools, chat_template=source_of(name), **VARIABLES)[0][0]
    except Exception:
        return ""


def tagged_by_transformers(name, messages):
    """The text inside the template's generation tags. Empty if it has none."""
    (text,), (spans,) = render_jinja_template(
        [messages], chat_template=source_of(name), return_assistant_tokens_mask=True, **VARIABLES
    )
    return "".join(text[start:stop] for start, stop in spans)


def in_parts(messages):
    return [message | {"content": parts(message["content"])} for message in messages]


@every_template
def test_text_and_text_parts_give_what_transformers_renders(name):
    messages = chat("ASKED 1", "SAID 1", "ASKED 2", "SAID 2")
    forms = (by_transformers(name, each) for each in (messages, in_parts(messages)))
    found = rendered(name, messages)
    assert found.text == next(text for text in forms if "SAID 1" in text)
    assert re.findall(r"[A-Z]+ \d", "".join(answers(found))) == ["SAID 1", "SAID 2"]
    assert rendered(name, in_parts(messages)) == found
    assert rendered(name, [each | {"content": parts(*each["content"])} for each in messages]) == found


@every_template
def test_answers_lie_where_they_do_for_any_other_text(name):
    def around(text):
        found = rendered(name, chat("a question", text, "another", text))
        return [re.sub(r"\s", "", each) for each in answers(found)]

    usual = around("SAID")
    for text in (
        "a",
        "a question",
        "assistant",
        "think",
        "<",
        "final",
        " ",
        "\0answer\0",
        *markers_of(name)[:3],
    ):
        if not re.search("think|channel", text, re.IGNORECASE) or text == "think":
            assert around(text) == [each.replace("SAID", re.sub(r"\s", "", text)) for each in usual], text
    if not isinstance(outcome(name, chat("a", "")), str):
        assert around("") == [each.replace("SAID", "") for each in usual]


@pytest.mark.parametrize("text", ["</think>", "So.</think>Yes", "<think>"])
def test_an_answer_that_a_template_does_not_split_is_learned_whole(text):
    assert answers(rendered("olmo3_think", chat("Q", text))) == [f"{text}<eos>"]


@every_template
def test_arguments_in_a_string_are_those_of_the_object(name):
    as_string = call("weather", json.dumps(OSLO["function"]["arguments"], separators=(",", ":")))
    one, other = (outcome(name, [user("Q"), answer("", tool_calls=[each])]) for each in (OSLO, as_string))
    assert one == other
    assert isinstance(one, str) or '\\"city' not in one.text


# Each with the words that must be learned, and those that must be there and not be learned.
RECORDS = [
    (chat("ASKED", "SAID", system="RULES"), None, "SAID", "RULES ASKED"),
    ([user("ASKED"), answer("SAID", reasoning_content="MUSED")], None, "SAID", "ASKED"),
    ([user("ASKED"), {"role": "critic", "content": "NOTED"}, answer("SAID")], None, "SAID", "NOTED"),
    (chat("ASKED", "SAID"), TOOLS, "SAID", "lookup"),
    ([user("ASKED"), answer("", tool_calls=[OSLO])], None, "weather OSLO", "ASKED"),
    ([user("ASKED"), answer("", tool_calls=[OSLO, BERN])], None, "OSLO forecast BERN", "ASKED"),
    (
        [user("ASKED"), answer("", tool_calls=[OSLO]), result("SUNNY"), answer("SAID")],
        None,
        "OSLO SAID",
        "SUNNY",
    ),
    (
        [
            user("ASKED"),
            answer("WAIT", tool_calls=[OSLO]),
            result("SUNNY"),
            answer("SAID"),
            *chat("MORE", "DONE"),
        ],
        None,
        "WAIT OSLO SAID DONE",
        "MORE",
    ),
]


@every_template
def test_a_record_is_written_in_full_or_refused_and_never_refused_in_vain(name):
    for messages, tools, taught, untaught in RECORDS:
        words = re.findall(r"[A-Z]{4,}|lookup|forecast", json.dumps([messages, tools]))
        aliased = [each | {"thinking": "MUSED"} if "reasoning_content" in each else each for each in messages]
        expected, found = by_transformers(name, aliased, tools), outcome(name, messages, tools=tools)
        if all(word in expected for word in words):
            assert not isinstance(found, str), found
            assert found.text == expected
        if isinstance(found, str):
            assert re.match("the chat template (refused it|(has no tools, and )?drops)", found)
            continue
        assert all(word in found.text for word in words)
        taught_text = "".join(answers(found))
        assert [word for word in f"{taught} {untaught}".split() if word in taught_text] == taught.split()


@pytest.mark.parametrize(
    ("name", "messages", "tools", "cause"),
    [
        *(
            (
                name,
                [user("Q"), answer(content, tool_calls=[OSLO])],
                None,
                "has no tools, and drops tool call 1 of",
            )
            for name in ("smollm2", "llama3", "phi3")
            for content in ("", None)
        ),
        ("llama3_1", [user("Q"), answer("a", tool_calls=[OSLO])], None, "drops the content of message 2"),
        ("gptoss", [user("Q"), answer("", tool_calls=[OSLO, OSLO])], None, "drops tool call 2 of message 2"),
        ("phi3", [user("Q"), result("Q"), answer("A")], None, r"the content of message 2 \(role 'tool'\)"),
        ("qwen3", [user("Q"), result({"degrees": 3}), answer("A")], None, 'the field "content" of message 2'),
        ("qwen3", [{"role": "developer", "content": "Q"}, *chat("Q", "A")], None, "role 'developer'"),
        ("qwen3", chat("Q", "Use <think> and </think>."), None, "the text before reasoning block 1"),
        ("qwen3", [user("Q"), answer(None, refusal="No.")], None, 'the field "refusal" of message 2'),
        ("qwen3", [user("Q") | {"images": ["a.png"]}, answer("A")], None, 'the field "images" of message 1'),
        ("mistral_v3", chat("Q", "A", "Q", "A"), TOOLS, 'drops tool 1 of the field "tools"'),
        ("smollm2", chat("Q", "A"), [{"type": "browser"}], 'drops all of the field "tools"'),
        ("llama3", [user("Q"), answer("A", reasoning="A")], None, "drops the reasoning of message 2"),
        ("deepseek_r1_distill", chat("Q", "<think>A</think>A"), None, "drops the reasoning in the content"),
    ],
)
def test_a_bad_record_names_the_part_that_is_dropped(name, messages, tools, cause):
    with pytest.raises(UnfitConversationError, match=cause):
        rendered(name, messages, tools=tools)


@pytest.mark.parametrize("arguments", [{"city": "a"}, {"days": 3}])
def test_a_dropped_argument_is_named(arguments):
    source = "{% for m in messages %}{{ m.content }}{% for c in m.tool_calls %}{{ c.function.name }}"
    conversation = conversation_of([("m", [user("Q"), answer("", tool_calls=[call("f", arguments)])])], {})
    with pytest.raises(
        UnfitConversationError, match=f"the argument '{next(iter(arguments))}' of tool call 1"
    ):
        chat_with(source + "{% endfor %}{% endfor %}").render(conversation)


@pytest.mark.parametrize("name", ["qwen3", "gptoss", "deepseek_r1_distill"])
def test_earlier_reasoning_may_go(name):
    earlier = answer("SAID", thinking="MUSED") if name == "gptoss" else answer("<think>MUSED</think>SAID")
    for following in (chat("Q", "DONE"), [user("Q")]):
        assert "MUSED" not in rendered(name, [user("Q"), earlier, *following]).text


@pytest.mark.parametrize("flagged", [(), ("<think>", "</think>", "<tool_call>", "</tool_call>")])
@pytest.mark.parametrize("content", ["", None])
@pytest.mark.parametrize(
    ("name", "expected"),
    [
        ("qwen3", '<tool_call>\n{"name": "f", "arguments": {"n": 1}}\n</tool_call><|im_end|>'),
        ("qwen3_thinking_2507", '<tool_call>\n{"name": "f", "arguments": {"n": 1}}\n</tool_call><|im_end|>'),
        ("gptoss", ' to=functions.f<|channel|>commentary json<|message|>{"n": 1}<|call|>'),
        ("gemma4_v10", "<|tool_call>call:f{n:1}<tool_call|><|tool_response>"),
        (
            "glm4_7",
            "</think><tool_call>f<arg_key>n</arg_key><arg_value>1</arg_value></tool_call><|observation|>",
        ),
    ],
)
def test_calls_without_text_between_reasoning_that_is_dropped(name, expected, content, flagged):
    step = [answer(content, tool_calls=[call("f", {"n": 1})], reasoning_content="Hm."), result("SUNNY")]
    found = rendered(name, [user("Q"), *step, *step, answer("A"), *chat("Q", "A")], *flagged)
    assert answers(found)[:2] == [expected] * 2


@every_template
def test_reasoning_that_is_written_is_learned_unless_generation_tags_leave_it_out(name):
    calling = answer("", tool_calls=[OSLO], reasoning_content="PLANNED")
    for before in ([], [calling, result("SUNNY")], [answer("SO", reasoning_content="PLANNED"), user("MORE")]):
        messages = [user("ASKED"), *before, answer("SAID", reasoning_content="MUSED")]
        if not isinstance(found := outcome(name, messages), str):
            taught = re.findall("ASKED|SUNNY|MORE|PLANNED|MUSED|SAID", "".join(answers(found)))
            learnable = tagged_by_transformers(name, messages) or found.text
            assert taught == re.findall("PLANNED|MUSED|SAID", learnable) and taught[-1] == "SAID"


@pytest.mark.parametrize("reasoning", [{}, {"thinking": "MUSED"}])
def test_reasoning_that_is_dropped_does_not_move_a_later_answer(reasoning):
    def last(**fields):
        calling = answer("", tool_calls=[OSLO], **fields)
        return answers(rendered("gptoss", [user("Q"), calling, result("R"), answer("A", **reasoning)]))[-1]

    assert last(thinking="PLANNED") == last() and last().startswith("<|channel|>")


@pytest.mark.parametrize("name", ["gemma4", "gemma4_v10"])
def test_a_call_is_learned_to_its_end_where_its_text_follows_the_result(name):
    messages = [user("Q"), answer("WAIT", tool_calls=[BERN]), result("SUNNY", "call00002"), answer("A")]
    first, second, *_ = answers(rendered(name, messages, '<|"|>'))
    assert first == '<|tool_call>call:forecast{city:<|"|>BERN<|"|>}<tool_call|><|tool_response>'
    assert second.startswith("WAIT")


@every_template
@pytest.mark.parametrize("mark", [{"weight": 0}, {"loss": False}])
def test_an_answer_that_is_marked_as_context_is_not_learned(name, mark):
    usual = rendered(name, chat("Q", "WRONG", "RETRY", "RIGHT"))
    found = rendered(name, [user("Q"), answer("WRONG", **mark), user("RETRY"), answer("RIGHT", weight=1)])
    assert found.text == usual.text
    later = usual._replace(answers=[max(bound, usual.text.index("RETRY")) for bound in usual.answers])
    assert "".join(answers(found)) == "".join(answers(later))
    assert "no answer in it is marked to be learned" in outcome(name, [user("Q"), answer("A", **mark)])


def test_a_template_that_joins_arguments_as_text_gets_them_as_json():
    found = rendered("deepseek_r1_distill", [user("Q"), answer("", tool_calls=[OSLO])])
    as_it_wants = [user("Q"), answer(None, tool_calls=[call("weather", '{"city": "OSLO", "days": 3}')])]
    assert found.text == by_transformers("deepseek_r1_distill", as_it_wants)
    assert answers(found) == [found.text.partition("<｜Assistant｜>")[2]]


def test_bare_tools_and_calls_are_nested_for_a_template_that_needs_it():
    bare = [user("Q"), answer("", tool_calls=[OSLO["function"]])]
    for name in ("gptoss", "llama3_1", "qwen2_5"):
        tools = TOOLS if name == "gptoss" else [TOOLS[0]["function"]]
        found = rendered(name, bare, tools=[TOOLS[0]["function"]])
        assert found.text == by_transformers(name, [user("Q"), answer("", tool_calls=[OSLO])], tools)


def test_a_template_that_compares_a_prompt_with_a_word_still_shows_its_answers():
    source = (
        "{% for m in messages %}{{ '(brief)' if m.content == 'short' }}"
        "{{ '(last)' if loop.last }}{{ m.content }}<eos>{% endfor %}"
    )
    found = chat_with(source).render(conversation_of([("m", chat("short", "s", "t", "a"))], {}))
    assert answers(found) == ["s<eos>", "a<eos>"]
