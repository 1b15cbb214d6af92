"""Megatron's prefixes, through its own dataset builder and with the arguments as a shell expands them."""

import argparse
import itertools
import os
import random
import shutil
import sys
from collections import Counter
from pathlib import Path
from types import SimpleNamespace

import fsspec
import pytest

import raypipe
from raypipe.manifest import prefixes
from raypipe.manifest.records import StoredFile
from raypipe.storage import Location, chunked
from tests import faults, library
from tests.library import CLS, document
from tests.support import run, write_jsonl

SEQ_LENGTH = 32
WEB = range(10, 410)


@pytest.fixture(autouse=True)
def trainer(tmp_path, monkeypatch):
    """One rank, in a folder of its own."""
    import torch

    monkeypatch.chdir(tmp_path)
    torch.distributed.init_process_group("gloo", store=torch.distributed.HashStore(), rank=0, world_size=1)
    yield
    torch.distributed.destroy_process_group()


@pytest.fixture
def small_prefixes(monkeypatch):
    """A few shards make a prefix, which is written in parts."""
    monkeypatch.setattr(prefixes, "MIN_BYTES", 1000)
    monkeypatch.setattr(chunked, "PART_BYTES", 500)


def build(folder, sources=None, **settings):
    return library.build(folder, sources or {"web": WEB}, preset="megatron", **settings)


def printed(cli, place, *options):
    status, summary, errors = cli("inspect", place, *options)
    assert status == 0, errors
    return summary.partition("For Megatron's arguments:\n\n")[2]


def blended(text, sizes):
    """The training and validation sets. The flags are used as in Megatron-LM's pretrain_gpt.py."""
    from megatron.core.datasets.blended_megatron_dataset_builder import BlendedMegatronDatasetBuilder
    from megatron.core.datasets.gpt_dataset import GPTDataset, GPTDatasetConfig
    from megatron.core.datasets.utils import get_blend_from_list

    path = f"{Path(sys.executable).parent}:{os.environ['PATH']}"
    setup = "IFS=$'\\n'\n" if "first run: IFS=$'\\n'" in text else ""
    shell = run("bash", "-c", f"{setup}printf '%s\\n' {text}", env={"PATH": path})
    assert (shell.returncode, shell.stderr) == (0, "")
    parser = argparse.ArgumentParser(allow_abbrev=False)
    for flag in ("train-data-path", "valid-data-path"):
        parser.add_argument(f"--{flag}", nargs="*")
    for flag in ("tokenizer-type", "tokenizer-model", "data-cache-path", "object-storage-cache-path"):
        parser.add_argument(f"--{flag}")
    parser.add_argument("--no-mmap-bin-files", action="store_false", dest="mmap_bin_files")
    given = parser.parse_args(shell.stdout.splitlines())
    config = GPTDatasetConfig(
        random_seed=1,
        sequence_length=SEQ_LENGTH,
        blend_per_split=[*map(get_blend_from_list, (given.train_data_path, given.valid_data_path)), None],
        path_to_cache=given.data_cache_path,
        mmap_bin_files=given.mmap_bin_files,
        object_storage_cache_path=given.object_storage_cache_path,
        tokenizer=SimpleNamespace(vocab_size=library.VOCABULARY, eod=library.SEP, unique_identifiers={}),
        reset_position_ids=False,
        reset_attention_mask=False,
        eod_mask_loss=False,
        create_attention_mask=False,
    )
    return BlendedMegatronDatasetBuilder(GPTDataset, [*sizes, 0], lambda: True, config).build()[:2]


def seen(samples):
    """How often each document begins. What follows its beginning must be its own tokens."""
    counts = Counter()
    for at in range(len(samples)):
        sample = samples[at]
        ids = [*sample["tokens"].tolist(), int(sample["labels"][-1])]
        for start in (start for start in range(SEQ_LENGTH) if ids[start] == CLS):
            expected = document(ids[start + 1])[: len(ids) - start]
            assert ids[start : start + len(expected)] == expected
            counts[ids[start + 1]] += 1
    return counts


