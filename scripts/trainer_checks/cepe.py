"""CEPE's dataset classes and collators on the cepe preset, and its tokenizer on the passages."""

import contextlib
import gc
import io
import json
import runpy
import sys
from collections.abc import Callable, Iterator
from functools import partial
from importlib.metadata import version
from pathlib import Path
from typing import Any

import torch
import transformers
from torch.utils.data import DataLoader

from trainer_checks import report
from trainer_checks.report import require

EXPECTED = json.loads(Path(report.EXPECTED).read_text())
CONFIG, ROWS = EXPECTED["config"], EXPECTED["rows"]
CONTEXTS, CONTEXT_SIZE = 4, 8  # the prefix, in several contexts as in a real run


def tokenizer() -> Any:
    found: Any = transformers.LlamaTokenizer("tokenizer.model", legacy=False)
    found.add_special_tokens({"mask_token": "[MASK]"})
    found.pad_token = found.eos_token
    return found


def collated(make: Callable[[], Any], collator: Any) -> dict[str, torch.Tensor]:
    """All the batches of a dataset, joined."""
    gc.collect()  # mosaicml-streaming refuses a folder that an earlier dataset still holds
    with contextlib.redirect_stdout(io.StringIO()):
        batches = list(DataLoader(make(), batch_size=4, collate_fn=collator, num_workers=2))
    joined = {key: torch.cat([batch[key] for batch in batches]) for key in batches[0]}
    require(joined["input_ids"].dtype == joined["labels"].dtype == torch.int64, "ids or labels are not int64")
    return joined


def combined(code: Any, role: str, collator: str, **changes: Any) -> dict[str, torch.Tensor]:
    """With the settings that the build printed."""
    settings = {key: CONFIG[key] for key in ("chunk_size", "num_context", "context_size")} | changes
    settings |= {"domains": CONFIG[f"{role}_domains"], "tokenizer": tokenizer()}
    return collated(
        partial(code["CombineStreamingDataset"], CONFIG[f"{role}_file"], **settings), code[collator]()
    )


def contexts(code: Any, role: str, split: str, **changes: Any) -> str:
    batch = combined(code, role, "ContextDataCollator", **changes)
    rows = torch.cat([batch["encoder_input_ids"].flatten(1), batch["input_ids"]], dim=1)
    require(rows.tolist() == ROWS[split], f"the encoder's and decoder's ids are not the rows of {split}")
    require(batch["labels"].equal(batch["input_ids"]), "the labels are not the decoder's ids")
    shapes = [tuple(batch[key].shape[1:]) for key in ("encoder_input_ids", "input_ids")]
    domains = len(CONFIG[f"{role}_domains"].split(","))
    return f"{len(rows)} stored rows of {domains} domains, as {shapes[0]} for the encoder and {shapes[1]}"


def in_decoder(code: Any) -> str:
    batch = combined(code, "train", "ContextDataCollator", load_strategy="put_in_decoder")
    require(batch["input_ids"].tolist() == ROWS["train"], "the decoder's ids are not the rows of train")
    return f"{len(ROWS['train'])} stored rows, whole"


def replug(code: Any) -> str:
    batch = combined(
        code, "validation", "ReplugDataCollator", num_context=CONTEXTS, context_size=CONTEXT_SIZE
    )
    starts = range(0, prefix := CONTEXTS * CONTEXT_SIZE, CONTEXT_SIZE)
    expected = [[row[at : at + CONTEXT_SIZE] + row[prefix:] for at in starts] for row in ROWS["test"]]
    require(batch["input_ids"].tolist() == expected, "the ids are not each context before the row's target")
    return f"{len(expected)} stored rows, each with {CONTEXTS} contexts"


def masked(code: Any) -> str:
    own = code["MLMDataCollator"](tokenizer=tokenizer(), mlm_probability=0.3)
    # Trainer puts the same wrapper around it, since no model takes the column `domain`.
    collator = transformers.trainer_utils.RemoveColumnsCollator(
        own, ["input_ids", "attention_mask", "labels"]
    )
    domains, size = CONFIG["train_domains"].split(","), CONFIG["chunk_size"]
    batch = collated(partial(code["MLMDataset"], CONFIG["train_file"], domains, size), collator)
    is_masked = batch["labels"] >= 0
    rows = torch.where(is_masked, batch["labels"], batch["input_ids"]).tolist()
    require(
        rows == [row[-size:] for row in ROWS["train"]], "with the masking undone, the ids are not the rows"
    )
    require(is_masked.any(), "no token is masked")
    return f"{len(rows)} stored rows, {is_masked.float().mean():.0%} of their tokens masked"


def read_passages() -> Iterator[dict[str, Any]]:
    for file in Path("tokens/passages/retrieval").glob("*/*.jsonl"):
        yield from map(json.loads, file.read_bytes().splitlines())


def passages(checkout: Path) -> str:
    theirs = runpy.run_path(str(checkout / "data/llama_tokenizer.py"))["Tokenizer"]("tokenizer.model")
    found = list(read_passages())
    rows = sorted(each["contents_token_ids"] + each["neighbor_token_ids"] for each in found)
    require(rows == sorted(ROWS["retrieval"]), "the passages' ids are not the rows of retrieval")
    require(len({each["id"] for each in found}) == len(found), "two passages have the same id")
    for each in found:
        for field in ("contents", "neighbor"):
            is_same = each[field] == theirs.decode(each[f"{field}_token_ids"])
            require(is_same, f"{field} of {each['id']} is not what CEPE's tokenizer decodes")
    return f"{len(found)} stored rows, with the text that CEPE's tokenizer decodes"


def checks(checkout: Path) -> dict[str, Callable[[], str]]:
    code = runpy.run_path(str(checkout / "data.py"))
    several = {"num_context": CONTEXTS, "context_size": CONTEXT_SIZE, "mask_prob": 0.3, "mask_seq_prob": 0.1}
    return {
        "CombineStreamingDataset, train": partial(contexts, code, "train", "train"),
        "CombineStreamingDataset, validation": partial(contexts, code, "validation", "test"),
        "CombineStreamingDataset, masked contexts": partial(contexts, code, "train", "train", **several),
        "CombineStreamingDataset, put_in_decoder": partial(in_decoder, code),
        "ReplugDataCollator": partial(replug, code),
        "MLMDataset and MLMDataCollator": partial(masked, code),
        "retrieval passages": partial(passages, checkout),
    }


if __name__ == "__main__":
    packages = ("torch", "mosaicml-streaming", "transformers", "numpy")
    print(", ".join(f"{name} {version(name)}" for name in packages), flush=True)
    report.run(checks(Path(sys.argv[1])), sys.argv[2])
