"""How documents become rows, in a job and in each split."""

from typing import Annotated, Any, Literal, Self

from pydantic import Field, model_validator

from raypipe.config.section import Amount, Count, Natural, Portion, Section

DEFAULT_SEQ_LEN = 2048
MAX_SEQ_LEN = 2**24  # keeps every shard far below the 4 GiB that MDS offsets can address


class PackingConfig(Section):
    strategy: Literal["best_fit", "concat", "none", "window"] = "best_fit"
    """`best_fit` puts whole documents into the fullest row that has room. `concat` joins documents and cuts
    them every `seq_len` tokens. `none` gives each document its own row. `window` starts a row every `stride`
    tokens."""
    seq_len: Annotated[Count, Field(le=MAX_SEQ_LEN)] | None = Field(
        default_factory=lambda given: None if given.get("strategy") == "none" else DEFAULT_SEQ_LEN
    )
    """The most tokens in a row. Without it, that is 2,048, or unlimited under `strategy: none`."""
    overflow: Literal["split", "truncate", "drop", "error"] = "split"
    """What happens to a document that is longer than `seq_len`: it continues in other rows, loses its end, is
    dropped, or fails the build."""
    min_tokens: Natural = 0
    """Documents with fewer tokens, special tokens included, are dropped and counted."""
    repeat_special_tokens: bool = False
    """With `none` and `best_fit`: whether every piece of a split document gets the opening and closing
    tokens."""
    tail: Literal["keep", "drop"] | None = None
    """With `concat` and `window`: whether the tokens after the last full row become a short row or are
    dropped. Without it, `concat` keeps them and `window` drops them."""
    stride: Count | None = None
    """With `window`: the tokens from the start of one row to the start of the next. Without it, that is
    `seq_len` minus `prefix_len`."""
    across_documents: bool = False
    """With `window`: whether a row may run from one document into the next."""
    prefix_len: Natural = 0
    """With `window`: how many tokens at the start of each row are context. The rest are the target."""

    @model_validator(mode="after")
    def _consistent(self) -> Self:
        strategy, seq_len = self.strategy, self.seq_len or 0
        problems = {
            f"{strategy} needs a seq_len. To keep documents whole, set strategy: none.": (
                not seq_len and strategy != "none"
            ),
            "stride, across_documents and prefix_len go with strategy: window.": (
                strategy != "window" and (self.stride or self.across_documents or self.prefix_len)
            ),
            "tail goes with the strategies concat and window.": self.tail and self.keeps_pieces_whole,
            "repeat_special_tokens goes with the strategies none and best_fit.": (
                self.repeat_special_tokens and not self.keeps_pieces_whole
            ),
            "window splits long documents into rows, so overflow must be split.": (
                strategy == "window" and self.overflow != "split"
            ),
            "prefix_len must be less than seq_len.": self.prefix_len >= max(1, seq_len),
            "a stride above seq_len would skip tokens. To sample, give the split a quota.": (
                self.step > seq_len
            ),
        }
        for message, applies in problems.items():
            if applies:
                raise ValueError(message)
        return self

    @property
    def keeps_pieces_whole(self) -> bool:
        """Whether a document that fits a row is never split."""
        return self.strategy in ("none", "best_fit")

    @property
    def crosses_documents(self) -> bool:
        return self.strategy == "concat" or self.across_documents

    @property
    def step(self) -> int:
        """From one row's start to the next. By default, the rows' targets follow each other."""
        return self.stride or (self.seq_len or 0) - self.prefix_len

    @property
    def drops_tail(self) -> bool:
        return self.tail == "drop" if self.tail else self.strategy == "window"

    def recorded(self) -> dict[str, Any]:
        """As a recipe holds it. Released recipes have only the first three keys, and must stay equal."""
        settings = self.model_dump(mode="json")
        settings["stride"] = self.step if self.strategy == "window" else None
        settings["tail"] = "drop" if self.drops_tail else "keep" if self.strategy == "window" else None
        return {key: value for key, value in settings.items() if value or key == "seq_len"}


class SplitConfig(Section):
    share: Portion = 1.0
    """The share of the documents that go to this split, from 0 to 1."""
    rows: Amount | None = None
    """A quota: how many rows to sample at random from the split."""
    tokens: Amount | None = None
    """A quota in tokens, in place of `rows`. Rows are never cut, so it can be exceeded by less than one row
    per source."""
    packing: PackingConfig | None = None
    """Keys that replace those of the job's `packing` for this split. If it names another `strategy`, it
    inherits no keys."""

    @model_validator(mode="after")
    def _one_quota(self) -> Self:
        if None not in (self.rows, self.tokens):
            raise ValueError("a quota is in rows or in tokens, not both")
        return self
