"""Conversations and completions, against transformers and the chat templates that come with TRL."""

import json
import shutil
from itertools import accumulate, pairwise

import datasets
import pyarrow as pa
import pyarrow.parquet as pq
import pytest
from transformers import AutoTokenizer, PreTrainedTokenizerFast

import raypipe
from tests.chats import TEMPLATES, build, chat, column, learned, save
from tests.library import tiny_model
from tests.support import AWKWARD_TEXTS, GPT2, SMOL, gpt2_documents, hub_file, write

CHATS = [
    chat("What is 2+2?", "4"),
    chat("Say: yes", "yes", "Again: yes", "yes", system="Be brief."),
    chat("Code?", "def f():\n    return  12\n\nDone"),
    *(chat(text, f"You said {text.strip()}.") for text in AWKWARD_TEXTS if "<|endoftext|>" not in text),
]


@pytest.fixture(scope="module")
def tokenizer():
    """From tokenizer.json as it is. AutoTokenizer would leave out its rule for digits."""
    return PreTrainedTokenizerFast.from_pretrained(SMOL)


@pytest.mark.parametrize("form", ["jsonl", "parquet", "object", "csv"])
def test_ids_are_those_of_apply_chat_template_and_only_answers_are_learned(tmp_path, tokenizer, form):
    inputs = records = [{"messages": messages} for messages in CHATS]
    if form == "parquet":
        pq.write_table(pa.Table.from_pylist(records), inputs := tmp_path / "in.parquet")
    elif form == "object":
        inputs = datasets.Dataset.from_list(records)
    elif form == "csv":
        datasets.Dataset.from_dict({"messages": list(map(json.dumps, CHATS))}).to_csv(
            inputs := tmp_path / "in.csv"
        )
    rows = datasets.load_dataset(build(tmp_path, inputs).url, split="train")
    assert column(rows, "input_ids") == tokenizer.apply_chat_template(CHATS)["input_ids"]
    assert [learned(tokenizer, row) for row in rows] == [
        "".join(f"{turn['content']}<|im_end|>\n" for turn in messages if turn["role"] == "assistant")
        for messages in CHATS
    ]


def test_a_tokenizer_that_transformers_saved(tmp_path):
    saved = AutoTokenizer.from_pretrained(SMOL)
    saved.save_pretrained(tmp_path / "saved")
    data = build(tmp_path, [{"messages": messages} for messages in CHATS], tokenizer=tmp_path / "saved")
    assert column(data["train"], "input_ids") == saved.apply_chat_template(CHATS)["input_ids"]


@pytest.mark.parametrize(
    "name", ["llama3", "qwen2_5", "qwen3", "qwen3_training", "gemma", "phi3", "deepseekv3"]
)
def test_other_models_templates(tmp_path, name):
    """Qwen 3 and Phi-3 write the last turn otherwise than the rest, and the `training` one marks answers."""
    tokenizer, template = PreTrainedTokenizerFast.from_pretrained(SMOL), TEMPLATES / f"{name}.jinja"
    tokenizer.add_special_tokens(
        {"additional_special_tokens": ["<|end|>", "<|eot_id|>", "<end_of_turn>", "<｜end▁of▁sentence｜>"]}
    )
    tokenizer.chat_template = template.read_text()
    tokenizer.save_pretrained(tmp_path / "tokenizer")
    messages = chat("QUESTION alpha", "alpha", "QUESTION again", "beta", "QUESTION last", "gamma")
    (row,) = build(tmp_path, [{"messages": messages}], tokenizer=tmp_path / "tokenizer")["train"]
    expected = tokenizer.apply_chat_template(messages, return_assistant_tokens_mask="training" in name)
    assert row["input_ids"].tolist() == expected["input_ids"]
    answers = learned(tokenizer, row)
    assert [answers.count(word) for word in ("alpha", "beta", "gamma", "QUESTION", "user")] == [1, 1, 1, 0, 0]
    assert (
        sum(label in tokenizer.all_special_ids for label in row["labels"].tolist()) >= 3
    )  # it learns to stop
    if "training" in name:
        assert (row["labels"] != -100).tolist() == expected["assistant_masks"]


