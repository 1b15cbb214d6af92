"""What becomes of documents that are too short or too long for their split."""

from collections.abc import Callable
from dataclasses import replace

import numpy as np
from numpy.typing import NDArray

from raypipe.config import PackingConfig
from raypipe.errors import RaypipeError
from raypipe.packing import repeat_special_tokens, truncate
from raypipe.pipeline.documents.ledger import Ledger
from raypipe.rows import IGNORED, Ragged, Rows, offsets_of
from raypipe.tokenize.spec import TokenRules


def limit(
    documents: Rows, packing: PackingConfig, rules: TokenRules, ledger: Ledger, place: Callable[[int], str]
) -> Rows:
    """`place` spells out a document's origin."""
    lengths, seq_len, counts = documents.input_ids.lengths, packing.seq_len, ledger.counts
    is_short = lengths < packing.min_tokens
    counts.short_documents += int(is_short.sum())
    counts.short_tokens += int(lengths[is_short].sum())
    ledger.note("short", documents.document_origins[is_short])
    if seq_len is None or not (is_long := (lengths > seq_len) & ~is_short).any():
        return documents.where(~is_short)
    if packing.overflow == "error":
        first = int(is_long.argmax())
        where = place(int(documents.document_origins[first]))
        raise RaypipeError(
            f"{where}: the document has {lengths[first]:,} tokens, and a row holds {seq_len:,}. "
            "Raise packing.seq_len, or set packing.overflow to split, truncate or drop."
        )
    is_dropped = is_long & _cannot_be_cut(documents, packing.overflow, seq_len)
    counts.overflow_documents += int(is_dropped.sum())
    counts.overflow_tokens += int(lengths[is_dropped].sum())
    ledger.note("overflow", documents.document_origins[is_dropped])
    documents = documents.where(~is_short & ~is_dropped)
    excess, opening, closing = documents.input_ids.lengths - seq_len, len(rules.prefix), len(rules.suffix)
    if packing.overflow == "truncate":
        counts.truncated_documents += int((excess > 0).sum())
        counts.truncated_tokens += int(excess.clip(0).sum())
        # An answer that was cut short must not teach the model to stop there.
        closings = np.where(_are_conversations(documents), 0, closing)
        return _changed(documents, lambda tokens: truncate(tokens, seq_len, closings))
    if packing.repeat_special_tokens and len(documents):
        counts.special_tokens += int((-(-excess.clip(0) // (seq_len - opening - closing))).sum()) * (
            opening + closing
        )
        return _changed(documents, lambda tokens: repeat_special_tokens(tokens, seq_len, opening, closing))
    return documents


def _are_conversations(documents: Rows) -> NDArray[np.bool_]:
    if (labels := documents.labels) is None:
        return np.zeros(len(documents), bool)
    return labels.values[labels.offsets[:-1]] == IGNORED


def _cannot_be_cut(documents: Rows, overflow: str, seq_len: int) -> NDArray[np.bool_] | bool:
    """A conversation is never split, and is truncated only if some of an answer stays."""
    if overflow == "drop" or (labels := documents.labels) is None:
        return overflow == "drop"
    if overflow == "split":
        return _are_conversations(documents)
    learned, starts = offsets_of(labels.values != IGNORED), labels.offsets[:-1]
    return learned[np.minimum(starts + seq_len, labels.offsets[1:])] == learned[starts]


def _changed(documents: Rows, change: Callable[[Ragged], Ragged]) -> Rows:
    labels = None if documents.labels is None else change(documents.labels)
    changed = Rows.of_documents(change(documents.input_ids), labels, documents.kept)
    return replace(changed, origins=documents.origins)
