"""The package as users get it, with only the dependencies that it declares."""

import json
import shutil

import pytest

from tests.support import GPT2, REPOSITORY, environment, run

pytestmark = pytest.mark.full


def succeed(*command, **options):
    result = run(*command, **options)
    assert result.returncode == 0, result.stderr
    return result.stdout


@pytest.mark.parametrize("origin", ["wheel", "git"])
def test_the_installed_command_builds(corpus, texts, tmp_path, origin):
    programs, source = environment(".venv-bare"), tmp_path / "source"
    shutil.copytree(REPOSITORY / "raypipe", source / "raypipe")
    for name in ("pyproject.toml", "README.md", "LICENSE", ".gitignore"):
        shutil.copy(REPOSITORY / name, source)
    offline = ("--no-index", "--no-deps", "--no-build-isolation")
    if origin == "wheel":
        succeed(programs / "pip", "wheel", *offline, "--wheel-dir", tmp_path, source)
        (package,) = tmp_path.glob("*.whl")
    else:
        identity = ("-c", "user.name=test", "-c", "user.email=test@example.org")
        for step in (["init"], ["add", "."], [*identity, "commit", "-m", "test"]):
            succeed("git", *step, cwd=source)
        package = f"git+{source.as_uri()}"
    succeed(programs / "pip", "install", *offline, "--force-reinstall", package)
    shutil.rmtree(source)

    arguments = ("build", corpus, "-o", "out", "--tokenizer", GPT2, "--json", "--set", "ray.address=local")
    stats = json.loads(succeed(programs / "raypipe", *arguments, cwd=tmp_path))
    assert (stats["documents"], stats["engine"]) == (len(texts), "gigatoken")
    assert "piece 1 of" in succeed(programs / "raypipe", "inspect", "out", "--row", 0, cwd=tmp_path)
    without_torch = run(programs / "python", "-c", "import raypipe; raypipe.dataloader('out')", cwd=tmp_path)
    assert "The loader needs PyTorch" in without_torch.stderr
