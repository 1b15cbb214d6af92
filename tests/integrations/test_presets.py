"""Each preset through its consumer's reader, with the config that the summary gives."""

import json
import shlex
import sys
import textwrap
from collections import Counter
from itertools import chain
from pathlib import Path

import datasets
import pytest
import yaml
from tokenizers import Tokenizer

import raypipe
from tests import library
from tests.library import document, tiny_model
from tests.support import (
    GPT2,
    REPOSITORY,
    SMOL,
    as_lists,
    environment,
    gpt2_documents,
    hub_file,
    jsonl,
    on_two_ranks,
    pieces,
    run,
    write,
    write_jsonl,
    zstd,
)

MODERNBERT = "answerdotai/ModernBERT-base"
# Each row as mosaicml-streaming gives it, with the type of each value.
READ = """
import json, sys
from streaming import Stream, StreamingDataset
rows = StreamingDataset(streams=[Stream(**stream) for stream in json.loads(sys.argv[1])], batch_size=1)
def typed(value):
    return [str(value.dtype), value.tolist()] if hasattr(value, "dtype") else [type(value).__name__, value]
print(json.dumps([{name: typed(value) for name, value in rows[at].items()} for at in range(rows.size)]))
"""


def streamed(*streams):
    """The types of the columns, and the rows."""
    result = run(environment(".venv-mosaic") / "python", "-c", READ, json.dumps(streams))
    assert result.returncode == 0, result.stderr
    rows = json.loads(result.stdout)
    return {name: kind for name, (kind, _) in rows[0].items()}, [
        {n: v for n, (_, v) in row.items()} for row in rows
    ]


def pasted(cli, data):
    """The config from the summary. The card has the same, with PATH for the folder."""
    config = cli("inspect", data.url)[1].partition("\nFor ")[2].partition(":\n\n")[2]
    card = (data._store.root / "README.md").read().decode().rpartition("\nFor ")[2].partition(":\n\n")[2]
    assert "PATH" in card
    if "://" not in data.url and shlex.quote(data.url) == data.url:
        assert textwrap.dedent(card).replace("PATH", data.url) == config
    return config


def example(name, folder):
    text = (REPOSITORY / "jobs" / name).read_text()
    return yaml.safe_load(
        text.replace("s3://raw", f"{folder}/raw").replace("s3://tokens", f"{folder}/tokens")
    )


@pytest.fixture
def modernbert(tmp_path, texts):
    write(tmp_path / "raw/web/a.jsonl.zst", zstd(jsonl(texts)))
    config = example("modernbert.yaml", tmp_path) | {"keep_columns": ["id"]}
    return raypipe.build(config=config, seq_len=128, progress=False)


def test_modernbert_pieces_have_both_ends_and_lose_no_token(modernbert, texts, cli):
    reference = Tokenizer.from_file(hub_file(MODERNBERT))
    reference.encode_special_tokens = True
    reference.enable_truncation(128)  # it cuts the overflow into pieces with special tokens of their own
    results = [reference.encode(text) for text in texts]
    expected = [
        (number, piece.ids) for number, each in enumerate(results) for piece in (each, *each.overflowing)
    ]
    rows = [(row["id"], row["input_ids"].tolist()) for split in modernbert.values() for row in split]
    assert sorted(rows, key=lambda row: row[0]) == expected and len(rows) > len(texts) + 50
    assert modernbert.stats["special_tokens"] == 2 * len(rows)
    config = yaml.safe_load(pasted(cli, modernbert))
    loader = raypipe.build_text_dataloader(config["train_loader"], config["tokenizer_name"], 4, 2)
    assert sum(batch["attention_mask"].sum() for batch in loader) == modernbert["train"].lengths.sum()


@pytest.mark.full
def test_modernbert_through_streaming(modernbert, cli):
    settings = yaml.safe_load(pasted(cli, modernbert))["train_loader"]["dataset"]
    types, rows = streamed({key: settings[key] for key in ("local", "split")})
    assert types == {"input_ids": "int64", "seq_lengths": "list", "length": "int", "id": "int"}
    assert as_lists(rows) == as_lists(modernbert["train"])
    assert max(row["length"] for row in rows) == settings["max_seq_len"]


@pytest.fixture
def foundry(tmp_path, corpus):
    return raypipe.build(
        corpus, tmp_path / "out", tokenizer=GPT2, seq_len=64, preset="llm-foundry", progress=False
    )


