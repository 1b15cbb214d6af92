"""Find a tokenizer's files: on disk, at a URL or on the Hugging Face Hub."""

import re
from dataclasses import replace
from pathlib import Path
from typing import Any

from raypipe.config import TokenizerConfig, shared_options
from raypipe.errors import ConfigError, StorageError, describe, redact
from raypipe.storage import Location
from raypipe.tokenize.resolve import ReadSibling, resolve, resolve_chat
from raypipe.tokenize.spec import TokenizerSpec

_FILENAMES = ("tokenizer.json", "tokenizer.model", "spiece.model", "sentencepiece.bpe.model")


def fetch_tokenizer(
    config: TokenizerConfig, options: dict[str, Any], with_chat: bool = False
) -> TokenizerSpec:
    spec, read = _fetch(config, options)
    if not with_chat:
        return spec
    try:
        url = config.chat_template
        template = Location.of(url, shared_options(url, options)).read() if url else None
        return replace(spec, chat=resolve_chat(config, spec, template, read))
    except StorageError as error:
        raise ConfigError(f"tokenizer.chat_template: {error}") from error


def _fetch(config: TokenizerConfig, options: dict[str, Any]) -> tuple[TokenizerSpec, ReadSibling]:
    name = config.name
    location = Location.of(name, shared_options(name, options))
    try:
        info = location.info()
        if info and info["type"] != "directory":
            read = _in_folder(location.parent)
            return resolve(config, redact(name), location.read(), read), read
        if info:
            read = _in_folder(location)
        elif re.fullmatch(r"\w[\w.-]*(/\w[\w.-]*)?", name) and not name.endswith((".json", ".model")):
            read = _on_hub(name, config.revision)
        else:
            raise ConfigError(f"tokenizer.name: {location} does not exist.")
        for filename in _FILENAMES:
            if (data := read(filename)) is not None:
                return resolve(config, redact(name), data, read), read
    except StorageError as error:
        raise ConfigError(f"tokenizer.name: {error}") from error
    if info:
        raise ConfigError(f"tokenizer.name: {location} holds none of {', '.join(_FILENAMES)}.")
    raise ConfigError(
        f'tokenizer.name: "{name}" is not a file or folder, and no tokenizer of that name is in the cache '
        "or could be fetched from the Hugging Face Hub. Check the name and the connection."
    )


def _in_folder(folder: Location) -> ReadSibling:
    return lambda filename: (folder / filename).read_if_present()


def _on_hub(repository: str, revision: str | None) -> ReadSibling:
    from huggingface_hub import hf_hub_download
    from huggingface_hub.errors import EntryNotFoundError

    def read(filename: str) -> bytes | None:
        try:
            return Path(hf_hub_download(repository, filename, revision=revision)).read_bytes()
        except EntryNotFoundError:
            return None
        except Exception as error:
            raise ConfigError(
                f'tokenizer.name: cannot get "{repository}" from the Hugging Face Hub: {describe(error)} '
                "Check the name; a gated or private model needs HF_TOKEN."
            ) from error

    return read
