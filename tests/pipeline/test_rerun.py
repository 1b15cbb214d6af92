"""A build into an output that already holds something."""

import datasets
import pytest

import raypipe
from raypipe.storage import Location
from tests.support import gpt2_documents, pieces, snapshot, write, write_jsonl
from tests.town import documents, held, texts_of


@pytest.fixture
def rerun(build, tmp_path):
    """Builds in/a.jsonl and in/b.jsonl, which share a unit, and returns a way to build again."""
    for name in "ab":
        write_jsonl(tmp_path / f"in/{name}.jsonl", [name])

    def run(**settings):
        return build(tmp_path / "in", **{"packing": {"strategy": "none"}, **settings})

    run()
    return run


def test_with_nothing_to_do_nothing_is_published_and_views_are_repaired(rerun, no_tasks, tmp_path):
    before = snapshot(tmp_path / "out")
    (tmp_path / "out/mds/train/index.json").unlink()
    stats = rerun(ray={"workers": 1}, unit_bytes="1GB").stats
    assert (stats["version"], stats["units_built"], stats["units_reused"]) == (1, 0, 1)
    assert snapshot(tmp_path / "out") == before


def test_new_and_changed_files_make_new_versions(rerun, tmp_path):
    output = tmp_path / "out"
    assert len(datasets.load_dataset(str(output), split="train")) == 2
    write_jsonl(tmp_path / "in/0.jsonl", ["new"])
    stats = rerun().stats
    assert (stats["version"], stats["units_built"], stats["units_reused"]) == (2, 1, 1)
    write_jsonl(tmp_path / "in/a.jsonl", ["changed"])
    rerun()
    for version, texts in {1: "a b", 2: "a b new", 3: "new changed b"}.items():
        assert pieces(raypipe.open(output, version)["train"]) == gpt2_documents(texts.split())
    assert pieces(datasets.load_dataset(str(output), split="train")) == gpt2_documents(
        ["new", "changed", "b"]
    )


def test_deleted_files_follow_the_setting(rerun, tmp_path):
    (tmp_path / "in/a.jsonl").unlink()
    with pytest.raises(raypipe.RaypipeError, match=r"a\.jsonl is in version 1 .* Set on_deleted_input"):
        rerun()
    assert pieces(rerun(on_deleted_input="keep")["train"]) == gpt2_documents("ab")
    assert pieces(rerun(on_deleted_input="drop")["train"]) == gpt2_documents("b")


def test_other_settings_are_refused_unless_rebuilding(rerun, tmp_path):
    changed = {"packing": {"seq_len": 16}, "formats": ["parquet"]}
    with pytest.raises(
        raypipe.ConfigError, match=r"formats was .* packing\.seq_len was unset and is now 16.*--rebuild"
    ):
        rerun(**changed)
    data = rerun(rebuild=True, **changed)
    assert (data.version, len(data["train"])) == (2, 1)
    assert not list(tmp_path.glob("out/mds/**/index.json"))
    assert len(raypipe.open(tmp_path / "out", 1)["train"]) == 2


def test_a_lost_shard_is_built_again(rerun, tmp_path):
    before = snapshot(tmp_path / "out")
    next(tmp_path.glob("out/parquet/train/default/*")).unlink()
    assert rerun().stats["units_built"] == 1
    assert snapshot(tmp_path / "out") == before


def test_a_failed_run_keeps_its_finished_units_and_publishes_nothing(rerun, tmp_path):
    write_jsonl(tmp_path / "in/c.jsonl", ["word " * 300])
    bad = write(tmp_path / "in/d.jsonl", b"oops\n")
    settings = {"unit_bytes": 1000, "ray": {"workers": 1}}
    with pytest.raises(raypipe.RaypipeError, match=r"d\.jsonl, line 1"):
        rerun(**settings)
    assert raypipe.open(tmp_path / "out").version == 1
    write_jsonl(bad, ["mended"])
    stats = rerun(**settings).stats
    assert (stats["version"], stats["units_built"], stats["documents"]) == (2, 1, 4)


def test_a_folder_with_other_files_is_left_alone(build, no_tasks, corpus, tmp_path):
    write(tmp_path / "out/README.md", b"mine")
    with pytest.raises(raypipe.ConfigError, match=r"did not write, such as README\.md"):
        build(corpus, rebuild=True)
    assert snapshot(tmp_path / "out") == {"README.md": b"mine"}


@pytest.mark.parametrize("remote", [False, True])
def test_a_record_can_be_created_only_once(bucket, tmp_path, remote):
    file = Location.of(f"{bucket.url if remote else tmp_path}/a/1.json", bucket.options)
    assert (file.create(b"first"), file.create(b"second"), file.read()) == (True, False, b"first")
    assert file.parent.children() == ["1.json"]


@pytest.mark.parametrize("path", ["", "*.jsonl", "a.jsonl"])
@pytest.mark.parametrize(("policy", "left"), [("keep", "ab"), ("drop", "b")])
def test_a_source_that_is_emptied_follows_the_setting(town, tmp_path, path, policy, left):
    town.put("a")
    other = write_jsonl(tmp_path / "other.jsonl", texts_of("b"))
    settings = {"sources": {"web": town.inputs / path, "other": other}, "on_deleted_input": policy}
    town.build(**settings)
    (town.inputs / "a.jsonl").unlink()
    with pytest.raises(raypipe.ConfigError, match="no file matches"):
        town.build(sources={"web": tmp_path / "i", "other": other}, on_deleted_input=policy)
    with pytest.raises(raypipe.ConfigError, match="no file matches"):
        town.build(sources=settings["sources"])
    for _ in range(2):
        assert held(town.build(**settings)) == documents(*left)


def test_dropping_every_input_publishes_nothing(town, cli):
    town.put("a")
    town.build()
    (town.inputs / "a.jsonl").unlink()
    for command in ("plan", "build"):
        status, _, err = cli(command, *town.arguments, "--set", "on_deleted_input=drop")
        assert status == 1 and "Every input" in err
    assert held(raypipe.open(town.output)) == documents("a")
