"""Both distributions as users get them, with only the dependencies that they declare."""

import json
import shutil
import sys
import tomllib

import pytest
from packaging.requirements import Requirement

from tests import library
from tests.support import GPT2, REPOSITORY, aws_environment, environment, run

OFFLINE = ("--no-index", "--no-deps", "--no-build-isolation")


def succeed(*command, **options):
    result = run(*command, **options)
    assert result.returncode == 0, result.stderr
    return result.stdout


def install(name, origin, tmp_path, subfolder=""):
    """From a copy of the repository, which is then deleted. Gives the environment's bin folder."""
    programs, source = environment(name), tmp_path / "source"
    for folder in ("raypipe", "skinny"):
        shutil.copytree(REPOSITORY / folder, source / folder, symlinks=True)
    for file in ("pyproject.toml", "README.md", "LICENSE", ".gitignore"):
        shutil.copy(REPOSITORY / file, source)
    if origin == "git":
        identity = ("-c", "user.name=test", "-c", "user.email=test@example.org")
        for step in (["init"], ["add", "."], [*identity, "commit", "-m", "test"]):
            succeed("git", *step, cwd=source)
        package = f"git+{source.as_uri()}" + f"#subdirectory={subfolder}" * bool(subfolder)
    else:
        succeed(
            programs / "hatchling", "build", "-t", origin, "-d", tmp_path / "dist", cwd=source / subfolder
        )
        (package,) = (tmp_path / "dist").iterdir()
    succeed(programs / "pip", "install", *OFFLINE, "--force-reinstall", package)
    shutil.rmtree(source)
    return programs


@pytest.mark.full
@pytest.mark.parametrize("origin", ["wheel", "git"])
def test_the_installed_command_builds(corpus, texts, tmp_path, origin):
    programs = install(".venv-bare", origin, tmp_path)
    arguments = ("build", corpus, "-o", "out", "--tokenizer", GPT2, "--json", "--set", "ray.address=local")
    stats = json.loads(succeed(programs / "raypipe", *arguments, cwd=tmp_path))
    assert (stats["documents"], stats["engine"]) == (len(texts), "gigatoken")
    assert "piece 1 of" in succeed(programs / "raypipe", "inspect", "out", "--row", 0, cwd=tmp_path)
    without_torch = run(programs / "python", "-c", "import raypipe; raypipe.dataloader('out')", cwd=tmp_path)
    assert "The loader needs PyTorch" in without_torch.stderr


def test_skinny_has_some_of_the_dependencies_and_only_lower_bounds():
    whole, skinny = (
        tomllib.loads((REPOSITORY / folder / "pyproject.toml").read_text())["project"]
        for folder in (".", "skinny")
    )
    needed = list(map(Requirement, skinny["dependencies"]))
    extras = [Requirement(each) for own in skinny["optional-dependencies"].values() for each in own]
    assert all([bound.operator for bound in each.specifier] == [">="] for each in needed + extras)
    names = {each.name for each in needed}
    assert names < {Requirement(each).name for each in whole["dependencies"]}
    assert not names & {"ray", "datasets", "tokenizers", "gigatoken", "tokie", "sentencepiece", "numba"}
    assert (REPOSITORY / "skinny/LICENSE").read_text() == (REPOSITORY / "LICENSE").read_text()