def test_llm_foundry_rows_are_all_full(foundry, texts):
    tokens = list(chain(*gpt2_documents(texts)))
    rows = [
        row for batch in raypipe.dataloader(foundry, batch_size=50) for row in batch["input_ids"].tolist()
    ]
    assert rows == [tokens[at : at + 64] for at in range(0, len(tokens) - 63, 64)]
    assert foundry.stats["dropped_tokens"]["tail"] == len(tokens) % 64


@pytest.mark.full
def test_llm_foundry_through_streaming(foundry, cli):
    settings = yaml.safe_load(pasted(cli, foundry))["train_loader"]["dataset"]
    types, rows = streamed({key: settings[key] for key in ("local", "split")})
    assert types == {"tokens": "int32", "seq_lengths": "list", "length": "int"}
    assert [row["tokens"] for row in rows] == [row["input_ids"].tolist() for row in foundry["train"]]


@pytest.fixture
def cepe(cluster, tmp_path):
    """The example on Ray, with its sizes scaled down."""
    config = example("cepe.yaml", tmp_path)
    for at, source in enumerate(config["sources"].values()):
        numbers = range(10 + 500 * at, 510 + 500 * at)
        write_jsonl(tmp_path / source["path"] / "a.jsonl", map(library.text, numbers))
    config["packing"] |= {"seq_len": 16, "prefix_len": 8, "stride": 8}
    config["splits"]["retrieval"]["packing"] |= {"seq_len": 8, "prefix_len": 4, "stride": 4, "min_tokens": 4}
    for split, rows in {"train": 400, "test": 4, "retrieval": 200}.items():
        config["splits"][split]["rows"] = rows
    return raypipe.build(
        config=config, tokenizer=library.save_tokenizer(tmp_path / "tokenizer"), progress=False
    )


def test_the_cepe_example(cepe):
    weights = {"arxiv": 10, "book": 18, "c4-rp": 60, "cc": 268, "github": 18, "stackexchange": 8, "wiki": 18}
    assert {name: own["rows"] for name, own in cepe.stats["mix"]["train"].items()} == weights
    assert [len(cepe[split]) for split in ("train", "test", "retrieval")] == [400, 4, 200]
    assert set(cepe["train"].lengths) == {16} and any(len(row["seq_lengths"]) > 1 for row in cepe["train"])
    documents = [document(number) for number in range(10, 3510)]
    pairs = {tuple(ids[at : at + 8]) for ids in documents for at in range(0, len(ids) - 4, 4)}
    assert {tuple(ids) for ids in pieces(cepe["retrieval"])} <= pairs
    opened = [
        {ids[1] for ids in pieces(split) if ids[0] == library.CLS and ids[1:]} for split in cepe.values()
    ]
    assert sum(map(len, opened)) == len(set().union(*opened))


@pytest.mark.full
def test_cepe_through_streaming(cepe, cli):
    config = yaml.safe_load(pasted(cli, cepe))
    domains = config["train_domains"].split(",")
    types, rows = streamed(*({"local": f"{config['train_file']}/{domain}"} for domain in domains))
    assert types == {
        "token_ids": "int32",
        "prev_token_ids": "int32",
        "domain": "str",
        "seq_lengths": "list",
        "length": "int",
    }
    assert [row["prev_token_ids"] + row["token_ids"] for row in rows] == [
        r["input_ids"].tolist() for r in cepe["train"]
    ]
    assert {(len(row["prev_token_ids"]), len(row["token_ids"])) for row in rows} == {
        (config["num_context"] * config["context_size"], config["chunk_size"])
    }
    assert Counter(row["domain"] for row in rows) == {
        n: own["rows"] for n, own in cepe.stats["mix"]["train"].items()
    }


@pytest.fixture
def chats(tmp_path):
    def turns(number):
        return [{"role": "user", "content": "Which?"}, {"role": "assistant", "content": f"<{number}>"}]

    lines = [json.dumps({"messages": turns(number)}) for number in range(100)]
    write(tmp_path / "raw/chats/a.jsonl", "\n".join(lines).encode())
    write(
        tmp_path / "raw/questions/a.csv",
        b"question,answer\n" + b"".join(b"Which? ,<%d>\n" % n for n in range(100, 120)),
    )
    return raypipe.build(config=example("chat.yaml", tmp_path), seq_len=200, progress=False)


