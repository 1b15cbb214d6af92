"""The arguments that point Megatron-LM at one version, to be expanded by a shell."""

import shlex
from collections.abc import Iterator, Mapping
from typing import Any

from raypipe.display.words import plural
from raypipe.manifest import layout

_MAX_SEQ_LENGTH = 131_072  # the longest sample that a run is likely to ask for
# Megatron reads S3 with boto3, so this has the same credentials and needs nothing else installed.
_S3_CAT = (
    """python -c 'import boto3, sys; boto3.client("s3").download_fileobj(*sys.argv[1:], sys.stdout.buffer)'"""
)


def arguments(place: str, stats: Mapping[str, Any], train: str, held_out: str | None) -> str:
    number, tokenizer = stats["version"], stats["tokenizer"]["name"]
    splits = {"train": train} | ({"valid": held_out} if held_out else {})
    scheme, is_remote, rest = place.partition("://")
    is_s3, notes = bool(is_remote) and scheme in ("s3", "s3a"), []
    if is_s3:
        place = f"s3://{rest}"
    elif is_remote:
        original, place = place, f"megatron-data-{number}"
        notes.append(f"Megatron cannot read {scheme}://. These arguments are for a copy, so first run:")
        notes.append(f"raypipe export {shlex.quote(original)} {place} --version {number}")
    lines = [f"--{role}-data-path $({_blend(place, split, number)})" for role, split in splits.items()]
    lines.append(f"--tokenizer-type HuggingFaceTokenizer --tokenizer-model {shlex.quote(tokenizer)}")
    # Megatron would otherwise write its indexes among the shards.
    lines.append("--data-cache-path megatron-cache")
    if is_s3:
        lines.append("--object-storage-cache-path megatron-cache --no-mmap-bin-files")
    notes += _cautions(
        place, tokenizer, {split: stats["splits"][split]["tokens"] for split in splits.values()}
    )
    return "\n".join([" \\\n".join(lines), *(f"# {line}" for note in notes for line in note.split("\n"))])


def _blend(place: str, split: str, number: int) -> str:
    """A command that prints each prefix after its weight, if it has one."""
    path = f"{place}/{layout.blend(split, number)}"
    if path.startswith("s3://"):
        reader = f"{_S3_CAT} {shlex.join(path.removeprefix('s3://').split('/', 1))}"
    else:
        reader = f"cat {shlex.quote(path)}"
    folder = shlex.quote(path.rpartition("/")[0])
    return (
        f"""{reader} | while IFS=' ' read -r name weight; do printf '%s\\n' $weight {folder}/"$name"; done"""
    )


def _cautions(place: str, tokenizer: str, tokens: Mapping[str, int]) -> Iterator[str]:
    if " " in place:
        yield r"The shell would cut this path at its spaces, so first run: IFS=$'\n'"
    if "://" in tokenizer or tokenizer.endswith((".json", ".model")):
        yield "Change --tokenizer-model to this tokenizer's local folder or its name on the Hub."
    for split, count in tokens.items():
        if count <= _MAX_SEQ_LENGTH:
            yield (
                f"The split {split} has only {plural(count, 'token')}. With a --seq-length of that or more "
                "it is too short for one sample, and Megatron repeats it to fill each."
            )
