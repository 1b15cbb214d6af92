"""Decide, once and on the driver, which ids a tokenizer's files stand for."""

import json
from collections.abc import Callable
from functools import cache
from typing import Any

from raypipe.config import TokenizerConfig
from raypipe.errors import ConfigError, describe
from raypipe.hashing import digest
from raypipe.tokenize.reference import Reference, load_reference
from raypipe.tokenize.spec import ChatSpec, Kind, TokenizerSpec, TokenRules

ReadSibling = Callable[[str], bytes | None]
Settings = Callable[[str], dict[str, Any]]

_ROLES = ("bos", "eos", "unk", "sep", "pad", "cls", "mask")


def resolve(config: TokenizerConfig, name: str, data: bytes, read_sibling: ReadSibling) -> TokenizerSpec:
    """`data` is the tokenizer's file; `read_sibling` gives the configs beside it, or None."""
    kind: Kind = "json" if data.decode("utf-8-sig", "ignore").lstrip().startswith("{") else "sentencepiece"
    try:
        reference = load_reference(kind, data)
        before, after = reference.template()
        largest = max(reference.largest_id(), *before, *after, 0)
    except ConfigError:  # the library is at fault, and not the file
        raise
    except Exception as error:
        raise ConfigError(
            f"tokenizer.name: {name} is neither a tokenizer.json nor a SentencePiece model "
            f"({describe(error).rstrip('. ')}). Check the path, or download the file again."
        ) from error

    special_ids = _special_ids(reference, name, read_sibling, largest) | reference.special_ids()

    def choose(role: str, setting: bool | str, own: tuple[int, ...]) -> tuple[int, ...]:
        if setting is False:
            return ()
        if isinstance(setting, str) and setting != "auto":
            if (id_ := reference.token_id(setting)) is None:
                raise ConfigError(
                    f'tokenizer.{role}: {name} has no token "{setting}". '
                    "Give a token from its vocabulary, or auto, true or false."
                )
            return (id_,)
        if own or (role, setting) == ("bos", "auto"):
            return own
        if role not in special_ids:
            raise ConfigError(
                f"The tokenizer {name} does not say which token is its {role.upper()}, and no "
                f"tokenizer_config.json beside it names one. Set tokenizer.{role} to a token, or to false."
            )
        return (special_ids[role],)

    rules = TokenRules(
        kind=kind,
        digest=digest(data),
        prefix=choose("bos", config.bos, before),
        suffix=choose("eos", config.eos, after),
        special_text=config.special_text,
        dtype="uint16" if largest < 2**16 else "int32",
    )
    return TokenizerSpec(rules, name, special_ids, data)


def resolve_chat(
    config: TokenizerConfig, tokenizer: TokenizerSpec, template: bytes | None, read_sibling: ReadSibling
) -> ChatSpec | None:
    """`template` is the content of the file that the config names, if it names one."""
    settings = _settings(tokenizer.name, read_sibling)
    template = read_sibling("chat_template.jinja") if template is None else template
    try:
        found = (
            settings("tokenizer_config.json").get("chat_template")
            if template is None
            else template.decode("utf-8-sig")
        )
        templates: dict[str, Any] = (
            {each["name"]: each["template"] for each in found}
            if isinstance(found, list)
            else {"default": found}
        )
    except (UnicodeDecodeError, KeyError, TypeError) as error:
        raise ConfigError(
            f"The chat template of {tokenizer.name} cannot be read ({describe(error)}). "
            "Set tokenizer.chat_template to a Jinja file in UTF-8."
        ) from None
    if not isinstance(templates.get("default"), str):
        return None
    reference = load_reference(tokenizer.rules.kind, tokenizer.data)
    tokens = {id_: token for token, id_ in reference.vocabulary().items()}
    variables = {role: tokens[id_] for role, id_ in tokenizer.special_ids.items() if id_ in tokens}
    variables |= {role: token for role in _ROLES if (token := _token(settings, role)) is not None}
    return ChatSpec(
        {key: templates[key] for key in ("default", "tool_use") if key in templates},
        {f"{role}_token": token for role, token in variables.items()},
        tuple(sorted((tokens[id_] for id_ in reference.markers()), key=lambda token: (-len(token), token))),
        config.chat_date.isoformat() if config.chat_date else None,
    )


def _settings(name: str, read_sibling: ReadSibling) -> Settings:
    @cache
    def settings(filename: str) -> dict[str, Any]:
        try:
            return dict(json.loads(read_sibling(filename) or "{}"))
        except (ValueError, TypeError) as error:
            raise ConfigError(
                f"{filename} of the tokenizer {name} is not a JSON object ({describe(error)}). "
                "Correct the file, or download it again."
            ) from error

    return settings


def _token(settings: Settings, role: str) -> str | None:
    for filename in ("tokenizer_config.json", "special_tokens_map.json"):
        token = settings(filename).get(f"{role}_token")
        token = token.get("content") if isinstance(token, dict) else token
        if isinstance(token, str):
            return token
    return None


def _special_ids(reference: Reference, name: str, read_sibling: ReadSibling, largest: int) -> dict[str, int]:
    settings = _settings(name, read_sibling)

    def find(role: str) -> int | None:
        if (token := _token(settings, role)) is not None:
            return reference.token_id(token)
        # GPT-2 and its kin name their tokens only in the model's config. A list there is ambiguous.
        id_ = settings("config.json").get(f"{role}_token_id")
        return id_ if isinstance(id_, int) and 0 <= id_ <= largest else None

    return {role: id_ for role in ("bos", "eos", "pad", "mask") if (id_ := find(role)) is not None}