def assert_trains(text, numbers, epochs=3):
    """Each document comes once an epoch. A prefix's last epoch may end a sample or two early or late."""
    size = epochs * sum(len(document(number)) for number in numbers) // SEQ_LENGTH
    samples = blended(text, [size, 1])[0]
    counts = seen(samples)
    assert len(samples) >= size and counts.keys() == set(numbers)
    assert set(counts.values()) <= {epochs - 1, epochs, epochs + 1}
    assert Counter(counts.values())[epochs] > 0.85 * len(numbers)


def listed(folder, split="train"):
    root = folder / "megatron" / split
    return [root / name for name in (root / "prefixes.txt").read_text().splitlines()]


def rows_in(paths):
    from megatron.core.datasets.indexed_dataset import IndexedDataset

    readers = [IndexedDataset(str(path)) for path in paths]
    return [reader[at].tolist() for reader in readers for at in range(len(reader))]


def joined(folder):
    return {path: path.stat().st_ino for path in folder.glob("megatron/*/.joined/*")}


def flip(path, at=-1):
    data = bytearray(path.read_bytes())
    data[at] ^= 1
    path.write_bytes(data)


@pytest.mark.parametrize("several", [False, True])
def test_a_night_with_one_short_line(tmp_path, cli, request, several):
    if several:
        request.getfixturevalue("small_prefixes")
    build(tmp_path)
    short = next(number for number in itertools.count(500) if len(document(number)) == 3)
    data = build(tmp_path, {"web": [short]})
    assert data.stats["shards"] > 10 and (len(listed(tmp_path / "out")) > 1) == several
    assert_trains(printed(cli, data.url), [*WEB, short])


def test_a_validation_split_shorter_than_a_sample(tmp_path, cli):
    data = build(tmp_path, splits={"train": 0.997, "validation": 0.003})
    held_out = {int(row["input_ids"][1]) for row in data["validation"]}
    tokens = sum(len(document(number)) for number in held_out)
    assert 0 < tokens <= SEQ_LENGTH
    text = printed(cli, data.url)
    assert f"# The split validation has only {tokens} tokens." in text
    assert seen(blended(text, [1, 20])[1]).keys() == held_out
    assert_trains(text, set(WEB) - held_out)


def test_many_small_units_of_several_sources_keep_their_mix(tmp_path, cli, small_prefixes):
    sources = {"books": range(10, 13), "code": range(20, 90), "web": range(100, 400)}
    data = build(tmp_path / "a 'b'$", sources, per_file=2, unit_bytes=1000)
    paths, numbers = listed(Path(data.url)), list(itertools.chain(*sources.values()))
    assert data.stats["shards"] > 25 and 1 < len(paths) < 10
    assert rows_in(paths) == list(map(document, numbers))
    assert_trains(printed(cli, data.url), numbers)


def test_quotas_and_a_validation_split_of_several_prefixes(tmp_path, cli, small_prefixes):
    splits = {"train": {"share": 0.5, "rows": 300}, "validation": {"share": 0.5, "rows": 300}}
    data = build(tmp_path, {"web": range(10, 810)}, splits=splits)
    train, held_out = ({int(row["input_ids"][1]) for row in data[split]} for split in splits)
    assert len(train) == len(held_out) == 300 and len(listed(tmp_path / "out", "validation")) > 1
    assert_trains(printed(cli, data.url), train)
    assert seen(blended(printed(cli, data.url), [1, 400])[1]).keys() == held_out


def test_joined_files_are_those_that_megatron_merges(tmp_path, monkeypatch):
    from megatron.core.datasets.indexed_dataset import IndexedDataset, IndexedDatasetBuilder

    monkeypatch.setattr(chunked, "PART_BYTES", 500)
    monkeypatch.setattr("raypipe.formats.megatron._CHUNK_ROWS", 50)
    data = build(tmp_path)
    shards = [str(tmp_path / "out" / shard.megatron.path)[:-4] for _, shard in data._version.splits["train"]]
    builder = IndexedDatasetBuilder("theirs.bin", IndexedDataset(shards[0]).index.dtype)
    for shard in shards:
        builder.add_index(shard)
    builder.finalize("theirs.idx")
    [ours] = listed(tmp_path / "out")
    for extension in (".bin", ".idx"):
        assert ours.with_suffix(extension).read_bytes() == Path(f"theirs{extension}").read_bytes()


def test_one_shard_is_not_copied(tmp_path, cli):
    data = build(tmp_path, per_file=400)
    assert not joined(tmp_path / "out")
    assert_trains(printed(cli, data.url), WEB)


