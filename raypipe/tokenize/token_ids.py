"""A tokenizer's ids. Those of a tokenizer.json are read without `tokenizers`, which a trainer may lack."""

from dataclasses import dataclass

from raypipe.tokenize.definition import parse
from raypipe.tokenize.reference import load_reference
from raypipe.tokenize.spec import Kind


@dataclass(frozen=True)
class TokenIds:
    by_token: dict[str, int]
    markers: set[int]  # of the tokens that stand for no text


def token_ids(kind: Kind, data: bytes) -> TokenIds:
    if kind != "json":
        reference = load_reference(kind, data)
        return TokenIds(reference.vocabulary(), reference.markers())
    definition = parse(data.decode("utf-8-sig"))
    listed = definition["model"]["vocab"]
    ids = dict(listed) if isinstance(listed, dict) else {piece: at for at, (piece, _) in enumerate(listed)}
    # As `tokenizers` does, this numbers the added tokens itself, whatever ids the file gives them.
    following, is_special = len(listed), {}
    for token in definition.get("added_tokens", ()):
        if content := token["content"]:
            if content not in ids:
                ids[content], following = following, following + 1
            is_special[ids[content]] = token["special"]
    return TokenIds(ids, {id_ for id_, special in is_special.items() if special})