SFT = """
import sys, torch, raypipe
from transformers import AutoTokenizer
from trl import SFTTrainer
from trl import SFTConfig as Config
from tests.library import tiny_model
folder, rank = sys.argv[1], int(sys.argv[2])
torch.distributed.init_process_group("gloo", f"file://{{folder}}/meeting", rank=rank, world_size=2)
class SFTTrainer(raypipe.TrainerMixin, SFTTrainer): pass
def SFTConfig(_, **stored):
    stored.update(num_train_epochs=1, per_device_train_batch_size=3, save_strategy="no")
    return Config(folder, use_cpu=True, bf16=False, **stored)
def note(_, __, given):
    learned.extend(given["labels"][given["labels"] >= 0].tolist())
model, learned = tiny_model(49152), []
model.register_forward_pre_hook(note, with_kwargs=True)
{config}
trainer.train()
open(f"{{folder}}/{{rank}}.txt", "w").write(trainer.processing_class.decode(learned))
"""


def answers_in(text):
    return sorted(text.replace("\n", "").replace(" ", "").split("<|im_end|>")[:-1])


def stored_answers(data):
    labels = [int(label) for row in data["train"] for label in row["labels"] if label >= 0]
    answers = answers_in(Tokenizer.from_file(hub_file(SMOL)).decode(labels, skip_special_tokens=False))
    assert 110 < len(set(answers)) == len(answers) and set(answers) <= {
        f"<{number}>" for number in range(120)
    }
    return answers


def test_sft_trainer_learns_each_answer_of_the_chat_example_once(chats, cli, tmp_path):
    from transformers import AutoTokenizer
    from trl import SFTConfig, SFTTrainer

    def on_cpu(_, **stored):
        return SFTConfig(
            tmp_path / "run", use_cpu=True, bf16=False, num_train_epochs=1, save_strategy="no", **stored
        )

    def note(_, __, given):
        learned.extend(given["labels"][given["labels"] >= 0].tolist())
        starts.append(int((given["position_ids"] == 0).sum()))

    learned, starts, model = [], [], tiny_model(49152)
    model.register_forward_pre_hook(note, with_kwargs=True)
    names = {
        "raypipe": raypipe,
        "SFTTrainer": SFTTrainer,
        "SFTConfig": on_cpu,
        "AutoTokenizer": AutoTokenizer,
        "model": model,
    }
    exec(pasted(cli, chats), names)
    names["trainer"].train()
    assert answers_in(names["trainer"].processing_class.decode(learned)) == stored_answers(chats)
    assert sum(starts) >= chats.stats["splits"]["train"]["documents"] > 3 * len(chats["train"])


@pytest.mark.full
def test_the_same_on_two_processes(chats, cli, tmp_path):
    on_two_ranks(sys.executable, "-c", SFT.format(config=pasted(cli, chats)), tmp_path)
    learned = "".join((tmp_path / f"{rank}.txt").read_text() for rank in range(2))
    assert answers_in(learned) == stored_answers(chats)


def test_megatrons_own_reader_and_writer(tmp_path):
    import torch
    from megatron.core.datasets.indexed_dataset import IndexedDataset, IndexedDatasetBuilder

    wide = library.save_tokenizer(tmp_path / "wide", range(5, 70_000))
    for folder, settings in {
        "a": {"preset": "megatron"},
        "c": {"formats": "megatron", "tokenizer": wide},
    }.items():
        library.build(tmp_path / folder, {"web": range(10, 70), "books": range(200, 220)}, **settings)
        root = tmp_path / folder / "out/megatron/train"
        prefixes = [root / name for name in (root / "prefixes.txt").read_text().split()]
        shards = [IndexedDataset(str(prefix)) for prefix in prefixes]
        expected = [document(number) for number in (*range(200, 220), *range(10, 70))]
        assert [shard[at].tolist() for shard in shards for at in range(len(shard))] == expected
        assert shards[0].index.dtype.__name__ == ("int32" if "tokenizer" in settings else "uint16")
        builder = IndexedDatasetBuilder(str(tmp_path / "theirs.bin"), shards[0].index.dtype)
        for ids in expected[: len(shards[0])]:
            builder.add_document(torch.tensor(ids), [len(ids)])
        builder.finalize(str(tmp_path / "theirs.idx"))
        for extension in (".bin", ".idx"):
            assert (
                prefixes[0].with_suffix(extension).read_bytes()
                == (tmp_path / f"theirs{extension}").read_bytes()
            )