def test_at_a_terabyte_prefixes_are_large_and_a_new_shard_changes_few():
    def groups(files):
        bounds = itertools.pairwise([0, *prefixes._cuts(files), len(files)])
        return {tuple(files[start:stop]) for start, stop in bounds}

    def shard(size):
        return StoredFile("shard", size, chance.randbytes(16).hex())

    chance = random.Random(0)
    files = [shard(chance.choice([6, 1 << 26, 1 << 28])) for _ in range(10_000)]
    before = groups(files)
    sizes = [sum(file.bytes for file in group) for group in before]
    assert sum(sizes) > 10**12 and min(sizes) >= 4 << 30 and max(sizes) < 32 << 30 and len(sizes) < 150
    for at in (0, *chance.sample(range(len(files)), 10), len(files)):
        after = groups([*files[:at], shard(1 << 26), *files[at:]])
        assert 1 <= len(before - after) <= (1 if at == len(files) else 3)


def test_gc_keeps_what_a_pinned_version_trains_on(tmp_path, cli, small_prefixes):
    out = Path(build(tmp_path).url)
    first, before = printed(cli, out), joined(out)
    assert cli("pin", out)[0] == 0
    for night in (500, 501):
        build(tmp_path, {"web": [night]})
    assert before.items() < joined(out).items() and len(joined(out)) <= len(before) + 6
    assert cli("gc", out, "--keep", 1, "--yes")[0] == cli("verify", out)[0] == 0
    assert printed(cli, out, "--version", 1) == first
    assert_trains(first, WEB)
    assert_trains(printed(cli, out), [*WEB, 500, 501])
    assert cli("unpin", out, "--version", 1)[0] == cli("gc", out, "--keep", 1, "--yes")[0] == 0
    assert {path.with_suffix("") for path in joined(out)} == {p for p in listed(out) if ".joined" in p.parts}
    assert [path.name for path in out.rglob("*.blend")] == ["version-3.blend"]
    assert build(tmp_path).stats["superseded_shards"] == 0


@pytest.mark.parametrize("extension", [".bin", ".idx", ".blend"])
@pytest.mark.parametrize("harm", [Path.unlink, flip, lambda path: os.truncate(path, 10)])
def test_verify_finds_damage_that_a_build_or_an_export_repairs(tmp_path, cli, extension, harm):
    out = Path(build(tmp_path, {"web": range(10, 70)}).url)
    assert cli("export", out, "copy")[0] == 0
    repairs = {
        out: lambda: build(tmp_path, {"web": []}),
        tmp_path / "copy": lambda: cli("export", out, "copy"),
    }
    for folder, repair in repairs.items():
        path = listed(folder)[0].with_suffix(extension)
        path = next(folder.rglob("*.blend")) if extension == ".blend" else path
        sound = path.read_bytes()
        harm(path)
        status, report, errors = cli("verify", folder)
        assert status == 1 and path.name in report + errors
        repair()
        assert path.read_bytes() == sound and cli("verify", folder)[0] == 0


def test_a_damaged_shard_is_not_joined(tmp_path, cli, monkeypatch):
    monkeypatch.setattr(chunked, "PART_BYTES", 500)
    out = Path(build(tmp_path).url)
    before, shard = joined(out), max(out.glob("megatron/train/web/*.bin"))
    flip(shard)
    with pytest.raises(raypipe.RaypipeError, match=f"{shard.name} is damaged"):
        build(tmp_path, {"web": [500]})
    assert joined(out) == before and rows_in(listed(out)) == list(map(document, WEB))
    assert_trains(printed(cli, build(tmp_path).url), [*WEB, 500])


def test_a_kill_at_any_write_leaves_a_whole_list(tmp_path, cli):
    old, new = range(10, 50), range(50, 60)
    build(tmp_path, {"web": old})
    shutil.copytree("out", "before")
    for at in itertools.count():
        with pytest.MonkeyPatch.context() as patch:
            faults.inject(patch, at, "killed")
            try:
                build(tmp_path, {"web": new})
                break
            except faults.Killed:
                pass
        assert [ids[1] for ids in rows_in(listed(tmp_path / "out"))] in ([*old], [*old, *new])
        build(tmp_path, {"web": new})
        assert rows_in(listed(tmp_path / "out")) == list(map(document, [*old, *new]))
        shutil.rmtree("out")
        shutil.copytree("before", "out")
    assert at > 10


