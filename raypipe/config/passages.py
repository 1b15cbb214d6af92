"""The settings of the `passages` format."""

from collections.abc import Collection
from typing import Annotated

from pydantic import AfterValidator, BeforeValidator, Field

from raypipe.config.section import Section, SplitName, listed


class PassagesConfig(Section):
    """Rows with their decoded text, as JSONL for a retriever. It applies if `formats` has `passages`."""

    splits: Annotated[
        tuple[SplitName, ...],
        Field(min_length=1),
        BeforeValidator(listed),
        AfterValidator(lambda names: tuple(sorted(set(names)))),
    ] = ("retrieval",)
    """The splits whose rows are also written as passages."""

    def check(self, formats: Collection[str], splits: Collection[str]) -> None:
        """Raises ValueError if these settings do not suit a job's formats and splits."""
        if "passages" not in formats:
            return
        if not {"mds", "parquet"} & set(formats):
            raise ValueError("formats: passages holds only some splits. Add mds or parquet, to hold them all.")
        for name in (name for name in self.splits if name not in splits):
            raise ValueError(
                f'passages.splits: the job has no split "{name}". Name one of these: {", ".join(splits)}.'
            )