def test_tools_variables_and_the_date_reach_the_template(tmp_path, tokenizer):
    template = TEMPLATES / "qwen3.jinja"
    tools = [{"type": "function", "function": {"name": "añadir", "description": "a < b"}}]
    call = {
        "role": "assistant",
        "content": None,
        "tool_calls": [{"function": {"name": "añadir", "arguments": {}}}],
    }
    messages = [
        *chat("Add"),
        call,
        {"role": "tool", "content": "SEVEN"},
        {"role": "assistant", "content": "7"},
    ]
    record = {"messages": messages, "tools": tools}
    (row,) = build(tmp_path, [record], tokenizer={"name": SMOL, "chat_template": template})["train"]
    expected = tokenizer.apply_chat_template(messages, tools, chat_template=template.read_text())
    assert row["input_ids"].tolist() == expected["input_ids"]
    assert "<tool_call>" in learned(tokenizer, row) and "SEVEN" not in learned(tokenizer, row)

    dated = write(
        tmp_path / "dated.jinja", b"{{ strftime_now('%d %b') }} {{ mood }}" + tokenizer.chat_template.encode()
    )
    records, settings = (
        [{"messages": CHATS[0], "chat_template_kwargs": {"mood": "calm"}}],
        {"name": SMOL, "chat_template": dated},
    )
    with pytest.raises(raypipe.RaypipeError, match=r"Set tokenizer\.chat_date"):
        build(tmp_path / "dated", records, tokenizer=settings)
    (row,) = build(tmp_path / "dated", records, tokenizer=settings | {"chat_date": "2026-01-31"})["train"]
    assert tokenizer.decode(row["input_ids"]).startswith("31 Jan calm<|im_start|>")


def test_prompts_completions_and_texts_give_what_trl_itself_prepares(tmp_path, tokenizer):
    from trl import SFTConfig, SFTTrainer

    kinds = [
        [
            {"prompt": "The sky is", "completion": " blue."},
            {"prompt": "A wo", "completion": "rd  12"},
            {"prompt": "Nothing", "completion": ""},
        ],
        [{"prompt": messages[:-1], "completion": messages[-1:]} for messages in CHATS[:3]],
        [{"text": "Plain text."}],
    ]
    expected, args = [], SFTConfig(tmp_path / "run", use_cpu=True, report_to=[])
    for records in kinds:
        trainer = SFTTrainer(
            tiny_model(len(tokenizer)),
            args,
            None,
            datasets.Dataset.from_list(records),
            processing_class=tokenizer,
        )
        expected += trainer.train_dataset
    rows = build(tmp_path, [record for records in kinds for record in records])["train"]
    assert column(rows, "input_ids") == column(expected, "input_ids")
    assert column(rows, "labels") == column(expected, "labels")


@pytest.mark.parametrize("special_text", ["plain", "token"])
def test_a_completion_after_a_bos_without_the_preset(tmp_path, special_text):
    source = {
        "path": save(tmp_path, [{"q": "One two", "a": " three"}]),
        "prompt_field": "q",
        "completion_field": "a",
    }
    tokenizer = {"name": GPT2, "bos": True, "special_text": special_text}
    (row,) = build(tmp_path, None, preset=None, sources={"a": source}, tokenizer=tokenizer)["train"]
    (ids,) = gpt2_documents(["One two three"])
    assert (row["input_ids"].tolist(), row["labels"].tolist()) == ([50256, *ids], [-100] * 3 + ids[2:])


@pytest.mark.parametrize("stored_first", [False, True])
def test_a_conversation_is_packed_whole_or_dropped_while_a_text_is_split(
    tmp_path, tokenizer, cli, stored_first
):
    inputs = [{"messages": m} for m in [*CHATS, chat("Long?", "word " * 200)]] + [{"text": "text " * 200}]
    if stored_first:
        inputs = build(tmp_path / "whole", inputs, formats=["parquet", "mds"]).url
    data = build(tmp_path, inputs, packing={"seq_len": 160}, formats=["parquet", "mds"])
    found = [
        {name: row[name][start:stop].tolist() for name in ("input_ids", "labels")}
        for row in data["train"]
        for start, stop in pairwise(accumulate(row["seq_lengths"], initial=0))
    ]
    chats = [piece for piece in found if -100 in piece["labels"]]
    assert sorted(column(chats, "input_ids")) == sorted(tokenizer.apply_chat_template(CHATS)["input_ids"])
    assert all("user\n" not in learned(tokenizer, piece) for piece in chats)
    assert (len(found) - len(chats), data.stats["dropped_documents"]["overflow"]) == (2, 1)
    assert len(data["train"]) < len(CHATS) and "never split" in cli("inspect", data.url)[1]
    assert cli("verify", data.url)[0] == 0
    for row, batch in zip(data["train"], raypipe.dataloader(data), strict=True):
        row["labels"][list(accumulate(row["seq_lengths"][:-1], initial=0))] = -100
        assert batch["labels"][0].tolist() == row["labels"].tolist() + [-100] * (160 - row["length"])