def test_a_dataset_that_lists_its_shards_is_joined_by_its_next_build(tmp_path, cli):
    build(tmp_path)
    data = build(tmp_path, {"web": [500]})
    out, root = Path(data.url), Path(data.url, "megatron/train")
    shutil.rmtree(root / ".joined")
    for path in root.glob("*.blend"):
        path.unlink()
    names = [shard.megatron.path[len("megatron/train/") : -4] for _, shard in data._version.splits["train"]]
    (root / "prefixes.txt").write_text("".join(f"{name}\n" for name in names))
    assert cli("export", out, "first", "--version", 1)[0] == 0
    assert_trains(printed(cli, tmp_path / "first"), WEB)
    assert cli("gc", out, "--keep", 1, "--yes")[0] == cli("verify", out)[0] == 0
    assert not joined(out) and len(listed(out)) == len(names)
    data = build(tmp_path)
    assert (data.version, data.stats["units_built"], len(listed(out))) == (2, 0, 1)
    assert_trains(printed(cli, out), [*WEB, 500])


def build_at(output, folder):
    write_jsonl(folder / "in/web/one.jsonl", [library.text(500)])
    library.write_inputs(folder, "web", WEB, per_file=50)
    settings = {"tokenizer": library.save_tokenizer(folder / "tokenizer"), "unit_bytes": 4000}
    return raypipe.build(folder / "in/web", output, preset="megatron", progress=False, **settings)


def test_on_s3(tmp_path, cli, bucket, monkeypatch):
    monkeypatch.setattr(prefixes, "MIN_BYTES", 1500)
    names = {"endpoint_url": "ENDPOINT_URL", "key": "ACCESS_KEY_ID", "secret": "SECRET_ACCESS_KEY"}
    for key, name in names.items():
        monkeypatch.setenv(f"AWS_{name}", bucket.options[key])
    monkeypatch.setattr("boto3.DEFAULT_SESSION", None)
    monkeypatch.setitem(fsspec.config.conf, "s3", bucket.options)
    data = build_at(f"{bucket.url}/out", tmp_path)
    assert bucket.fs.cat_file(f"{data.url}/megatron/train/prefixes.txt").count(b"\n") > 1
    assert_trains(printed(cli, data.url), [*WEB, 500])


def test_other_storage_is_exported_first(tmp_path, cli, small_prefixes):
    data = build_at(f"memory:///{tmp_path.name}/out", tmp_path)
    text = printed(cli, data.url)
    assert "# Megatron cannot read memory://." in text
    [command] = (line.split()[2:] for line in text.splitlines() if line.startswith("# raypipe "))
    assert cli("verify", data.url)[0] == cli(*command)[0] == 0
    assert_trains(text, [*WEB, 500])


@pytest.mark.parametrize("fault", [None, "server error", "lost reply"])
def test_a_file_in_parts_on_s3(bucket, proxy, monkeypatch, fault):
    def first_of_each(request):
        return fault if [each.path for each in proxy.requests].count(request.path) == 1 else None

    monkeypatch.setattr(chunked, "PART_BYTES", 5 << 20)
    file = Location.of(f"{bucket.url}/large", bucket.options | {"endpoint_url": proxy.url})
    chunks = [random.Random(size).randbytes(size) for size in (3, 11 << 20, 1 << 20)]
    proxy.fault = first_of_each
    chunked.write_chunks(file, chunks, sum(map(len, chunks)))
    assert bucket.fs.cat_file(file.path) == b"".join(chunks)


def test_an_upload_that_fails_leaves_nothing(bucket, monkeypatch):
    def chunks():
        yield bytes(6 << 20)
        raise raypipe.RaypipeError("damaged")

    monkeypatch.setattr(chunked, "PART_BYTES", 5 << 20)
    file = Location.of(f"{bucket.url}/large", bucket.options)
    with pytest.raises(raypipe.RaypipeError, match="damaged"):
        chunked.write_chunks(file, chunks(), 12 << 20)
    uploads = bucket.fs.call_s3("list_multipart_uploads", Bucket=bucket.url[5:], Prefix="large")
    assert not file.info() and not uploads.get("Uploads")