def test_megatrons_format_alone_is_enough_for_raypipe(tmp_path, cli):
    sources, packing = {"web": range(10, 70)}, {"seq_len": 40}
    expected = as_lists(library.build(tmp_path / "plain", sources, packing=packing)["train"])
    data = library.build(tmp_path, sources, packing=packing, formats="megatron")
    assert as_lists(data["train"]) == as_lists(data["train"].to_hf()) == expected
    assert library.numbers(raypipe.dataloader(data)) == [ids[1] for ids in pieces(expected)]
    index = next((tmp_path / "out/megatron/train/web").glob("*.idx"))
    index.write_bytes(index.read_bytes()[::-1])
    assert cli("verify", data.url)[0] == 1
    library.build(tmp_path, sources, packing=packing, formats="megatron")
    assert cli("verify", data.url)[0] == 0
    library.build(tmp_path, sources, packing=packing, rebuild=True)
    assert cli("gc", data.url, "--keep", 1, "--yes")[0] == cli("verify", data.url)[0] == 0
    assert not [path for path in (tmp_path / "out/megatron").rglob("*") if path.is_file()]


def test_a_presets_parquet_loads_under_its_names(tmp_path):
    data = library.build(
        tmp_path, {"web": range(10, 70)}, preset="cepe", packing={"seq_len": 8}, formats=["mds", "parquet"]
    )
    row = datasets.load_dataset(data.url, split="train")[0]
    assert row["prev_token_ids"] + row["token_ids"] == data["train"][0]["input_ids"].tolist()
    assert (len(row["token_ids"]), row["domain"]) == (4, "web")


@pytest.mark.parametrize(
    ("settings", "message"),
    [
        ({"preset": "modernbert", "packing": {"strategy": "best_fit"}}, "needs packing.strategy: none"),
        ({"preset": "modernbert", "mds": {"compression": "zstd"}}, "without compression"),
        ({"preset": "megatron", "formats": "mds"}, "needs megatron among the formats"),
        ({"preset": "cepe", "packing": {"prefix_len": 0}}, "prefix_len above 0"),
        ({"preset": "cepe", "packing": {}, "keep_columns": "domain"}, 'the column name "domain"'),
        ({"preset": "foundry"}, "'llm-foundry'"),
    ],
)
def test_settings_that_a_consumer_could_not_read_are_refused(no_tasks, tmp_path, settings, message):
    with pytest.raises(raypipe.ConfigError, match=message):
        library.build(tmp_path, {"web": range(10, 12)}, **settings)


def passages_of(url):
    files = sorted(Path(url).glob("passages/retrieval/*/*.jsonl"))
    return [json.loads(line) for file in files for line in file.read_bytes().splitlines()]


RETRIEVAL = {"preset": "cepe", "packing": {"seq_len": 8}, "splits": {"train": 0.5, "retrieval": 0.5}}


def test_cepes_retrieval_split_has_its_text(build, corpus, tmp_path):
    data = build(corpus, **RETRIEVAL)
    found, tokenizer = passages_of(data.url), Tokenizer.from_file(hub_file(GPT2))
    rows = [each["contents_token_ids"] + each["neighbor_token_ids"] for each in found]
    assert rows == [row["input_ids"].tolist() for row in data["retrieval"]]
    assert len({each["id"] for each in found}) == len(rows) > 100
    for each in found:
        assert each["contents"] == tokenizer.decode(each["contents_token_ids"])
        assert each["neighbor"] == tokenizer.decode(each["neighbor_token_ids"])
    assert not (tmp_path / "out/passages/train").exists() and raypipe.verify(data).ok
    raypipe.export(data, tmp_path / "copy")
    assert passages_of(tmp_path / "copy") == found
    assert raypipe.plan(corpus, tmp_path / "new", tokenizer=GPT2, **RETRIEVAL).output_bytes > 0

    next(tmp_path.glob("out/passages/*/*/*")).unlink()
    assert build(corpus, **RETRIEVAL).stats.run["status"] == "repaired" and passages_of(data.url) == found
    build(corpus, **RETRIEVAL, formats="mds", rebuild=True)
    assert raypipe.gc(data.url, keep=1, yes=True).versions == [1] and not passages_of(data.url)


def test_a_cepe_dataset_without_passages_stays_so_until_it_asks_for_them(build, corpus):
    build(corpus, **RETRIEVAL, formats="mds")
    assert build(corpus, **RETRIEVAL).stats.run["status"] == "up_to_date"
    assert passages_of(build(corpus, **RETRIEVAL, formats=["mds", "passages"], rebuild=True).url)
    for settings, message in [
        ({"formats": "passages"}, "Add mds"),
        ({"formats": ["mds", "passages"]}, "has none"),
    ]:
        with pytest.raises(raypipe.ConfigError, match=message):
            build(corpus, **settings)
