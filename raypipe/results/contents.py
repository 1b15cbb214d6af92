"""What a version holds."""

from copy import deepcopy
from typing import Any, Literal, Self, SupportsIndex, TypedDict

from raypipe.display import html_summary, notebook, row_text, summary
from raypipe.results.base import Record, Result


class _Written(TypedDict):
    documents: int
    rows: int
    tokens: int
    fill: float | None
    shards: int


class _Accounts(_Written):
    files: int
    input_bytes: int
    text_bytes: int
    records: int
    bad_records: int
    text_tokens: int
    special_tokens: int
    repeated_tokens: int
    truncated_documents: int
    special_text_messages: int
    dropped_documents: dict[str, int]
    dropped_rules: dict[str, dict[str, int]]
    dropped_tokens: dict[str, int]


class Summary(Record):
    """What a version of a dataset holds: `Dataset.stats`, and the result of `submit`.

    A notebook and IPython show it as tables. `print` and `pickle` treat it as a plain dict, so to print it as
    the command does, use `print(raypipe.inspect(data))`.

    The last six attributes are `None`, and are not keys, where they do not apply.

    Attributes:
        version: The version's number.
        documents: The documents that were written.
        rows: The rows that were written.
        tokens: The tokens in those rows.
        fill: `tokens / (rows * seq_len)`, or `None` without a `seq_len`.
        shards: The shards that hold the rows.
        files: The input files.
        input_bytes: The size of the input files.
        text_bytes: The size of the text in them.
        records: The records that were read. This equals `documents` plus `bad_records` plus all
            `dropped_documents`.
        bad_records: The records that were skipped under `on_bad_record: skip`.
        text_tokens: The tokens from the tokenizer. They include those of a chat template, and all tokens of
            a source that was tokenized already.
        special_tokens: The tokens that were added before and after documents.
        repeated_tokens: The second and later copies of tokens where windows overlap, before any quota.
        truncated_documents: The documents that were shortened under `overflow: truncate`.
        special_text_messages: The messages of conversations that spell a special token.
        dropped_documents: The documents that have no token in any row, by reason.
        dropped_rules: For each step, the documents that it dropped, by the rule that they broke.
        dropped_tokens: The tokens that are in no row, by reason: `truncated`, `overflow` and, if there are
            any, `short`, `excluded`, `duplicate`, `tail` and `unsampled`. What a step drops is never
            tokenized. With `tokens`, they add up to `text_tokens + special_tokens + repeated_tokens`.
        sources: For each source, the counts from `documents` to `dropped_tokens`.
        splits: For each split, its `documents`, `rows`, `tokens`, `fill` and `shards`.
        mix: For each split, the `rows` and `tokens` of each source in it.
        repeated_ids: The records whose id an earlier record has.
        superseded_documents: The documents of the previous version that left because their input was
            `deleted`, `changed` or `renamed`.
        tokenizer: Its `name`, the ids that are added as `prefix` and `suffix`, and the `dtype` of stored ids.
        engine: The tokenizer engine that ran.
        reference_documents: The documents that a fast engine left to the tokenizer's own library.
        packing: The job's packing settings.
        split_packing: The packing settings of the splits that have their own.
        formats: The formats that were written.
        preset: The preset, if the job has one.
        columns: The names of the stored columns.
        bad_record_list: The `file`, `record` and `cause` of bad records: up to 20 for each unit, and 100 in
            all.
        ignored_files: Each input file that was passed over, with the reason.
        notes: Explanations, such as why a source was built again.
        warnings: A warning for each step that dropped more than half of a source.
        units_built: After a build, the units that it built. Otherwise the units that are new in this version.
        units_reused: The other units of this version.
        units_checked: After a build, the stored units that it checked because of an upgrade.
        superseded_shards: After a build, the shard files in the folder that are not in this version.
        executor: After a build, `ray` or `in_process`, or `None` if there was nothing to build.
        seconds: After a build, how long it took.
        run: After a build, the record of the run, with its `status` and its seconds by stage.
        output: From `submit`, the dataset's folder or URL.
    """

    version: int
    documents: int
    rows: int
    tokens: int
    fill: float | None
    shards: int
    files: int
    input_bytes: int
    text_bytes: int
    records: int
    bad_records: int
    text_tokens: int
    special_tokens: int
    repeated_tokens: int
    truncated_documents: int
    special_text_messages: int
    dropped_documents: dict[str, int]
    dropped_rules: dict[str, dict[str, int]]
    dropped_tokens: dict[str, int]
    sources: dict[str, _Accounts]
    splits: dict[str, _Written]
    mix: dict[str, dict[str, dict[str, int]]]
    repeated_ids: int
    superseded_documents: dict[str, int]
    tokenizer: dict[str, Any]
    engine: str
    reference_documents: int
    packing: dict[str, Any]
    split_packing: dict[str, dict[str, Any]]
    formats: list[str]
    preset: str | None
    columns: list[str]
    bad_record_list: list[dict[str, Any]]
    ignored_files: dict[str, str]
    notes: list[str]
    warnings: list[str]
    units_built: int
    units_reused: int
    units_checked: int | None
    superseded_shards: int | None
    executor: Literal["ray", "in_process"] | None
    seconds: float | None
    run: dict[str, Any] | None
    output: str | None

    _url = "A dataset"

    def _at(self, url: str) -> Self:
        """Its heading names the dataset, which is not among its keys."""
        self._url = url
        return self

    def _text(self) -> str:
        return summary(self._url, self)

    def _html(self) -> str:
        return html_summary(self._url, self, {})

    def __reduce_ex__(self, protocol: SupportsIndex) -> Any:
        """Programs store these stats, and load them where raypipe is not installed."""
        if type(self) is not Summary or int(protocol) <= 2:
            return super().__reduce_ex__(protocol)
        return dict, (dict(self),)

    def __copy__(self) -> Self:
        return type(self)(self)._at(self._url)

    def __deepcopy__(self, memo: dict[int, Any]) -> Self:
        return type(self)(deepcopy(dict(self), memo))._at(self._url)


class InspectResult(Summary, Result):
    """A version's `Summary`, perhaps with one of its rows.

    Attributes:
        row: If you asked for one, that row's `split`, `row`, `source`, `files`, `length`, `input_ids`,
            `seq_lengths` and `pieces`. Each piece has its `start`, `stop`, `file`, `record` and `text`.
    """

    row: dict[str, Any] | None

    def _text(self) -> str:
        return super()._text() + (f"\n\n{row_text(self.row)}" if self.row else "")

    def _html(self) -> str:
        return super()._html() + (notebook.row(self.row) if self.row else "")
