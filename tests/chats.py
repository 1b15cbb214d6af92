"""Conversations, and the chat templates that come with TRL, each on a real tokenizer."""

import json
import re
from datetime import date
from functools import cache
from importlib.util import find_spec
from pathlib import Path

from transformers import PreTrainedTokenizerFast

import raypipe
from tests.support import SMOL, write

TEMPLATES = Path(find_spec("trl").origin).with_name("chat_templates")
NAMES = sorted(path.stem for path in TEMPLATES.glob("*.jinja"))
UNPACKED = {"strategy": "none"}
DAY = date(2026, 1, 31)

_MARKER = re.compile(
    r"<\|[\w:.-]+\|?>|<\w+\|>|<｜[^<>\s｜]+｜>|<(?:start|end)_of_\w+>|\[/?[A-Z_]{4,}\]|\[gMASK\]|<sop>|</?s>"
    r"|</?(?:assistant|user|system)>"
)


def source_of(name):
    """With a fixed date, which transformers would take from the clock."""
    source = (TEMPLATES / f"{name}.jinja").read_text()
    return re.sub(r"strftime_now\((['\"])(.*?)\1\)", lambda call: repr(DAY.strftime(call[2])), source)


def markers_of(name):
    return sorted(set(_MARKER.findall(source_of(name))))


@cache
def tokenizer_for(name, *more_markers):
    """SmolLM2's tokenizer with a template and its markers."""
    tokenizer = PreTrainedTokenizerFast.from_pretrained(SMOL)
    tokenizer.add_tokens([*markers_of(name), *more_markers], special_tokens=True)
    tokenizer.chat_template = source_of(name)
    return tokenizer


def user(content):
    return {"role": "user", "content": content}


def answer(content, **fields):
    return {"role": "assistant", "content": content, **fields}


def result(content, id_="call00001"):
    return {"role": "tool", "content": content, "tool_call_id": id_}


def call(name, arguments, id_="call00001"):
    return {"id": id_, "type": "function", "function": {"name": name, "arguments": arguments}}


def tool(name, required=(), **properties):
    parameters = {"type": "object", "properties": properties, "required": list(required)}
    return {
        "type": "function",
        "function": {"name": name, "description": "Looks up.", "parameters": parameters},
    }


def parts(*texts):
    return [{"type": "text", "text": text} for text in texts]


def chat(*contents, system=None):
    turns = [(user, answer)[at % 2](text) for at, text in enumerate(contents)]
    return [{"role": "system", "content": system}] * bool(system) + turns


def save(folder, records):
    return write(folder / "in.jsonl", "".join(json.dumps(record) + "\n" for record in records).encode())


def build(folder, inputs, **settings):
    settings = {"tokenizer": SMOL, "preset": "trl", "packing": UNPACKED, "executor": "in_process", **settings}
    inputs = save(folder, inputs) if isinstance(inputs, list) else inputs
    return raypipe.build(inputs, folder / "out", progress=False, **settings)


def saved(folder, tokenizer, **settings):
    """The `tokenizer` setting for one of transformers."""
    tokenizer.save_pretrained(folder / "tokenizer")
    return {"name": folder / "tokenizer", "chat_date": DAY.isoformat(), **settings}


def column(rows, name):
    return [[int(value) for value in row[name]] for row in rows]


def learned(tokenizer, row):
    assert all(label in (-100, id_) for label, id_ in zip(row["labels"], row["input_ids"], strict=True))
    return tokenizer.decode([label for label in row["labels"] if label != -100])