# Prints a hash of the batches under each of many settings, with a resume in the middle of each.
BATCHES = """
import hashlib, itertools, json, sys
import raypipe

data = sys.argv[1]
mix = [{"until_step": 3, "weights": {"web": 1}}, {"until_step": 9, "token_weights": {"web": 1, "books": 2}}]
choices = [
    {}, {"shuffle": True, "num_workers": 2}, {"shuffle": "blocks", "phases": mix, "skip": [(4, 5)]},
    {"shuffle": "blocks", "mlm_probability": 0.3, "sequence_packing": True, "max_seq_len": 32},
    {"shuffle": True, "sequence_packing": True, "max_seq_len": 32, "block_mask": True},
    {"max_tokens": 100, "rank": 1, "world_size": 2}, {"group_by_length": True, "padding_free": True},
    {"shuffle": True, "streams": {"web": {"proportion": 0.3}, "books": {"proportion": 0.7}}},
]
def show(batches):
    text = json.dumps(batches := list(batches), default=lambda value: value.tolist())
    print(len(batches), hashlib.sha1(text.encode()).hexdigest())
for settings in choices:
    first, second = (raypipe.dataloader(data, batch_size=4, **settings) for _ in range(2))
    batches = list(itertools.islice(first, 2))
    second.load_state_dict(json.loads(json.dumps(first.state_dict())))
    show(batches + list(second))
show(raypipe.open(data)["train"])
show([dict(lengths=raypipe.lengths(raypipe.open(data)["train"]))])
section = {"dataset": {"local": data, "split": "train", "max_seq_len": 32, "mlm_probability": 0.3}}
show(raypipe.build_text_dataloader(section | {"pin_memory": False}, None, 4))
print(list(raypipe.LengthGroupedSampler(list(range(1, 30)), 2)))
print(raypipe.dataloader(data, shuffle="blocks").explain(3))
"""


@pytest.mark.full
@pytest.mark.parametrize(
    ("origin", "settings"),
    [
        ("wheel", {"formats": "mds"}),
        ("git", {"formats": "parquet"}),
        ("sdist", {"mds": {"compression": "zstd"}, "formats": "mds"}),
    ],
)
def test_skinny_at_its_lower_bounds_gives_the_same_batches(tmp_path, origin, settings):
    programs = install(".venv-skinny", origin, tmp_path, "skinny")
    frozen = succeed(programs / "pip", "freeze").lower()
    assert "numpy==1.26.4" in frozen and "\nray==" not in frozen and "tokenizers" not in frozen
    url = library.build(tmp_path, {"web": range(10, 90), "books": range(200, 240)}, **settings).url
    found, expected = (
        succeed(python, "-c", BATCHES, url, cwd=tmp_path) for python in (programs / "python", sys.executable)
    )
    assert found == expected and len(found.splitlines()) == 13


@pytest.mark.full
def test_skinnys_commands_and_extras(bucket, tmp_path):
    programs = install(".venv-skinny", "wheel", tmp_path, "skinny")
    data = library.build(tmp_path, {"web": range(10, 90), "books": range(200, 240)})

    def command(*arguments, **variables):
        return run(programs / "raypipe", *arguments, cwd=tmp_path, env=variables)

    for arguments in ("inspect", "verify", "removed", "find 1", "pin", "unpin", "gc --yes", "export copy"):
        name, *rest = arguments.split()
        result = command(name, data.url, *rest)
        assert result.returncode == 0, result.stderr
    for stored in REPOSITORY.glob("tests/stored/format-*/*/.raypipe"):
        rows = "import raypipe, sys; print([list(each) for each in raypipe.open(sys.argv[1]).values()])"
        assert "input_ids" in succeed(programs / "python", "-c", rows, stored.parent, cwd=tmp_path)
    for name in ("build", "plan", "submit"):
        result = command(name, "in", "-o", "new", "--tokenizer", GPT2)
        assert result.returncode == 2 and "run `pip install .`" in result.stderr
    assert 'pip install "tokenizers"' in command("inspect", data.url, "--row", 0).stderr
    assert 'pip install "./skinny[s3]"' in command("inspect", bucket.url).stderr

    extras = {"PYTHONPATH": str(programs.parent / "extras"), **aws_environment(bucket.options)}
    bucket.fs.put(data.url, remote := f"{bucket.url}/out", recursive=True)
    assert library.text(200) in command("inspect", remote, "--row", 0, **extras).stdout
    assert command("report", remote, "-o", "page.html", **extras).returncode == 0
    found = succeed(programs / "python", "-c", BATCHES, remote, cwd=tmp_path, env=extras)
    assert found.splitlines()[:12] == succeed(sys.executable, "-c", BATCHES, data.url).splitlines()[:12]
