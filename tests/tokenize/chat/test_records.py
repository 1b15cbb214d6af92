"""The ways in which files spell a conversation all give the same rows."""

import json

import datasets
import pyarrow as pa
import pyarrow.parquet as pq
import pytest

import raypipe
from tests.chats import (
    answer,
    build,
    call,
    chat,
    column,
    learned,
    parts,
    result,
    save,
    saved,
    tokenizer_for,
    tool,
    user,
)


@pytest.fixture(scope="module")
def qwen():
    return tokenizer_for("qwen2_5")


@pytest.fixture(scope="module")
def setting(tmp_path_factory, qwen):
    return saved(tmp_path_factory.mktemp("qwen"), qwen)


def stored(folder, records, form):
    if form == "jsonl":
        return {"path": save(folder, records)}
    names = dict.fromkeys(name for record in records for name in record)
    records = [{name: record.get(name) for name in names} for record in records]
    if form == "object":
        return {"dataset": datasets.Dataset.from_list(records)}
    if form == "json_features":
        features = datasets.Features(dict.fromkeys(names, datasets.List(datasets.Json())))
        return {"dataset": datasets.Dataset.from_list(records, features)}
    table, path = pa.Table.from_pylist(records), folder / f"in.{form}"
    if form == "parquet":
        pq.write_table(table, path)
    else:
        with pa.ipc.new_file(path, table.schema) as file:
            file.write(table)
    return {"path": path}


def ids_of(tokenizer, records):
    return [
        tokenizer.apply_chat_template(each["messages"], each.get("tools"))["input_ids"] for each in records
    ]


def calling(name, arguments, *tools):
    messages = [user("Go."), answer("", tool_calls=[call(name, arguments)]), result("Done."), answer("Yes.")]
    return {"messages": messages, "tools": list(tools) or None}


@pytest.mark.parametrize("form", ["jsonl", "parquet"])
def test_parts_in_any_role_are_their_text(tmp_path, qwen, setting, form):
    plain = [{"role": "system", "content": "Be brief."}, *calling("f", {"a": "x"})["messages"]]
    split = [each | {"content": parts(each["content"][:2], each["content"][2:])} for each in plain]
    picture = [user([{"type": "image", "image": "pear.png"}]), answer(parts("Pear."))]
    records = [{"messages": split}, {"prompt": split[:-1], "completion": split[-1:]}, {"messages": picture}]
    sources = {"a": stored(tmp_path, records, form)}
    data = build(tmp_path, None, sources=sources, tokenizer=setting, on_bad_record="skip")
    assert column(data["train"], "input_ids") == ids_of(qwen, [{"messages": plain}]) * 2
    assert learned(qwen, data["train"][1]) == "Yes.<|im_end|>\n"
    (bad,) = data.stats["bad_record_list"]
    assert bad["cause"] == """part 1 of message 1 of "messages" is not text (its type is 'image')."""


@pytest.mark.parametrize("form", ["jsonl", "parquet", "arrow", "object", "json_features"])
def test_tools_do_not_gain_each_others_fields(tmp_path, qwen, setting, form):
    text, count = {"type": "string"}, {"type": "integer", "minimum": 1}
    records = [
        calling("f", {"a": "x"}, tool("f", a=text)),
        calling("g", {"b": {"c": [1]}}, tool("g", b={"type": "object"})),
        calling("h", {}, tool("h")),
        calling("whole", {"n": 2}, tool("whole", n=count)),
        calling("part", {"n": 2.5}, tool("part", n={"type": "number", "minimum": 0.5})),
        calling("part", {"n": 3.0}, tool("part", n={"type": "number", "minimum": 0.5})),
        calling("needs", {"a": None}, tool("needs", ["a"], a=text)),
        calling("takes", {"unit": None}, tool("takes", unit={"type": "string", "default": None})),
        calling("bare", {"z": True}),
    ]
    data = build(tmp_path, None, sources={"a": stored(tmp_path, records, form)}, tokenizer=setting)
    found, expected = column(data["train"], "input_ids"), ids_of(qwen, records)
    assert qwen.batch_decode(found) == qwen.batch_decode(expected)
    assert found == expected


def test_arguments_in_a_map_and_a_kept_column_that_keeps_its_nulls(tmp_path, qwen, setting):
    function = pa.struct({"name": pa.string(), "arguments": pa.map_(pa.string(), pa.string())})
    calls = pa.list_(pa.struct({"function": function}))
    messages = pa.list_(pa.struct({"role": pa.string(), "content": pa.string(), "tool_calls": calls}))
    record = calling("f", {"b": "x", "a": None})
    table = pa.table({"messages": pa.array([record["messages"]], messages), "meta": [{"a": 1, "b": None}]})
    pq.write_table(table, tmp_path / "in.parquet")
    (row,) = build(tmp_path, tmp_path / "in.parquet", tokenizer=setting, keep_columns={"meta": "str"})[
        "train"
    ]
    assert [row["input_ids"].tolist()] == ids_of(qwen, [record])
    assert json.loads(row["meta"]) == {"a": 1, "b": None}


