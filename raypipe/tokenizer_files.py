"""Find a tokenizer's files: on disk, at a URL or on the Hugging Face Hub."""

import contextlib
import logging
import re
from collections.abc import Iterator
from dataclasses import replace
from typing import Any

from raypipe.config import TokenizerConfig, shared_options
from raypipe.errors import ConfigError, DeniedError, MissingFileError, StorageError, redact
from raypipe.libraries import needing
from raypipe.storage import Location, pinning_revisions
from raypipe.tokenize.resolve import ReadSibling, resolve, resolve_chat
from raypipe.tokenize.spec import TokenizerSpec

_FILENAMES = ("tokenizer.json", "tokenizer.model", "spiece.model", "sentencepiece.bpe.model")
_SIBLINGS = ("tokenizer_config.json", "special_tokens_map.json", "config.json", "chat_template.jinja")

log = logging.getLogger("raypipe")


def fetch_tokenizer(
    config: TokenizerConfig, options: dict[str, Any], with_chat: bool = False
) -> TokenizerSpec:
    template = _template(config.chat_template, options) if with_chat else None
    with _files(config, options) as (data, read):
        spec = resolve(config, redact(config.name), data, read)
        return replace(spec, chat=resolve_chat(config, spec, template, read)) if with_chat else spec


def _template(url: str | None, options: dict[str, Any]) -> bytes | None:
    if not url:
        return None
    with _blaming("tokenizer.chat_template", url):
        return Location.of(url, shared_options(url, options)).read()


@contextlib.contextmanager
def _blaming(key: str, url: str) -> Iterator[None]:
    """Only what the config can cure is its fault, since a scheduler does not retry after that."""
    try:
        yield
    except StorageError as error:
        if isinstance(error, MissingFileError | DeniedError) or "://" not in url.removeprefix("file://"):
            raise ConfigError(f"{key}: {error}") from error
        raise


@contextlib.contextmanager
def _files(config: TokenizerConfig, options: dict[str, Any]) -> Iterator[tuple[bytes, ReadSibling]]:
    """The tokenizer's own file, and a way to read those beside it."""
    name = config.name
    with _blaming("tokenizer.name", name):
        with pinning_revisions():
            location = Location.of(name, shared_options(name, options))
        if info := location.info():
            is_folder = info["type"] == "directory"
            read = _in_folder(location if is_folder else location.parent)
            if (data := _first(read) if is_folder else location.read()) is None:
                raise ConfigError(
                    f"tokenizer.name: the folder {location} holds none of {', '.join(_FILENAMES)}. "
                    "Give the path of the tokenizer's file, or of the folder that holds it."
                )
            yield data, read
            return
    if not re.fullmatch(r"\w[\w.-]*(/\w[\w.-]*)?", name) or name.endswith((".json", ".model")):
        raise ConfigError(
            f"tokenizer.name: {location} does not exist. Give a tokenizer's file or folder, "
            "or a name on the Hugging Face Hub, such as openai-community/gpt2."
        )
    with _blaming("tokenizer.name", f"hf://{name}"), _on_hub(name, config.revision) as files:
        yield files


def _first(read: ReadSibling) -> bytes | None:
    return next((data for data in map(read, _FILENAMES) if data is not None), None)


def _in_folder(folder: Location) -> ReadSibling:
    return lambda filename: (folder / filename).read_if_present()


@contextlib.contextmanager
def _on_hub(name: str, revision: str | None) -> Iterator[tuple[bytes, ReadSibling]]:
    with needing("huggingface-hub", f"Getting the tokenizer {name} from the Hugging Face Hub"):
        from raypipe.storage.hub_cache import CachedModel

    model = CachedModel(name, revision, _FILENAMES)
    if (data := _first(model.read)) is None:
        where = "the local Hugging Face cache" if model.offline else "its repository on the Hub"
        advice = ", or unset HF_HUB_OFFLINE so that it can be downloaded" if model.offline else ""
        raise ConfigError(
            f'tokenizer.name: "{name}" is not a file or folder, and none of {", ".join(_FILENAMES)} '
            f"is in {where}. Check the name{advice}."
        )
    yield data, model.read
    model.keep(_SIBLINGS)
    # Many repositories lack special_tokens_map.json, and where there is one it repeats the other configs.
    if doubtful := sorted(set(model.assumed_absent) - {"special_tokens_map.json"}):
        log.warning(
            "The Hugging Face cache does not say whether %s has %s, so the build assumes that it does not. "
            "If that is wrong, the special tokens or the chat template may be wrong too. "
            "Build once without HF_HUB_OFFLINE to be sure.",
            name,
            " or ".join(doubtful),
        )
