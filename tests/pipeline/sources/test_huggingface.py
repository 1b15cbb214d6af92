"""Hugging Face datasets as sources."""

import json

import datasets
import pytest

import raypipe
from tests.hub import Hub
from tests.support import GPT2, gpt2_documents, hub_file, pieces, run_python, snapshot, write, write_jsonl

WHOLE = {"packing": {"strategy": "none"}}


@pytest.fixture
def dataset(texts):
    return datasets.Dataset.from_dict({"id": range(len(texts)), "text": texts})


def test_a_dataset_object_is_read_as_the_caller_sees_it(build, dataset, tmp_path):
    chosen = dataset.shuffle(seed=0).select(range(100))
    data = build(chosen, **WHOLE)
    assert pieces(data["train"]) == gpt2_documents(chosen["text"])
    assert not list(tmp_path.glob("out/.raypipe/staging/*"))
    assert build(chosen, **WHOLE).stats["units_built"] == 0
    assert pieces(build(dataset.to_iterable_dataset(), **WHOLE)["train"]) == gpt2_documents(dataset["text"])


def test_a_large_dataset_object_spreads_over_units(build_on_ray, dataset, texts):
    data = build_on_ray(dataset, unit_bytes=20_000, **WHOLE)
    assert data.stats["units_built"] > 4
    assert pieces(data["train"]) == gpt2_documents(texts)


@pytest.mark.parametrize("key", ["dataset", "path"])
def test_a_saved_folder(build, dataset, texts, tmp_path, key):
    dataset.save_to_disk(tmp_path / "saved", num_shards=3)
    if key == "dataset":  # a map leaves cache files beside the data
        datasets.load_from_disk(tmp_path / "saved").map(lambda row: {"text": "no"})
    assert pieces(build(sources={"s": {key: tmp_path / "saved"}}, **WHOLE)["train"]) == gpt2_documents(texts)


def test_a_saved_folder_with_splits_on_s3(build, bucket, dataset, texts, tmp_path):
    datasets.DatasetDict(train=dataset, test=dataset.select(range(5))).save_to_disk(tmp_path / "saved")
    for name, content in snapshot(tmp_path / "saved").items():
        bucket.put(f"saved/{name}", content)
    source = {"dataset": f"{bucket.url}/saved", "storage_options": bucket.options}
    with pytest.raises(raypipe.ConfigError, match=r"sources\.s\.split .*: train, test"):
        build(sources={"s": source})
    with pytest.raises(raypipe.ConfigError, match="saved DatasetDict"):
        build(tmp_path / "saved")
    assert pieces(build(sources={"s": {**source, "split": "test"}}, **WHOLE)["train"]) == gpt2_documents(
        texts[:5]
    )


@pytest.mark.parametrize(
    ("split", "expected"), [("test", "cde"), ("test[1:]", "de"), ("train+test", "abcde")]
)
def test_a_folder_that_load_dataset_reads(build, tmp_path, split, expected):
    write_jsonl(tmp_path / "repo/train.jsonl", "ab")
    write_jsonl(tmp_path / "repo/test.jsonl", "cde")
    data = build(sources={"s": {"dataset": tmp_path / "repo", "split": split}}, **WHOLE)
    assert pieces(data["train"]) == gpt2_documents(expected)


def test_a_changed_folder_is_not_served_from_the_datasets_cache(build, tmp_path):
    write(tmp_path / "repo/README.md", b"---\nconfigs:\n- config_name: default\n  data_files: a.csv\n---\n")
    for text in ("old", "newer"):
        write(tmp_path / "repo/a.csv", f"text\n{text}\n".encode())
        data = build(sources={"s": {"dataset": tmp_path / "repo"}}, **WHOLE)
        assert pieces(data["train"]) == gpt2_documents([text])


@pytest.mark.parametrize("is_saved", [False, True])
def test_keys_that_choose_must_agree_with_a_dataset_that_is_chosen(build, tmp_path, is_saved):
    info = datasets.DatasetInfo(config_name="en")
    given = datasets.Dataset.from_dict({"text": ["a", "b"]}, info=info, split=datasets.Split.TEST)
    if is_saved:
        given.save_to_disk(given := tmp_path / "saved")
    for key, value in [("split", "train"), ("split", "test[:1]"), ("name", "de"), ("revision", "main")]:
        with pytest.raises(raypipe.ConfigError, match=rf"sources\.s\.{key} is .* already loaded or saved"):
            build(sources={"s": {"dataset": given, key: value}})
    data = build(sources={"s": {"dataset": given, "split": "test", "name": "en"}}, **WHOLE)
    assert pieces(data["train"]) == gpt2_documents("ab")


def test_wrong_datasets_fail_before_ray(build, no_tasks, dataset):
    with pytest.raises(raypipe.ConfigError, match=r'no field "body" \(found: id, text\)'):
        build(sources={"s": {"dataset": dataset, "text_field": "body"}})
    with pytest.raises(raypipe.ConfigError, match="transform"):
        build(dataset.with_transform(lambda batch: batch))
    with pytest.raises(raypipe.ConfigError, match="cannot load the dataset nobody/nothing"):
        build(sources={"s": {"dataset": "nobody/nothing"}})


@pytest.mark.full
def test_a_dataset_by_name_is_read_from_the_hub_by_the_workers(dataset, texts, tmp_path):
    card = (
        b"---\nconfigs:\n- config_name: en\n  data_files: en/*\n- config_name: de\n  data_files: de/*\n---\n"
    )
    write(tmp_path / "repo/README.md", card)
    for name, part in {"en/0": range(200), "en/1": range(200, len(texts)), "de/0": range(3)}.items():
        dataset.select(part).to_parquet(tmp_path / f"repo/{name}.parquet")
    config = {
        "output": str(tmp_path / "out"),
        "sources": {"wiki": {"dataset": "someone/wiki", "name": "en", "split": "train"}},
        "tokenizer": hub_file(GPT2),
        "ray": {"address": "local"},  # workers that know of this hub
        **WHOLE,
    }
    code = (
        "import json, sys, datasets, raypipe; datasets.config.USE_PARQUET_EXPORT = False;"
        "raypipe.build(config=json.loads(sys.argv[1]))"
    )
    with Hub() as hub:
        hub.commit("datasets/someone/wiki", snapshot(tmp_path / "repo"))
        environment = {"HF_ENDPOINT": hub.url, "HF_HUB_OFFLINE": "0", "HF_HOME": str(tmp_path / "home")}
        run_python(code, json.dumps(config), env=environment)
        hub.commit("datasets/someone/wiki", {"NOTES.md": b"More."})
        run_python(code, json.dumps(config), env=environment)
    data = raypipe.open(tmp_path / "out")
    assert pieces(data["train"]) == gpt2_documents(texts)
    assert (data.version, data.stats["files"]) == (1, 2)
