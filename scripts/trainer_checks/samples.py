"""A small dataset for each trainer, built from its example job, and the file that the checks read."""

import json
import subprocess
import sys
from collections.abc import Sequence
from pathlib import Path
from typing import Any

import sentencepiece
import yaml

import raypipe
from raypipe.display import consumer_config
from trainer_checks.report import EXPECTED

JOBS = Path(__file__).resolve().parents[2] / "jobs"


def modernbert(work: Path) -> None:
    texts, job = _texts(work), yaml.safe_load((JOBS / "modernbert.yaml").read_text())
    # One row more than two batches, so that the last step of an evaluation leaves a second rank without any.
    held_out = [" ".join(text.split()[:15]) for text in texts[-33:]]
    job["sources"] = {
        "web": _source(work, "web", texts[:100]),
        "held": _source(work, "held", held_out) | {"into": "validation"},
    }
    job["splits"], job["packing"]["seq_len"] = {"train": 1}, 64
    _build(work, job)


def cepe(work: Path) -> None:
    texts, job = _texts(work), yaml.safe_load((JOBS / "cepe.yaml").read_text())
    texts += [f"{text} Ünïcödé, 漢字 and 🙂." for text in texts[:200]]
    # Llama 2's tokenizer is gated, so this is one of the same kind.
    sentencepiece.SentencePieceTrainer.train(
        sentence_iterator=iter(texts[:1000]),
        model_prefix=str(work / "tokenizer"),
        vocab_size=2000,
        model_type="bpe",
        byte_fallback=True,
        normalization_rule_name="identity",
        remove_extra_whitespaces=False,
        minloglevel=2,
    )
    job["tokenizer"] = str(work / "tokenizer.model")
    for at, (name, source) in enumerate(job["sources"].items()):
        source |= _source(work, name, texts[at :: len(job["sources"])])
    job["packing"] |= {"seq_len": 64, "prefix_len": 32, "stride": 32}
    splits = job["splits"]
    splits["retrieval"]["packing"] |= {"seq_len": 32, "prefix_len": 16, "stride": 16, "min_tokens": 16}
    # The quota of test is so small that some domains get no row.
    for name, share, rows in (("test", 0.1, 10), ("train", 0.4, 200), ("retrieval", 0.5, 400)):
        splits[name] |= {"share": share, "rows": rows}
    _build(work, job)


def _texts(work: Path) -> list[str]:
    """Distinct docstrings of Python's library, long enough that masking chooses some token of each."""
    subprocess.run([sys.executable, JOBS / "sample_text.py", work / "text"], check=True, capture_output=True)
    lines = (line for file in sorted((work / "text").iterdir()) for line in file.read_text().splitlines())
    texts = (json.loads(line)["text"] for line in lines)
    return list(dict.fromkeys(text for text in texts if len(text.split()) >= 20))


def _source(work: Path, name: str, texts: Sequence[str]) -> dict[str, Any]:
    (file := work / f"{name}.jsonl").write_text("".join(json.dumps({"text": text}) + "\n" for text in texts))
    return {"path": str(file)}


def _build(work: Path, job: dict[str, Any]) -> None:
    job |= {"output": str(work / "tokens"), "executor": "in_process"}
    data = raypipe.build(config=job, progress=False)
    printed = consumer_config(data.url, data.stats)
    assert printed
    rows = {name: [row["input_ids"].tolist() for row in split] for name, split in data.items()}
    (work / EXPECTED).write_text(json.dumps({"config": yaml.safe_load(printed[1]), "rows": rows}))
