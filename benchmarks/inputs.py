"""Samples of a corpus, and the tokenizers that the benchmarks run. No document is used twice in one."""

import contextlib
import json
from collections.abc import Iterator
from pathlib import Path

from huggingface_hub import hf_hub_download
from measuring import CORES, TOKENIZER
from sentencepiece import SentencePieceTrainer

# Each with the token that ends a document.
HUB = {
    "GPT-2": (TOKENIZER, "<|endoftext|>"),
    "ModernBERT": ("answerdotai/ModernBERT-base", "[SEP]"),
    "BERT": ("google-bert/bert-base-uncased", "[SEP]"),
    "T5": ("google-t5/t5-small", "</s>"),
    "XLM-R": ("FacebookAI/xlm-roberta-base", "</s>"),
    "SmolLM2": ("HuggingFaceTB/SmolLM2-135M-Instruct", "<|im_end|>"),
}
BPE, UNIGRAM = "SentencePiece BPE", "SentencePiece unigram"

_LONGEST_LINE = 1_000_000  # pyarrow's JSON reader, and so two of the peers, refuse longer ones


def size_of(files: list[Path]) -> int:
    return sum(file.stat().st_size for file in files)


def lines_of(files: list[Path], every: int = 1) -> Iterator[bytes]:
    for file in files:
        with file.open("rb") as lines:
            for number, line in enumerate(lines):
                if number % every == every // 2:
                    yield line.rstrip(b"\n") + b"\n"


def texts_of(files: list[Path], every: int = 1) -> Iterator[str]:
    return (json.loads(line)["text"] for line in lines_of(files, every))


def write_sample(files: list[Path], folder: Path, size: float) -> int:
    """Every n-th document, dealt out to an equal file for each core. Returns the bytes written."""
    folder.mkdir()
    with contextlib.ExitStack() as stack:
        outputs = [stack.enter_context(open(folder / f"{part}.jsonl", "wb")) for part in range(CORES)]
        for line in lines_of(files, max(1, int(size_of(files) / size))):
            if len(line) <= _LONGEST_LINE:
                min(outputs, key=lambda output: output.tell()).write(line)
        return sum(output.tell() for output in outputs)


def tokenizer_for(name: str, files: list[Path], folder: Path) -> str:
    """As raypipe is given it."""
    if name in HUB:
        return HUB[name][0]
    if name == UNIGRAM:
        return hf_hub_download(HUB["T5"][0], "spiece.model")
    if not (model := folder / "llama2.model").exists():  # Llama 2's own is gated, so this has its settings
        every = max(1, size_of(files) // 20_000_000)
        with model.open("wb") as file:
            SentencePieceTrainer.train(
                sentence_iterator=(line for text in texts_of(files, every) for line in text.split("\n")),
                model_writer=file,
                model_type="bpe",
                vocab_size=32_000,
                hard_vocab_limit=False,
                byte_fallback=True,
                split_digits=True,
                allow_whitespace_only_pieces=True,
                normalization_rule_name="identity",
                remove_extra_whitespaces=False,
                character_coverage=0.99995,
                minloglevel=2,
            )
    return str(model)


def library_file(name: str, tokenizer: str) -> str:
    """As the tokenizer's own library is given it."""
    return hf_hub_download(tokenizer, "tokenizer.json") if name in HUB else tokenizer