def test_an_empty_prompt(tmp_path):
    (row,) = build(tmp_path, [{"prompt": "", "completion": "One two"}], tokenizer=GPT2)["train"]
    assert row["labels"].tolist() == [-100, *gpt2_documents(["One two"])[0][1:]]


def test_truncating_adds_no_false_stop_and_leaves_no_row_without_an_answer(tmp_path, tokenizer):
    records = [{"prompt": "Go", "completion": " on" * 20}, {"prompt": "no " * 20, "completion": "room"}]
    data = build(tmp_path, records, packing={"seq_len": 5, "overflow": "truncate"})
    assert [learned(tokenizer, row) for row in data["train"]] == [" on" * 4]
    assert (data.stats["truncated_documents"], data.stats["dropped_documents"]["overflow"]) == (1, 1)


@pytest.mark.parametrize(
    ("record", "cause"),
    [
        (
            {"dialogue": []},
            r'no field "prompt" and "completion" or "messages" or "text" or "conversations" \(found: dialog',
        ),
        (
            {"messages": [{"speaker": "human", "value": "Hi"}]},
            'message 1 of "messages" has no "role" or "from" .found: \'speaker\'',
        ),
        ({"messages": "Hi"}, "nor such a list as JSON in a string"),
        ({"messages": chat("Hi")}, "teaches nothing"),
        ({"messages": chat("Hi", 7)}, "the chat template refused it"),
        ({"messages": chat("Hi", "\ud800")}, "lone surrogate"),
        ({"prompt": "Hi", "completion": 7}, '"completion" holds a number'),
    ],
)
def test_a_bad_conversation_is_named_or_counted(tmp_path, record, cause):
    records = [{"messages": CHATS[0]}, record, {"messages": None}, {"messages": []}]
    with pytest.raises(raypipe.RaypipeError, match=f"in.jsonl, line 2: .*{cause}"):
        build(tmp_path, records)
    stats = build(tmp_path, records, on_bad_record="skip").stats
    assert (stats["rows"], stats["bad_records"], sum(stats["dropped_documents"].values())) == (1, 1, 2)


def test_a_template_cannot_leave_its_sandbox(tmp_path):
    attempt = "{{ cycler.__init__.__globals__.os.mkdir(%r) }}" % str(tmp_path / "escaped")  # noqa: UP031
    tokenizer = {"name": SMOL, "chat_template": write(tmp_path / "t.jinja", attempt.encode())}
    with pytest.raises(raypipe.RaypipeError, match="is unsafe"):
        build(tmp_path, [{"messages": CHATS[0]}], tokenizer=tokenizer, on_bad_record="skip")
    assert not (tmp_path / "escaped").exists()


def test_a_changed_template_is_another_recipe(tmp_path, tokenizer):
    (folder := tmp_path / "tokenizer").mkdir()
    for name in ("tokenizer.json", "tokenizer_config.json"):
        shutil.copy(hub_file(SMOL, name), folder)
    inputs = save(tmp_path, [{"messages": CHATS[0]}])
    build(tmp_path, inputs, tokenizer=folder)
    write(folder / "chat_template.jinja", tokenizer.chat_template.replace("helpful", "terse").encode())
    with pytest.raises(raypipe.ConfigError, match="the chat template was"):
        build(tmp_path, inputs, tokenizer=folder)


@pytest.mark.parametrize(
    ("settings", "message"),
    [
        ({"tokenizer": GPT2}, "has no chat template"),
        ({"packing": {"strategy": "concat"}}, "never split"),
        ({"formats": "megatron"}, "no labels"),
        ({"preset": "modernbert"}, "trains on whole rows"),
    ],
)
def test_what_conversations_do_not_go_with(tmp_path, no_tasks, settings, message):
    sources = {"a": {"path": save(tmp_path, [{"messages": CHATS[0]}]), "kind": "messages"}}
    with pytest.raises(raypipe.ConfigError, match=message):
        build(tmp_path, None, **{"preset": None, "sources": sources, **settings})
