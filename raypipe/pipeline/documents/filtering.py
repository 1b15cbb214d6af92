"""Runs a source's steps, and enters what they drop in the ledger.

Steps up to the last one that needs whole records run on records. The others run on columns of text.
"""

import contextlib
from collections.abc import Callable, Iterator, Sequence
from dataclasses import replace

import numpy as np

from raypipe.errors import RaypipeError, describe
from raypipe.formats import origins
from raypipe.pipeline.documents.batch import Documents
from raypipe.pipeline.documents.fields import Fields
from raypipe.pipeline.documents.ledger import Ledger
from raypipe.pipeline.readers.base import ReadRequest, Records
from raypipe.pipeline.readers.values import find
from raypipe.pipeline.steps.base import Drops, RecordStep, Step, StepError, TextStep
from raypipe.rows import Ints, Ragged


class Filters:
    def __init__(
        self, steps: Sequence[Step], fields: Fields, ledger: Ledger, place: Callable[[int, int], str]
    ) -> None:
        self._fields, self._ledger, self._place = fields, ledger, place
        count = max((at + 1 for at, step in enumerate(steps) if isinstance(step, RecordStep)), default=0)
        self._on_records = steps[:count]
        self._on_texts = [step for step in steps[count:] if isinstance(step, TextStep)]

    def records(self, records: Records, part: int, request: ReadRequest) -> Records:
        for step in self._on_records:
            if not (records := self._with_text(records, part, request)).values:
                break
            if isinstance(step, RecordStep):
                records = self._apply(step, records, part, request)
            elif isinstance(step, TextStep):
                batch = self._fields.batch(records, request)
                documents = Documents(batch.texts, origins.of(part, batch.numbers), {})
                kept = self._filtered(documents, [step]).origins
                records = records.take(np.searchsorted(origins.of(part, records.numbers), kept))
        return records

    def documents(self, documents: Documents) -> Documents:
        return self._filtered(documents, self._on_texts)

    def _with_text(self, records: Records, part: int, request: ReadRequest) -> Records:
        """So that no step sees a null text, or is charged with a document that was empty anyway."""
        if request.config.kind != "text":
            return records
        texts = [find(record, request.config.text_field) for record in records.values]
        is_null = np.array([text is None for text in texts], bool)
        is_empty = np.array([isinstance(text, str) and not text for text in texts], bool)
        for reason, mask in (("null", is_null), ("empty", is_empty)):
            self._ledger.drop(reason, origins.of(part, records.numbers)[mask])
        return records.take(np.flatnonzero(~is_null & ~is_empty))

    def _apply(self, step: RecordStep, records: Records, part: int, request: ReadRequest) -> Records:
        if step.fields is None:
            records = records.editable(request.config)
        of, field = origins.of(part, records.numbers), request.config.text_field
        texts = [find(record, field) for record in records.values]  # the step may change a record in place
        with self._explained(step, of):
            results = list(step.apply(records.values, request))
            if len(results) != len(of):
                raise StepError(
                    f"it gave {len(results):,} results for {len(of):,} records. "
                    "Return one result for each record, with None for a record to drop."
                )
        is_dropped = np.array([result is None for result in results], bool)
        for index in (at for at, result in enumerate(results) if isinstance(result, str)):
            request.reject(records.numbers[index], str(results[index]))
        drops = Drops(np.flatnonzero(is_dropped), [step.rule] * int(is_dropped.sum()) if step.rule else None)
        self._ledger.drop_by_step(step.name, of, drops, texts.__getitem__)
        kept = {n: each for n, each in zip(records.numbers, results, strict=True) if isinstance(each, dict)}
        return replace(records, values=list(kept.values()), numbers=list(kept))

    def _filtered(self, documents: Documents, steps: Sequence[TextStep]) -> Documents:
        is_null = documents.texts.is_null().to_numpy(zero_copy_only=False)
        is_empty = ~is_null & (Ragged.from_bytes_array(documents.texts).lengths == 0)
        for reason, mask in (("null", is_null), ("empty", is_empty)):
            self._ledger.drop(reason, documents.origins[mask])
        documents = documents.where(~is_null & ~is_empty)
        for step in steps:
            if not len(texts := documents.texts):
                break
            with self._explained(step, documents.origins):
                drops = step.drops(texts)
            self._ledger.drop_by_step(step.name, documents.origins, drops, documents.text)
            if len(drops.indices):
                documents = documents.take(np.delete(np.arange(len(documents)), drops.indices))
        return documents

    @contextlib.contextmanager
    def _explained(self, step: Step, of: Ints) -> Iterator[None]:
        try:
            yield
        except (RaypipeError, MemoryError):
            raise
        except Exception as error:
            index = error.index if isinstance(error, StepError) else None
            place = self._place(*origins.part_and_number(int(of[index or 0])))
            if index is None and len(of) > 1:
                place = f"{place}, or one of the {len(of) - 1:,} records after it"
            cause = (
                str(error) if isinstance(error, StepError) else f"{type(error).__name__}: {describe(error)}"
            )
            raise RaypipeError(f"{place}: {step.key} failed: {cause}") from error
