"""Compare the Gopher steps' verdicts with datatrove's, and find why they differ. See docs/gopher.md."""

import argparse
import itertools
import json
import tempfile
from collections import Counter
from dataclasses import dataclass, replace

import pyarrow as pa
from gopher_readings import KINDS, Reading
from inputs import size_of, texts_of
from measuring import header, parse, row, run, script

from raypipe.pipeline.steps.gopher_quality import GopherQuality
from raypipe.pipeline.steps.gopher_repetition import GopherRepetition

STEPS = {"gopher_quality": GopherQuality, "gopher_repetition": GopherRepetition}
UNEXPLAINED = "unexplained"


@dataclass(frozen=True)
class Verdict:
    folder: str
    step: str
    ours: bool  # kept
    theirs: bool
    kind: str | None  # of the difference


def kind_of(reading: Reading, step: str, ours: bool) -> str:
    """Adopts datatrove's terms one by one, and names the one after which the verdict stays theirs."""
    kinds = KINDS[step]
    kept = [replace(reading, switches=kinds[:count]).keeps(step) for count in range(len(kinds) + 1)]
    if kept[0] != ours or kept[-1] == ours:
        return UNEXPLAINED
    return [kind for kind, before in zip(kinds, kept, strict=False) if before == ours][-1]


def compare(folder: str, texts: list[str], peer_python: str) -> list[Verdict]:
    dropped = {}
    for name, step in STEPS.items():
        drops = step(step.Settings(), name, name).drops(pa.array(texts, pa.large_string()))
        dropped[name] = set(drops.indices.tolist())
    with tempfile.NamedTemporaryFile("w") as file:
        for index, text in enumerate(texts):
            kept = {name: index not in dropped[name] for name in STEPS}
            print(json.dumps({"text": text, "kept": kept}), file=file, flush=True)
        peer = run([peer_python, *script("gopher_peer.py", file.name)[1:]]).result
    punctuation, verdicts = frozenset(peer["punctuation"]), []
    for (index, result), name in itertools.product(enumerate(peer["results"]), STEPS):
        ours, theirs = index not in dropped[name], result["kept"][name]
        reading = Reading(texts[index], result["tokens"], punctuation, ())
        kind = None if ours == theirs else kind_of(reading, name, ours)
        verdicts.append(Verdict(folder, name, ours, theirs, kind))
    return verdicts


def report(step: str, verdicts: list[Verdict]) -> None:
    header(step, "documents", "raypipe keeps", "datatrove keeps", "same verdict")
    for folder, group in itertools.groupby(verdicts, lambda verdict: verdict.folder):
        flags = [(each.ours, each.theirs, each.ours == each.theirs) for each in group]
        shares = (sum(column) / len(flags) for column in zip(*flags, strict=True))
        row(folder, f"{len(flags):,}", *(f"{share:.1%}" for share in shares))
    header("Difference", "only raypipe keeps", "only datatrove keeps")
    counts = Counter((each.kind, each.ours) for each in verdicts)
    for kind in (*KINDS[step], UNEXPLAINED):
        row(kind, f"{counts[kind, True]:,}", f"{counts[kind, False]:,}")


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--peer-python", required=True, help="a Python that has datatrove and spacy")
    parser.add_argument("--megabytes", type=float, default=5, help="about so much is taken of each folder")
    arguments, files = parse(parser, rounds=False)
    verdicts = []
    for folder in dict.fromkeys(file.parent for file in files):
        own = [file for file in files if file.parent == folder]
        every = max(1, round(size_of(own) / (arguments.megabytes * 1e6)))
        if texts := [text for text in texts_of(own, every) if text]:
            verdicts += compare(folder.name, texts, arguments.peer_python)
    for step in STEPS:
        report(step, [verdict for verdict in verdicts if verdict.step == step])


if __name__ == "__main__":
    main()
