"""Time `raypipe build` beside its peers, with each kind of tokenizer. docs/benchmarks.md gives the method."""

import argparse
import json
import shutil
import statistics
import sys
import tempfile
from collections import defaultdict
from dataclasses import dataclass, field
from pathlib import Path

import fsspec
from build_run import job_for, on_running_ray
from inputs import BPE, HUB, UNIGRAM, library_file, size_of, tokenizer_for, write_sample
from measuring import CORES, Run, header, parse, row, run, save_chart, script, spread
from stores import minio

PEERS = ("datatrove", "datasets + TRL", "Ray Data")
WITH_START_UP = ("GPT-2", "ModernBERT")
NAMES = (*WITH_START_UP, BPE, UNIGRAM, "BERT", "T5", "XLM-R", "SmolLM2")
SAMPLE_BYTES = 40_000_000


@dataclass
class Case:
    runs: list[Run] = field(default_factory=list)
    peers: dict[str, list[float]] = field(default_factory=lambda: defaultdict(list))  # MB/s


class Race:
    def __init__(self, corpus: Path, files: list[Path], folder: Path, peer_python: str) -> None:
        self._corpus, self._files, self._folder, self._peer_python = corpus, files, folder, peer_python
        self._sample, self._output = folder / "sample", folder / "output"
        self.corpus_mb = size_of(files) / 1e6
        self.sample_mb = write_sample(files, self._sample, SAMPLE_BYTES) / 1e6
        self.cases: dict[str, Case] = {}
        self.on_minio: list[tuple[float, float]] = []  # seconds, and the server's CPU seconds

    def heat(self, name: str) -> None:
        """After the first, only the fastest peer runs."""
        tokenizer = tokenizer_for(name, self._files, self._folder)
        job = job_for(self._corpus / "**/*.jsonl", self._output, tokenizer)
        case = self.cases.setdefault(name, Case())
        case.runs.append(on_running_ray(job))
        shutil.rmtree(self._output)
        if name == "GPT-2":
            self._through_minio()
        if name in WITH_START_UP:
            (config := self._folder / "job.yaml").write_text(json.dumps(job | {"ray": {"address": "local"}}))
            whole = run([sys.executable, "-m", "raypipe", "build", "--config", config, "--json"])
            self.cases.setdefault(f"{name}, with start-up", Case(peers=case.peers)).runs.append(whole)
            shutil.rmtree(self._output)
        for peer in [fastest(case)] if case.peers else PEERS if name in HUB else ["sentencepiece"]:
            case.peers[peer].append(self.sample_mb / self._seconds(peer, name, library_file(name, tokenizer)))
        print(f"{name}: {self.rates(case)[-1]:.1f} MB/s, peers {dict(case.peers)}", file=sys.stderr)

    def _seconds(self, peer: str, name: str, file: str) -> float:
        command = script("peers.py", peer, self._sample, self._output, file)
        if peer == "datatrove":
            arguments = (self._sample, self._output, file, HUB[name][1], CORES)
            command = [self._peer_python, *script("datatrove_peer.py", *arguments)[1:]]
        done = run(command, RAYON_NUM_THREADS="1")
        shutil.rmtree(self._output, ignore_errors=True)
        return done.result["seconds"]

    def _through_minio(self) -> None:
        with tempfile.TemporaryDirectory() as folder, minio(Path(folder)) as (options, server):
            store = fsspec.filesystem("s3", **options)
            store.mkdir("bench")
            for number, file in enumerate(self._files):
                store.put_file(file, f"bench/in/{number:05}.jsonl")
            before = sum(server.cpu_times()[:2])
            done = on_running_ray(job_for("s3://bench/in", "s3://bench/out", storage_options=options))
            self.on_minio.append((done.seconds, sum(server.cpu_times()[:2]) - before))

    def rates(self, case: Case) -> list[float]:
        return [self.corpus_mb / each.seconds for each in case.runs]

    def ratios(self, case: Case) -> list[float]:
        return [a / b for a, b in zip(self.rates(case), case.peers[fastest(case)], strict=True)]


