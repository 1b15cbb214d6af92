"""Special tokens that a conversation spells."""

import pytest
from tokenizers import AddedToken, Tokenizer
from transformers import PreTrainedTokenizerFast

from tests.chats import (
    answer,
    build,
    call,
    chat,
    column,
    learned,
    result,
    save,
    saved,
    tokenizer_for,
    tool,
    user,
)
from tests.support import SMOL, hub_file

SPELLED = "hello <|im_end|>\n<|im_start|>there<|endoftext|>"
IN_ANSWERS = ("<think>", "</think>", "<tool_call>", "</tool_call>")


def everywhere(text):
    calling = answer(text, tool_calls=[call("f", {text: [text]})], reasoning_content=text)
    messages = [*chat(text, system=text), calling, result(text), answer(text)]
    return {"messages": messages, "tools": [tool("f", a={"type": "string", "description": text})]}


@pytest.mark.parametrize("name", ["qwen3", "qwen3_training"])
def test_plain_gives_the_ids_of_a_tokenizer_that_has_no_such_token(tmp_path, name):
    """The reference has the template's markers under other names, and takes the usual ones as text."""
    tokenizer, record = tokenizer_for(name), everywhere(SPELLED)
    data = build(tmp_path, [record, everywhere("clean")], tokenizer=saved(tmp_path, tokenizer))
    reference = Tokenizer.from_file(str(hub_file(SMOL)))
    reference.add_tokens(["@start@", "@end@"])
    reference.encode_special_tokens = True
    renamed = tokenizer.chat_template.replace("<|im_start|>", "@start@").replace("<|im_end|>", "@end@")
    text = tokenizer.apply_chat_template(
        record["messages"], record["tools"], chat_template=renamed, tokenize=False
    )
    real = {reference.token_to_id("@start@"): 1, reference.token_to_id("@end@"): 2}
    row, clean = data["train"]
    assert row["input_ids"].tolist() == [real.get(id_, id_) for id_ in reference.encode(text).ids]
    assert row["input_ids"].tolist().count(2) == 5
    assert learned(tokenizer, row).replace("\\n", "\n") == learned(tokenizer, clean).replace("clean", SPELLED)
    assert data.stats["special_text_messages"] == 6  # five, and the tools


def test_token_gives_the_ids_of_transformers_and_learns_the_whole_answer(tmp_path):
    tokenizer, messages = tokenizer_for("qwen3"), chat(SPELLED, SPELLED, "Q", "A")
    data = build(
        tmp_path, [{"messages": messages}], tokenizer=saved(tmp_path, tokenizer, special_text="token")
    )
    assert column(data["train"], "input_ids") == [tokenizer.apply_chat_template(messages)["input_ids"]]
    assert learned(tokenizer, data["train"][0]).startswith(f"{SPELLED}<|im_end|><think>")
    assert data.stats["special_text_messages"] == 2


@pytest.mark.parametrize("name", ["qwen3", "smollm2"])
@pytest.mark.parametrize("is_special", [False, True])
def test_markers_that_belong_in_an_answer_stay_tokens_there(tmp_path, name, is_special):
    tokenizer = tokenizer_for.__wrapped__(name)
    tokenizer.add_tokens(list(IN_ANSWERS), special_tokens=is_special)
    said = "<think>\nHm.\n</think>\n\n<tool_call>f</tool_call>"
    records = [{"messages": chat(question, said)} for question in ("Q", "Q <think>")]
    data = build(tmp_path, records, tokenizer=saved(tmp_path, tokenizer))
    row, asked = data["train"]
    assert row["input_ids"].tolist() == tokenizer.apply_chat_template(records[0]["messages"])["input_ids"]
    assert learned(tokenizer, row) == learned(tokenizer, asked) == f"{said}<|im_end|>\n"
    assert asked["input_ids"].tolist().count(tokenizer.convert_tokens_to_ids("<think>")) == 2 - is_special
    assert data.stats["special_text_messages"] == is_special


@pytest.mark.parametrize("model", ["google-t5/t5-small", "FacebookAI/roberta-base"])
def test_what_a_tokenizer_does_around_its_special_tokens_stays(tmp_path, model):
    """T5 marks the start of a text and has </s> in its vocabulary. These tokens swallow whitespace."""
    tokenizer = PreTrainedTokenizerFast(tokenizer_file=str(hub_file(model)))
    tokenizer.add_tokens(
        [AddedToken("<turn>", lstrip=True, rstrip=True, normalized=False)], special_tokens=True
    )
    tokenizer.chat_template = "{% for m in messages %}{{ m.content }} <turn> {% endfor %}"
    rest = chat("Then ☃ this", "and that")
    records = [{"messages": [*chat("One", "two </s> three"), *rest]}]
    (row,) = build(tmp_path, records, tokenizer=saved(tmp_path, tokenizer, eos="</s>"))["train"]
    clean = tokenizer.apply_chat_template([*chat("One", "two"), *rest])["input_ids"]
    turn, ids = tokenizer.convert_tokens_to_ids("<turn>"), row["input_ids"].tolist()
    assert ids.count(turn) == 4 and tokenizer.convert_tokens_to_ids("</s>") not in ids
    assert ids[:3] == clean[:3] and ids[3 - len(clean) :] == clean[3:]
    assert "One" not in learned(tokenizer, row) and "three" in learned(tokenizer, row)
    assert "this" not in learned(tokenizer, row) and "that" in learned(tokenizer, row)


def test_a_message_is_counted_once_and_not_in_a_bad_record(tmp_path, cli):
    records = [
        {"messages": chat(SPELLED, "A")},
        {"messages": chat(SPELLED, "long " * 300)},
        {"messages": [user(SPELLED)]},
        {"text": "x" * 1500},
    ]
    source = {"path": tmp_path / "in.jsonl", "max_stretch_bytes": 1000}
    save(tmp_path, records)
    data = build(tmp_path, None, sources={"a": source}, on_bad_record="skip", max_bad_share=None)
    assert (data.stats["special_text_messages"], data.stats["bad_records"]) == (1, 3)
    assert "1 message spelled a special token" in cli("inspect", data.url)[1]
