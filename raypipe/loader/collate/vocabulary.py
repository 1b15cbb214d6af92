"""What the loader knows of the tokenizer: the one that it was given, or the one stored with the data."""

import os
from collections.abc import Mapping, Sequence
from functools import cached_property
from typing import Any

import numpy as np

from raypipe.config import LoaderConfig, TokenizerConfig
from raypipe.errors import ConfigError
from raypipe.hashing import digest
from raypipe.loader.shards.streams import Stream
from raypipe.manifest.store import Store
from raypipe.rows import Ints
from raypipe.tokenize.reference import Reference, load_reference
from raypipe.tokenize.spec import TokenizerSpec, TokenRules
from raypipe.tokenize.token_ids import TokenIds, token_ids
from raypipe.tokenizer_files import fetch_tokenizer


class Vocabulary:
    def __init__(self, spec: TokenizerSpec, markers: Sequence[int] = ()) -> None:
        self.spec, self._markers = spec, markers

    def __getstate__(self) -> dict[str, Any]:
        return {key: value for key, value in vars(self).items() if key not in ("reference", "ids")}

    @cached_property
    def reference(self) -> Reference:
        return load_reference(self.spec.rules.kind, self.spec.data, self.spec.rules.special_text)

    @cached_property
    def ids(self) -> TokenIds:
        return token_ids(self.spec.rules.kind, self.spec.data)

    def special_ids(self) -> set[int]:
        rules = self.spec.rules
        return {
            *self.ids.markers,
            *self._markers,
            *self.spec.special_ids.values(),
            *rules.prefix,
            *rules.suffix,
        }

    def encode(self, text: str, limit: int | None) -> tuple[Ints, int]:
        """The ids, and how many were cut from before its closing tokens."""
        prefix, suffix = self.spec.rules.prefix, self.spec.rules.suffix
        room = None if limit is None else max(0, limit - len(prefix) - len(suffix))
        ids = self.reference.encode_some([text]).values.tolist()
        return np.array([*prefix, *(kept := ids[:room]), *suffix], np.int64), len(ids) - len(kept)


def _given(config: LoaderConfig) -> Vocabulary:
    tokenizer = config.tokenizer
    if isinstance(tokenizer, str | os.PathLike | Mapping):
        settings = TokenizerConfig.checked(
            tokenizer if isinstance(tokenizer, Mapping) else {"name": tokenizer}
        )
        return Vocabulary(fetch_tokenizer(settings, config.storage_options or {}))
    backend = getattr(tokenizer, "backend_tokenizer", tokenizer)
    if not hasattr(backend, "to_str"):
        raise ConfigError(
            f"tokenizer: a {type(tokenizer).__name__} is not backed by the tokenizers library. "
            "Give its name or its file instead."
        )
    # A copy, since calling the trainer's own from our threads would change its settings under it.
    data = backend.to_str().encode()
    special_text = "plain" if getattr(tokenizer, "split_special_tokens", False) else "token"
    prefix, suffix = load_reference("json", data).template()
    rules = TokenRules("json", digest(data), prefix, suffix, special_text, "int32")  # type: ignore[arg-type]
    roles = {role: getattr(tokenizer, f"{role}_token_id", None) for role in ("bos", "eos", "pad", "mask")}
    special_ids = {role: id_ for role, id_ in roles.items() if id_ is not None}
    spec = TokenizerSpec(rules, getattr(tokenizer, "name_or_path", "") or "the tokenizer", special_ids, data)
    return Vocabulary(spec, getattr(tokenizer, "all_special_ids", ()))


def _stored(stream: Stream) -> Vocabulary:
    assert stream.version
    stored = stream.version.tokenizer
    data = Store(stream.folder).get(stored.file)
    return Vocabulary(TokenizerSpec(stream.version.recipe.tokenizer, stored.name, stored.special_ids, data))


def _check_same_ids(vocabulary: Vocabulary, stream: Stream) -> None:
    other = _stored(stream)
    fewer, more = sorted((each.ids.by_token for each in (vocabulary, other)), key=len)
    if not fewer.items() <= more.items():  # tokens that were added later do no harm
        raise ConfigError(
            f"{stream.folder} was tokenized with {other.spec.name}, "
            f"whose ids differ from those of {vocabulary.spec.name}. Build all the loader's datasets with "
            "one tokenizer. If you set the loader's tokenizer, it must be that one too."
        )


def resolve(streams: Sequence[Stream], config: LoaderConfig) -> tuple[Vocabulary | None, dict[str, int]]:
    """The vocabulary if it is needed, and the special ids by role. Ids must mean the same in all streams."""
    own = {stream.version.tokenizer.file.digest: stream for stream in streams if stream.version}
    roles = {
        role: id_ for s in own.values() if s.version for role, id_ in s.version.tokenizer.special_ids.items()
    }
    vocabulary = None if config.tokenizer is None else _given(config)
    if text := next((stream for stream in streams if stream.is_text and not vocabulary), None):
        raise ConfigError(f"{text.folder} holds text and no tokens. Give the loader a tokenizer.")
    if own and not vocabulary and (config.mlm_probability is not None or len(own) > 1):
        vocabulary = _stored(next(iter(own.values())))
    if vocabulary:
        for key, stream in own.items():
            if key != vocabulary.spec.rules.digest:
                _check_same_ids(vocabulary, stream)
        roles |= vocabulary.spec.special_ids
    given = {role: getattr(config, f"{role}_token_id") for role in ("eos", "pad", "mask")}
    return vocabulary, roles | {role: id_ for role, id_ in given.items() if id_ is not None}