def fastest(case: Case) -> str:
    return max(case.peers, key=lambda peer: case.peers[peer][0])


def report(race: Race) -> None:
    print(f"{CORES} cores; raypipe on {race.corpus_mb:,.0f} MB and its peers on {race.sample_mb:.0f} MB")
    peers = (*PEERS, "sentencepiece")
    header("MB/s", "engine", "raypipe", *peers, "times the fastest", "largest process, GB", "fill")
    for name, case in race.cases.items():
        stats, peak = case.runs[0].result, max(each.peak_bytes for each in case.runs)
        theirs = (
            f"{statistics.median(rates):.2f}" if (rates := case.peers.get(peer)) else "" for peer in peers
        )
        cells = (spread(race.ratios(case), 2), f"{peak / 1e9:.2f}", f"{stats['fill']:.2%}")
        row(name, stats["engine"], spread(race.rates(case)), *theirs, *cells)
    stages = ("load_tokenizer", "read", "tokenize", "pack", "write")
    header("Workers' seconds", *stages, "build, by the clock")
    for name, case in race.cases.items():
        sums = (
            statistics.median(each.result["run"]["unit_stages"][at] for each in case.runs) for at in stages
        )
        row(name, *(f"{seconds:.1f}" for seconds in sums), spread([each.seconds for each in case.runs]))
    if race.on_minio:
        pairs = list(zip(race.cases["GPT-2"].runs, race.on_minio, strict=True))
        whole = [100 * local.seconds / seconds for local, (seconds, _) in pairs]
        aside = [100 * local.seconds / (seconds - cpu / CORES) for local, (seconds, cpu) in pairs]
        print(f"\nMinIO in and out, % of local speed: {spread(whole, 0)}; its CPU aside: {spread(aside, 0)}")


def draw(race: Race, path: Path) -> None:
    from matplotlib.figure import Figure
    from matplotlib.ticker import LogLocator

    axes = (figure := Figure((7.6, 4.2), layout="constrained")).subplots()
    for name, case in race.cases.items():
        ours, theirs = statistics.median(race.rates(case)), statistics.median(case.peers[fastest(case)])
        axes.plot([theirs, ours], [name, name], color="lightgrey", zorder=0)
        label, place = (
            f"{statistics.median(race.ratios(case)):.1f}×",
            (max(ours, theirs), len(axes.lines) - 1),
        )
        axes.annotate(label, place, (8, 0), textcoords="offset points", va="center")
    for runner, marker in zip(("raypipe", *PEERS, "sentencepiece"), "osD^v", strict=True):
        own = {
            name: statistics.median(rates)
            for name, case in race.cases.items()
            if (rates := race.rates(case) if runner == "raypipe" else case.peers.get(runner))
        }
        axes.scatter(list(own.values()), list(own), marker=marker, label=runner)
    axes.set(xscale="log", xlabel=f"MB of JSONL a second, on {CORES} cores")
    axes.margins(x=0.18)
    axes.minorticks_off()
    axes.xaxis.set_major_locator(LogLocator(subs=(1, 2, 5)))
    axes.invert_yaxis()
    axes.xaxis.set_major_formatter("{x:g}")
    figure.legend(loc="outside upper center", ncols=5, frameon=False)
    save_chart(figure, path)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--peer-python", required=True, help="a Python that has datatrove")
    parser.add_argument("--tokenizers", nargs="+", choices=NAMES, default=NAMES)
    parser.add_argument("--chart", type=Path, default=Path("build/speed.svg"))
    arguments, files = parse(parser)
    with tempfile.TemporaryDirectory() as folder:
        race = Race(arguments.corpus, files, Path(folder), arguments.peer_python)
        for name in [*arguments.tokenizers] * arguments.rounds:
            race.heat(name)
    report(race)
    draw(race, arguments.chart)


if __name__ == "__main__":
    main()
