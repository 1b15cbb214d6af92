"""Near dedup against brute force, on each folder of a corpus. docs/benchmarks.md gives the method."""

import argparse
import json
import random
import re
import tempfile
from collections import Counter, defaultdict
from collections.abc import Iterator
from pathlib import Path

from inputs import texts_of
from measuring import TOKENIZER, header, parse, row

import raypipe

_ORIGINALS, _CHARACTERS = 1500, 10_000
_UNSPACED = "\u0e00-\u109f\u1780-\u17ff\u3001-\u312f\u3190-\u9fff"
_WORD = re.compile(f"[{_UNSPACED}]|[^\\s{_UNSPACED}]+")


def with_edits(originals: list[str], chance: random.Random) -> Iterator[str]:
    """Each text, and two copies in which some words are replaced, added or cut."""
    yield from originals
    for text in originals * 2:
        words = _WORD.findall(text)
        for _ in range(max(1, round(len(words) * chance.choice([0.001, 0.003, 0.01, 0.03, 0.07])))):
            at = chance.choice([0, len(words), *chance.choices(range(len(words) + 1), k=4)])
            words[at : at + chance.randrange(2)] = chance.choices(words or ["x"], k=chance.randrange(2))
        yield re.sub(f" ?([{_UNSPACED}]) ?", r"\1", " ".join(words))


def similarities(texts: list[str]) -> dict[tuple[int, int], float]:
    """Of every pair that shares a 5-gram."""
    holders, sizes, found = defaultdict[tuple[str, ...], list[int]](list), [], {}
    for later, text in enumerate(texts):
        words = _WORD.findall(text.lower())
        own = set(zip(*(words[at:] for at in range(5)), strict=False))
        sizes.append(len(own))
        for earlier, shared in Counter(other for ngram in own for other in holders[ngram]).items():
            found[earlier, later] = shared / (sizes[earlier] + len(own) - shared)
        for ngram in own:
            holders[ngram].append(later)
    return found


def compare(name: str, candidates: list[str]) -> None:
    chance = random.Random(0)
    texts = list(
        dict.fromkeys(with_edits(chance.sample(candidates, min(_ORIGINALS, len(candidates))), chance))
    )
    with tempfile.TemporaryDirectory() as folder:
        lines = (json.dumps({"id": number, "text": text}) + "\n" for number, text in enumerate(texts))
        (inputs := Path(folder, "in.jsonl")).write_text("".join(lines))
        job = {
            "sources": {"own": {"path": inputs, "id_field": "id"}},
            "dedup": "near",
            "executor": "in_process",
        }
        data = raypipe.build(output=f"{folder}/out", tokenizer=TOKENIZER, config=job, progress=False)
        removed = {
            int(each["id"]): int(each["match"]) for each in data.removed(reason="duplicate").to_pylist()
        }
    assert removed.keys().isdisjoint(removed.values())
    pairs = similarities(texts)
    close = [pair for pair, similarity in pairs.items() if similarity >= 0.9]
    caught = sum(not removed.keys().isdisjoint(pair) for pair in close) / len(close)
    checked = [pairs.get((match, own), 0) for own, match in removed.items()]
    far = sum(0.4 <= similarity <= 0.6 for similarity in pairs.values())
    wrong = sum(similarity <= 0.6 for similarity in checked)
    row(name, f"{len(texts):,}", f"{len(close):,}", f"{caught:.2%}", f"{far:,}", wrong, f"{min(checked):.2f}")


def unspaced_lines(text: str) -> str:
    """Those that are mostly in a script without spaces."""
    lines = [] if text.isascii() else text.split("\n")
    return "\n".join(line for line in lines if len(re.findall(f"[{_UNSPACED}]", line)) > len(line) / 2)


def main() -> None:
    _, files = parse(argparse.ArgumentParser(description=__doc__), rounds=False)
    columns = (
        "documents",
        "pairs at 0.9 or more",
        "removed",
        "pairs at 0.4 to 0.6",
        "removed at 0.6 or less",
    )
    header("", *columns, "lowest similarity removed")
    unspaced: list[str] = []
    for folder in sorted({file.parent for file in files}):
        texts = [text[:_CHARACTERS] for text in texts_of([file for file in files if file.parent == folder])]
        unspaced += filter(None, map(unspaced_lines, texts))
        compare(folder.name, texts)
    if unspaced:
        compare("without spaces", unspaced)


if __name__ == "__main__":
    main()