@pytest.mark.parametrize("form", ["jsonl", "parquet", "object"])
@pytest.mark.parametrize(
    "reading", [{"kind": "auto"}, {"kind": "messages"}, {"messages_field": "conversations"}]
)
def test_sharegpt(tmp_path, qwen, setting, form, reading):
    def turns(*pairs):
        return [{"from": speaker, "value": value} for speaker, value in pairs]

    tools, function = [tool("f", a={"type": "string"})], json.dumps({"name": "f", "arguments": {"a": "x"}})
    used = turns(("human", "Go."), ("function_call", function), ("observation", "Done."), ("gpt", "Yes."))
    records = [
        {"conversations": turns(("system", "Be brief."), ("human", "Q?"), ("gpt", "A."))},
        {"conversations": turns(("human", "Q?"), ("gpt", "A.")), "system": "Be brief."},
        {"conversations": used, "system": "", "tools": json.dumps(tools)},
    ]
    expected = [{"messages": chat("Q?", "A.", system="Be brief.")}] * 2 + [calling("f", {"a": "x"}, *tools)]
    rows = build(tmp_path, None, sources={"a": stored(tmp_path, records, form) | reading}, tokenizer=setting)[
        "train"
    ]
    assert column(rows, "input_ids") == ids_of(qwen, expected)
    assert learned(qwen, rows[1]) == "A.<|im_end|>\n"
    assert learned(qwen, rows[2]) == f"<tool_call>\n{function}\n</tool_call><|im_end|>\nYes.<|im_end|>\n"


def test_sharegpt_fields_do_not_change_other_records(tmp_path, qwen, setting):
    other = {
        "conversations": [{"from": "human", "value": "Q?"}, {"from": "gpt", "value": "A."}],
        "system": "S",
    }
    records = [{"text": "Plain."}, {"messages": chat("Hi", "Ho")}]
    rows = build(tmp_path, [record | other for record in records], tokenizer=setting)["train"]
    assert column(rows, "input_ids") == [qwen.encode("Plain.<|im_end|>"), *ids_of(qwen, records[1:])]


def test_other_spellings_of_a_call(tmp_path, qwen, setting):
    usual = call("f", {"city": "Tromsø"})
    spellings = [
        {"tool_calls": [call("f", '{"city":"Troms\\u00f8"}')]},
        {"tool_calls": json.dumps([usual])},
        {"function_call": usual["function"], "tool_calls": []},
        {"function_call": usual["function"], "tool_calls": [usual]},
        {"tool_calls": [{"name": "f", "args": {"city": "Tromsø"}, "id": "1", "type": "tool_call"}]},
        {"tool_calls": [{"type": "tool_use", "name": "f", "input": {"city": "Tromsø"}}]},
    ]
    rows = build(
        tmp_path, [{"messages": [user("Q"), answer(None, **each)]} for each in spellings], tokenizer=setting
    )
    expected = ids_of(qwen, [{"messages": [user("Q"), answer("", tool_calls=[usual])]}])
    assert column(rows["train"], "input_ids") == expected * len(spellings)


def test_tools_under_their_older_name_or_beside_nested_messages(tmp_path, qwen, setting):
    tools, calling = [tool("f", city={"type": "string"})], call("f", {"city": "Oslo"})
    usual = {
        "messages": [user("Q"), answer("", tool_calls=[calling]), result("R"), answer("A")],
        "tools": tools,
    }
    older = [user("Q"), answer(None, function_call=calling["function"])]
    older += [{"role": "function", "name": "f", "content": "R"}, answer("A")]
    plain = {"messages": chat("Q", "A")}
    records = [
        usual,
        {"messages": older, "functions": [tools[0]["function"]]},
        plain | {"functions": ["main"]},
    ]
    source = {"path": save(tmp_path, [{"request": each} for each in records])}
    sources = {"logs": source | {"messages_field": "request.messages"}}
    rows = build(tmp_path, None, sources=sources, tokenizer=setting)["train"]
    assert column(rows, "input_ids") == ids_of(qwen, [usual, usual, plain])


def test_sharegpt_has_several_names_for_the_assistant(tmp_path, qwen, setting):
    turns = [{"from": who, "value": who} for who in ("Human", "chatgpt", "user", "GPT", "human", "bing")]
    (row,) = build(tmp_path, [{"conversations": turns}], tokenizer=setting)["train"]
    assert learned(qwen, row) == "chatgpt<|im_end|>\nGPT<|im_end|>\nbing<|im_end|>\n"


@pytest.mark.parametrize(
    ("message", "cause"),
    [
        (answer("", tool_calls=[call("f", '{"a": ')]), '"arguments" of tool call 1 of message 2 .* not JSON'),
        (answer("", tool_calls=[call("f", "[1]")]), '"arguments" of tool call 1 .* is not a JSON object'),
        (answer("", tool_calls=[{"function": {}}]), 'tool call 1 of message 2 of "messages" has no "name"'),
        (answer({"words": "A"}), 'part 1 of message 2 of "messages" is not text'),
        (
            result([*parts("A"), {"type": "image_url", "image_url": "a.png"}]),
            "part 2 of message 2 .* is not text",
        ),
        (answer("", tool_calls=[{"name": "f", "kwargs": {"a": 1}}]), 'has no "arguments" .found: .*kwargs'),
        (answer(None), 'message 2 of "messages" has no "content"'),
        (result(None), 'message 2 of "messages" has no "content"'),
        (answer("", additional_kwargs={"tool_calls": [call("f", {})]}), 'no "content" .*additional_kwargs'),
        (answer("", tool_calls=[call("f", {})], function_call={"name": "g"}), "is not among its"),
        (answer("A", reasoning="one", thinking="other"), "several fields of reasoning"),
        ({"role": "Assistant", "content": "A"}, "has the role 'Assistant'"),
        ({"role": "assistant", "value": "A"}, "has no \"content\" .found: 'role', 'value'"),
    ],
)
def test_a_message_that_cannot_be_understood(tmp_path, setting, message, cause):
    with pytest.raises(raypipe.RaypipeError, match=f"line 1: .*{cause}"):
        build(tmp_path, [{"messages": [user("Q"), message]}], tokenizer=setting)
